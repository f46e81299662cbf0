#include <dlfcn.h>

#include "cuda/support.hpp"

namespace test {
namespace {

constexpr const char* kLayer = "a: bf16[16,32]; b: bf16[32,24]; c: bf16[24]; y = relu(a @ b + c)";

TEST_CASE("autotuning tries cuBLASLt, cuDNN and generated kernels, and all pass the check") {
  const TemporaryFolder folder;
  const Logged logged({.cache_folder = folder.path()});
  const Backend backend = logged.runtime.backend("cuda");
  Tally tally;
  const auto note = [&](const Race& race) {
    for (const RaceEntrant& entrant : race.entrants) {
      if (entrant.rejection.empty()) tally.add({entrant.steps[0].engine});
    }
  };
  const Plan plan =
      backend.plan(Graph::parse(kLayer), {.tune = true, .race_seconds = 0, .on_race = note});
  CHECK(*logged.text == "");
  CHECK(tally.steps("cuda/cublaslt") >= 3);
  CHECK(tally.steps("cuda/cudnn") >= 2);
  CHECK(tally.steps("cuda/tiled_matmul") == 1);
  CHECK(!diff(plan, random_inputs_for(backend, plan), cpu()));

  plan.save(folder.path("plan.json"));
  const Plan loaded = cuda().load_plan(folder.path("plan.json"));
  CHECK(loaded.origin().replanned == "");
  CHECK(loaded.steps()[0].knobs == plan.steps()[0].knobs);
}

TEST_CASE("cudnn-frontend's own errata file blocks cuDNN's engines") {
  const TemporaryFolder folder;
  const auto offered = [&](const std::string& rule) {
    const ScopedVariable file(
        "CUDNN_ERRATA_JSON_FILE",
        folder.write("errata.json", R"({"version": 1, "rules": [)" + rule + "]}"));
    Names knobs;
    const auto note = [&](const StepInfo& step) {
      if (step.engine == "cuda/cudnn" && step.ops.size() == 3) knobs.push_back(step.knobs);
      return true;
    };
    (void)Runtime().backend("cuda").plan(Graph::parse(kLayer), {.accept = note});
    return knobs;
  };
  const std::string best = offered("").at(0);
  const std::string engine =
      R"("engine": )" + std::to_string(std::stoi(best.substr(best.find('=') + 1)));
  const auto blocks = [&](const std::string& rest) {
    return std::ranges::count(offered("{" + engine + ", " + rest + "}"), best) == 0;
  };
  CHECK(blocks(
      R"("operation": "Matmul_ADD_RELU_FWD", "cudnn_version_start": 8000, "cudnn_version_end": -1)"));
  CHECK(!blocks(R"("operation": "Matmul_ADD_RELU_FWD", "cudnn_version_end": 90000)"));
  CHECK(!blocks(R"("operation": "Matmul_ADD")"));
  CHECK(!blocks(R"("operation": "ConvFwd")"));
  CHECK_FAILS(offered("{}"), "rule 1: it has no 'operation'");
}

TEST_CASE("errata accept cudnn-frontend's convolution tags") {
  for (const auto& [tag, call] : {std::pair("ConvFwd", "conv2d(x, w)"),
                                  {"ConvBwdData", "conv2d_input_grad(x, w, 4)"},
                                  {"ConvBwdFilter", "conv2d_weight_grad(x, copy(x), 1)"}}) {
    const Graph graph = Graph::parse(std::string("x: f16[1,8,4,4]; w: f16[8,8,1,1]; y = ") + call);
    // cuDNN may still serve the other ops of its decomposition.
    const std::string op(call, std::string_view(call).find('('));
    const auto uses_cudnn = [&](const std::string& operation) {
      const Runtime runtime(
          {.errata = R"({"version": 1, "rules": [{"engine": "cuda/cudnn", "operation": ")" +
                     operation + R"("}]})"});
      bool offered = false;
      const auto note = [&](const StepInfo& step) {
        offered = offered || (step.engine == "cuda/cudnn" && step.ops[0] == op);
        return true;
      };
      (void)runtime.backend("cuda").plan(graph, {.accept = note});
      return offered;
    };
    CHECK(!uses_cudnn(tag));
    CHECK(uses_cudnn("Matmul"));
  }
}

// Runs only on the GPU simulator, which provides the stub profiler.
TEST_CASE("steps run in NVTX ranges" *
          doctest::skip(std::getenv("NVTX_INJECTION64_PATH") == nullptr)) {
  const auto take =
      reinterpret_cast<const char* (*)()>(dlsym(RTLD_DEFAULT, "kbay_model_take_ranges"));
  REQUIRE(take != nullptr);
  const Plan plan = cuda().plan(Graph::parse("x: f32[2,2]; y = (x + 1) @ x"));
  take();
  run(plan, random_inputs_for(cuda(), plan));
  CHECK(std::string(take()) == "[cuda/pointwise: add][cuda/cublaslt: matmul]");
}

}  // namespace
}  // namespace test
