// Flash attention on mma.sync. When there are few queries, warps also share out the keys.
//
// `Config` is as in attention_rows.cuh.
#pragma once

#include "cuda/kernels/attention_rows.cuh"
#include "cuda/kernels/mma.cuh"

namespace subito::cuda {

template <class Config>
class AttentionBlock : public AttentionRows<Config, (Config::kValue + 15) / 16 * 16> {
  using Rows = AttentionBlock::AttentionRows;
  using Rows::batch_, Rows::first_query_, Rows::head_, Rows::key_head_, Rows::key_warp_;
  using Rows::first_key_, Rows::sums_;
  using Rows::keys_, Rows::kQueries, Rows::kThreads, Rows::p_, Rows::query_warp_;

 public:
  using T = typename Config::Element;
  using Rows::kKeysPerRound;
  static constexpr int kHead = (Config::kHead + 15) / 16 * 16;
  static constexpr int kValue = (Config::kValue + 15) / 16 * 16;
  // 16 spare bytes put neighbouring rows in different banks.
  static constexpr int kHeadPitch = kHead * sizeof(T) + 16;
  static constexpr int kValuePitch = kValue * sizeof(T) + 16;

  AttentionBlock(const AttentionProblem& p, char* shared) : Rows(p), shared_(shared) {}

  /// Brings the first rounds into L2. A cache was written long ago, but for its last token.
  void prefetch() const {
    const auto ask = [&](const AttentionProblem::Operand& from, int size) {
      const int lines = (size * sizeof(T) + 127) / 128;
      const int rows = least<i64>(keys_ - first_key_, 2 * kKeysPerRound);
      const T* const first = static_cast<const T*>(from.data) + batch_ * from.batch_pitch +
                             key_head_ * from.head_pitch + first_key_ * from.row_pitch;
      for (int i = threadIdx.x; i < rows * lines; i += kThreads) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(first + i / lines * from.row_pitch +
                                                      i % lines * (128 / sizeof(T))));
      }
    };
    ask(p_.k, Config::kHead);
    ask(p_.v, Config::kValue);
  }

  void attend() {
    copy_rows<kQueries, Config::kHead>(shared_, kHeadPitch, p_.q, head_, first_query_, p_.queries);
    copy_round(0);
    for (int turn = 0; turn < this->turns(); ++turn) {
      await_copies<0>();
      __syncthreads();
      copy_round(turn + 1);
      const i64 first_key = first_key_of(turn) + key_warp_ * Config::kKeys;
      if (first_key >= keys_ || first_query_ + query_warp_ * 16 >= p_.queries) continue;
      const auto added = this->fetch_mask(first_key);
      float scores[Config::kKeys / 8][4] = {};
      score(scores, key_stage(turn) + key_warp_ * Config::kKeys * kHeadPitch);
      this->weigh(scores, added, first_key);
      if (this->settle(scores, turn))
        accumulate(scores, value_stage(turn) + key_warp_ * Config::kKeys * kValuePitch);
    }
    await_copies<0>();
    __syncthreads();
  }

 private:
  i64 first_key_of(int turn) const {
    return first_key_ + static_cast<i64>(this->round_of(turn)) * kKeysPerRound;
  }
  char* key_stage(int turn) const {
    return shared_ + kQueries * kHeadPitch + turn % 2 * kKeysPerRound * (kHeadPitch + kValuePitch);
  }
  char* value_stage(int turn) const { return key_stage(turn) + kKeysPerRound * kHeadPitch; }

  template <int Count, int Size>
  void copy_rows(char* to, int pitch, const AttentionProblem::Operand& from, int head, i64 first,
                 i64 end) const {
    constexpr int kUnits = (Size + 15) / 16 * sizeof(T);
    const T* rows = static_cast<const T*>(from.data) + batch_ * from.batch_pitch +
                    head * from.head_pitch + first * from.row_pitch;
    const int present = least<i64>(Count, end - first);
    constexpr int kEach = (Count * kUnits + kThreads - 1) / kThreads;
    const auto for_each_unit = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const int row = (i * kThreads + threadIdx.x) / kUnits;
        const int byte = (i * kThreads + threadIdx.x) % kUnits * 16;
        if (Count * kUnits % kThreads != 0 && row >= Count) break;
        const int bytes = row < present ? max(0, least<int>(16, Size * sizeof(T) - byte)) : 0;
        visit(i, to + row * pitch + byte,
              bytes > 0 ? rows + row * from.row_pitch + byte / sizeof(T) : from.data, bytes);
      }
    };
    if constexpr (kHasAsyncCopies || Size * sizeof(T) % 16 != 0) {
      for_each_unit(
          [](int, char* at, const void* source, int bytes) { copy_async(at, source, bytes); });
    } else {
      // All the loads are in flight together.
      Pack<unsigned, 4> units[kEach] = {};
      for_each_unit([&](int i, char*, const void* source, int bytes) {
        fetch_if(bytes > 0, units[i], source);
      });
      for_each_unit([&](int i, char* at, const void*, int) { store_shared(at, units[i]); });
    }
  }

  void copy_round(int turn) const {
    const i64 first = first_key_of(turn);
    if (turn < this->turns()) {
      copy_rows<kKeysPerRound, Config::kHead>(key_stage(turn), kHeadPitch, p_.k, key_head_, first,
                                              keys_);
      copy_rows<kKeysPerRound, Config::kValue>(value_stage(turn), kValuePitch, p_.v, key_head_,
                                               first, keys_);
    }
    commit_copies();
  }

  void score(float (&scores)[Config::kKeys / 8][4], const char* keys) const {
#pragma unroll
    for (int byte = 0; byte < kHead * sizeof(T); byte += kFragmentBytes) {
      unsigned q[4];
      load_fragment<T>(
          q, shared_ + (query_warp_ * 16 + part_of_a().x) * kHeadPitch + byte + part_of_a().y * 16);
#pragma unroll
      for (int j = 0; j < Config::kKeys / 8; j += 2) {
        unsigned k[4];
        load_fragment<T>(k,
                         keys + (j * 8 + part_of_b().x) * kHeadPitch + byte + part_of_b().y * 16);
        multiply_fragments<T>(scores[j], scores[j + 1], q, k);
      }
    }
  }

  void accumulate(const float (&weights)[Config::kKeys / 8][4], const char* values) {
#pragma unroll
    for (int i = 0; i < Config::kKeys / 8; i += 2) {
      multiply_results<T>(sums_, weights[i], weights[i + 1], values + i * 8 * kValuePitch,
                          kValuePitch);
    }
  }

  char* const shared_;
};

template <class Config, class Epilogue>
void attention(const AttentionProblem& p, const Epilogue& epilogue) {
  extern __shared__ __align__(16) char shared[];
  AttentionBlock<Config> block(p, shared);
  if (Config::kSplitsKeys) let_next_start();
  if (Config::kSplitsKeys && block.find_keys()) block.prefetch();
  await_inputs();
  if (!block.find_keys()) return;
  block.attend();
  block.write(epilogue, reinterpret_cast<float*>(shared));
}

}  // namespace subito::cuda
