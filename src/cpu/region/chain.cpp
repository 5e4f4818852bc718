#include "cpu/region/chain.h"

#include <algorithm>
#include <array>

namespace subito::cpu {
namespace {

using ir::Fn;
using ir::Instruction;

constexpr int64_t kFloat = sizeof(float);

std::optional<Link::Action> action_of(Fn fn) {
  switch (fn) {
    case Fn::Add: return Link::Action::Add;
    case Fn::Sub: return Link::Action::Sub;
    case Fn::Mul: return Link::Action::Mul;
    case Fn::Div: return Link::Action::Div;
    case Fn::Min: return Link::Action::Min;
    case Fn::Max: return Link::Action::Max;
    default: return std::nullopt;
  }
}

}  // namespace

class Chain::Matcher {
 public:
  Matcher(const ir::Region& region, Symbols symbols) : region_(region), symbols_(symbols) {}

  std::optional<Chain> run() && {
    for (int index = 0; index < std::ssize(region_.code); ++index) {
      const Instruction& instruction = region_.code[index];
      if (std::holds_alternative<Instruction::Literal>(instruction.what) ||
          std::holds_alternative<ir::Access>(instruction.what)) {
        continue;
      }
      const bool starts =
          running_ < 0 && std::holds_alternative<Instruction::Anchor>(instruction.what);
      if (!starts && !add_arithmetic(instruction)) return std::nullopt;
      running_ = index;
      if (!add_uses()) return std::nullopt;
    }
    if (stores_ != region_.stores.size() || chain_.links_.size() > kMostLinks) return std::nullopt;
    return std::move(chain_);
  }

 private:
  bool add_arithmetic(const Instruction& instruction) {
    const Fn* fn = std::get_if<Fn>(&instruction.what);
    const std::optional<Link::Action> action = fn != nullptr ? action_of(*fn) : std::nullopt;
    if (!action || running_ < 0) return false;
    int first = instruction.operands[0];
    int other = instruction.operands[1];
    if (first != running_ && (*fn == Fn::Add || *fn == Fn::Mul)) std::swap(first, other);
    if (first != running_) return false;
    const auto& what = region_.code[other].what;
    if (const auto* load = std::get_if<ir::Access>(&what)) return add_access(*action, *load);
    if (const auto* number = std::get_if<Instruction::Literal>(&what)) {
      chain_.links_.push_back({{*action, Link::Operand::Number, static_cast<float>(number->real)}});
      return true;
    }
    chain_.links_.push_back({{*action, Link::Operand::Kept}});
    return other == kept_;
  }

  /// Stores the running value, and keeps it if more than the next operation reads it.
  bool add_uses() {
    ptrdiff_t reads = 0;
    for (const Instruction& it : region_.code) reads += std::ranges::count(it.operands, running_);
    if (reads > 1) {
      kept_ = running_;
      chain_.links_.push_back({{Link::Action::Keep}});
    }
    return std::ranges::all_of(region_.stores, [&](const ir::Store& store) {
      if (store.value != running_) return true;
      ++stores_;
      return add_access(Link::Action::Store, store.to);
    });
  }

  bool add_access(Link::Action action, const ir::Access& access) {
    if (!access.lookups.empty() || access.at.strides.back() != 1) return false;
    std::optional<int64_t> pitch;
    int64_t rows = 1;
    for (size_t axis = region_.shape.size() - 1; axis-- > 0;) {
      const int64_t size = region_.shape[axis].evaluate(symbols_);
      const int64_t stride = access.at.strides[axis].evaluate(symbols_) * kFloat;
      if (size == 1) continue;
      if (!pitch) pitch = stride;
      if (stride != *pitch * rows) return false;
      rows *= size;
    }
    const Link link{.action = action,
                    .operand = pitch.value_or(0) == 0 ? Link::Operand::Row : Link::Operand::Matrix,
                    .row_pitch = pitch.value_or(0)};
    chain_.links_.push_back({link, access.buffer, access.at.offset.evaluate(symbols_) * kFloat});
    return true;
  }

  const ir::Region& region_;
  Symbols symbols_;
  Chain chain_;
  int running_ = -1;  ///< These two are instructions.
  int kept_ = -1;
  size_t stores_ = 0;
};

std::optional<Chain> Chain::match(const RegionCode& code, Symbols symbols) {
  const auto is_float = [](const auto& it) { return it.dtype == DType::Float32; };
  if (!std::ranges::all_of(code.ops, is_float) || !std::ranges::all_of(code.region.code, is_float))
    return std::nullopt;
  return Matcher(code.region, symbols).run();
}

void Chain::run(const Workspace& workspace, const EpiloguePart& part) const {
  std::array<Link, kMostLinks> links;
  for (auto link = links.begin(); const Placed& placed : links_) {
    *link = placed.link;
    if (placed.buffer >= 0) {
      link->data = workspace.buffers[placed.buffer] + placed.offset +
                   part.first_row * link->row_pitch + part.first_column * kFloat;
      link->row_pitch *= part.row_step;
    }
    ++link;
  }
  kernel_->run({links.data(), links_.size()}, part.values, part.rows, part.columns);
}

}  // namespace subito::cpu
