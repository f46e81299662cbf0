// The Kernelbay worker for networks.py. It runs the example networks.
#include <chrono>
#include <iostream>

#include "common/block.hpp"
#include "common/network.hpp"
#include "gpt2/model.hpp"
#include "gpt2/modules.hpp"
#include "resnet/model.hpp"

namespace {

using namespace example;
using kbay::Tensor;

struct Entry {
  std::function<Tensor()> call = [] { return Tensor(); };
  std::function<void()> reset = [] {};  ///< before each call, and not timed
};

/// Takes two steps first, so that the loss which is checked also depends on the backward pass and
/// the optimizer.
Entry training(const kbay::Backend& backend, const std::shared_ptr<kbay::nn::Module>& model,
               const kbay::MixedPrecisionTrainer::Loss& loss, kbay::TrainerOptions options,
               const std::vector<Tensor>& batch) {
  options.learning_rate = 1e-4;
  const auto trainer = std::make_shared<kbay::MixedPrecisionTrainer>(
      backend, model, loss, std::make_shared<kbay::AdamW>(), std::move(options));
  const auto step = [=] { return Tensor::from<float>({trainer->train_step(batch).loss()}, {}); };
  step();
  step();
  return {step};
}

Entry prepare(const Json& job) {
  const Path folder = job["folder"].get<std::string>();
  const Json config = Json::parse(read_file(folder / "config.json"));
  const Tensor input = kbay::load_tensor(folder / "input.npy");
  const kbay::Shape& shape = input.shape();
  const kbay::DType half = job["variant"] == "f16" ? kbay::DType::f16 : kbay::DType::bf16;
  const kbay::DType dtype = job["variant"] == "f32" ? kbay::DType::f32 : half;
  const kbay::Backend cpu = kbay::Runtime({.threads = job["threads"]}).backend("cpu");
  const auto load = [&](const std::vector<kbay::Graph>& graphs, kbay::NamedTensors weights) {
    return std::make_shared<Network>(cpu, graphs, std::move(weights));
  };

  if (job["work"] == "blocks") {
    std::vector<std::shared_ptr<kbay::nn::Module>> blocks(config["blocks"]);
    for (auto& stage : blocks) stage = block(shape.back());
    return training(
        cpu, std::make_shared<kbay::nn::Sequential>(blocks), kbay::mse_loss,
        {.precision = dtype, .weights = kbay::load_tensors(folder / "model.safetensors")},
        {input, input});
  }
  if (job["work"] == "train") {
    const auto model = gpt2::language_model(gpt2::Config(config), {});
    const auto from = [&](std::int64_t first) {
      return input.view({shape[0], shape[1] - 1}, {shape[1], 1}, first).to_host();
    };
    return training(cpu, model, gpt2::next_token_loss,
                    {.precision = dtype, .read_weight = gpt2::weight_reader(folder)},
                    {from(0), from(1)});
  }

  if (job["work"] == "resnet") {
    const auto network =
        load({resnet::build(resnet::Config(config), shape, dtype)}, resnet::load_weights(folder));
    return {[=] { return network->run(0, {{"images", input}}); }};
  }
  const auto graph = [&](const gpt2::Pass& pass) {
    return gpt2::build(gpt2::Config(config), pass, dtype);
  };
  if (job["work"] == "forward") {
    const auto network = load({graph({shape[0], shape[1]})}, gpt2::load_weights(folder));
    return {[=] { return network->run(0, gpt2::inputs_at(0, input)); }};
  }
  const std::int64_t prompt = job["prompt"];
  const auto network =
      load({graph({1, prompt, shape[1]}), graph({1, 1, shape[1]})}, gpt2::load_weights(folder));
  const auto decode = [=] {
    Tensor logits;
    for (std::int64_t position = prompt; position < input.size(); ++position)
      logits =
          network->run(1, gpt2::inputs_at(position, input.view({1, 1}, {}, position).to_host()));
    return logits;
  };
  return {decode, [=] { network->run(0, gpt2::inputs_at(0, input.view({1, prompt}))); }};
}

}  // namespace

int main() try {
  Entry entry;
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    if (request.contains("work")) entry = prepare(request);
    entry.reset();
    const auto start = std::chrono::steady_clock::now();
    const Tensor output = entry.call();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (request.contains("work"))
      kbay::save_tensor(request["folder"].get<std::string>() + "/output.npy", output);
    std::cout << Json{{"seconds", taken.count()}} << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
