#include "ir/build.h"
#include "ir/harness.h"

namespace subito::ir {
namespace {

bool applies(Value value, Fn fn) {
  const auto* op = value.as<Pointwise>();
  return op != nullptr && op->fn == fn;
}

class GraphTest : public testing::Test {
 protected:
  Value input(const Shape& shape, DType dtype = DType::Float32) {
    return graph.add_input({dtype, shape});
  }

  Graph graph;
};

TEST_F(GraphTest, ARewriteReachesEveryUseAndDropsWhatIsLeft) {
  const Value x = input({4});
  const Value twice_negated = -(-x);
  graph.add_output(twice_negated * twice_negated);
  graph.add_output(twice_negated);
  const auto cancel = [](Value value) -> std::optional<Value> {
    if (!applies(value, Fn::Neg) || !applies(value.operand(0), Fn::Neg)) return std::nullopt;
    return value.operand(0).operand(0);
  };
  EXPECT_TRUE(graph.rewrite(cancel));
  verify(graph);
  EXPECT_EQ(graph.values().size(), 2);
  EXPECT_TRUE(graph.outputs()[0].operands() == Operands({x, x}));
  EXPECT_TRUE(graph.outputs()[1] == x);
  EXPECT_EQ(x.uses(), 3);
  EXPECT_FALSE(graph.rewrite(cancel));
}

TEST_F(GraphTest, NodesThatARuleAddsInheritTheOriginAndAreNotOffered) {
  const Value x = input({4});
  graph.set_origin(std::make_shared<Origin>(Origin{"Abs", "first"}));
  const Value first = abs(x);
  graph.set_origin(std::make_shared<Origin>(Origin{"Exp", "second"}));
  graph.add_output(exp(first));
  int offered = 0;
  graph.rewrite([&](Value value) {
    ++offered;
    return applies(value, Fn::Abs) ? std::optional(abs(-value.operand(0))) : std::nullopt;
  });
  verify(graph);
  EXPECT_EQ(offered, 3);
  std::vector<std::string> origins;
  for (const Value value : graph.values()) {
    if (value.origin()) origins.push_back(value.origin()->name);
  }
  EXPECT_THAT(origins, testing::ElementsAre("first", "first", "second"));
}

TEST_F(GraphTest, ARewriteTellsWhoTookOverTheWorkOfWhatItDropped) {
  Value x = input({4});
  for (const char* name : {"kept", "absorbed", "root", "cancelled", "cancelling"}) {
    graph.set_origin(std::make_shared<Origin>(Origin{"Neg", name}));
    x = -x;
  }
  graph.add_output(x);
  graph.rewrite([](Value value) -> std::optional<Value> {
    if (!value.origin()) return std::nullopt;
    if (value.origin()->name == "root") return abs(value.operand(0).operand(0));
    if (value.origin()->name == "cancelling") return value.operand(0).operand(0);
    return std::nullopt;
  });
  ASSERT_EQ(graph.provenance_edges().size(), 1);
  EXPECT_EQ(graph.provenance_edges()[0].from->name, "absorbed");
  EXPECT_EQ(graph.provenance_edges()[0].to->name, "root");
}

TEST_F(GraphTest, AChangedDtypeSpreadsToTheValuesThatARuleKeeps) {
  const Value x = input({2, 3});
  graph.add_output(softmax(transpose(x, {1, 0}), 0));
  graph.rewrite([&](Value value) {
    return value == x ? std::optional(cast(x, DType::Float16)) : std::nullopt;
  });
  verify(graph);
  EXPECT_EQ(graph.inputs()[0].dtype(), DType::Float32);
  EXPECT_EQ(graph.outputs()[0].dtype(), DType::Float16);
}

TEST_F(GraphTest, ARewriteMayNotChangeAShape) {
  graph.add_output(input({2, 3}));
  EXPECT_THAT([&] { graph.rewrite([](Value value) { return unsqueeze(value, 0); }); },
              Fails(ErrorCode::Internal, "a rewrite keeps the shape"));
}

TEST_F(GraphTest, PruningKeepsUnusedInputs) {
  const Value unused = input({1});
  const Value x = input({1});
  exp(unused);
  graph.add_output(x);
  graph.prune();
  EXPECT_TRUE(graph.values() == std::vector({unused, x}));
  EXPECT_EQ(unused.uses(), 0);
}

TEST_F(GraphTest, AVeryDeepGraphNeedsNoDeepStack) {
  Value x = input({});
  for (int depth = 0; depth < 200000; ++depth) x = graph.add(Pointwise{Fn::Neg}, {x});
  graph.add_output(x);
  EXPECT_FALSE(graph.rewrite([](Value) { return std::nullopt; }));
  EXPECT_EQ(graph.values().size(), 200001);
}

TEST_F(GraphTest, ViewsMergeAndCancel) {
  const Dim n = graph.assumptions().add_symbol(9);
  const Value x = input({n, 6, 1});
  EXPECT_TRUE(transpose(transpose(x, {1, 2, 0}), {2, 0, 1}) == x);
  EXPECT_TRUE(flip(flip(x, 0), 0) == x);
  EXPECT_TRUE(unsqueeze(squeeze(x, 2), -1) == x);
  EXPECT_TRUE(reshape(reshape(x, {n * 2, 3}), {n, 6, 1}) == x);

  const Value nested = slice(slice(x, 1, 1, 3, 2), 1, 2, 2, -1);
  EXPECT_TRUE(nested.operand(0) == x);
  EXPECT_TRUE(*nested.as<View>() == *slice(x, 1, 5, 2, -2).as<View>());
  EXPECT_TRUE(graph.assumptions().guards().empty());
}

TEST_F(GraphTest, BroadcastingASymbolIsGuarded) {
  const Dim one = graph.assumptions().add_symbol(1);
  const Dim five = graph.assumptions().add_symbol(5);
  EXPECT_EQ((input({one, 3}) + input({five, 1})).shape(), Shape({five, 3}));
  ASSERT_EQ(graph.assumptions().guards().size(), 1);
  const Guard& guard = graph.assumptions().guards()[0];
  EXPECT_TRUE(guard.holds(std::vector<int64_t>{1, 8}));
  EXPECT_FALSE(guard.holds(std::vector<int64_t>{8, 8}));
}

TEST_F(GraphTest, MatMulHasNumPysShapes) {
  EXPECT_EQ(matmul(input({3}), input({3})).shape(), Shape());
  EXPECT_EQ(matmul(input({3}), input({2, 3, 4})).shape(), Shape({2, 4}));
  EXPECT_EQ(matmul(input({2, 4, 3}), input({3})).shape(), Shape({2, 4}));
  EXPECT_EQ(matmul(input({7, 1, 4, 3}), input({2, 3, 5})).shape(), Shape({7, 2, 4, 5}));
}

TEST_F(GraphTest, SizesThatDoNotFitAreNamed) {
  const Value x = input({graph.assumptions().add_symbol(2), 3});
  const Value y = input({4, 5});
  const Value indices = input({4, 1}, DType::Int64);
  const std::pair<std::function<Value()>, const char*> cases[] = {
      {[&] { return x + y; }, "the shapes [2,3] and [4,5] do not broadcast"},
      {[&] { return broadcast_to(x, {3}); }, "the shape [2,3] does not broadcast to [3]"},
      {[&] { return matmul(x, y); }, "cannot multiply matrices of shapes [2,3] and [4,5]"},
      {[&] { return reshape(x, {7}); }, "cannot reshape [2,3] to [7]"},
      {[&] { return reshape(x, {-2, -3}); }, "cannot reshape [2,3] to [-2,-3]"},
      {[&] { return concat({x, y}, 0); }, "cannot concatenate [2,3] and [4,5] along axis 0"},
      {[&] { return transpose(x, {0, 0}); }, "[0,0] is no order for the axes of [2,3]"},
      {[&] { return squeeze(x, 1); }, "axis 1 of [2,3] is not of size 1"},
      {[&] { return sum(x, {-3}); }, "a tensor of rank 2 has no axis -3"},
      {[&] { return take_along(x, indices, 1); }, "[4,1] reach past axis 0 of the data [2,3]"}};
  for (const auto& [build, message] : cases) {
    EXPECT_THAT(build, Fails(ErrorCode::InvalidArgument, message));
  }
}

TEST_F(GraphTest, DtypesThatDoNotFitAreNamed) {
  const Value real = input({2, 2});
  const Value bytes = input({2, 2}, DType::Int8);
  const std::pair<std::function<Value()>, const char*> cases[] = {
      {[&] { return real + bytes; }, "the operands are float32 and int8"},
      {[&] { return exp(bytes); }, "exp is not defined for int8"},
      {[&] { return real & real; }, "and is not defined for float32"},
      {[&] { return select(real, 1, 2); }, "the condition is float32, not bool"},
      {[&] { return matmul(bytes, bytes); }, "a matrix product is not defined for int8"},
      {[&] { return take(real, real, 0); }, "indices must be int32 or int64, not float32"},
      {[&] { return concat({real, bytes}, 0); }, "cannot concatenate float32 and int8"}};
  for (const auto& [build, message] : cases) {
    EXPECT_THAT(build, Fails(ErrorCode::InvalidModel, message));
  }
}

TEST_F(GraphTest, TooManyAxesAreRefused) {
  EXPECT_THAT([&] { input(Shape(32, 1)); }, Fails(ErrorCode::NotImplemented, "too many axes"));
}

}  // namespace
}  // namespace subito::ir
