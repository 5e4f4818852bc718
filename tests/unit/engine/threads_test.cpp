// These mean most under ThreadSanitizer, for which there is a preset.
#include <gtest/gtest.h>

#include <latch>
#include <thread>

#include "engine/sample.h"

namespace subito::engine {
namespace {

constexpr int kCallers = 16;
constexpr int kRequests = 20;

class Threads : public testing::TestWithParam<int> {
 protected:
  Threads() {
    const Session alone = open_sample(1);
    for (int number = 0; number < kRequests; ++number) {
      expected_.push_back(alone.run(requests_.emplace_back(sample_request(number))));
    }
  }

  void check(const Session& session, int number) const {
    number %= kRequests;
    EXPECT_TRUE(agree(session.run(requests_[number]), expected_[number])) << number;
  }

  void check_one_output(const Session& session, int number) const {
    const size_t output = number % session.outputs().size();
    const RunOptions options{.outputs = {{session.outputs()[output].name}}};
    EXPECT_TRUE(agree(session.run(requests_[number], options), {expected_[number][output]}));
  }

  std::vector<Inputs> requests_;
  std::vector<std::vector<Value>> expected_;
};

TEST_P(Threads, ShareASessionWhileOthersOpenAndClose) {
  const Session shared = open_sample(GetParam());
  std::latch start(kCallers);
  const std::jthread opener([&](const std::stop_token& stop) {
    for (int number = 0; number < 3 || !stop.stop_requested(); ++number) {
      check(open_sample(GetParam()), number);
    }
  });
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < kCallers; ++caller) {
    callers.emplace_back([&, caller] {
      start.arrive_and_wait();
      for (int round = 0; round < kRequests; ++round) check(shared, caller + 3 * round);
      check_one_output(shared, caller);
      Inputs misfit = requests_[0];
      misfit["b"] = requests_[1].at("b");
      EXPECT_THROW(shared.run(misfit), Error);
      check(shared, caller);
      EXPECT_GT(shared.counters().at("variants_built"), 0);
    });
  }
}

TEST_P(Threads, OneCancelsTheEndlessLoopsOfOthers) {
  const Session shared = open_sample(GetParam());
  Inputs endless = sample_request(0);
  std::get<Tensor>(endless["count"]).values<int64_t>()[0] = INT64_MAX;
  const std::stop_source stop;
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&] {
      try {
        shared.run(endless, {.stop = stop.get_token()});
        ADD_FAILURE() << "the loop ended";
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), ErrorCode::Cancelled);
      }
    });
  }
  for (int number = 0; number < kRequests; ++number) check(shared, number);
  stop.request_stop();
  callers.clear();
  check(shared, 0);
}

INSTANTIATE_TEST_SUITE_P(InThePool, Threads, testing::Values(1, 3));

}  // namespace
}  // namespace subito::engine
