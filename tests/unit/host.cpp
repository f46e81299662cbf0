// Threads, memory and fork.
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <future>
#include <thread>

#include "host/resources.hpp"
#include "support/counting_allocator.hpp"
#include "support/heap.hpp"
#include "support/support.hpp"

namespace test {
namespace {

Value layers(const Value& x, const Value& w) {
  return sum(matmul(gelu_tanh(matmul(x, w) + 1), w) * 0.5, {1});
}

/// Runs `body` in a forked child, which is killed if it hangs, and returns the wait status.
int in_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(body() ? 0 : 1);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

TEST_CASE("the thread count follows the container's quota") {
  const auto threads = [](const std::map<std::string, std::string>& files) {
    const TemporaryFolder root;
    for (const auto& [name, contents] : files) root.write(name, contents);
    return detail::usable_cpus(64, detail::container_limits(root.path()));
  };
  const std::string groups = "proc/self/cgroup";
  CHECK(threads({{groups, "0::/\n"}, {"sys/fs/cgroup/cpu.max", "200000 100000\n"}}) == 2);
  CHECK(threads({{groups, "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}) == 64);
  CHECK(threads({{groups, "0::/a/b\n"},
                 {"sys/fs/cgroup/a/cpu.max", "250000 100000\n"},
                 {"sys/fs/cgroup/a/b/cpu.max", "800000 100000\n"}}) == 3);
  const std::string old = "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_";
  CHECK(threads({{groups, "3:cpu,cpuacct:/docker/x\n"},
                 {old + "quota_us", "50000\n"},
                 {old + "period_us", "100000\n"}}) == 1);
  CHECK(threads({{groups, "3:cpu,cpuacct:/\n"},
                 {old + "quota_us", "-1\n"},
                 {old + "period_us", "100000\n"}}) == 64);
  CHECK(threads({}) == 64);
}

TEST_CASE("the thread count follows the affinity mask, and then KBAY_THREADS") {
  const auto description = [] { return Runtime().backend("cpu").description(); };
  std::jthread([&] {
    const ScopedVariable unset("KBAY_THREADS", "");
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
    CHECK(description().ends_with(", 1 thread"));
  }).join();
  const ScopedVariable five("KBAY_THREADS", "5");
  CHECK(description().ends_with(", 5 threads"));
  const ScopedVariable bad("KBAY_THREADS", "many");
  CHECK_FAILS(Runtime(), "KBAY_THREADS='many' is not a number");
}

TEST_CASE("the application's executor does the parallel work") {
  struct Spawning : Executor {
    std::atomic<int> runs = 0;
    [[nodiscard]] int threads() const override { return 4; }
    void run(int count, const std::function<void(int)>& job) noexcept override {
      ++runs;
      std::vector<std::jthread> workers;
      for (int i = 0; i < count; ++i) workers.emplace_back(job, i);
    }
  };
  const auto executor = std::make_shared<Spawning>();
  const Tensor x = Tensor::random(DType::f32, {200, 200}, 0);
  CHECK(values(Runtime({.executor = executor}).backend("cpu").compile(layers)(x, x)) ==
        values(cpu().compile(layers)(x, x)));
  CHECK(executor->runs > 0);
}

TEST_CASE("a warm run allocates nothing, and leaves the floating-point mode alone") {
  const Plan plan =
      cpu().plan(Graph::parse("x: f16[99,300]; w: const f16[300,300]; y = concat(sum(gelu(x @ w) @ "
                              "w, axes=[0]), sum(x, axes=[1])); z, ok = unscale(y, 3)"));
  const std::vector<Tensor> inputs = random_inputs_for(cpu(), plan);
  const std::vector<Tensor> outputs = plan.make_outputs(inputs);
  Context context(plan);
  std::int64_t before = allocations_of_this_thread();
  plan.run(context, inputs, outputs);
  REQUIRE(allocations_of_this_thread() >
          before);  // the first run packs weights, so the counter must see allocations
  before = allocations_of_this_thread();
  std::fesetround(FE_UPWARD);
  plan.run(context, inputs, outputs);
  const int mode = std::fegetround();
  std::fesetround(FE_TONEAREST);
  CHECK(allocations_of_this_thread() == before);
  CHECK(mode == FE_UPWARD);
}

TEST_CASE("lengths 1 to 512 through one function take bounded memory, and pack the weights once") {
  const auto allocator = std::make_shared<CountingAllocator>();
  {
    const auto function =
        Runtime({.threads = 2, .allocator = allocator}).backend("cpu").compile(layers);
    constexpr std::int64_t kSide = 192;
    const Tensor w = Tensor::random(DType::f32, {kSide, kSide}, 0).as_constant();
    const Tensor x = Tensor::random(DType::f32, {512, kSide}, 1);
    const std::int64_t largest = function.plan_for({x.spec(), w.spec()}).workspace_bytes();
    function(x, w);
    for (std::int64_t length = 1; length <= 512; ++length) function(x.view({length, kSide}), w);
    CHECK(allocator->live < largest + kSide * kSide * 4 + 10'000);
    CHECK(std::count(allocator->sizes.begin(), allocator->sizes.end(), kSide * kSide * 4) == 1);
  }
  CHECK(allocator->live == 0);
}

TEST_CASE("each allocation in turn may fail, and the function still works afterwards") {
  const Tensor x = Tensor::random(DType::f32, {32, 32}, 0);
  const Floats expected = values(cpu().compile(layers)(x, x.as_constant()));
  int failures = 0;
  for (bool failed = true; failed; failures += failed ? 1 : 0) {
    const auto allocator = std::make_shared<CountingAllocator>();
    allocator->failing_call = failures;
    const auto function = Runtime({.allocator = allocator}).backend("cpu").compile(layers);
    const Tensor w = x.as_constant();
    const std::string message = error_of([&] { function(x, w); });
    failed = !message.empty();
    allocator->failing_call = -1;
    if (failed) CHECK(message.ends_with("on cpu: out of memory"));
    CHECK(values(function(x, w)) == expected);
  }
  CHECK(failures >= 4);  // literals, the output, the workspace and the packed weights
}

TEST_CASE("after fork cpu works, and using a device or a held lock is an error") {
  const Tensor x = Tensor::random(DType::f32, {200, 200}, 0);
  auto function = std::optional(Runtime({.threads = 3}).backend("cpu").compile(layers));
  const Floats expected = values((*function)(x, x));
  CHECK(in_child([&] {
          const bool right = values((*function)(x, x)) == expected;
          function.reset();  // destroys a pool whose threads do not exist in the child
          return right &&
                 values(Runtime({.threads = 3}).backend("cpu").compile(layers)(x, x)) == expected;
        }) == 0);

  const Tensor on_device = sim().upload(x);
  CHECK(in_child([&] {
          return error_of([&] { values(on_device); }).find("before fork") != std::string::npos;
        }) == 0);

  std::promise<void> tracing;
  std::promise<void> forked;
  const auto stalled = cpu().compile([&](const Value& a) {
    tracing.set_value();
    forked.get_future().wait();
    return a;
  });
  const std::jthread planner([&] { stalled(x); });
  tracing.get_future().wait();
  CHECK(in_child([&] {
          return error_of([&] { stalled(x); }).find("forked") != std::string::npos;
        }) == 0);
  forked.set_value();
}

}  // namespace
}  // namespace test
