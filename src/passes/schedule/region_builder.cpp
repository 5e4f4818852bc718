#include "passes/schedule/region_builder.h"

#include <algorithm>

#include "base/dtype.h"
#include "passes/schedule/regions.h"

namespace subito::passes {

using namespace ir;

namespace {

Instruction::Literal literal_of(const Tensor& tensor) {
  if (is_float(tensor.dtype())) return {.real = to_doubles(tensor)[0]};
  return {.integer = to_ints(tensor)[0]};
}

}  // namespace

RegionBuilder::RegionBuilder(const Schedule& schedule, const Places& places, const Shape& shape,
                             const Order& order, const std::vector<int>& reduced)
    : schedule_(schedule), places_(places) {
  const auto is_kept = [&](int axis) { return std::ranges::find(reduced, axis) == reduced.end(); };
  Order axes = order;
  std::erase_if(axes, [&](int axis) { return shape[axis] == 1; });
  // Kept axes inside the last reduced one stay there, to be vectorised.
  const auto inner = std::find_if_not(axes.rbegin(), axes.rend(), is_kept).base();
  for (auto axis = std::stable_partition(axes.begin(), inner, is_kept); axis != inner; ++axis) {
    step_.region.reduced |= uint32_t{1} << (axis - axes.begin());
  }
  points_ = permutation(shape, axes);
  step_.region.shape = shape_of(points_);
}

int RegionBuilder::element(Value value, const View& points) {
  if (const std::optional<Strided>& place = places_[value.id()]) {
    return load({place->buffer, through(place->at, points)});
  }
  if (const auto* view = value.as<View>()) return element(value.operand(0), through(*view, points));
  const auto* gather = value.as<Gather>();
  credit(value, gather && gather->out_of_range == OutOfRange::Fail);
  if (const auto* index = value.as<Index>()) {
    return add({through(Affine{index->start, index->steps}, points), DType::Int64});
  }
  if (value.as<Pad>()) return padded(value, points);
  if (gather) {
    Access access = indexed(places_[value.operand(0).id()].value(), gather->follows,
                            std::span(value.operands()).subspan(1), points);
    access.out_of_range = gather->out_of_range;
    if (access.out_of_range == OutOfRange::Fail) access.origin = value.origin();
    access.problem = gather->problem;
    return load(std::move(access));
  }
  std::vector<int> operands;
  for (const Value operand : value.operands()) operands.push_back(element(operand, points));
  if (const auto* cast = value.as<Cast>()) return add({*cast, value.dtype(), std::move(operands)});
  return add({std::get<Pointwise>(value.op()).fn, value.dtype(), std::move(operands)});
}

int RegionBuilder::load(Access access) {
  const Buffer& buffer = schedule_.buffers[access.buffer];
  if (buffer.kind == Buffer::Kind::Constant && buffer.elements == 1 && access.lookups.empty()) {
    return add({literal_of(buffer.constant), buffer.dtype});
  }
  return add({std::move(access), buffer.dtype});
}

int RegionBuilder::padded(Value value, const View& points) {
  const Pad& pad = *value.as<Pad>();
  const Strided& data = places_[value.operand(0).id()].value();
  Access access{.buffer = data.buffer, .at = data.at, .out_of_range = OutOfRange::Skip};
  for (size_t axis = 0; axis < data.shape.size(); ++axis) {
    if (pad.before[axis] == 0 && pad.after[axis] == 0) continue;
    Affine index{-pad.before[axis], Shape(data.shape.size())};
    index.strides[axis] = 1;
    access.lookups.push_back(
        {add({through(index, points), DType::Int64}), data.shape[axis], data.at.strides[axis]});
    access.at.strides[axis] = 0;
  }
  access.at = through(access.at, points);
  return load(std::move(access));
}

Access RegionBuilder::indexed(const Strided& data, const std::vector<int>& follows,
                              std::span<const Value> indices, const View& points) {
  Access access{data.buffer, {data.at.offset, Shape(points.starts.size())}};
  for (size_t axis = 0; axis < follows.size(); ++axis) {
    if (follows[axis] == kIndexed) {
      const int index = element(indices[access.lookups.size()], points);
      access.lookups.push_back({index, data.shape[axis], data.at.strides[axis]});
    } else {
      access.at.strides[follows[axis]] += data.at.strides[axis];
    }
  }
  access.at = through(access.at, points);
  return access;
}

int RegionBuilder::reduction(Value value) {
  credit(value);
  const int x = element(value.operand(0));
  if (const auto* op = value.as<Softmax>()) return softmax(x, *op);
  if (const auto* op = value.as<Norm>()) return norm(x, *op);
  return fold(value.as<Reduce>()->fn, x);
}

int RegionBuilder::softmax(int x, const Softmax& op) {
  const int shifted = apply(Fn::Sub, {x, fold(Fn::Max, x)});
  const int power = apply(Fn::Exp, {shifted});
  const int total = fold(Fn::Add, power);
  if (op.log) return apply(Fn::Sub, {shifted, apply(Fn::Log, {total})});
  return apply(Fn::Mul, {power, apply(Fn::Div, {number(1, x), total})});
}

int RegionBuilder::norm(int x, const Norm& op) {
  const int centered = op.center ? apply(Fn::Sub, {x, mean(x)}) : x;
  const int variance = mean(apply(Fn::Mul, {centered, centered}));
  const int deviation = apply(Fn::Sqrt, {apply(Fn::Add, {variance, number(op.epsilon, x)})});
  return apply(Fn::Mul, {centered, apply(Fn::Div, {number(1, x), deviation})});
}

int RegionBuilder::add(Instruction instruction) {
  return add_instruction(step_.region, std::move(instruction));
}

DType RegionBuilder::register_of(int instruction) const {
  return register_type(step_.region.code[instruction].dtype);
}

int RegionBuilder::apply(Fn fn, std::vector<int> operands) {
  const DType dtype = register_of(operands[0]);
  return add({fn, dtype, std::move(operands)});
}

int RegionBuilder::number(double value, int like) {
  const DType dtype = register_of(like);
  if (dtype == DType::Float32) value = static_cast<float>(value);
  return add({Instruction::Literal{.real = value}, dtype});
}

int RegionBuilder::fold(Fn fn, int x) {
  if (step_.region.reduced == 0) return x;
  return add({Instruction::Reduce{fn}, register_of(x), {x}});
}

int RegionBuilder::mean(int x) {
  const Region& region = step_.region;
  Dim count = 1;
  for (int axis = 0; axis < std::ssize(region.shape); ++axis) {
    if (is_reduced(region, axis)) count *= region.shape[axis];
  }
  const int total = fold(Fn::Add, x);
  if (count.is_constant()) {
    return apply(Fn::Div, {total, number(static_cast<double>(count.constant()), x)});
  }
  const int size = add({Affine{count, Shape(region.shape.size())}, DType::Int64});
  return apply(Fn::Div, {total, add({Cast{register_of(x)}, register_of(x), {size}})});
}

void RegionBuilder::credit(Value value, bool first) {
  auto& origins = step_.origins;
  if (!value.origin()) return;
  auto found = std::ranges::find(origins, value.origin());
  if (found == origins.end()) found = origins.insert(found, value.origin());
  if (first) std::rotate(origins.begin(), found, found + 1);
}

Step RegionBuilder::store(int value, const Strided& to) && {
  return finish({value, {to.buffer, through(to.at, points_)}});
}

Step RegionBuilder::scatter(Value value, const Strided& to) && {
  const Scatter& op = *value.as<Scatter>();
  const int update = element(value.operand(1));
  Access access = indexed(to, op.follows, std::span(value.operands()).subspan(2), points_);
  access.out_of_range = op.out_of_range;
  access.origin = value.origin();
  credit(value, true);
  return finish({update, std::move(access), op.combine});
}

Step RegionBuilder::finish(Store store) {
  step_.region.stores.push_back(std::move(store));
  coalesce(step_.region);
  return std::move(step_);
}

}  // namespace subito::passes
