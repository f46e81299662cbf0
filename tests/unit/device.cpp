// The parts of the ABI that only a device with its own memory and streams exercises.
#include <thread>

#include "support/support.hpp"

namespace test {
namespace {

Plan plan_of(const std::string& text, const Names& engines = {}) {
  return sim().plan(Graph::parse(text), {.engines = engines});
}

struct HeldDevice {
  HeldDevice() { sim_control().held = true; }
  HeldDevice(const HeldDevice&) = delete;
  HeldDevice& operator=(const HeldDevice&) = delete;
  ~HeldDevice() { sim_control().held = false; }
};

TEST_CASE("run uses the caller's stream, and neither waits nor allocates") {
  const std::shared_ptr<void> stream(sim_control().create_stream(), sim_control().destroy_stream);
  const Plan plan = plan_of("s: f32[1,2]; w: const f32[2,2]; overwrite(s, -(s @ w) + 1)",
                            {"sim/packed_matmul", "sim/side_neg"});
  const std::vector<Tensor> inputs{sim().upload(floats({1, 2}, {1, 2})),
                                   sim().upload(floats({0, 1, 1, 0}, {2, 2})).as_constant()};
  Context context(plan, {.stream = stream.get()});
  plan.prepare(context, inputs);
  {
    const HeldDevice held;
    const std::int64_t before = sim_control().allocations + sim_control().synchronizations;
    for (int i = 0; i < 3; ++i) plan.run(context, inputs, {});
    CHECK(sim_control().allocations + sim_control().synchronizations == before);
    CHECK(values(inputs[0]) == Floats{1, 2});  // read on the backend's own stream, which is idle
  }
  context.synchronize();
  CHECK(values(inputs[0]) == Floats{-1, 0});
}

TEST_CASE("tensors may be dropped while a compiled function's work is pending") {
  const auto twice = sim().compile([](const Value& x) { return x + x; });
  Tensor x = sim().upload(floats({1}));
  twice.warm({x.spec()});
  {
    const HeldDevice held;
    for (int i = 0; i < 10; ++i) x = twice(x);
  }
  CHECK(values(x) == Floats{1024});
}

// The side streams are slow, so a missing wait or an early reuse of memory gives a wrong result.
TEST_CASE("side streams overlap, wait for their inputs, and keep their memory until done") {
  const char* graphs[] = {
      "a = x + 1; n = -a; b = x * 5; c = b + b; d = c * c; y = n + d",
      "n = -x; m = abs(n); k = -(m + x); y = k * 2",
      "y = -x; overwrite(x, 100)",
      "y = abs(x) + -x; overwrite(x, -(x * 3))",
      "a = -(x + 1); b = abs(x - 9); c = -(x + 2); t = x * x * x; y = a + t; z = b * c",
  };
  const std::int64_t overlaps = sim_control().overlaps;
  for (const std::string text : graphs) {
    INFO(text);
    Names engines{"sim/side_neg"};
    if (text.find("abs") != std::string::npos) engines.emplace_back("sim/side_abs");
    const Tensor on_host = floats({1, -2, 3});
    const Tensor on_device = sim().upload(on_host);
    for (int repeat = 0; repeat < 2; ++repeat) {
      const std::vector<Tensor> expected = run(cpu(), text, {{"x", on_host}});
      const std::vector<Tensor> actual = run(sim(), text, {{"x", on_device}}, {.engines = engines});
      for (std::size_t i = 0; i < actual.size(); ++i)
        CHECK(values(actual[i]) == values(expected[i]));
      CHECK(values(on_device) == values(on_host));
    }
  }
  CHECK(sim_control().overlaps > overlaps);
}

TEST_CASE("intermediates get the layouts that engines request, and only the ends are copied") {
  const Plan plan =
      plan_of("x: f32[3,4]; w: f32[4,4] align 64; y = x @ w @ w @ w", {"sim/column_matmul"});
  CHECK(engines_of(plan) == Names{"sim/primitive", "sim/column_matmul", "sim/column_matmul",
                                  "sim/column_matmul", "sim/primitive"});
  const Plan misaligned =
      plan_of("x: f32[3,4] strides [1,3]; w: f32[4,4]; y = x @ w; return y strides [1,3]",
              {"sim/column_matmul"});
  CHECK(engines_of(misaligned) == Names{"sim/primitive", "sim/column_matmul"});
  const std::vector<Tensor> inputs = random_inputs_for(sim(), plan);
  CHECK(check(plan, inputs, plan.make_outputs(inputs), oracle()).output_errors[0] < 1e-6);

  const Tensor state = sim().upload(floats({1, 2, 3, 4})).view({2, 2}, {1, 2});
  run(sim(), "overwrite(s, s @ w)", {{"s", state}, {"w", floats({2, 0, 0, 2}, {2, 2})}},
      {.engines = {"sim/column_matmul"}});
  CHECK(values(state) == Floats{2, 6, 4, 8});
}

TEST_CASE(
    "a constant is packed once for all plans and threads, repacked when rebound, and freed with "
    "its handle") {
  sim().synchronize();
  const std::int64_t live = sim_control().live_bytes;
  const std::int64_t packs = sim_control().packs;
  {
    const auto product = sim().compile(matmul, {.engines = {"sim/packed_matmul"}});
    const auto first_of = [&](std::int64_t rows, const Tensor& w) {
      return values(product(sim().upload(floats(Floats(rows, 1), {rows, 1})), w))[0];
    };
    Tensor w = sim().upload(floats({3}, {1, 1})).as_constant();
    std::atomic<int> right = 0;
    std::vector<std::jthread> threads;
    for (int rows = 1; rows <= 6; ++rows)
      threads.emplace_back([&, rows] { right += first_of(rows, w) == 3 ? 1 : 0; });
    threads.clear();
    CHECK(right == 6);
    CHECK(sim_control().packs == packs + 1);
    w = sim().upload(floats({5, 6})).as_constant().view({1, 1});
    CHECK(first_of(1, w) == 5);
    CHECK(first_of(1, w.view({1, 1}, {}, 1)) == 6);
    CHECK(sim_control().packs == packs + 3);
  }
  sim().synchronize();
  CHECK(sim_control().live_bytes == live);
}

TEST_CASE("a kernel fault is raised once, at its own context's next synchronization") {
  const PlanOptions checked{.engines = {"sim/checked_sqrt"}};
  const Plan plan = sim().plan(Graph::parse("x: f32[1]; y = sqrt(x)"), checked);
  const Tensor bad = sim().upload(floats({-1}));
  const Tensor y = sim().empty(DType::f32, {1});
  Context guilty(plan);
  Context innocent(plan);
  plan.run(guilty, {bad}, {y});
  plan.run(innocent, {sim().upload(floats({4}))}, {y});
  innocent.synchronize();
  CHECK_FAILS(guilty.synchronize(), "sim:0: a kernel met a value that it cannot take");
  guilty.synchronize();

  const Tensor result = sim().compile(kbay::sqrt, checked)(bad);
  std::jthread([&] { CHECK(values(y) == Floats{2}); }).join();
  CHECK_FAILS(values(result), "a kernel met");
  sim().synchronize();
}

TEST_CASE("identical subgraphs are proposed and built once") {
  std::string text = "x0: f32[4,4]";
  for (int i = 0; i < 2000; ++i)
    text += "; x" + std::to_string(i + 1) + " = x" + std::to_string(i) + " @ x0";
  const std::int64_t before = sim_control().proposals + sim_control().builds;
  CHECK(plan_of(text).steps().size() == 2000);
  CHECK(sim_control().proposals + sim_control().builds - before < 20);
}

TEST_CASE("plan options filter offers, and if none is left the error lists each reason") {
  const Graph graph = Graph::parse("x: f32[2,2]; y = x @ x + x");
  CHECK(engines_of(sim().plan(
            graph, {.allow_tf32 = true, .engines = {"sim/tf32_matmul", "sim/atomic_add"}})) ==
        Names{"sim/tf32_matmul", "sim/atomic_add"});
  CHECK_FAILS(sim().plan(graph, {.engines = {"sim/tf32_matmul"}}), "serves no step");
  CHECK_FAILS(sim().plan(graph, {.deterministic = true, .engines = {"sim/atomic_add"}}),
              "serves no step");
  const std::string unlucky = "x: f32[1,1,1,1,1,1,1]\ny = pow(x, x)";
  CHECK_FAILS(plan_of(unlucky),
              "no engine on sim:0 can run pow(f32[1,1,1,1,1,1,1], f32[1,1,1,1,1,1,1]) at line 2");
  CHECK_FAILS(plan_of(unlucky), "sim/primitive: rank 7 is unlucky");
  CHECK_FAILS(plan_of(unlucky), "sim/side_neg: it runs neg");
}

TEST_CASE("device out-of-memory is an error, and the backend still works afterwards") {
  const auto square = sim().compile([](const Value& x) { return x * x; });
  const Tensor x = sim().upload(floats({3}));
  sim_control().out_of_memory = true;
  CHECK_FAILS(square(x), "cannot allocate 4 bytes on sim:0: out of memory");
  sim_control().out_of_memory = false;
  CHECK(values(square(x)) == Floats{9});
  CHECK_FAILS(square(floats({3})), "is on the host, and the plan is for sim:0: upload it");
  CHECK_FAILS(x.data(), "has no address");
}

}  // namespace
}  // namespace test
