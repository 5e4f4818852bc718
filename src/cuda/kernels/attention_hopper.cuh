// Flash attention on wgmma. A warpgroup has 64 queries, and TMA brings keys and values into a ring.
// Rows are cut into panels of 128 bytes. wgmma transposes 16-bit values itself, and the block does
// that for TF32.
//
// `Config` adds to what attention_rows.cuh needs: kStages, and `wgmma` for both products.
#pragma once

#include "cuda/kernels/attention_rows.cuh"
#include "cuda/kernels/hopper.cuh"

namespace subito::cuda {

template <class Config>
class HopperAttentionBlock : public AttentionRows<Config, (Config::kValue + 63) / 64 * 64> {
  using Rows = HopperAttentionBlock::AttentionRows;
  using Rows::batch_, Rows::kQueries, Rows::kThreads, Rows::p_, Rows::sums_;

 public:
  /// The block must then synchronise.
  HopperAttentionBlock(const MappedAttentionProblem& p, char* shared)
      : Rows(p.problem), maps_(p), shared_(shared), ring_{shared_address(shared)} {
    ring_.init(Config::kStages, kThreads / 32);
  }

  void attend() {
    const int turns = this->turns();
    const bool feeds = __shfl_sync(~0U, threadIdx.x / 32, 0) == 0;
    if (feeds && elect_one()) {
      for (int turn = 0; turn < min(turns, Config::kStages); ++turn) copy_round(turn, turn);
    }
    RingPosition at;
    RingPosition previous;
    auto& sums = reinterpret_cast<float (&)[kResultPanels][32]>(sums_);
#pragma unroll 1
    for (int turn = 0; turn < turns; ++turn, previous = at, at.advance(Config::kStages)) {
      const i64 first_key =
          this->first_key_ + static_cast<i64>(this->round_of(turn)) * Config::kKeys;
      const auto refill = [&] {
        const int next = turn - 1 + Config::kStages;
        if (!feeds || turn == 0 || next >= turns || !elect_one()) return;
        ring_.used(previous.stage).wait(previous.parity);
        copy_round(next, previous.stage);
      };
      // Other warpgroups may be behind, and get time to finish with the stage.
      if (kThreads == 128) refill();
      const auto added = this->fetch_mask(first_key);
      typename Rows::Scores scores;
      ring_.filled(at.stage).wait(at.parity);
      if (Config::kHasLengths && first_key + Config::kKeys > this->length_) {
        clear_values(at.stage, this->length_ - first_key);
      }
      score(scores, at.stage);
      if (kThreads > 128) refill();
      this->weigh(scores, added, first_key);
      if (this->settle(scores, turn)) accumulate(sums, scores, at.stage);
      ring_.release(at.stage);
    }
    __syncthreads();
  }

 private:
  using T = typename Config::Element;
  static constexpr int kPanel = kStageBytes / sizeof(T);
  static constexpr int kHeadPanels = (Config::kHead + kPanel - 1) / kPanel;
  static constexpr int kResultPanels = (Config::kValue + 63) / 64;
  static constexpr int kValuePanels = kResultPanels * 64 / kPanel;
  static constexpr int kTransposedPanelBytes = 64 * kStageBytes;
  static constexpr int kQueryPanelBytes = kQueries * kStageBytes;
  static constexpr int kPanelBytes = Config::kKeys * kStageBytes;
  static constexpr int kRoundBytes = (kHeadPanels + kValuePanels) * kPanelBytes;

  unsigned queries(int panel) const {
    return ring_.address + kBarrierBytes + panel * kQueryPanelBytes;
  }
  unsigned keys(int stage) const { return queries(kHeadPanels) + stage * kRoundBytes; }
  unsigned values(int stage) const { return keys(stage) + kHeadPanels * kPanelBytes; }

  /// The queries come with the first round.
  void copy_round(int turn, int stage) const {
    const Barrier done = ring_.filled(stage);
    const auto copy = [&](unsigned to, int panels, int panel_bytes, const TensorMap& map,
                          const AttentionProblem::Operand& from, int head, int row) {
#pragma unroll
      for (int panel = 0; panel < panels; ++panel) {
        copy_box(to + panel * panel_bytes, map, done, panel * kPanel, row,
                 batch_coordinate(from.head_pitch, head),
                 batch_coordinate(from.batch_pitch, batch_));
      }
    };
    done.arrive_expecting(kRoundBytes + (turn == 0 ? kHeadPanels * kQueryPanelBytes : 0));
    if (turn == 0) {
      copy(queries(0), kHeadPanels, kQueryPanelBytes, maps_.q, p_.q, this->head_,
           this->first_query_);
    }
    const int first_key = this->first_key_ + this->round_of(turn) * Config::kKeys;
    copy(keys(stage), kHeadPanels, kPanelBytes, maps_.k, p_.k, this->key_head_, first_key);
    copy(values(stage), kValuePanels, kPanelBytes, maps_.v, p_.v, this->key_head_, first_key);
  }

  /// The unused part of a cache may hold NaN, which a weight of zero would not hide.
  void clear_values(int stage, int first_row) const {
    for (int byte = first_row * kStageBytes + threadIdx.x * 16; byte < kPanelBytes;
         byte += kThreads * 16) {
#pragma unroll
      for (int panel = 0; panel < kValuePanels; ++panel) {
        asm volatile(
            "st.shared.v4.b32 [%0], {0, 0, 0, 0};" ::"r"(values(stage) + panel * kPanelBytes + byte)
            : "memory");
      }
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
  }

  /// In place, to panels of 64 columns by 32 keys. Of each eight keys the even ones come first,
  /// which is the order in which a quad's lanes hold their weights. A thread moves squares of four
  /// by four, and eight neighbours take those that share no bank on either side.
  void transpose_values(int stage) const {
    constexpr int kKeyPanels = Config::kKeys / 32;
    constexpr int kSquares = 64 * kKeyPanels * kValuePanels;
    constexpr int kEach = (kSquares + kThreads - 1) / kThreads;
    char* const all = shared_ + (values(stage) - ring_.address);
    const auto for_each_line = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < 4 * kEach; ++i) {
        const int square = i / 4 * kThreads + threadIdx.x;
        if (kSquares % kThreads != 0 && square >= kSquares) break;
        const int unit = square % 8;
        visit(i / 4, i % 4, square / 64 % kKeyPanels, unit, square / 64 / kKeyPanels,
              (unit & 6) ^ square / 8 % 8);
      }
    };
    Pack<float, 4> lines[kEach][4];
    for_each_line([&](int square, int line, int key_panel, int key_unit, int panel, int unit) {
      const int key = key_panel * 32 + key_unit / 2 * 8 + 2 * line + key_unit % 2;
      lines[square][line] =
          load<4>(reinterpret_cast<const float*>(all + panel * kPanelBytes + swizzled(key, unit)));
    });
    __syncthreads();
    for_each_line([&](int square, int line, int key_panel, int key_unit, int panel, int unit) {
      const auto& from = lines[square];
      char* const to = all + (panel / 2 * kKeyPanels + key_panel) * kTransposedPanelBytes;
      *reinterpret_cast<float4*>(to + swizzled(panel % 2 * 32 + 4 * unit + line, key_unit)) = {
          from[0][line], from[1][line], from[2][line], from[3][line]};
    });
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
  }

  void score(typename Rows::Scores& scores, int stage) const {
    float flat[1][Config::kKeys / 2];
    const u64 q = describe_matrix<kStageBytes>(queries(0) + group_ * 64 * kStageBytes);
    const u64 k = describe_matrix<kStageBytes>(keys(stage));
    begin_wgmma();
#pragma unroll
    for (int step = 0; step < (Config::kHead * sizeof(T) + 31) / 32; ++step) {
      Config::wgmma(flat[0], q + step / 4 * kQueryPanelBytes / 16 + step % 4 * 2,
                    k + step / 4 * kPanelBytes / 16 + step % 4 * 2, step > 0);
    }
    commit_wgmma();
    if constexpr (kSame<T, float>) transpose_values(stage);
    await_wgmma<0>();
    pin(flat);
#pragma unroll
    for (int i = 0; i < Config::kKeys / 2; ++i) scores[i / 4][i % 4] = flat[0][i];
  }

  void accumulate(float (&sums)[kResultPanels][32], const typename Rows::Scores& weights,
                  int stage) const {
    constexpr int kSteps = Config::kKeys * sizeof(T) / 32;
    unsigned narrowed[kSteps][4];
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      unsigned& word = narrowed[i / 4][i % 4];
      if constexpr (kSame<T, float>) {
        word = round_to_tf32(weights[i / 4][i % 2 * 2 + i % 4 / 2]);
      } else {
        word = narrow_pair<T>(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
      }
      asm volatile("" : "+r"(word)::"memory");
    }
    const u64 v = describe_matrix<kStageBytes>(values(stage));
    pin(sums);
    begin_wgmma();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int panel = 0; panel < kResultPanels; ++panel) {
        const int byte = kSame<T, float>
                             ? (panel * kSteps + step) / 4 * kTransposedPanelBytes + step % 4 * 32
                             : panel * kPanelBytes + step * 16 * kStageBytes;
        Config::wgmma(sums[panel], narrowed[step], v + byte / 16);
      }
    }
    commit_wgmma();
    await_wgmma<0>();
    pin(sums);
  }

  const MappedAttentionProblem& maps_;
  char* const shared_;
  const RingBarriers ring_;
  const int group_ = warpgroup();
};

template <class Config, class Epilogue>
void attention_hopper(const MappedAttentionProblem& p, const Epilogue& epilogue) {
  extern __shared__ __align__(1024) char shared[];
  if (threadIdx.x == blockDim.x - 1) {
    prefetch_map(p.q);
    prefetch_map(p.k);
    prefetch_map(p.v);
  }
  HopperAttentionBlock<Config> block(p, shared);
  __syncthreads();
  await_inputs();
  block.find_keys();
  block.attend();
  block.write(epilogue, reinterpret_cast<float*>(shared + kBarrierBytes));
}

}  // namespace subito::cuda
