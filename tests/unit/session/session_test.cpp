// The parts of the C++ API that the Python package does not reach.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>

#include "base/os/process.h"
#include "protobuf.h"
#include "subito/subito.h"

namespace subito {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

using Names = std::vector<std::string>;

/// A node of a graph, named after its output.
std::string node(const std::string& op_type, const Names& inputs, const std::string& output) {
  std::string bytes = field(2, output) + field(3, "make_" + output) + field(4, op_type);
  for (const std::string& input : inputs) bytes += field(1, input);
  return field(1, bytes);
}

/// A model whose output is "y". It declares no types.
std::string model(std::string graph, const Names& inputs = {"x"}) {
  for (const std::string& input : inputs) graph += field(11, field(1, input));
  return field(1, 10) + field(7, graph + field(12, field(1, "y"))) + field(8, field(2, 21));
}

Tensor floats(const std::vector<float>& values) {
  Tensor tensor(DType::Float32, {std::ssize(values)});
  std::ranges::copy(values, tensor.values<float>().begin());
  return tensor;
}

std::vector<float> values_of(const Value& value) {
  const std::span<float> values = std::get<Tensor>(value).values<float>();
  return {values.begin(), values.end()};
}

class SessionTest : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::filesystem::path save(const std::string& bytes, const std::string& name = "model.onnx") {
    std::ofstream(folder_ / name, std::ios::binary) << bytes;
    return folder_ / name;
  }

  const std::filesystem::path folder_ =
      std::filesystem::path(testing::TempDir()) / ("subito-" + std::to_string(process_id()));
  const SessionOptions cpu_{.device = DeviceKind::Cpu};
};

TEST_F(SessionTest, NamesEveryMissingInput) {
  const Session session(save(model(node("Add", {"a", "b"}, "y"), {"a", "b", "unused"})), cpu_);
  EXPECT_THAT([&] { session.run({}); }, ThrowsMessage<Error>(testing::EndsWith(R"("a", "b")")));
  EXPECT_THAT(values_of(session.run({{"a", floats({1})}, {"b", floats({2})}})[0]), ElementsAre(3));
}

TEST_F(SessionTest, WritesAnOutputThatIsRequestedTwice) {
  const Session session(save(model(node("Neg", {"x"}, "y"))), cpu_);
  const Tensor first = floats({0, 0});
  const Tensor second = floats({0, 0});
  const Inputs inputs{{"x", floats({1, 2})}};
  session.run(inputs, {.outputs = {{"y", {}, first}, {"y", {}, second}}});
  EXPECT_THAT(values_of(first), ElementsAre(-1, -2));
  EXPECT_THAT(values_of(second), ElementsAre(-1, -2));
  const RunOptions clash{.outputs = {{"y", {}, first}, {"y", {}, first}}};
  EXPECT_THAT([&] { session.run(inputs, clash); }, ThrowsMessage<Error>(HasSubstr("same memory")));
}

TEST_F(SessionTest, AnOutputMayPartlyOverlapAnInput) {
  const Session session(save(model(node("Neg", {"x"}, "y"))), cpu_);
  std::vector<float> memory(10001);
  std::ranges::generate(memory, [next = 0.0F]() mutable { return next++; });
  const auto from = [&](size_t start) {
    return Tensor::wrap(DType::Float32, {10000}, &memory[start]);
  };
  session.run({{"x", from(0)}}, {.outputs = {{"y", {}, from(1)}}});
  for (int i = 0; i < 10000; ++i) ASSERT_EQ(memory[i + 1], -i);
}

TEST_F(SessionTest, BytesFindTheirDataInTheFolderGiven) {
  const float weight = 3;
  save({reinterpret_cast<const char*>(&weight), sizeof(weight)}, "w.bin");
  const std::string external = field(2, 1) + field(8, "w") + field(14, 1) +
                               field(13, field(1, "location") + field(2, "w.bin"));
  const std::string bytes = model(node("Mul", {"x", "w"}, "y") + field(5, external));
  const Session session = Session::from_bytes(std::as_bytes(std::span(bytes)), cpu_, folder_);
  EXPECT_THAT(values_of(session.run({{"x", floats({2})}})[0]), ElementsAre(6));
}

TEST_F(SessionTest, ReadsValuesWhoseNumbersAreNotPacked) {
  std::string tensor = field(1, 2) + field(2, 1);
  for (const float value : {1.5F, -2.0F}) protozero::pbf_writer(tensor).add_float(4, value);
  EXPECT_THAT(values_of(read_onnx_tensor(save(tensor, "tensor.pb"))), ElementsAre(1.5, -2));

  const std::string sequence = field(2, 1) + field(3, tensor) + field(3, tensor);
  const ValueInfo type{.is_sequence = true, .is_optional = true};
  const Value full = read_onnx_value(save(field(2, 3) + field(5, sequence), "full.pb"), type);
  ASSERT_EQ(std::get<Sequence>(full).size(), 2);
  EXPECT_THAT(values_of(std::get<Sequence>(full)[1]), ElementsAre(1.5, -2));
  EXPECT_EQ(read_onnx_value(save(field(2, 3), "empty.pb"), type).index(), 0);

  const std::filesystem::path cut = save(tensor.substr(0, tensor.size() - 1), "cut.pb");
  EXPECT_THAT([&] { read_onnx_tensor(cut); }, ThrowsMessage<Error>(HasSubstr("cut off")));
}

TEST_F(SessionTest, CheckFindsWhereHalfPrecisionOverflows) {
  const std::filesystem::path path = save(
      model(node("Abs", {"x"}, "a") + node("Neg", {"a"}, "b") + node("MatMul", {"b", "w"}, "c") +
                node("MatMul", {"c", "w"}, "d") + node("MatMul", {"d", "w"}, "y"),
            {"x", "w"}));
  const Inputs inputs{{"x", floats({1, 2, 3, 4}).reshaped({2, 2})},
                      {"w", floats({0, 2000, 2000, 0}).reshaped({2, 2})}};
  EXPECT_FALSE(check(path, inputs, cpu_));
  const auto found = check(path, inputs, {.device = DeviceKind::Cpu, .precision = Precision::Fp16});
  ASSERT_TRUE(found);
  EXPECT_THAT(found->node, testing::AnyOf("make_d", "make_y"));
  EXPECT_THAT(found->problem, HasSubstr("where the CPU has"));
}

TEST_F(SessionTest, CheckBlamesTheNanAndNotAHarmlessInfinity) {
  const std::filesystem::path path =
      save(model(node("Log", {"x"}, "mask") + node("Neg", {"x"}, "a") + node("Sqrt", {"a"}, "b") +
                 node("Add", {"mask", "b"}, "c") + node("Exp", {"c"}, "y")));
  EXPECT_FALSE(check(path, {{"x", floats({0})}}, cpu_));
  const auto found = check(path, {{"x", floats({0, 1})}}, cpu_);
  ASSERT_TRUE(found);
  EXPECT_EQ(found->op_type, "Sqrt");
  EXPECT_EQ(found->output, "b");
}

TEST_F(SessionTest, AProfileNamesTheKernelsOfTheExplanationAndKeepsToItsLimit) {
  const Session session(save(model(node("Softmax", {"x"}, "a") + node("MatMul", {"a", "x"}, "y"))),
                        cpu_);
  const Inputs inputs{{"x", floats({1, 2, 3, 4}).reshaped({2, 2})}};
  const Explanation explanation = session.explain(inputs);
  ASSERT_EQ(explanation.kernels.size(), 2);
  EXPECT_EQ(explanation.kernels[1].name, "make_y");
  EXPECT_EQ(explanation.nodes[1].role, Explanation::Node::Role::Kernel);

  Profile profile{.limit = 5};
  const std::vector<float> expected = values_of(session.run(inputs)[0]);
  for (const bool fits : {true, false, false}) {
    EXPECT_EQ(values_of(session.run(inputs, {.profile = &profile})[0]), expected);
    EXPECT_EQ(profile.truncated, !fits);
  }
  Names names;
  for (const Profile::Event& event : profile.events) names.push_back(event.name);
  EXPECT_THAT(names, ElementsAre("", "make_a", "make_y", "", ""));
}

TEST_F(SessionTest, CheckDrawsTheSameRandomNumbersOnBothSides) {
  const std::filesystem::path path = save(model(node("RandomUniformLike", {"x"}, "y")));
  EXPECT_FALSE(check(path, {{"x", floats({0, 0, 0, 0})}}, cpu_));
}

}  // namespace
}  // namespace subito
