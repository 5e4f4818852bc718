// Einsum, as one matrix product for each operand after the first.
#include <algorithm>
#include <map>

#include "onnx/ops/arguments.h"
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

/// A letter, or for an axis under the ellipsis, its distance from the ellipsis's end, negated.
using Label = int;
using Labels = std::vector<Label>;

constexpr std::string_view kEllipsis = "...";

/// A tensor with a label for each axis.
struct Term {
  Value value;
  Labels labels;
};

bool has(const Labels& labels, Label label) {
  return std::ranges::find(labels, label) != labels.end();
}

int axis_of(const Labels& labels, Label label) {
  return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
}

/// The labels that are among `others`, or if not `among`, those that are not.
Labels filtered(Labels labels, const Labels& others, bool among) {
  std::erase_if(labels, [&](Label label) { return has(others, label) != among; });
  return labels;
}

Labels parse_term(std::string_view text, int ellipsis_axes) {
  Labels labels;
  const size_t ellipsis = text.find(kEllipsis);
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (i == ellipsis) {
      for (Label label = -ellipsis_axes; label < 0; ++label) labels.push_back(label);
      i += kEllipsis.size() - 1;
    } else if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
      labels.push_back(letter);
    } else {
      fail(ErrorCode::InvalidModel, "the term {:?} may hold only letters and one ellipsis", text);
    }
  }
  return labels;
}

std::vector<Term> parse_operands(NodeImporter& node, std::string_view text) {
  const size_t count = std::ranges::count(text, ',') + 1;
  if (count != node.input_count()) {
    fail(ErrorCode::InvalidModel, "the equation has {} operands, but the node has {} inputs", count,
         node.input_count());
  }
  std::vector<Term> terms;
  for (const Value x : node.inputs()) {
    const std::string_view term = text.substr(0, text.find(','));
    text.remove_prefix(std::min(term.size() + 1, text.size()));
    const int letters = static_cast<int>(parse_term(term, 0).size());
    terms.push_back({x, parse_term(term, x.rank() - letters)});
    if (std::ssize(terms.back().labels) != x.rank()) {
      fail(ErrorCode::InvalidArgument, "the term {:?} does not fit an input of shape {}", term,
           describe_shape(x));
    }
  }
  return terms;
}

/// The result's labels: those written, or else the ellipsis and the letters that appear once.
Labels parse_result(std::optional<std::string_view> text, const std::vector<Term>& terms) {
  std::map<Label, int> uses;
  for (const Term& term : terms) {
    for (const Label label : term.labels) ++uses[label];
  }
  Labels labels;
  if (!text) {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) labels.push_back(label);
    }
    return labels;
  }
  labels = parse_term(*text, uses.empty() ? 0 : -uses.begin()->first);
  for (const Label label : labels) {
    if (uses.erase(label) == 0) {
      fail(ErrorCode::InvalidModel,
           "the result {:?} repeats a letter, or has one that no operand has", *text);
    }
  }
  return labels;
}

/// Gives every axis with one label one size. An axis of size 1 broadcasts.
void unify_sizes(ir::Graph& graph, std::vector<Term>& terms) {
  std::map<Label, Dim> sizes;
  for (const auto& [value, labels] : terms) {
    for (int axis = 0; axis < value.rank(); ++axis) {
      Dim& size = sizes.try_emplace(labels[axis], 1).first->second;
      size = broadcast_shapes(graph, {size}, {value.dim(axis)}).front();
    }
  }
  for (auto& [value, labels] : terms) {
    Shape shape;
    for (const Label label : labels) shape.push_back(sizes[label]);
    value = broadcast_to(value, shape);
  }
}

/// Takes the diagonal of the axes that share a label.
Term without_repeats(const Term& term) {
  Labels labels;
  Shape shape;
  std::vector<int> follows;
  std::vector<int> repeated;
  for (int axis = 0; axis < term.value.rank(); ++axis) {
    const int target = axis_of(labels, term.labels[axis]);
    if (target < std::ssize(labels)) {
      follows.push_back(ir::kIndexed);
      repeated.push_back(target);
    } else {
      follows.push_back(target);
      labels.push_back(term.labels[axis]);
      shape.push_back(term.value.dim(axis));
    }
  }
  if (repeated.empty()) return term;
  std::vector<Value> indices;
  for (const int axis : repeated) indices.push_back(iota(term.value.graph(), shape, axis));
  return {gather(term.value, follows, indices, shape, ir::OutOfRange::Skip), labels};
}

Term summed_down_to(const Term& term, const Labels& kept) {
  std::vector<int> axes = axis_range(0, term.value.rank());
  std::erase_if(axes, [&](int axis) { return has(kept, term.labels[axis]); });
  if (axes.empty()) return term;
  return {drop_axes(sum(in_register_type(term.value), axes), axes),
          filtered(term.labels, kept, true)};
}

Shape sizes_of(const Term& term, const Labels& labels) {
  Shape sizes;
  for (const Label label : labels) sizes.push_back(term.value.dim(axis_of(term.labels, label)));
  return sizes;
}

Value arranged(const Term& term, const Labels& labels) {
  std::vector<int> order;
  for (const Label label : labels) order.push_back(axis_of(term.labels, label));
  return transpose(term.value, order);
}

Value as_matrices(const Term& term, const Labels& batch, const Labels& rows,
                  const Labels& columns) {
  Shape shape = sizes_of(term, batch);
  shape.insert(shape.end(), {product(sizes_of(term, rows)), product(sizes_of(term, columns))});
  return reshape(arranged(term, joined(joined(batch, rows), columns)), shape);
}

/// The product of two terms, summed over the labels that are not `needed` later.
Term contract(Term a, Term b, const Labels& needed) {
  a = summed_down_to(a, joined(needed, b.labels));
  b = summed_down_to(b, joined(needed, a.labels));
  const Labels shared = filtered(a.labels, b.labels, true);
  const Labels batch = filtered(shared, needed, true);
  const Labels inner = filtered(shared, needed, false);
  const Labels rows = filtered(a.labels, shared, false);
  const Labels columns = filtered(b.labels, shared, false);

  Value left = as_matrices(a, batch, rows, inner);
  Value right = as_matrices(b, batch, inner, columns);
  if (left.dtype() != right.dtype()) {
    left = in_register_type(left);
    right = in_register_type(right);
  }
  Shape shape = sizes_of(a, joined(batch, rows));
  for (const Dim& size : sizes_of(b, columns)) shape.push_back(size);
  return {reshape(inner.empty() ? left * right : matmul(left, right), shape),
          joined(joined(batch, rows), columns)};
}

/// A type that `MatMul` takes, and in which a partial product cannot overflow float16.
DType product_dtype(DType dtype, size_t operands) {
  if (is_integer(dtype) && bit_width(dtype) < 32) return DType::Int32;
  return operands > 2 ? register_type(dtype) : dtype;
}

Results einsum(NodeImporter& node) {
  auto text = node.attribute<std::string>("equation");
  std::erase(text, ' ');
  const std::string_view equation = text;
  const size_t arrow = equation.find("->");
  std::vector<Term> terms = parse_operands(node, equation.substr(0, arrow));
  const Labels output = parse_result(
      arrow == std::string_view::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)),
      terms);
  unify_sizes(node.graph(), terms);

  std::map<Label, size_t> last_use;
  for (size_t i = 0; i < terms.size(); ++i) {
    const Value x = terms[i].value;
    terms[i] = without_repeats({cast(x, product_dtype(x.dtype(), terms.size())), terms[i].labels});
    for (const Label label : terms[i].labels) last_use[label] = i;
  }
  Term result = terms.front();
  for (size_t i = 1; i < terms.size(); ++i) {
    Labels needed = output;
    for (const auto& [label, last] : last_use) {
      if (last > i) needed.push_back(label);
    }
    result = contract(result, terms[i], needed);
  }
  return cast(arranged(summed_down_to(result, output), output), node.input(0).dtype());
}

constexpr Operator kOperators[] = {{"Einsum", einsum}};

}  // namespace

std::span<const Operator> einsum_operators() { return kOperators; }

}  // namespace subito::onnx
