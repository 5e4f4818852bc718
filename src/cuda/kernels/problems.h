// The arguments of the hand-written kernels. The host fills them in and NVRTC compiles this same
// file, so the two cannot disagree. Pitches are in elements.
#pragma once

namespace subito::cuda {

using i64 = long long;
using u64 = unsigned long long;

/// Divides a number from 0 to 2^63 - 1 by `value` with one multiplication.
struct Divisor {
  i64 value;
  u64 magic;
  u64 shift;
};

/// The same for numbers below 2^31.
struct SmallDivisor {
  int value;
  unsigned magic;
  unsigned shift;
};

/// A `CUtensorMap`.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// The bytes of each row of A and B that one stage of a GEMM holds.
inline constexpr int kStageBytes = 128;
inline constexpr int kMostStages = 16;
inline constexpr int kMostSplitK = 8;
/// On Hopper, barriers come before the stages, whose swizzle needs this alignment.
inline constexpr int kBarrierBytes = 1024;
/// Floats after each row of a staged tile, so that rows start in different banks.
inline constexpr int kTilePadding = 8;

/// How many neighbouring columns a lane of kernels/persistent.cuh has, for an epilogue of this
/// width.
constexpr int lane_columns(int width) { return width < 2 ? 2 : width; }

/// One spatial axis of a convolution, seen as a GEMM whose rows are window positions.
struct GemmAxis {
  Divisor positions;
  SmallDivisor taps;
  int stride;
  int dilation;
  int first;  ///< The input position under the first tap of the first window.
  int size;
  i64 pitch;
  // A transposed convolution's window `q` gives, for each phase, output
  // `q * phases + phase + first_output`, if that is below `outputs`.
  SmallDivisor phases;
  i64 first_output;
  i64 outputs;
};

/// In two dimensions, a tile of kernels/gemm_halo.cuh is this many outputs wide.
inline constexpr int kHaloTileWidth = 8;

/// The input under all the windows of a tile, for one chunk of channels. Pitches are in bytes.
struct HaloLayout {
  int width;  ///< Of a box, in pixels.
  int height;
  int boxes;  ///< Side by side. Only a one-dimensional halo tile may need several.
  int box_bytes;
  int pitch;         ///< From one halo tile to the next.
  int group_pitch;   ///< From the first tap of an output to that of the eighth after it.
  int tap_pitch[2];  ///< Down, and across.
  int b_slots;       ///< Each has the weights of one tap and chunk.
};

/// C[m, n] = A[m, k] B[n, k] for each of a batch. For a convolution, k runs over taps and then
/// channels, and the batch over groups.
struct GemmProblem {
  TensorMap a_map;
  TensorMap b_map;
  const void* a;
  const void* b;
  i64 m;
  i64 n;
  i64 a_depth;  ///< The elements of k that A holds for one tap.
  i64 b_depth;  ///< The elements of k that B holds.
  i64 a_pitch;  ///< Between rows, or for a convolution between images.
  i64 b_pitch;
  i64 a_batch_pitch[2];
  i64 b_batch_pitch[2];
  i64 rows_per_batch;     ///< How far a step along the batch moves the epilogue's row,
  i64 columns_per_batch;  ///< and its column.
  // Tiles are numbered down the columns of one band of rows after another, so that those that run
  // together share their operands in L2.
  SmallDivisor tiles_per_matrix;
  SmallDivisor tiles_per_band;
  SmallDivisor band_height;
  SmallDivisor last_band_height;
  int last_band;
  SmallDivisor inner_batch;
  SmallDivisor chunks_per_tap;
  SmallDivisor columns_per_phase;  ///< Transposed only: `channels`, rounded up to whole vectors.
  int channels;
  int taps;
  int k_tiles;
  int k_tiles_per_split;
  int stages;
  int tiles;
  int runs_backward;
  const char* prefetched;  ///< Into L2, for a later kernel. Each block has a share of the bytes.
  int prefetched_bytes;
  int prefetched_share;
  SmallDivisor rows_per_split;  ///< Of a tile. In a cluster, each split finishes so many.
  int b_stays;                  ///< Whether a persistent block keeps all of its B in shared memory.
  int b_is_constant;            ///< Then B may be read while the kernel before is still running.
  void* partials;               ///< A tile for each block, where splits do not share a cluster.
  unsigned* arrivals;           ///< A counter for each tile, zero between launches.
  GemmAxis axes[3];
  HaloLayout halo;
  SmallDivisor tiles_down;  ///< Of one image, where tiles have halo tile.
  SmallDivisor tiles_across;
};

/// Dense arrays with a row for each column of a product. Float weights have only the first.
struct QuantizedMatrix {
  const void* weights;
  const void* scales;
  const void* zero_points;
};

/// A tile of kernels/gemv.cuh has this many rows of weights, and a warp takes a chunk of each at
/// once.
inline constexpr int kGemvTileRows = 16;
inline constexpr int kGemvChunkBytes = 64;

/// Between the rows of a tile's scales or zero points in shared memory, so that their banks differ.
constexpr int gemv_parameter_pitch(int bytes) { return bytes % 32 == 0 ? bytes + 16 : bytes; }

struct GemvProblem {
  QuantizedMatrix matrices[2];
  const void* x;
  i64 x_pitch;
  int rows;
  int columns;
  int row_groups;
  int stages;  ///< How many chunks a warp has in flight: 2, 4 or 8.
  i64 slots;   ///< How many it has room for, which is fewer if it has no more to do.
};

inline constexpr int kDequantizeThreads = 256;
inline constexpr int kOctetsPerThread = 4;

struct DequantizeProblem {
  QuantizedMatrix matrix;
  i64 octets;  ///< Runs of eight weights.
};

/// A pooling or depthwise window, always over three spatial axes.
struct WindowProblem {
  struct Axis {
    Divisor items;  ///< Outputs, or along the last axis, strips of them.
    i64 outputs;
    i64 size;
    i64 pitch;
    i64 pad_before;
    i64 pad_after;
  };
  const void* x;
  const void* weights;  ///< [taps, channels rounded up to 8].
  i64 threads;
  i64 channels;
  i64 image_pitch;
  Divisor vectors;
  Axis axes[3];
  int runs_backward;
};

struct ExcitationProblem {
  const void* x;
  const void* squeeze;  ///< [hidden, channels].
  const void* excite;   ///< [channels, hidden], whose rows are padded with zeros to whole vectors.
  i64 image_pitch;
  int pixel_pitch;
  int squeeze_pitch;
  int excite_pitch;
};

/// Accesses to one address take turns, so the blocks that find an extreme spread over copies of it.
inline constexpr int kExtremeCopies = 32;
inline constexpr int kExtremePitch = 64;  ///< In floats.

inline constexpr int kMostMaskWords = 40;

struct AttentionProblem {
  struct Operand {
    const void* data;
    i64 batch_pitch;
    i64 head_pitch;
    i64 row_pitch;
  };
  Operand q;
  Operand k;
  Operand v;
  Operand mask;     ///< The pitches of one that is a formula count its rows.
  Operand visible;  ///< May be null. For each of the mask's rows, two ints: see visible_keys.cuh.
  i64 mask_words[kMostMaskWords];  ///< The formula's argument.
  i64 queries;
  i64 keys;
  i64 causal_offset;
  const int* lengths;  ///< If the op has them and this is null, each is the number of queries.
  float* partials;     ///< Where blocks split the keys: the rows of each.
  unsigned* arrivals;  ///< A counter for each block along x, zero between launches.
  SmallDivisor tiles;
  SmallDivisor heads;
  SmallDivisor heads_per_key_head;
  float scale;
  float step;  ///< These three are those of `ir::Attention::Rounding`.
  float most_steps;
  float worth;
  int mask_is_aligned;  ///< Whether it can be loaded in pairs of keys.
};

struct VisibleKeysProblem {
  AttentionProblem::Operand mask;
  int* ranges;
  i64 rows;
  Divisor queries;
  Divisor heads;
  int keys;
};

struct MappedAttentionProblem {
  TensorMap q;
  TensorMap k;
  TensorMap v;
  AttentionProblem problem;
};

/// The operands are those of `ir::Recurrent`.
struct RecurrentProblem {
  const float* gates;
  const float* weights;
  const float* extra;
  const float* initial;
  const int* lengths;
  float* result;
  u64* mailboxes;
  unsigned* arrivals;  ///< Two counters for each consumer, zero between launches.
  i64 steps;
  i64 directions;
  i64 batch;
};

/// The same, for the kernel in which one block works through one sequence.
struct SerialProblem {
  const void* operands[5];
  void* result;
  void* scratch;
  i64 length;
  i64 count;  ///< The batch.
};

/// A block sorts this many keys, and a merge joins this many sorted runs.
inline constexpr int kSortTile = 2048;
inline constexpr int kMergedRuns = 16;

struct SortProblem {
  const void* from;  ///< The keys, or for a merge, runs of entries.
  void* to;
  i64* result;  ///< Null unless this launch makes one run of each row.
  i64 length;
  i64 count;
  i64 run;   ///< The keys that each run stands for, of which it has kept at most `count`.
  i64 runs;  ///< In a row.
  i64 rows;
};

struct ScanProblem {
  const void* x;
  void* result;  ///< Null if only the totals are to be found.
  void* totals;  ///< One for each part.
  i64 length;
  i64 part_length;
  i64 parts;  ///< In a row.
};

inline constexpr int kNmsThreads = 1024;

struct NmsProblem {
  const float* boxes;
  const float* scores;
  const float* overlap;
  const i64* limit;
  const float* floor;  ///< May be null.
  i64* result;
  void* candidates;  ///< Scratch: an entry for each score, and a box for each result.
  void* kept;
  int classes;
  int length;
  int count;
  int centered;
};

struct RoiAlignProblem {
  const void* x;
  const void* regions;
  const i64* images;
  void* result;
  i64 shape[4];  ///< Of x.
  i64 threads;
};

/// A block transforms at most two to the power of this many points.
inline constexpr int kMostRadixBits = 11;
inline constexpr int kLongestDirectDft = 24;

/// One pass of Stockham's FFT over `1 << bits` points.
struct FftProblem {
  /// What the points are: those of the pass before, the signal, or a product of two spectra.
  enum Source { Points, Signal, Product };

  const void* from;
  void* to;
  i64 rows;
  i64 samples;
  i64 length;
  i64 bins;  ///< Zero, unless the pass writes the result.
  int parts;
  int sign;  ///< The op's.
  int bits;
  int done_bits;
  int radix_bits;
  int pass_sign;
  Source source;
};

/// What compare.cuh finds. Sizes and differences are of the floats that are finite on both sides.
struct Comparison {
  double squared_size;
  double squared_difference;
  double largest_size;
  double largest_difference;
  u64 mismatches;  ///< Unequal integers, and floats that are finite on one side only.
  u64 nans;        ///< On the first side.
};

}  // namespace subito::cuda
