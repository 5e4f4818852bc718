// Attention, a block of queries and a block of keys at a time. The softmax is kept as a running
// maximum and sum for each query, so the scores never leave the cache.
#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "cpu/compilation.h"
#include "cpu/gemm.h"
#include "cpu/region/region.h"
#include "cpu/simd/vector_loops.h"

namespace subito::cpu {
namespace {

using ir::Fn;

constexpr int64_t kSize = sizeof(float);
constexpr int64_t kQueries = 48;
constexpr int64_t kKeys = 512;
constexpr float kMasked = -std::numeric_limits<float>::infinity();

/// Some queries and some keys.
struct Stretch {
  int64_t query = 0;
  int64_t rows = 0;
  int64_t key = 0;
  int64_t keys = 0;
};

/// `head` counts through the batch.
Tile head_of(const Operand& operand, const Workspace& workspace, int64_t head) {
  const int64_t heads = operand.shape[1];
  return {operand.data(workspace) + head / heads * operand.pitches[0] +
              head % heads * operand.pitches[1],
          operand.pitches[2], operand.pitches[3]};
}

/// How many queries to take at a time, in whole strips, so that the busiest thread ends soonest.
int64_t block_of_queries(int64_t heads, int64_t queries, int64_t strip, int threads) {
  // Fetching a head's keys and values costs about as much as a strip of queries.
  const auto cost = [&](int64_t block) {
    return ceil_div(heads * ceil_div(queries, block), threads) * (std::min(block, queries) + strip);
  };
  int64_t best = kQueries;
  for (int64_t block = kQueries - strip; block > 0 && threads > 1; block -= strip) {
    if (cost(block) < cost(best)) best = block;
  }
  return best;
}

/// `x = fn(x, y)`.
void update(Fn fn, int64_t rows, int64_t columns, const Tile& x, const Tile& y = {}) {
  function_loop(fn, DType::Float32)({rows, columns, x, {x, y}});
}

/// The running softmax of a block of queries.
class Softmax {
 public:
  explicit Softmax(int64_t rows) : rows_(rows) {
    largest_.fill(kMasked);
    total_.fill(0);
  }

  /// Turns scores into weights, and rescales the sums of the earlier keys' values to match.
  void weigh(int64_t keys, const Tile& scores, int64_t width, const Tile* sums) {
    Column shift;
    Column rescale;
    fold_loop(Fn::Max, DType::Float32)({rows_, keys, column(shift), {scores}});
    for (int64_t r = 0; r < rows_; ++r) {
      const float largest = ir::apply<Fn::Max>(largest_[r], shift[r]);
      shift[r] = largest == kMasked ? 0 : largest;
      rescale[r] = std::exchange(largest_[r], largest) - shift[r];
    }
    update(Fn::Exp, 1, rows_, tile_of(rescale.data(), 0));
    update(Fn::Sub, rows_, keys, scores, column(shift));
    update(Fn::Exp, rows_, keys, scores);
    Column added;
    fold_loop(Fn::Add, DType::Float32)({rows_, keys, column(added), {scores}});
    for (int64_t r = 0; r < rows_; ++r) total_[r] = total_[r] * rescale[r] + added[r];
    if (sums != nullptr) update(Fn::Mul, rows_, width, *sums, column(rescale));
  }

  void normalize(int64_t width, const Tile& sums, bool zero_if_all_masked, bool zero_if_nan) {
    for (int64_t r = 0; r < rows_; ++r) {
      const bool is_dropped = zero_if_nan && std::isnan(total_[r]);
      if (is_dropped) std::fill_n(sums.row<float>(r), width, 0.0F);
      if (is_dropped || (total_[r] == 0 && zero_if_all_masked)) total_[r] = 1;
    }
    update(Fn::Div, rows_, width, sums, column(total_));
  }

 private:
  using Column = std::array<float, kQueries>;
  static Tile column(Column& values) { return tile_of(values.data(), 1, 0); }

  int64_t rows_;
  Column largest_;
  Column total_;
};

class AttentionLaunch final : public Launch {
 public:
  struct Setup {
    Setup(const ir::Step& step, Compilation& compilation)
        : step(step),
          attention(std::get<ir::Attention>(step.anchor)),
          kernel(gemm_kernel(DType::Float32)),
          epilogue(step.region, compilation.buffers()) {
      ensure(compilation.dtype_of(step.operands[0]) == DType::Float32, "attention is in float32");
    }

    const ir::Step& step;
    const ir::Attention& attention;
    const MicroKernel& kernel;
    RegionCode epilogue;
  };

  AttentionLaunch(const Setup& plan, Symbols symbols, int threads)
      : plan_(plan),
        q_(plan.step.operands[0], DType::Float32, symbols),
        k_(plan.step.operands[1], DType::Float32, symbols),
        v_(plan.step.operands[2], DType::Float32, symbols),
        epilogue_(plan.epilogue, symbols, worker_),
        keys_(k_.shape[2]),
        width_(v_.shape[3]),
        k_packing_(plan.kernel, k_.shape[3], keys_),
        v_packing_(plan.kernel, keys_, width_),
        head_bytes_(checked_add(k_packing_.bytes(), v_packing_.bytes())),
        scores_stride_(round_up(std::min(keys_, kKeys), plan.kernel.columns)),
        sums_stride_(round_up(width_, plan.kernel.columns)) {
    const std::vector<ir::Strided>& operands = plan.step.operands;
    if (plan.attention.has_mask(operands.size()))
      mask_.emplace(operands[3], DType::Float32, symbols);
    if (plan.attention.has_lengths) lengths_.emplace(operands.back(), DType::Int32, symbols);
    if (plan.attention.causal_offset)
      causal_offset_ = plan.attention.causal_offset->evaluate(symbols);
    const int64_t queries = q_.shape[2];
    block_ = block_of_queries(q_.shape[0] * q_.shape[1], queries, plan.kernel.rows, threads);
    packs_ = !suits_multiply_row(queries, DType::Float32, k_.pitches[3], k_.pitches[2]) ||
             !suits_multiply_row(queries, DType::Float32, v_.pitches[2], v_.pitches[3]);
    if (packs_) shared_.reserve(checked_mul(k_.shape[0] * k_.shape[1], head_bytes_));
    scores_ = worker_.reserve(kQueries * scores_stride_ * kSize);
    staged_mask_ = worker_.reserve(kQueries * scores_stride_ * kSize);
    sums_ = worker_.reserve(kQueries * sums_stride_ * kSize);
    row_sums_ = worker_.reserve(width_ * kSize);
  }

  void run(const Workspace& workspace) const override {
    const int64_t key_heads = packs_ ? k_.shape[0] * k_.shape[1] : 0;
    workspace.for_each(key_heads, static_cast<double>(shared_bytes()) / 4,
                       [&](int64_t head, std::byte*) { pack(workspace, head); });
    const int64_t heads = q_.shape[0] * q_.shape[1];
    const int64_t blocks = ceil_div(q_.shape[2], block_);
    double keys = 0;
    for (int64_t batch = 0; batch < q_.shape[0]; ++batch) {
      keys += static_cast<double>(length(workspace, batch));
    }
    const double cycles =
        static_cast<double>(q_.shape[1] * (q_.shape[2] + 2) * (k_.shape[3] + width_)) * keys / 12;
    workspace.for_each(heads * blocks, cycles, [&](int64_t task, std::byte* scratch) {
      attend(workspace, scratch, task / blocks, task % blocks * block_);
    });
  }

 private:
  /// `head` counts key heads through the batch, here and in the next three.
  Tile transposed_keys(const Workspace& workspace, int64_t head) const {
    const Tile k = head_of(k_, workspace, head);
    return {k.data, k.column_pitch, k.row_pitch};
  }

  void pack(const Workspace& workspace, int64_t head) const {
    std::byte* to = workspace.shared_scratch + head * head_bytes_;
    const int64_t keys = length(workspace, head / k_.shape[1]);
    k_packing_.pack(transposed_keys(workspace, head), DType::Float32, k_.shape[3], keys, to);
    v_packing_.pack(head_of(v_, workspace, head), DType::Float32, keys, width_,
                    to + k_packing_.bytes());
  }

  void score(const Workspace& workspace, int64_t head, const Stretch& part, const Tile& q,
             const Tile& scores) const {
    if (packs_) {
      return multiply(
          plan_.kernel,
          {.rows = part.rows,
           .columns = part.keys,
           .depth = k_.shape[3],
           .b = workspace.shared_scratch + head * head_bytes_ + k_packing_.offset(0, part.key),
           .panel_pitch = k_packing_.panel_pitch(),
           .c = scores.data,
           .c_pitch = scores.row_pitch},
          q);
    }
    for (int64_t r = 0; r < part.rows; ++r) {
      multiply_row(q.row<float>(r), transposed_keys(workspace, head).from(0, part.key), k_.shape[3],
                   part.keys, scores.row<float>(r));
    }
  }

  void add_values(const Workspace& workspace, int64_t head, const Stretch& part,
                  const Tile& weights, const Tile& sums, std::byte* scratch) const {
    if (packs_) {
      return multiply(plan_.kernel,
                      {.rows = part.rows,
                       .columns = width_,
                       .depth = part.keys,
                       .b = workspace.shared_scratch + head * head_bytes_ + k_packing_.bytes() +
                            v_packing_.offset(part.key, 0),
                       .panel_pitch = v_packing_.panel_pitch(),
                       .c = sums.data,
                       .c_pitch = sums.row_pitch,
                       .accumulate = true},
                      weights);
    }
    const Tile row{scratch + row_sums_, 0, kSize};
    for (int64_t r = 0; r < part.rows; ++r) {
      multiply_row(weights.row<float>(r), head_of(v_, workspace, head).from(part.key), part.keys,
                   width_, row.row<float>(0));
      update(Fn::Add, 1, width_, sums.from(r), row);
    }
  }

  /// How many keys a row of the batch has.
  int64_t length(const Workspace& workspace, int64_t batch) const {
    if (!lengths_) return keys_;
    return std::clamp<int64_t>(reinterpret_cast<const int32_t*>(lengths_->data(workspace))[batch],
                               0, keys_);
  }

  /// How many of them a query sees.
  int64_t horizon(int64_t query, int64_t length) const {
    if (!causal_offset_) return length;
    const int64_t offset =
        lengths_ ? std::max(length - q_.shape[2], *causal_offset_) : *causal_offset_;
    return std::clamp<int64_t>(query + offset + 1, 0, length);
  }

  /// `head` counts query heads through the batch.
  void attend(const Workspace& workspace, std::byte* scratch, int64_t head, int64_t query) const {
    const int64_t key_head = head / (q_.shape[1] / k_.shape[1]);
    const Tile scores{scratch + scores_, scores_stride_ * kSize, kSize};
    const Tile sums{scratch + sums_, sums_stride_ * kSize, kSize};
    const auto scale = static_cast<float>(plan_.attention.scale);
    Stretch part{.query = query, .rows = std::min(block_, q_.shape[2] - query)};

    Softmax softmax(part.rows);
    fill_tile(kSize, part.rows, sums_stride_, 0, sums);
    const int64_t visible = horizon(query + part.rows - 1, length(workspace, head / q_.shape[1]));
    for (; part.key < visible; part.key += kKeys) {
      part.keys = std::min(kKeys, visible - part.key);
      score(workspace, key_head, part, head_of(q_, workspace, head).from(query), scores);
      update(Fn::Mul, part.rows, part.keys, scores, tile_of(&scale, 0, 0));
      apply_masks(workspace, head, part, scores, scratch);
      softmax.weigh(part.keys, scores, width_, part.key > 0 ? &sums : nullptr);
      add_values(workspace, key_head, part, scores, sums, scratch);
    }
    // With no keys at all, the result is an empty sum.
    softmax.normalize(width_, sums, plan_.attention.zero_if_all_masked || keys_ == 0,
                      plan_.attention.zero_if_nan);
    epilogue_.run(workspace, scratch, {head * q_.shape[2] + query, part.rows, 0, width_, sums});
  }

  void apply_masks(const Workspace& workspace, int64_t head, const Stretch& part,
                   const Tile& scores, std::byte* scratch) const {
    if (mask_) {
      Tile mask = head_of(*mask_, workspace, head).from(part.query, part.key);
      if (mask.column_pitch != kSize && mask.column_pitch != 0) {
        const Tile staged{scratch + staged_mask_, scores.row_pitch, kSize};
        copy_tile(kSize, part.rows, part.keys, std::exchange(mask, staged), staged);
      }
      update(Fn::Add, part.rows, part.keys, scores, mask);
      if (const std::optional<float>& limit = plan_.attention.replaces_up_to) {
        vector_loops().compare_and_select(Fn::LessEqual)(
            {part.rows, part.keys, scores, {mask, tile_of(&*limit, 0, 0), mask, scores}});
      }
    }
    const int64_t keys = length(workspace, head / q_.shape[1]);
    for (int64_t r = 0; r < part.rows && causal_offset_; ++r) {
      const int64_t seen =
          std::clamp<int64_t>(horizon(part.query + r, keys) - part.key, 0, part.keys);
      std::fill(scores.row<float>(r) + seen, scores.row<float>(r) + part.keys, kMasked);
    }
  }

  const Setup& plan_;
  Operand q_;
  Operand k_;
  Operand v_;
  std::optional<Operand> mask_;
  std::optional<Operand> lengths_;
  std::optional<int64_t> causal_offset_;
  Epilogue epilogue_;
  int64_t keys_;
  int64_t width_;
  Packing k_packing_;
  Packing v_packing_;
  int64_t head_bytes_;
  int64_t scores_stride_;
  int64_t sums_stride_;
  int64_t block_ = kQueries;
  bool packs_ = true;
  int64_t scores_ = 0;
  int64_t staged_mask_ = 0;
  int64_t sums_ = 0;
  int64_t row_sums_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> compile_attention(const ir::Step& step, Compilation& compilation) {
  return std::make_unique<KernelOf<AttentionLaunch>>(step, compilation);
}

}  // namespace subito::cpu
