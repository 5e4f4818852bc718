#include "cpu/simd/chain_kernel.h"

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/chain_kernel.cpp"
#include <hwy/foreach_target.h>
// Highway's other headers come after that one.
#include <hwy/highway.h>

#include "cpu/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace subito::cpu::HWY_NAMESPACE {
namespace {

/// One vector of each of `kHeight` rows.
template <int kHeight>
class Block {
 public:
  HWY_INLINE Block(const Tile& values, int64_t row, int64_t column, float* kept)
      : row_(row), column_(column), kept_(kept) {
    each([&](int i) { values_[i] = load(values.row<float>(row + i) + column); });
  }

  HWY_INLINE void follow(const Link& link) {
    switch (link.action) {
      case Link::Action::Add: return combine<Fn::Add>(link);
      case Link::Action::Sub: return combine<Fn::Sub>(link);
      case Link::Action::Mul: return combine<Fn::Mul>(link);
      case Link::Action::Div: return combine<Fn::Div>(link);
      case Link::Action::Min: return combine<Fn::Min>(link);
      case Link::Action::Max: return combine<Fn::Max>(link);
      case Link::Action::Keep: return each([&](int i) { store(values_[i], kept_ + i * kLanes); });
      case Link::Action::Store: {
        const Tile to = tile(link);
        return each([&](int i) { store(values_[i], to.row<float>(i)); });
      }
    }
  }

 private:
  template <class Visit>
  static HWY_INLINE void each(const Visit& visit) {
#pragma GCC unroll 8
    for (int i = 0; i < kHeight; ++i) visit(i);
  }

  HWY_INLINE Tile tile(const Link& link) const {
    return Tile{link.data, link.row_pitch, sizeof(float)}.from(row_, column_);
  }

  template <Fn F>
  HWY_INLINE void combine(const Link& link) {
    if (link.operand == Link::Operand::Number || link.operand == Link::Operand::Row) {
      const Vector x = link.operand == Link::Operand::Number
                           ? splat(link.number)
                           : load(tile(link).template row<float>(0));
      each([&](int i) { values_[i] = Function<F>::apply(values_[i], x); });
    } else {
      const Tile from = link.operand == Link::Operand::Kept ? tile_of(kept_, kLanes) : tile(link);
      each([&](int i) { values_[i] = Function<F>::apply(values_[i], load(from.row<float>(i))); });
    }
  }

  Vector values_[kHeight];
  int64_t row_;
  int64_t column_;
  float* kept_;
};

/// The last block along each axis may overlap the one before.
template <int kHeight>
void run_blocks(std::span<const Link> links, Tile values, int64_t rows, int64_t columns) {
  HWY_ALIGN float kept[kHeight * kLanes];
  for (int64_t row = 0; row < rows; row += kHeight) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      Block<kHeight> block(values, HWY_MIN(row, rows - kHeight), HWY_MIN(column, columns - kLanes),
                           kept);
      for (const Link& link : links) block.follow(link);
    }
  }
}

void run(std::span<const Link> links, const Tile& values, int64_t rows, int64_t columns) {
  (rows >= 8 ? run_blocks<8> : run_blocks<kFewestChainRows>)(links, values, rows, columns);
}

constexpr ChainKernel kKernel{kLanes, run};

}  // namespace

const ChainKernel* chain_of_target() { return &kKernel; }

}  // namespace subito::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace subito::cpu {

HWY_EXPORT(chain_of_target);

const ChainKernel& chain_kernel() { return *HWY_DYNAMIC_DISPATCH(chain_of_target)(); }

}  // namespace subito::cpu
#endif
