// The Kernelbay worker for models.py. A request may load a model and may replace its inputs. Each
// then runs it once, and is answered with the time of the load and the run.
#include <chrono>
#include <iostream>
#include <kbay/onnx.hpp>
#include <nlohmann/json.hpp>

#include "bert.hpp"

namespace {

using Json = nlohmann::json;
using kbay::NamedTensors;
using kbay::Tensor;
using kbay::Value;

struct Loaded {
  std::function<Tensor(const NamedTensors&)> first_output = [](const auto&) { return Tensor(); };
  std::optional<kbay::Model> model{};
};

Value minilm(const Value& ids, const Value& mask, const Value& types) {
  const Value positions = slice(kbay::weight("positions.weight"), 0, 0, ids.shape()[1]);
  const Value x = embedding(kbay::weight("tokens.weight"), ids) +
                  embedding(kbay::weight("types.weight"), types) + positions;
  return bench::encoder_layers(bench::norm(x, "norm"), mask > 0, 6, 12);
}

Loaded load(const Json& job) {
  const kbay::Backend cpu = kbay::Runtime({.threads = job["threads"]}).backend("cpu");
  const std::string path = job["model"];
  if (job["variant"] == "by hand") {
    return {[function = cpu.compile(kbay::map_tensors(path), minilm)](const NamedTensors& in) {
      return function(in.at("input_ids"), in.at("attention_mask"), in.at("token_type_ids"));
    }};
  }
  kbay::ModelOptions options;
  if (job["variant"] == "bf16") options.precision = kbay::DType::bf16;
  options.plan.deterministic = job["variant"] == "deterministic";
  const kbay::Model model = kbay::load_onnx(cpu, path, options);
  return {[=](const NamedTensors& in) { return model.run(in).at(model.outputs()[0].name); }, model};
}

}  // namespace

int main() try {
  Loaded loaded;
  NamedTensors inputs;
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    if (request.contains("inputs")) inputs = kbay::load_tensors(request["inputs"]);
    const auto start = std::chrono::steady_clock::now();
    if (request.contains("model")) loaded = load(request);
    const Tensor output = loaded.first_output(inputs);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    Json reply{{"seconds", taken.count()}};
    if (request.contains("output")) kbay::save_tensor(request["output"], output);
    if (request.contains("workspace"))
      reply["workspace"] = loaded.model.value().parts(inputs).at(0).plan.workspace_bytes();
    std::cout << reply << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
