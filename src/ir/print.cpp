// Graphs and schedules as text, for tests and for people.
#include "base/dtype.h"
#include "base/overloaded.h"
#include "base/text.h"
#include "ir/schedule.h"

namespace subito::ir {
namespace {

std::string text(const Type& type) {
  return fmt::format("{}{}", to_string(type.dtype), to_string(type.shape));
}

std::string text(const std::vector<WindowAxis>& window) {
  return join(window, "; ", [](const WindowAxis& axis) {
    return fmt::format("taps {} stride {} dilation {} pad {}", axis.taps, axis.stride,
                       axis.dilation, to_string(axis.pad_before));
  });
}

std::string text(const View& view) {
  return to_string(view.starts) + " " + join(view.axes, ",", [](const View::Axis& axis) {
           if (axis.source == View::kBroadcast) return std::string("_");
           return fmt::format("{}{}", axis.source,
                              axis.step == 1 ? "" : "*" + to_string(axis.step));
         });
}

/// The attributes that the result's type does not show.
template <class Variant>
std::string attributes(const Variant& op) {
  constexpr int64_t kShownElements = 4;
  const std::string shown = std::visit(
      Overloaded{
          [](const Constant& c) {
            return c.tensor.size() > kShownElements ? "" : join(to_doubles(c.tensor), ",");
          },
          [](const Index& index) { return to_string(index.start) + " " + to_string(index.steps); },
          [](const View& view) { return text(view); },
          [](const Pad& pad) { return to_string(pad.before); },
          [](const Cast& cast) {
            return std::string(
                std::array{"", "saturate", "bits", "round"}.at(static_cast<size_t>(cast.mode)));
          },
          [](const Concat& concat) { return std::to_string(concat.axis); },
          [](const Gather& gather) {
            return join(gather.follows, ",") +
                   (gather.out_of_range == OutOfRange::Skip ? " skip" : "");
          },
          [](const Scatter& scatter) { return join(scatter.follows, ","); },
          [](const Reduce& r) { return fmt::format("{} {}", info(r.fn).name, join(r.axes, ",")); },
          [](const Softmax& s) { return fmt::format("{}{}", s.axis, s.log ? " log" : ""); },
          [](const Norm& n) { return join(n.axes, ",") + (n.center ? "" : " rms"); },
          [](const QuantizedMatMul& q) { return fmt::format("{}/{}", q.bits, q.block_size); },
          [](const Conv& conv) {
            return (conv.transposed ? "transposed " : "") + text(conv.window);
          },
          [](const Pool& pool) {
            return (pool.kind == Pool::Kind::Max ? "max " : "average ") + text(pool.window);
          },
          [](const Attention& a) {
            return fmt::format("{}{}", a.scale, a.causal_offset ? " causal" : "");
          },
          [](const auto&) { return std::string(); }},
      op);
  return shown.empty() ? shown : "{" + shown + "}";
}

std::string text(const Affine& at) {
  return (at.offset == 0 ? "" : to_string(at.offset) + "+") + to_string(at.strides);
}

std::string text(const Strided& operand) {
  return fmt::format("b{}{}@{}", operand.buffer, to_string(operand.shape), text(operand.at));
}

std::string text(const Access& access) {
  std::string shown = fmt::format("b{}@{}", access.buffer, text(access.at));
  for (const Access::Lookup& lookup : access.lookups) {
    shown += fmt::format("+{}*r{}", to_string(lookup.stride), lookup.index);
  }
  return shown;
}

std::string text(const Instruction& instruction) {
  const std::string operands =
      join(instruction.operands, ", ", [](int index) { return fmt::format("r{}", index); });
  return std::visit(
      Overloaded{[](const Instruction::Anchor&) { return std::string("anchor"); },
                 [&](const Instruction::Literal& literal) {
                   return is_float(instruction.dtype) ? fmt::format("{}", literal.real)
                                                      : std::to_string(literal.integer);
                 },
                 [](const Affine& at) { return "index " + text(at); },
                 [](const Access& access) { return text(access); },
                 [&](Fn fn) { return fmt::format("{}({})", info(fn).name, operands); },
                 [&](const Cast&) { return fmt::format("cast({})", operands); },
                 [&](const Instruction::Reduce& fold) {
                   return fmt::format("fold {}({})", info(fold.fn).name, operands);
                 }},
      instruction.what);
}

std::string text(const Step& step) {
  std::string shown = std::visit(
      Overloaded{[](std::monostate) { return std::string("region"); },
                 [&](const auto& anchor) {
                   return fmt::format(
                       "{}{}({})", name_of(anchor), attributes(step.anchor),
                       join(step.operands, ", ", [](const Strided& x) { return text(x); }));
                 }},
      step.anchor);
  if (step.result) return shown + " -> " + text(*step.result) + "\n";
  const Region& region = step.region;
  shown += " over " + to_string(region.shape);
  shown += region.reduced != 0 ? fmt::format(" reducing {:#b}\n", region.reduced) : "\n";
  for (size_t i = 0; i < region.code.size(); ++i) {
    shown +=
        fmt::format("  r{} = {} : {}\n", i, text(region.code[i]), to_string(region.code[i].dtype));
  }
  for (const Store& store : region.stores) {
    shown += fmt::format("  {} {}= r{}\n", text(store.to),
                         store.combine ? info(*store.combine).name : "", store.value);
  }
  return shown;
}

}  // namespace

std::string to_string(const Graph& graph) {
  const auto names = [](std::span<const Value> values) {
    return join(values, ", ", [](Value value) { return fmt::format("%{}", value.id()); });
  };
  std::string shown;
  for (const Value value : graph.values()) {
    shown += fmt::format("%{} = {}{}({}) : {}\n", value.id(), name_of(value.op()),
                         attributes(value.op()), names(value.operands()), text(value.type()));
  }
  return shown + "return " + names(graph.outputs()) + "\n";
}

std::string to_string(const Schedule& schedule) {
  constexpr std::array kKinds{"input", "output", "constant", "temporary"};
  std::string shown;
  for (size_t i = 0; i < schedule.buffers.size(); ++i) {
    const Buffer& buffer = schedule.buffers[i];
    shown += fmt::format("b{} = {} {}\n", i, kKinds[static_cast<size_t>(buffer.kind)],
                         text(Type{buffer.dtype, {buffer.elements}}));
  }
  for (const Step& step : schedule.steps) shown += text(step);
  return shown;
}

}  // namespace subito::ir
