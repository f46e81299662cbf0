// test_commands.py writes the models into the working folder, and then runs this.
#include <fstream>
#include <kbay/onnx.hpp>
#include <thread>

#include "support/support.hpp"

namespace test {
namespace {

Tensor ids_of(std::int64_t batch, std::int64_t length) {
  return Tensor::random(DType::i64, {batch, length}, length, 5);
}

TEST_CASE("a model lists its inputs and outputs") {
  const Model model = load_onnx(cpu(), "layer.onnx");
  REQUIRE(model.inputs().size() == 1);
  CHECK(model.inputs()[0].name == "ids");
  CHECK(model.inputs()[0].dtype == DType::i64);
  CHECK(model.inputs()[0].shape.value() == Shape{-1, -1});
  CHECK(model.outputs().at(0).size_names == Names{"batch", ""});
  CHECK_FAILS(model.run({}), "no tensor is given for the input 'ids'");
  CHECK_FAILS(model.run({{"ids", ids_of(1, 1)}, {"id", ids_of(1, 1)}}), "there is no input 'id'");
}

TEST_CASE("a model from memory does not need the bytes afterwards") {
  std::ifstream file("wide.onnx", std::ios::binary);
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  const Model model = load_onnx(cpu(), std::as_bytes(std::span(bytes)));
  std::ranges::fill(bytes, 0);
  const NamedTensors inputs{{"ids", ids_of(2, 3)}};
  CHECK(max_abs_diff(values(model.run(inputs).at("y")),
                     values(load_onnx(oracle(), "wide.onnx").run(inputs).at("y"))) < 1e-3);
}

TEST_CASE("one model serves many threads and shapes, even with a small cache of plans") {
  const Model exact = load_onnx(oracle(), "layer.onnx");
  for (const Backend& backend : {cpu(), sim()}) {
    const Model model = load_onnx(backend, "layer.onnx", {.plan = {.max_cached_plans = 3}});
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        for (int request = 0; request < 30; ++request) {
          const NamedTensors inputs{{"ids", ids_of(1 + thread % 2, 1 + request % 5)}};
          CHECK(max_abs_diff(values(model.run(inputs).at("y")), values(exact.run(inputs).at("y"))) <
                1e-5);
        }
      });
    }
  }
}

TEST_CASE("all shapes share one copy of the weights on the device") {
  constexpr std::int64_t kWeightBytes = 256 * 256 * 4;
  const Model model = load_onnx(sim(), "wide.onnx");
  (void)model.run({{"ids", ids_of(1, 21)}});
  const std::int64_t before = sim_control().live_bytes;
  for (std::int64_t length = 1; length <= 20; ++length)
    (void)model.run({{"ids", ids_of(1, length)}});
  CHECK(sim_control().live_bytes - before < kWeightBytes);
}

TEST_CASE("a decoder's cache stays on the device between steps") {
  const auto decode = [](const Backend& backend) {
    const Model model = load_onnx(backend, "decoder.onnx");
    NamedTensors outputs{{"present", backend.empty(DType::f32, {1, 2, 0, 4})}};
    for (int step = 0; step < 4; ++step)
      outputs = model.run(
          {{"x", Tensor::random(DType::f32, {1, 2, 1, 4}, step)}, {"past", outputs.at("present")}});
    return outputs;
  };
  const NamedTensors last = decode(sim());
  CHECK_FALSE(last.at("present").on_host());
  CHECK(last.at("present").shape() == Shape{1, 2, 4, 4});
  CHECK(max_abs_diff(values(last.at("y")), values(decode(oracle()).at("y"))) < 1e-5);
}

TEST_CASE("sizes that depend on data follow the data of each call") {
  const Model model = load_onnx(sim(), "positives.onnx");
  CHECK(values(model.run({{"x", floats({1, -2, 3})}}).at("total")) == Floats{4});
  CHECK(values(model.run({{"x", floats({-1, 5, -3})}}).at("total")) == Floats{5});
  CHECK(values(model.run({{"x", floats({7, 1, -3})}}).at("total")) == Floats{8});
}

TEST_CASE("an id out of range is an error, after which the model still works") {
  for (const Backend& backend : {cpu(), sim()}) {
    const Model model = load_onnx(backend, "layer.onnx");
    for (const std::int64_t id : {5, -6})
      CHECK_FAILS(model.run({{"ids", Tensor::from(Integers{id}, {1, 1})}}), "out of range");
    CHECK(model.run({{"ids", ids_of(1, 1)}}).at("y").shape() == Shape{1, 8});
  }
}

TEST_CASE("an op that the backend lacks runs on the fallback, with a warning") {
  const Logged logged({.plugin_paths = {plugin_path("sim")}});
  const Backend device = logged.runtime.backend("sim");
  const auto lacks_matmul = [](const StepInfo& step) {
    return !step.engine.starts_with("sim/") || step.ops[0] != "matmul";
  };
  const ModelOptions options{.plan = {.accept = lacks_matmul}};
  const NamedTensors inputs{{"ids", ids_of(2, 3)}};
  CHECK_FAILS(load_onnx(device, "layer.onnx", options).run(inputs), "matmul");
  const Model model =
      load_onnx(device.with_fallback(logged.runtime.backend("cpu")), "layer.onnx", options);
  CHECK(max_abs_diff(values(model.run(inputs).at("y")),
                     values(load_onnx(oracle(), "layer.onnx").run(inputs).at("y"))) < 1e-5);
  CHECK(logged.said("matmul"));
}

}  // namespace
}  // namespace test
