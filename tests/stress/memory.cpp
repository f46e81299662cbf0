#include <malloc.h>

#include "support/heap.hpp"
#include "training/fixture.hpp"

namespace test {
namespace {

/// Makes each allocation in `action` fail in turn, and calls `afterwards` each time.
void fail_each_allocation(const std::function<void()>& action,
                          const std::function<void()>& afterwards) {
  std::int64_t count = 0;
  for (bool has_failed = true; has_failed; ++count) {
    bool has_thrown = true;
    fail_allocation_after(count);
    try {
      action();
      has_thrown = false;
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a message would allocate
    }
    has_failed = fail_allocation_after(-1);
    CAPTURE(count);
    REQUIRE((has_failed || !has_thrown));
    afterwards();
  }
  CHECK(count > 10);
}

Backend quiet_cpu() {
  static const Backend backend =
      Runtime({.threads = 2, .cache_folder = "", .log_level = LogLevel::off}).backend("cpu");
  return backend;
}

TEST_CASE("a failed allocation in parsing, planning or running never gives a wrong result") {
  const Backend backend = quiet_cpu();
  const std::vector<Tensor> inputs{floats({1, 2}, {1, 2}), floats({1, -3, 2, 1}, {2, 2})};
  Floats found;
  const auto action = [&] {
    const Plan plan = backend.plan(
        Graph::parse("x: f32[1,2]; w: f32[2,2]; y = concat(relu(x @ w), x * 2, axis=1)"));
    found = values(run(plan, inputs)[0]);
  };
  action();
  fail_each_allocation(action, [&] {
    if (!found.empty()) REQUIRE(found == Floats{5, 0, 2, 4});
    found.clear();
  });
}

TEST_CASE("a compiled function still works after any of its allocations has failed") {
  const Tensor x = floats({1, 2}, {1, 2});
  const Tensor w = floats(Floats(64, 3), {2, 32});
  const auto make = [] {
    return quiet_cpu().compile([](const Value& a, const Value& b) { return sum(matmul(a, b)); });
  };
  auto function = make();
  Tensor constant = w.as_constant();
  fail_each_allocation([&] { (void)function(x, constant); },
                       [&] {
                         REQUIRE(values(function(x, constant)) == Floats{288});
                         function = make();
                         constant = w.as_constant();
                       });
}

TEST_CASE("a training step is atomic if an allocation fails") {
  MixedPrecisionTrainer trainer(quiet_cpu(), make_shared<Gain>(), {}, make_shared<Sgd>(),
                                {.learning_rate = 1});
  const std::vector<Tensor> x{floats({-1})};
  trainer.train_step(x);
  fail_each_allocation(
      [&] { trainer.train_step(x); },
      [&] { REQUIRE(all_weights(trainer) == Floats{static_cast<float>(1 + trainer.steps())}); });
}

TEST_CASE("runs over changing shapes do not grow memory") {
  const char* const asked = std::getenv("KBAY_TEST_RUNS");
  const std::int64_t runs = asked == nullptr ? 8000 : std::stoll(asked);
  const auto layer =
      quiet_cpu().compile([](const Value& x, const Value& w) { return softmax(matmul(x, w)); });
  const Tensor x = Tensor::random(DType::f32, {1000, 8}, 0);
  const Tensor w = Tensor::random(DType::f32, {8, 32}, 1).as_constant();
  const auto run_lengths = [&](std::int64_t count) {
    // One run in four has a length whose plan was evicted from the cache.
    for (std::int64_t i = 0; i < count; ++i)
      (void)layer(x.view({1 + (i % 4 == 0 ? i / 4 * 7 % 1000 : i % 64), 8}), w);
    return std::pair(live_heap_blocks(), mallinfo2().uordblks + mallinfo2().hblkhd);
  };
  const auto [blocks, bytes] = run_lengths(8000);
  const auto [later_blocks, later_bytes] = run_lengths(runs);
  CHECK(later_blocks <= blocks);
  CHECK(later_bytes <= bytes + (64 << 10));  // slack for malloc's own caches
}

}  // namespace
}  // namespace test
