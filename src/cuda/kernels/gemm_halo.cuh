// A convolution along one or two axes that loads its input once, and not once for each tap. The
// halo tile under a tile's windows goes to shared memory, and each tap is a shifted view of it.
// That takes neighbouring outputs with neighbouring windows, eight in a row, so the last stride
// is 1.
//
// `Config` is as in gemm_persistent.cuh, with kBStays: whether a block keeps all of its weights.
#pragma once

#include "cuda/kernels/persistent.cuh"

namespace subito::cuda {

/// A rectangle of one image's outputs, line by line.
template <class Config>
struct HaloOutputTile : GemmTile<Config> {
  static constexpr bool kFlat = Config::kSpatial == 1;
  static constexpr int kWidth = kFlat ? Config::kRows : kHaloTileWidth;
  int image;
  int y;
  int x;

  HaloOutputTile(const GemmProblem& p, int number) : GemmTile<Config>(p, number) {
    image = this->first_row / Config::kRows;
    x = peel(image, p.tiles_across) * kWidth;
    y = kFlat ? 0 : peel(image, p.tiles_down) * (Config::kRows / kWidth);
    this->first_row = 0;
  }

  template <int Width>
  Place place(const GemmProblem& p, int row, int column) const {
    const int height = kFlat ? 1 : p.axes[0].positions.value;
    const int width = p.axes[Config::kSpatial - 1].positions.value;
    const int down = y + (kFlat ? 0 : row / kWidth);
    const int across = x + (kFlat ? row : row % kWidth);
    const int m = down < height && across < width ? (image * height + down) * width + across : p.m;
    return GemmTile<Config>::template place<Width>(p, m, column);
  }
};

/// A ring of halo tile, one for each chunk of channels, and a ring of weights for each of its taps.
template <class Config>
class HaloStages {
 public:
  /// Every thread makes one. The block must synchronise before any uses it.
  HaloStages(const GemmProblem& p, char* shared)
      : p_(p), halos_{shared_address(shared)}, weights_{halos_.address + RingBarriers::kBytes} {
    prefetch_maps(p);
    halos_.init(p.stages, Config::kThreads / 32);
    weights_.init(Config::kBStays ? 1 : p.halo.b_slots, Config::kThreads / 32);
  }

  template <class Epilogue>
  void feed() const {
    if (Config::kBStays) copy_all_weights<Epilogue>();
    await_inputs();
    RingPosition a = RingPosition::all_used();
    RingPosition b = a;
#pragma unroll 1
    for (int number = blockIdx.x; number < p_.tiles; number += gridDim.x) {
      const HaloOutputTile<Config> tile(p_, number);
#pragma unroll 1
      for (int chunk = 0; chunk < chunks(); ++chunk, a.advance(p_.stages)) {
        halos_.used(a.stage).wait(a.parity);
        copy_halo(tile, chunk, a.stage);
#pragma unroll 1
        for (int tap = 0; !Config::kBStays && tap < p_.taps; ++tap, b.advance(p_.halo.b_slots)) {
          weights_.used(b.stage).wait(b.parity);
          weights_.filled(b.stage).arrive_expecting(kSlotBytes);
          copy_interleaved<Epilogue>(slot(b.stage), p_, weights_.filled(b.stage),
                                     first_k(chunk, tap), tile.first_column);
        }
      }
    }
  }

  template <class Sum, int Blocks>
  void multiply(Sum (&sums)[Blocks][Config::kColumns / 2], i64 tiles_before, int first_block,
                auto await_turn, auto end_turn) const {
    RingPosition a = RingPosition::after(tiles_before * chunks(), p_.stages);
    RingPosition b;
    if (!Config::kBStays) b = b.after(tiles_before * chunks() * p_.taps, p_.halo.b_slots);
    // What the GEMMs in flight read is released once the next ones are under way.
    int held_halo = -1;
    int held_slot = -1;
    const auto release = [&] {
      halos_.release(held_halo);
      weights_.release(held_slot);
      held_halo = held_slot = -1;
    };
    const auto settle = [&] {
      commit_wgmma();
      await_wgmma<1>();
      release();
    };
    const int block_pitch = 8 * p_.halo.group_pitch;
    await_turn();
    if (Config::kBStays) weights_.filled(0).wait(0);
    pin(sums);
#pragma unroll 1
    for (int chunk = 0; chunk < chunks(); ++chunk, a.advance(p_.stages)) {
      halos_.filled(a.stage).wait(a.parity);
      for_each_tap(halo(a.stage) + first_block * block_pitch, [&](unsigned view) {
        const u64 rows = describe_matrix<kChunk>(view, p_.halo.group_pitch);
        const u64 columns = describe_matrix<kChunk>(slot(b.stage));
        if (!Config::kBStays) weights_.filled(b.stage).wait(b.parity);
        begin_wgmma();
#pragma unroll
        for (int byte = 0; byte < kChunk; byte += 32) {
#pragma unroll
          for (int block = 0; block < Blocks; ++block) {
            Config::wgmma(sums[block], rows + (block * (block_pitch >> 4) + byte / 16),
                          columns + byte / 16);
          }
        }
        if (!Config::kBStays) {
          settle();
          held_slot = b.stage;
        }
        b.advance(p_.halo.b_slots);
      });
      if (Config::kBStays) settle();
      held_halo = a.stage;
    }
    end_turn();
    await_wgmma<0>();
    pin(sums);
    release();
  }

 private:
  static constexpr int kChunk = Config::kChunkBytes;
  static constexpr int kElements = kChunk / sizeof(typename Config::Element);
  static constexpr int kSlotBytes = Config::kColumns * kChunk;

  int chunks() const { return p_.chunks_per_tap.value; }
  const GemmAxis& last_axis() const { return p_.axes[Config::kSpatial - 1]; }
  int first_k(int chunk, int tap) const { return (tap * chunks() + chunk) * kElements; }
  unsigned halo(int stage) const { return halos_.address + kBarrierBytes + stage * p_.halo.pitch; }
  unsigned slot(int number) const { return halo(p_.stages) + number * kSlotBytes; }

  /// Visits the address under each tap of the window that starts at `line`.
  void for_each_tap(unsigned line, auto visit) const {
    int across = 0;
#pragma unroll 1
    for (int tap = 0; tap < p_.taps; ++tap) {
      visit(line + across * p_.halo.tap_pitch[1]);
      if (++across == last_axis().taps.value) across = 0, line += p_.halo.tap_pitch[0];
    }
  }

  template <class Epilogue>
  void copy_all_weights() const {
    const int first_column = GemmTile<Config>(p_, blockIdx.x).first_column;
    weights_.filled(0).arrive_expecting(p_.halo.b_slots * kSlotBytes);
#pragma unroll 1
    for (int chunk = 0; chunk < chunks(); ++chunk) {
#pragma unroll 1
      for (int tap = 0; tap < p_.taps; ++tap) {
        copy_interleaved<Epilogue>(slot(chunk * p_.taps + tap), p_, weights_.filled(0),
                                   first_k(chunk, tap), first_column);
      }
    }
  }

  void copy_halo(const HaloOutputTile<Config>& tile, int chunk, int stage) const {
    const int top = tile.kFlat ? 0 : tile.y * p_.axes[0].stride + p_.axes[0].first;
    halos_.filled(stage).arrive_expecting(p_.halo.boxes * p_.halo.box_bytes);
#pragma unroll 1
    for (int box = 0; box < p_.halo.boxes; ++box) {
      copy_box(halo(stage) + box * p_.halo.box_bytes, p_.a_map, halos_.filled(stage),
               chunk * kElements, tile.x + last_axis().first + box * p_.halo.width, top,
               tile.image);
    }
  }

  const GemmProblem& p_;
  const RingBarriers halos_;
  const RingBarriers weights_;
};

template <class Config, class Epilogue>
void gemm_halo(const GemmProblem& p, const Epilogue& epilogue) {
  extern __shared__ __align__(1024) char shared[];
  const HaloStages<Config> stages(p, shared);
  run_persistent<Config, HaloOutputTile<Config>>(
      p, epilogue, [&] { stages.template feed<Epilogue>(); },
      [&](auto& sums, auto... rest) { stages.multiply(sums, rest...); });
}

}  // namespace subito::cuda
