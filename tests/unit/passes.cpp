// What each graph pass rewrites and what it leaves. parity/random_rewrites.cpp checks the values.
#include <cmath>

#include "support/support.hpp"

namespace test {
namespace {

/// The ops of each step, with steps separated by "; ".
std::string steps_of(const std::string& text, PlanOptions options = {}) {
  options.exclude.emplace_back("cpu/row_chain");  // it would show some ops by their decompositions
  std::string all;
  for (const StepInfo& step : cpu().plan(Graph::parse(text), options).steps()) {
    if (!all.empty()) all += ';';
    for (const std::string& op : step.ops) all += (all.empty() ? "" : " ") + op;
  }
  return all;
}

TEST_CASE("fusion reaches across reshape and permute") {
  const std::string inputs = "x: f32[12,16]; w: f32[16,32]; b: f32[4,1,8]; y = ";
  CHECK(steps_of(inputs + "gelu(reshape(x @ w, [3,4,32]))") == "matmul gelu");
  CHECK(steps_of(inputs + "gelu(transpose(x @ w))") == "matmul gelu");
  CHECK(steps_of(inputs + "gelu(reshape(x @ w, [3,4,32]))", {.skip_passes = {"sink_views"}}) ==
        "matmul; gelu");
  const std::string heads = "h = permute(reshape(x @ w, [3,4,4,8]), [0,2,1,3]); ";
  CHECK(steps_of("x: f32[12,16]; w: f32[16,32]; b: f32[32]; " + heads +
                 "y = softmax(relu(h + reshape(b, [4,1,8])) * 2)") ==
        "matmul add relu mul; softmax");
}

TEST_CASE(
    "no step is fused across a barrier, nor across the reshape that encodes one in version 1") {
  const std::string inputs = "x: f32[12,16]; w: f32[16,32]; y = ";
  CHECK(steps_of(inputs + "gelu(barrier(x @ w))") == "matmul; gelu");
  CHECK(steps_of("version 1; " + inputs + "gelu(reshape(x @ w, shape=[12,32]))") == "matmul; gelu");
  Graph graph;
  const Value x = graph.input("x", {DType::f32, {4, 4}});
  graph.output("y", gelu(reshape(matmul(x, x), {4, 4})));
  CHECK(cpu().plan(graph).steps().size() == 1);
  CHECK(steps_of(graph.to_text()) == "matmul gelu");
}

TEST_CASE("equal nodes are merged, except across a barrier") {
  const std::string inputs = "x: f32[8,8]; ";
  CHECK(steps_of(inputs + "y = softmax(x) * softmax(x)") == "softmax; mul");
  CHECK(steps_of(inputs + "y = softmax(x) * softmax(barrier(x))") == "softmax; softmax; mul");
  CHECK(steps_of(inputs + "y = softmax(x) * softmax(x, 0)") == "softmax; softmax; mul");
  CHECK(steps_of(inputs + "y = 1 / (x * 0.0) - 1 / (x * -0.0)") == "mul div mul div sub");
}

TEST_CASE("the passes do not add to the memory of a training step") {
  std::string text = "h0: f32[256,64]; ";
  std::string sources;
  for (int i = 0; i < 6; ++i) {
    const std::string n = std::to_string(i);
    text += "w" + n + ": f32[64,64]; g" + n + ": f32[64]; h" + std::to_string(i + 1) + " = h" + n +
            " + reshape(silu(reshape(layer_norm(h" + n + ", g" + n + ") @ w" + n +
            ", [4,64,64])), [-1,64]); ";
    sources += ", w" + n;
  }
  const Graph graph = Graph::parse(text + "a, b, c, d, e, f = grad(mean(h6 * h6)" + sources + ")");
  CHECK(cpu().plan(graph).workspace_bytes() <=
        cpu().plan(graph, {.skip_passes = {"all"}}).workspace_bytes());
}

TEST_CASE("hand-written norms and softmax and activations and attention become single ops") {
  const std::string inputs = "x: f32[4,6,16]; g: f32[16]; b: f32[16]; h: bf16[4,16]; ";
  const std::pair<std::string, std::string> spellings[] = {
      {"m = mean(x, [-1], true); y = (x - m) / sqrt(mean(pow(x - m, 2), [-1], true) + 1e-5) * g + "
       "b",
       "layer_norm"},
      {"y = g * (x - mean(x, [2], true)) * rsqrt(var(x, [2], true, 0) + 1e-12) + b", "layer_norm"},
      {"m = mean(x, [2], true); y = (x - m) * rsqrt(mean(x * x, [2], true) - m * m + 1e-6)",
       "layer_norm"},
      {"y = x * rsqrt(mean(x * x, [-1], true) + 1e-6) * g", "rms_norm"},
      {"f = cast(h, f32); y = h * cast(f * rsqrt(mean(f * f, [-1], true) + 1e-6), bf16)",
       "rms_norm; mul"},
      {"e = exp(x - max(x, [1], true)); y = e / sum(e, [1], true)", "softmax"},
      {"y = exp(x) / sum(exp(x), [-1], true)", "softmax"},
      {"d = x - max(x, [2], true); y = d - log(sum(exp(d), [2], true))", "log_softmax"},
      {"y = x * 0.5 * (1 + erf(x / 1.4142135))", "gelu"},
      {"y = 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * pow(x, 3))))", "gelu_tanh"},
      {"y = x * sigmoid(x)", "silu"},
      {"y = x / (1 + exp(-x))", "silu"},
      {"y = softmax(x @ transpose(x) / 4) @ x", "attention"},
      {"y = softmax(where(tril(ones([6,6])) == 0, -inf, (x * 0.25) @ transpose(x))) @ x",
       "attention"},
  };
  for (const auto& [text, steps] : spellings) CHECK_MESSAGE(steps_of(inputs + text) == steps, text);
}

TEST_CASE("group norm takes an epilogue, however it is written") {
  const std::string inputs = "x: f32[2,6,5,7]; g: f32[6]; h: const f32[3]; ";
  const std::string rows = inputs + "r = reshape(x, [2,3,70]); ";
  CHECK(steps_of(inputs + "y = silu(group_norm(x, 3, g, g))") == "normalize_groups mul add silu");
  CHECK(steps_of(rows + "d = r - mean(r, 2, true); n = d * rsqrt(mean(d * d, 2, true) + 1e-5); "
                        "y = relu(reshape(n, [2,6,5,7]))") == "normalize_groups relu");
  CHECK(steps_of(rows + "y = relu(reshape(instance_norm(r, h, h), [2,6,5,7]))") ==
        "normalize_groups mul add relu");
  CHECK(steps_of(inputs + "y = layer_norm(x, ones([7]))") == "layer_norm");
}

TEST_CASE("attention takes a bias and a mask as one mask") {
  const std::string text =
      "q: f32[1,2,5,8]; b: f32[2,5,5]; m: f32[5]; y = softmax(q @ transpose(q) + b + m) @ q";
  CHECK(steps_of(text).ends_with("; attention"));
  const Plan plan = cpu().plan(Graph::parse(text));
  const std::vector<Tensor> inputs = random_inputs_for(cpu(), plan);
  CHECK(check(plan, inputs, plan.make_outputs(inputs), oracle()).output_errors[0] < 1e-6);
}

TEST_CASE("attention reads repeated heads without copying them") {
  const std::string inputs =
      "q: f32[1,6,5,8]; c: f32[1,2,7,8]; k = reshape(broadcast(unsqueeze(c, 2), [1,2,3,7,8]), "
      "[1,6,7,8]); ";
  CHECK(steps_of(inputs + "y = softmax(q @ transpose(k) * 0.3) @ k") == "attention");
  CHECK(steps_of(inputs + "y = attention(q, k, k)") == "attention");
}

TEST_CASE("a hand-written op with an explicit cast inside it is not rewritten") {
  CHECK(steps_of("x: f32[9]; y = x * cast(cast(sigmoid(x), f16), f32)") == "sigmoid cast cast mul");
  CHECK(steps_of("x: f32[4,4]; y = cast(cast(softmax(x @ x), f16), f32) @ x").find("attention") ==
        std::string::npos);
}

TEST_CASE("the attention rewrite preserves the result for a fully masked query") {
  const NamedTensors inputs{{"q", Tensor::random(DType::f32, {2, 4}, 0)},
                            {"v", floats({1, 2, 3, 4, 3, 4, 5, 6}, {2, 4})},
                            {"m", Tensor::from<bool>({true, false, false, false}, {2, 2})}};
  const auto result = [&](const std::string& scores) {
    const std::string text = "s = q @ transpose(v); y = softmax(" + scores + ") @ v";
    CHECK(steps_of("q: f32[2,4]; v: f32[2,4]; m: bool[2,2]; " + text).find("attention") !=
          std::string::npos);
    return values(run(cpu(), text, inputs)[0]);
  };
  for (const char* scores : {"where(m, s, -1e9)", "s + where(m, 0.0, -3e38)"})
    CHECK(result(scores) == Floats{1, 2, 3, 4, 2, 3, 4, 5});
  for (const char* scores : {"where(m, s, -inf)", "s + where(m, 0.0, -inf)"}) {
    const Floats y = result(scores);
    CHECK(Floats(y.begin(), y.begin() + 4) == Floats{1, 2, 3, 4});
    CHECK(std::all_of(y.begin() + 4, y.end(), [](float value) { return std::isnan(value); }));
  }
}

TEST_CASE("with exact_specials, a hand-written GELU keeps its NaN at -inf") {
  const std::string text = "0.5 * x * (1 + erf(x / sqrt(2)))";
  const NamedTensors inputs{{"x", floats({-kInf})}};
  CHECK(values(run(cpu(), text, inputs)[0]) == Floats{0});
  CHECK(std::isnan(values(run(cpu(), text, inputs, {.exact_specials = true})[0])[0]));
}

TEST_CASE("matmul reads f16 or bf16 weights without a separate cast") {
  for (const char* product :
       {"x @ transpose(w)", "x @ transpose(cast(w, f32))", "x @ cast(transpose(w), f32)"})
    CHECK(steps_of("x: f32[2,3,64]; w: const bf16[48,64]; b: f32[48]; y = b + " +
                   std::string(product)) == "mixed_matmul add");
}

TEST_CASE("rewrites are skipped if the device or a named engine needs the original graph") {
  const Graph graph =
      Graph::parse("x: f32[8,8]; w: const f32[8,8]; y = x @ softmax(w); z = x * sigmoid(x)");
  CHECK(engines_of(cpu().plan(graph, {.engines = {"cpu/rows"}}))[0] == "cpu/rows");
  const auto has_no_silu = [](const StepInfo& step) {
    return step.ops[0] != "silu" && step.ops[0] != "neg";
  };
  CHECK(cpu().plan(graph, {.accept = has_no_silu}).origin().rewrites.empty());
}

TEST_CASE("the plan and the log name the applied passes, and a saved plan keeps skip_passes") {
  const Logged logged({.log_level = LogLevel::info});
  const Backend backend = logged.runtime.backend("cpu");
  const Graph graph = Graph::parse("x: f32[8]; y = x * sigmoid(x)");
  CHECK(backend.plan(graph).origin().rewrites ==
        std::map<std::string, int>{{"match_activations", 1}});
  CHECK(logged.said("the pass match_activations makes 1 rewrite"));
  CHECK_FAILS(backend.plan(graph, {.skip_passes = {"cse"}}),
              "there is no pass 'cse'; there are merge_duplicates");

  const TemporaryFolder folder;
  for (const Names& skipped : {Names{}, Names{"match_activations"}}) {
    const Plan plan = backend.plan(graph, {.skip_passes = skipped});
    plan.save(folder.path("plan.json"));
    const Plan loaded = backend.load_plan(folder.path("plan.json"));
    CHECK(loaded.origin().replanned.empty());
    CHECK(loaded.steps()[0].ops == plan.steps()[0].ops);
    CHECK(loaded.graph().to_text().find("sigmoid") != std::string::npos);
  }
}

}  // namespace
}  // namespace test
