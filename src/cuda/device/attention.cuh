// Flash attention on tensor cores: scores never leave registers, and the softmax is kept as a
// running maximum and sum. A warp has 16 queries. When there are few queries, warps also share out
// the keys and merge at the end.
//
// `Config` has Element, Mask, kHasMask, kCausal, kZeroIfAllMasked, kHead and kValue (the sizes),
// kQueryWarps, kKeyWarps, and kKeys, the keys that a warp takes at a time.
#pragma once

#include "cuda/device/mma.cuh"

namespace subito::cuda {

template <class Config>
class AttentionBlock {
 public:
  using T = typename Config::Element;
  static constexpr int kThreads = 32 * Config::kQueryWarps * Config::kKeyWarps;
  static constexpr int kQueries = 16 * Config::kQueryWarps;
  static constexpr int kKeysPerRound = Config::kKeys * Config::kKeyWarps;
  static constexpr int kHead = (Config::kHead + 15) / 16 * 16;
  static constexpr int kValue = (Config::kValue + 15) / 16 * 16;
  // 16 spare bytes put neighbouring rows in different banks.
  static constexpr int kHeadPitch = kHead * sizeof(T) + 16;
  static constexpr int kValuePitch = kValue * sizeof(T) + 16;
  static constexpr int kResultPitch = kValue + kTilePadding;

  AttentionBlock(const AttentionProblem& p, char* shared) : p_(p), shared_(shared) {
    batch_ = blockIdx.x;
    first_query_ = static_cast<i64>(peel(batch_, p.tiles)) * kQueries;
    first_row_ = batch_ * p.queries + first_query_;
    head_ = peel(batch_, p.heads);
    key_head_ = head_;
    peel(key_head_, p.heads_per_key_head);
    keys_ = Config::kCausal ? least(p.keys, first_query_ + kQueries + p.causal_offset) : p.keys;
  }

  void attend() {
    copy_rows<kQueries, Config::kHead>(shared_, kHeadPitch, p_.q, head_, first_query_, p_.queries);
    copy_round(0);
    for (int round = 0; static_cast<i64>(round) * kKeysPerRound < keys_; ++round) {
      await_copies<0>();
      __syncthreads();
      copy_round(round + 1);
      const i64 first_key = static_cast<i64>(round) * kKeysPerRound + key_warp_ * Config::kKeys;
      if (first_key >= keys_ || first_query_ + query_warp_ * 16 >= p_.queries) continue;
      float scores[Config::kKeys / 8][4] = {};
      score(scores, key_stage(round) + key_warp_ * Config::kKeys * kHeadPitch);
      // Where every key is visible as it is, the scale is left to the exponent's multiplication.
      const i64 end = Config::kCausal
                          ? least(keys_, first_query_ + query_warp_ * 16 + p_.causal_offset + 1)
                          : keys_;
      const bool plain = !Config::kHasMask && p_.scale > 0 && first_key + Config::kKeys <= end;
      if (!plain) mask(scores, first_key);
      exponentiate(scores, plain ? p_.scale : 1);
      accumulate(scores, value_stage(round) + key_warp_ * Config::kKeys * kValuePitch);
    }
    await_copies<0>();
    __syncthreads();
  }

  template <class Epilogue>
  void write(const Epilogue& epilogue) {
    // Each key warp leaves its rows unnormalised, with their maximum and sum in the padding.
    float* const results = reinterpret_cast<float*>(shared_);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* row = results + (key_warp_ * kQueries + query(half)) * kResultPitch;
#pragma unroll
      for (int j = 0; j < kValue / 8; ++j) {
        *reinterpret_cast<float2*>(row + j * 8 + lane_ % 4 * 2) = {sums_[j][half * 2],
                                                                   sums_[j][half * 2 + 1]};
      }
      float total = totals_[half] + exchange(totals_[half], 1);
      total += exchange(total, 2);
      if (lane_ % 4 == 0) *reinterpret_cast<float2*>(row + kValue) = {peaks_[half], total};
    }
    using Writer = TileWriter<kQueries, Config::kValue, kThreads, Epilogue>;
    const auto locate = [&](int row, int column) {
      const int count = least(Epilogue::kWidth, Config::kValue - column);
      return Place{first_row_ + row, column, first_query_ + row < p_.queries ? count : 0};
    };
    Writer writer(epilogue, 0, Writer::kVectors);
    writer.prefetch(locate);
    __syncthreads();
    writer.template write<float>(locate, [&](int row, int column, auto& values) {
      merge(values, results + row * kResultPitch, column);
    });
  }

 private:
  static float lowest() { return identity<Fn::Max, float>(); }
  /// What to subtract from scores. While all are minus infinity, that must not be infinite too.
  static float pivot(float peak) { return peak == lowest() ? 0 : peak; }
  static float weight(float score, float pivot) { return quick_exp2((score - pivot) * kLog2E); }

  int query(int half) const { return query_warp_ * 16 + half * 8 + lane_ / 4; }
  char* key_stage(int round) const {
    return shared_ + kQueries * kHeadPitch + round % 2 * kKeysPerRound * (kHeadPitch + kValuePitch);
  }
  char* value_stage(int round) const { return key_stage(round) + kKeysPerRound * kHeadPitch; }

  template <int Rows, int Size>
  void copy_rows(char* to, int pitch, const AttentionProblem::Operand& from, int head, i64 first,
                 i64 end) const {
    constexpr int kUnits = (Size + 15) / 16 * sizeof(T);
    const T* rows = static_cast<const T*>(from.data) + batch_ * from.batch_pitch +
                    head * from.head_pitch + first * from.row_pitch;
    const int present = least<i64>(Rows, end - first);
#pragma unroll
    for (int i = 0; i < (Rows * kUnits + kThreads - 1) / kThreads; ++i) {
      const int row = (i * kThreads + threadIdx.x) / kUnits;
      const int byte = (i * kThreads + threadIdx.x) % kUnits * 16;
      if (Rows * kUnits % kThreads != 0 && row >= Rows) break;
      const int bytes = row < present ? max(0, least<int>(16, Size * sizeof(T) - byte)) : 0;
      copy_async(to + row * pitch + byte,
                 bytes > 0 ? rows + row * from.row_pitch + byte / sizeof(T) : from.data, bytes);
    }
  }

  void copy_round(int round) const {
    const i64 first = static_cast<i64>(round) * kKeysPerRound;
    if (first < keys_) {
      copy_rows<kKeysPerRound, Config::kHead>(key_stage(round), kHeadPitch, p_.k, key_head_, first,
                                              keys_);
      copy_rows<kKeysPerRound, Config::kValue>(value_stage(round), kValuePitch, p_.v, key_head_,
                                               first, keys_);
    }
    commit_copies();
  }

  void score(float (&scores)[Config::kKeys / 8][4], const char* keys) const {
#pragma unroll
    for (int byte = 0; byte < kHead * sizeof(T); byte += 32) {
      unsigned q[4];
      load_fragment<T>(
          q, shared_ + (query_warp_ * 16 + lane_ % 16) * kHeadPitch + byte + lane_ / 16 * 16);
#pragma unroll
      for (int j = 0; j < Config::kKeys / 8; j += 2) {
        unsigned k[4];
        load_fragment<T>(k, keys + (j * 8 + lane_ / 16 * 8 + lane_ % 8) * kHeadPitch + byte +
                                lane_ / 8 % 2 * 16);
        mma<T>(scores[j], q, k[0], k[1]);
        mma<T>(scores[j + 1], q, k[2], k[3]);
      }
    }
  }

  void mask(float (&scores)[Config::kKeys / 8][4], i64 first_key) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const i64 row = least(first_query_ + query(half), p_.queries - 1);
      const i64 end = Config::kCausal ? least(p_.keys, row + p_.causal_offset + 1) : p_.keys;
      const int visible = max(0LL, least<i64>(Config::kKeys, end - first_key));
      const auto* added = static_cast<const typename Config::Mask*>(p_.mask.data) +
                          batch_ * p_.mask.batch_pitch + head_ * p_.mask.head_pitch +
                          row * p_.mask.row_pitch + first_key * p_.mask_key_pitch;
#pragma unroll
      for (int i = 0; i < Config::kKeys / 4; ++i) {
        const int key = i / 2 * 8 + lane_ % 4 * 2 + i % 2;
        float& score = scores[i / 2][half * 2 + i % 2];
        const float bias =
            Config::kHasMask && key < visible ? widen(added[key * p_.mask_key_pitch]) : 0;
        score = key < visible ? score * p_.scale + bias : lowest();
      }
    }
  }

  /// Turns scores into weights, and scales down what has been summed if the maximum has risen.
  void exponentiate(float (&scores)[Config::kKeys / 8][4], float scale) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float peak = lowest();
#pragma unroll
      for (auto& tile : scores) peak = fmaxf(peak, fmaxf(tile[half * 2], tile[half * 2 + 1]));
      peak = fmaxf(peak, exchange(peak, 1));
      peak = fmaxf(peaks_[half], scale * fmaxf(peak, exchange(peak, 2)));
      const float fade = weight(peaks_[half], pivot(peak));
      peaks_[half] = peak;
      totals_[half] *= fade;
#pragma unroll
      for (int i = half * 2; i < half * 2 + 2; ++i) {
#pragma unroll
        for (auto& tile : sums_) tile[i] *= fade;
#pragma unroll
        for (auto& tile : scores) {
          totals_[half] += tile[i] = quick_exp2(fmaf(tile[i], scale, -pivot(peak)) * kLog2E);
        }
      }
    }
  }

  void accumulate(const float (&weights)[Config::kKeys / 8][4], const char* values) {
    if constexpr (kSame<T, float>) {
      // A lane holds the weights of keys 2t and 2t + 1 where the instruction expects t and t + 4.
      // Reading the values in the same order makes up for it.
#pragma unroll
      for (int i = 0; i < Config::kKeys / 8; ++i) {
        const unsigned a[4] = {round_to_tf32(weights[i][0]), round_to_tf32(weights[i][2]),
                               round_to_tf32(weights[i][1]), round_to_tf32(weights[i][3])};
        const float* row =
            reinterpret_cast<const float*>(values + (i * 8 + lane_ % 4 * 2) * kValuePitch) +
            lane_ / 4;
#pragma unroll
        for (int j = 0; j < kValue / 8; ++j) {
          mma<T>(sums_[j], a, round_to_tf32(row[j * 8]),
                 round_to_tf32(row[j * 8 + kValuePitch / 4]));
        }
      }
    } else {
#pragma unroll
      for (int i = 0; i < Config::kKeys / 8; i += 2) {
        const unsigned a[4] = {narrow_pair<T>(weights[i][0], weights[i][1]),
                               narrow_pair<T>(weights[i][2], weights[i][3]),
                               narrow_pair<T>(weights[i + 1][0], weights[i + 1][1]),
                               narrow_pair<T>(weights[i + 1][2], weights[i + 1][3])};
#pragma unroll
        for (int j = 0; j < kValue / 8; j += 2) {
          unsigned b[4];
          load_matrices<true>(b,
                              values + (i * 8 + lane_ % 16) * kValuePitch + (j + lane_ / 16) * 16);
          mma<T>(sums_[j], a, b[0], b[1]);
          mma<T>(sums_[j + 1], a, b[2], b[3]);
        }
      }
    }
  }

  template <int Width>
  static void merge(float (&values)[Width], const float* row, int column) {
    constexpr int kPart = kQueries * kResultPitch;
    float peak = lowest();
#pragma unroll
    for (int part = 0; part < Config::kKeyWarps; ++part)
      peak = fmaxf(peak, row[part * kPart + kValue]);
    float total = 0;
#pragma unroll
    for (int part = 0; part < Config::kKeyWarps; ++part) {
      const float share =
          Config::kKeyWarps == 1 ? 1 : weight(row[part * kPart + kValue], pivot(peak));
      const Pack<float, Width> sums = load<Width>(row + part * kPart + column);
      total += share * row[part * kPart + kValue + 1];
#pragma unroll
      for (int i = 0; i < Width; ++i) values[i] = (part == 0 ? 0 : values[i]) + share * sums[i];
    }
    const float scale = Config::kZeroIfAllMasked && total == 0 ? 0 : quick<Fn::Div>(1.0F, total);
#pragma unroll
    for (float& value : values) value *= scale;
  }

  const AttentionProblem& p_;
  char* const shared_;
  const int lane_ = threadIdx.x % 32;
  const int query_warp_ = threadIdx.x / 32 % Config::kQueryWarps;
  const int key_warp_ = threadIdx.x / 32 / Config::kQueryWarps;
  int batch_;
  int head_;
  int key_head_;
  i64 first_query_;
  i64 first_row_;
  i64 keys_;
  float peaks_[2] = {lowest(), lowest()};
  float totals_[2] = {};
  float sums_[kValue / 8][4] = {};
};

template <class Config, class Epilogue>
void attention(const AttentionProblem& p, const Epilogue& epilogue) {
  extern __shared__ __align__(16) char shared[];
  AttentionBlock<Config> block(p, shared);
  await_inputs();
  block.attend();
  block.write(epilogue);
}

}  // namespace subito::cuda
