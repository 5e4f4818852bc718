// What the flash attention kernels share. Scores never leave registers, and the softmax is kept as
// a running maximum and sum. A warp has 16 queries, laid out as tensor cores leave their results.
//
// `Config` has Element, Mask, kHasMask, kCausal, kZeroIfAllMasked, kZeroIfNan, kReplaces and its
// `replaces_up_to()`, kHead and kValue (the sizes), kQueryWarps, kKeyWarps, and kKeys, the keys
// that a warp takes at a time. With kHasLengths each row of the batch has its own number of keys.
// With kSplitsKeys, which is never causal, the blocks along z share the keys out if there are many.
//
// With kMaskIsFormula, `mask_at(words, row, key)` computes the mask.
//
// With kRounds, weights are rounded to steps, which takes the softmax's sum. So the block goes
// through its keys to find that, and then again through all but the last round. It has one key
// warp.
#pragma once

#include "cuda/kernels/copies.cuh"
#include "cuda/kernels/mma.cuh"

namespace subito::cuda {

/// `Width` is the size of a value, as the kernel has padded it.
template <class Config, int Width>
class AttentionRows {
 public:
  /// Finds the block's keys, and returns whether it has a part in the result. Before the kernel has
  /// awaited its inputs, that is a guess.
  bool find_keys() {
    length_ = p_.keys;
    causal_offset_ = p_.causal_offset;
    if constexpr (Config::kHasLengths) {
      const i64 given = p_.lengths != nullptr
                            ? *static_cast<const volatile int*>(p_.lengths + batch_)
                            : p_.queries;
      length_ = max(0LL, least(given, p_.keys));
      causal_offset_ = max(length_ - p_.queries, p_.causal_offset);
    }
    // Merging costs about as much as a second round of keys.
    if (Config::kSplitsKeys && length_ > 2 * kLeastSplit) {
      const unsigned all = length_;
      const unsigned share = max(kLeastSplit, (all - 1) / gridDim.z / 16 * 16 + 16);
      splits_ = (all - 1) / share + 1;
      first_key_ = static_cast<i64>(blockIdx.z) * share;
      length_ = least(length_, first_key_ + share);
    } else {
      splits_ = 1;
      first_key_ = 0;
    }
    keys_ = end_of_keys(first_query_ + kQueries - 1);
    if (Config::kHasMask && !Config::kSplitsKeys && p_.visible.data != nullptr) skip_hidden_keys();
    return !Config::kSplitsKeys || blockIdx.z < splits_;
  }

  /// The whole block calls this, once nothing else uses the shared memory at `results`.
  template <class Epilogue>
  void write(const Epilogue& epilogue, float* results) {
    // Each key warp leaves its rows unnormalised, with their maximum and sum in the padding.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* row = results + (key_warp_ * kQueries + query(half)) * kResultPitch;
#pragma unroll
      for (int j = 0; j < Width / 8; ++j) {
        *reinterpret_cast<float2*>(row + j * 8 + lane_ % 4 * 2) = {sums_[j][half * 2],
                                                                   sums_[j][half * 2 + 1]};
      }
      const float total = Config::kRounds ? divisors_[half] : total_of(half);
      if (lane_ % 4 == 0) *reinterpret_cast<float2*>(row + Width) = {peaks_[half], total};
    }
    using Writer = TileWriter<kQueries, Config::kValue, kThreads, Epilogue>;
    const auto locate = [&](int row, int column) {
      const int count = least(Epilogue::kWidth, Config::kValue - column);
      return Place{first_row_ + row, column, first_query_ + row < p_.queries ? count : 0};
    };
    Writer writer(epilogue, 0, Writer::kVectors);
    writer.prefetch(locate);
    __syncthreads();
    const bool is_split = Config::kSplitsKeys && splits_ > 1;
    if (is_split && !meet_other_splits(results)) return;
    writer.template write<float>(locate, [&](int row, int column, auto& values) {
      const float* const first = results + row * kResultPitch;
      const float total = is_split ? merge(values, first, column, splits_, rows_per_split()).y
                                   : merge(values, first, column, Config::kKeyWarps, kQueries).y;
      const float scale = Config::kZeroIfAllMasked && total == 0 ? 0 : quick<Fn::Div>(1.0F, total);
#pragma unroll
      for (float& value : values) value = Config::kZeroIfNan && total != total ? 0 : value * scale;
    });
  }

 protected:
  static constexpr int kThreads = 32 * Config::kQueryWarps * Config::kKeyWarps;
  static constexpr int kQueries = 16 * Config::kQueryWarps;
  static constexpr int kKeysPerRound = Config::kKeys * Config::kKeyWarps;
  using Scores = float[Config::kKeys / 8][4];
  using Mask = typename Config::Mask;
  struct Added {
    Pack<Mask, 2> pairs[2][Config::kKeys / 8];
  };

  explicit AttentionRows(const AttentionProblem& p) : p_(p) {
    batch_ = blockIdx.x;
    // The last queries see the most keys, so they start first.
    first_query_ = static_cast<i64>(p.tiles.value - 1 - peel(batch_, p.tiles)) * kQueries;
    first_row_ = batch_ * p.queries + first_query_;
    head_ = peel(batch_, p.heads);
    key_head_ = head_;
    peel(key_head_, p.heads_per_key_head);
  }

  /// Starts the loads of what the mask adds to this lane's scores.
  Added fetch_mask(i64 first_key) const {
    Added added;
    if constexpr (Config::kMaskIsFormula) {
      const int last = least<i64>(Config::kKeys, p_.keys - first_key) - 1;
#pragma unroll
      for (int j = 0; j < Config::kKeys / 8; ++j) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const i64 row = batch_ * p_.mask.batch_pitch + head_ * p_.mask.head_pitch +
                          row_of(half) * p_.mask.row_pitch;
          added.pairs[half][j] = {};
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            const unsigned at = first_key + min(key(j) + i, last);
            added.pairs[half][j].set(i, narrow<Mask>(Config::mask_at(p_.mask_words, row, at)));
          }
        }
      }
    } else if constexpr (Config::kHasMask) {
      const int left = least<i64>(Config::kKeys, p_.keys - first_key);
      const auto fetch = [&](auto pair) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const Mask* const row = static_cast<const Mask*>(p_.mask.data) +
                                  batch_ * p_.mask.batch_pitch + head_ * p_.mask.head_pitch +
                                  row_of(half) * p_.mask.row_pitch + first_key;
#pragma unroll
          for (int j = 0; j < Config::kKeys / 8; ++j) added.pairs[half][j] = pair(row, key(j));
        }
      };
      if (p_.mask_is_aligned && left == Config::kKeys) {
        fetch([&](const Mask* row, int key) { return load<2>(row + key); });
      } else {
        // Loads past the end repeat the last, so that no branch lies between them.
        fetch([&](const Mask* row, int key) {
          Pack<Mask, 2> pair{};
          pair.set(0, row[min(key, left - 1)]);
          pair.set(1, row[min(key + 1, left - 1)]);
          return pair;
        });
      }
    }
    return added;
  }

  /// Turns scores into weights, and scales down what has been summed if the maximum has risen.
  void weigh(Scores& scores, const Added& added, i64 first_key) {
    // A positive scale keeps the order, so without a mask it can wait for the exponent.
    const bool scales_now = Config::kHasMask || !(p_.scale > 0);
    if (scales_now) {
      for_each(scores, [&](float& score, int half, int j, int i) {
        const float term = Config::kHasMask ? added.pairs[half][j][i] : 0;
        const bool replaces = Config::kReplaces && term <= Config::replaces_up_to();
        score = replaces ? term : score * p_.scale + term;
      });
    }
    if (first_key + Config::kKeys > end_of_keys(first_query_ + query_warp_ * 16)) {
      const auto visible = [&](int half) {
        return static_cast<int>(
            max(0LL, least<i64>(Config::kKeys, end_of_keys(row_of(half)) - first_key)));
      };
      const int ends[2] = {visible(0), visible(1)};
      for_each(scores, [&](float& score, int half, int j, int i) {
        if (key(j) + i >= ends[half]) score = lowest();
      });
    }
    exponentiate(scores, scales_now ? 1 : p_.scale);
  }

  int rounds() const { return (max(0LL, keys_ - first_key_) + kKeysPerRound - 1) / kKeysPerRound; }
  int turns() const { return Config::kRounds ? max(2 * rounds() - 1, 0) : rounds(); }
  int round_of(int turn) const {
    return Config::kRounds && turn >= rounds() ? turn - rounds() : turn;
  }

  /// After `weigh`. Returns whether the weights of this turn are to meet their values.
  bool settle(Scores& weights, int turn) {
    if constexpr (Config::kRounds) {
      if (turn < rounds() - 1) return false;
#pragma unroll
      for (int half = 0; half < 2 && turn == rounds() - 1; ++half) {
        const float total = total_of(half);
        steps_[half] = total > 0 ? 1 / (total * p_.step) : 0;
        divisors_[half] = total > 0 ? 1 / p_.worth : total;
      }
      for_each(weights, [&](float& weight, int half, int, int) {
        weight = fminf(fmaf(weight, steps_[half], 0x1.8p23F) - 0x1.8p23F, p_.most_steps);
      });
    }
    return true;
  }

  const AttentionProblem& p_;
  const int lane_ = result_lane();
  const int query_warp_ = threadIdx.x / 32 % Config::kQueryWarps;
  const int key_warp_ = threadIdx.x / 32 / Config::kQueryWarps;
  int batch_;
  int head_;
  int key_head_;
  i64 first_query_;
  i64 first_key_;
  i64 keys_;    ///< The end of those that any query of the block sees.
  i64 length_;  ///< The end of those that hold numbers.
  float sums_[Width / 8][4] = {};

 private:
  static constexpr int kResultPitch = Width + kTilePadding;
  static constexpr unsigned kLeastSplit = 128;

  static float lowest() { return identity<Fn::Max, float>(); }
  /// What to subtract from scores. While all are minus infinity, that must not be infinite too.
  static float pivot(float peak) { return peak == lowest() ? 0 : peak; }
  static float weight(float score, float pivot) { return quick_exp2((score - pivot) * kLog2E); }

  void skip_hidden_keys() {
    const int2* const ranges = static_cast<const int2*>(p_.visible.data) +
                               batch_ * p_.visible.batch_pitch + head_ * p_.visible.head_pitch;
    int first = p_.keys;
    int end = 0;
#pragma unroll
    for (int row = 0; row < kQueries; row += 32) {
      const int2 range =
          ranges[least(first_query_ + min(row + lane_, kQueries - 1), p_.queries - 1) *
                 p_.visible.row_pitch];
      first = min(first, range.x);
      end = max(end, range.y);
    }
#pragma unroll
    for (int lanes = 1; lanes < 32; lanes *= 2) {
      first = min(first, exchange(first, lanes));
      end = max(end, exchange(end, lanes));
    }
    // The tuner's ranges may be noise.
    first_key_ = max(first, 0) / 16 * 16;
    keys_ = least<i64>(keys_, end);
  }

  float total_of(int half) const {
    const float pair = totals_[half] + exchange(totals_[half], kLaneStep);
    return pair + exchange(pair, 2 * kLaneStep);
  }

  int query(int half) const { return query_warp_ * 16 + half * 8 + lane_ / 4; }
  i64 row_of(int half) const { return least(first_query_ + query(half), p_.queries - 1); }
  int key(int j) const { return j * 8 + lane_ % 4 * 2; }
  i64 end_of_keys(i64 row) const {
    return Config::kCausal ? least(length_, row + causal_offset_ + 1) : length_;
  }

  static void for_each(Scores& scores, auto visit) {
#pragma unroll
    for (int j = 0; j < Config::kKeys / 8; ++j) {
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(scores[j][i], i / 2, j, i % 2);
    }
  }

  void exponentiate(Scores& scores, float scale) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float peak = lowest();
#pragma unroll
      for (auto& tile : scores) peak = fmaxf(peak, fmaxf(tile[half * 2], tile[half * 2 + 1]));
      peak = fmaxf(peak, exchange(peak, kLaneStep));
      peak = fmaxf(peaks_[half], scale * fmaxf(peak, exchange(peak, 2 * kLaneStep)));
      const float fade = weight(peaks_[half], pivot(peak));
      peaks_[half] = peak;
      totals_[half] *= fade;
#pragma unroll
      for (int i = half * 2; i < half * 2 + 2; ++i) {
#pragma unroll
        for (auto& tile : sums_) tile[i] *= fade;
#pragma unroll
        for (auto& tile : scores) {
          // A mask may hold the lowest float, which must meet the pivot before it is multiplied.
          tile[i] = Config::kHasMask
                        ? weight(tile[i], pivot(peak))
                        : quick_exp2(fmaf(tile[i], scale * kLog2E, -pivot(peak) * kLog2E));
          totals_[half] += tile[i];
        }
      }
    }
  }

  /// Adds up some sums of `parts` rows that lie `rows` apart. Returns their maximum and their
  /// total.
  template <int Count>
  static float2 merge(float (&values)[Count], const float* row, int column, int parts, int rows) {
    const int pitch = rows * kResultPitch;
    float peak = lowest();
#pragma unroll 8
    for (int part = 0; part < parts; ++part) peak = fmaxf(peak, row[part * pitch + Width]);
    float total = 0;
#pragma unroll 8
    for (int part = 0; part < parts; ++part) {
      const float share = parts == 1 ? 1 : weight(row[part * pitch + Width], pivot(peak));
      const Pack<float, Count> sums = load<Count>(row + part * pitch + column);
      total += share * row[part * pitch + Width + 1];
#pragma unroll
      for (int i = 0; i < Count; ++i) values[i] = (part == 0 ? 0 : values[i]) + share * sums[i];
    }
    return {peak, total};
  }

  int rows_per_split() const { return least<i64>(p_.queries, kQueries); }

  /// Each split leaves its rows in global memory. The last to do so fetches all, and returns true.
  bool meet_other_splits(float* results) const {
    constexpr int kPerRow = kResultPitch / 4;
    const int per_split = rows_per_split() * kPerRow;
    float4* const all = reinterpret_cast<float4*>(p_.partials) + blockIdx.x * gridDim.z * per_split;
    for (int i = threadIdx.x; i < per_split; i += kThreads) {
      const int column = i % kPerRow * 4;
      float sums[4];
      const float2 state = merge(sums, results + i / kPerRow * kResultPitch, min(column, Width - 4),
                                 Config::kKeyWarps, kQueries);
      all[blockIdx.z * per_split + i] = column < Width ? float4{sums[0], sums[1], sums[2], sums[3]}
                                                       : float4{state.x, state.y, 0, 0};
    }
    __syncthreads();
    bool is_last = false;
    if (threadIdx.x == 0) {
      __threadfence();
      is_last = atomicInc(p_.arrivals + blockIdx.x, splits_ - 1) == splits_ - 1;
      if (is_last) __threadfence();
    }
    if (!__syncthreads_or(is_last)) return false;
    for (int i = threadIdx.x; i < splits_ * per_split; i += kThreads) {
      copy_async(reinterpret_cast<char*>(results + 4 * i), all + i, 16);
    }
    commit_copies();
    await_copies<0>();
    __syncthreads();
    return true;
  }

  i64 causal_offset_;
  int splits_;
  i64 first_row_;
  float peaks_[2] = {lowest(), lowest()};
  float totals_[2] = {};
  float steps_[2];  ///< In a weight of 1.
  float divisors_[2] = {};
};

}  // namespace subito::cuda
