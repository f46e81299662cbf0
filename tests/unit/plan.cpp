#include <thread>

#include "support/support.hpp"

namespace test {
namespace {

Plan planned(const std::string& text, const PlanOptions& options = {}) {
  return cpu().plan(Graph::parse(text), options);
}

TEST_CASE("chains, epilogues and final reductions fuse into one step, and views need none") {
  for (const char* text : {
           "x: f32[64,96]; w: const f32[96,80]; b: f32[80]; y = gelu_tanh(x @ w + b)",
           "x: f32[64,96]; y = 0.5 * x * (1 + tanh(0.8 * (x + 0.044715 * x * x * x)))",
           "x: f16[64,96]; y = sum(cast(x, f32) * x, axes=[0])",
           "x: f32[9,64]; y = reshape(transpose(slice(x, axis=1, start=1)) @ x, shape=[-1])",
           "x: f32[8,8]; b: f32[9]; y = broadcast(x, shape=[3,8,8]) @ x + slice(b, start=1)",
           "x: f32[8,8]; dead = x @ x; y = -x; return y",
       }) {
    CHECK_MESSAGE(planned(text).steps().size() == 1, std::string(text));
  }
  const Plan late_bias = planned("x: f32[8,8]; b: f16[8]; y = relu(x @ x + cast(b, f32))");
  CHECK(late_bias.steps().back().ops == Names{"matmul", "add", "relu"});
  CHECK(planned("x: f32[8]; y = relu(x * x + x)", {.fuse = false}).steps().size() == 3);
}

TEST_CASE("a fused chain needs no temporary, and a long graph reuses its memory") {
  CHECK(planned("x: f32[4096,4096]; w: f32[4096]; y = gelu_tanh(x * w + w)").workspace_bytes() <
        100'000);
  std::string text = "w: f32[16,16]; x0: f32[65536,16]";
  for (int i = 0; i < 30; ++i)
    text += "; x" + std::to_string(i + 1) + " = x" + std::to_string(i) + " @ w";
  CHECK(planned(text).workspace_bytes() <= 2 * 65536 * 16 * 4 + 100'000);
}

TEST_CASE("a very long chain is planned without deep recursion") {
  Graph graph;
  Value x = graph.input("x", {DType::i64, {1, 1}});
  for (int i = 0; i < 20'000; ++i) x = x + 1;
  for (int i = 0; i < 50'000; ++i) x = transpose(x);
  graph.output("y", x);
  CHECK(values(run(cpu().plan(graph), {Tensor::from<std::int64_t>({5}, {1, 1})})[0]) ==
        Floats{20'005});
}

TEST_CASE("a named engine is used, and one that serves no step is an error") {
  const std::string text = "x: f32[4,4]; y = exp(x @ x)";
  CHECK(engines_of(planned(text, {.engines = {"reference/matmul"}})) ==
        Names{"reference/matmul", "cpu/pointwise"});
  CHECK_FAILS(planned(text, {.engines = {"cpu/unscale"}}),
              "engine 'cpu/unscale' serves no step on cpu; the steps use: cpu/gemm");
}

TEST_CASE("invalid inputs and outputs are refused before anything is written") {
  const Plan plan = planned("x: f32[2,2]; w: const f32[2,2]; y = (x @ w) @ w");
  Context context(plan);
  const Tensor x = floats({1, 2, 3, 4}, {2, 2});
  const Tensor w = floats({1, 0, 0, 1}, {2, 2}).as_constant();
  const Tensor room = floats(Floats(8, 7));
  const Tensor y = room.view({2, 2});
  CHECK_FAILS(plan.run(context, {x}, {y}), "the plan has 2 input(s) (x, w), and got 1");
  CHECK_FAILS(plan.run(context, {x, w}, {}), "1 output(s)");
  CHECK_FAILS(plan.run(context, {x.view({4}), w}, {y}),
              "input 'x' is f32[4], and the plan is for f32[2,2]");
  CHECK_FAILS(plan.run(context, {x.to_host(DType::f16), w}, {y}), "is f16[2,2]");
  CHECK_FAILS(plan.run(context, {x.view({2, 2}, {1, 2}), w}, {y}), "has strides [1,2]");
  CHECK_FAILS(plan.run(context, {sim().upload(x), w}, {y}), "is on sim:0, and the plan is for cpu");
  CHECK_FAILS(plan.run(context, {x, x}, {y}), "pass tensor.as_constant()");
  CHECK_FAILS(plan.run(context, {Tensor(), w}, {y}), "empty Tensor");
  CHECK_FAILS(plan.run(context, {x, w}, {room.view({2, 2}, {0, 1})}), "has strides [0,1]");
  CHECK_FAILS(plan.run(context, {x, w}, {y.as_constant()}), "read-only");
  CHECK_FAILS(plan.run(context, {room.view({2, 2}, {}, 3), w}, {y}), "'y' and 'x' overlap");
  CHECK_FAILS(Context(plan, {.workspace = Tensor::empty(DType::u8, {plan.workspace_bytes() - 1})}),
              "and the plan needs");
  const Tensor workspace = Tensor::empty(DType::f32, {plan.workspace_bytes()});
  Context borrowing(plan, {.workspace = workspace});
  CHECK_FAILS(plan.run(borrowing, {workspace.view({2, 2}), w}, {y}), "the workspace");
  CHECK_FAILS(planned("x: f32[]; y = -x").run(context, {x}, {y}), "not made for this plan");
  CHECK(values(room) == Floats(8, 7));
  plan.run(context, {x, w}, {y});
  CHECK(values(y) == values(x));

  // A successful run must not cache anything that skips validation or affects the next run.
  CHECK_FAILS(plan.run(context, {x, w}, {x}), "overlap");
  plan.prepare(context, std::vector{x, floats({0, 0, 0, 0}, {2, 2}).as_constant()});
  plan.run(context, {x, w}, {y});
  CHECK(values(y) == values(x));
}

TEST_CASE("one plan runs from many threads, each with its own workspace") {
  for (const Backend& backend : {cpu(), sim()}) {
    const Plan plan = backend.plan(
        Graph::parse("x: f32[60,70]; w: const f32[70,70]; y = sum(gelu(x @ w) @ w, axes=[0])"));
    const Tensor w = random_inputs_for(backend, plan)[1];
    std::atomic<int> wrong = 0;
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 6; ++thread) {
      threads.emplace_back([&, thread] {
        const std::vector<Tensor> inputs{
            backend.upload(Tensor::random(DType::f32, {60, 70}, thread)), w};
        const std::vector<Tensor> outputs = plan.make_outputs(inputs);
        const Floats expected = values(run(plan, inputs)[0]);
        Context context(plan);
        for (int repeat = 0; repeat < 40; ++repeat) {
          plan.run(context, inputs, outputs);
          if (values(outputs[0]) != expected) ++wrong;
        }
      });
    }
    threads.clear();
    CHECK(wrong == 0);
  }
}

TEST_CASE("results are bitwise equal for any thread count") {
  const Graph graph = Graph::parse(
      "a: f32[200,600]; b: f32[600,330]; v: f32[1,600]; p = a @ b; q = v @ b; s = sum(b * b); t = "
      "mean(b, axes=[0])");
  std::vector<Floats> first;
  for (const int threads : {1, 2, 7}) {
    const Backend backend = Runtime({.threads = threads}).backend("cpu");
    const Plan plan = backend.plan(graph, {.deterministic = true});
    std::vector<Floats> results;
    for (const Tensor& output : run(plan, random_inputs_for(backend, plan)))
      results.push_back(values(output));
    if (first.empty()) first = results;
    CHECK((results == first));
  }
}

}  // namespace
}  // namespace test
