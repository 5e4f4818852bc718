// Any allocation may fail. That must be an `Error`, and must leave the session usable.
#include <gtest/gtest.h>

#include <cstdlib>
#include <new>

#include "engine/sample.h"

namespace {

/// How many allocations of this thread succeed before one fails. Negative is all.
thread_local int64_t allocations_left = -1;

}  // namespace

void* operator new(size_t size) {
  void* memory = allocations_left-- == 0 ? nullptr : std::malloc(size);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
void* operator new(size_t size, const std::nothrow_t&) noexcept { return std::malloc(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace subito::engine {
namespace {

/// Calls `work` with the given allocation failing. Returns whether it got as far as that one.
bool fails_at(int64_t allocation, const std::function<void()>& work) {
  allocations_left = allocation;
  try {
    work();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::OutOfMemory) << error.what();
  }
  return std::exchange(allocations_left, -1) < 0;
}

TEST(NoMemory, InALoad) {
  open_sample(1);
  int64_t allocation = 0;
  while (fails_at(allocation, [] { open_sample(3); })) ++allocation;
  EXPECT_GT(allocation, 100);
}

TEST(NoMemory, InARunThatCompiles) {
  const Inputs request = sample_request(0);
  const std::vector<Value> expected = open_sample(1).run(request);
  int64_t allocation = 0;
  for (bool failed = true; failed; allocation += 13) {
    const Session session = open_sample(1);
    failed = fails_at(allocation, [&] { session.run(request); });
    ASSERT_TRUE(agree(session.run(request), expected)) << allocation;
  }
  EXPECT_GT(allocation, 1000);
}

TEST(NoMemory, InARunOfANewSize) {
  const Session session = open_sample(1);
  const Session reference = open_sample(1);
  session.run(sample_request(0));
  int allocation = 0;
  for (bool failed = true; failed; ++allocation) {
    const Inputs request = sample_request(30 * allocation);
    failed = fails_at(allocation, [&] { session.run(request); });
    ASSERT_TRUE(agree(session.run(request), reference.run(request))) << allocation;
  }
  EXPECT_GT(allocation, 10);
}

TEST(NoMemory, ForATensor) {
  const Tensor small = std::get<Tensor>(sample_request(0).at("a"));
  EXPECT_TRUE(fails_at(0, [&] { cast(small, DType::Float16); }));
  EXPECT_THROW(Tensor(DType::String, {int64_t{1} << 57}), Error);
}

}  // namespace
}  // namespace subito::engine
