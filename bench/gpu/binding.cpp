// Runs a plan on the memory and the stream of bench/gpu/gpu.py, which loads this with ctypes.
#include <bit>
#include <cmath>
#include <cstdio>
#include <kbay/kbay.hpp>

#include "gpt2/model.hpp"
#include "gpt2/modules.hpp"
#include "resnet/model.hpp"

namespace {

struct Job {
  kbay::Plan plan;
  kbay::Context context;
  std::vector<kbay::Tensor> inputs{};
  std::vector<kbay::Tensor> outputs{};
  std::string engines{};
};

struct Training {
  kbay::MixedPrecisionTrainer trainer;
  std::vector<kbay::Tensor> batch;
};

kbay::Backend backend_named(const char* name) {
  static const kbay::Runtime runtime;
  return runtime.backend(name);
}

}  // namespace

extern "C" {

/// The text of an example network in bf16, valid until the next call. On error, prints it and
/// returns "".
KBAY_API const char* network_text(const char* json) try {
  using namespace example;
  static std::string text;
  const Json request = Json::parse(json);
  const Json& config = request.at("config");
  const std::int64_t batch = request.at("batch");
  const std::int64_t side = request.value("side", 0);
  const kbay::Graph graph =
      request.at("network") == "gpt2"
          ? gpt2::build(gpt2::Config(config), {batch, request.at("tokens"), request.at("capacity")},
                        kbay::DType::bf16)
          : resnet::build(resnet::Config(config), {batch, 3, side, side}, kbay::DType::bf16);
  text = graph.to_text();
  return text.c_str();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return "";
}

/// `addresses` has the inputs and then the outputs. On error, prints it and returns null.
KBAY_API Job* prepare(const char* name, const char* text, void* stream,
                      void* const* addresses) try {
  const kbay::Backend backend = backend_named(name);
  const kbay::Plan plan = backend.plan(kbay::Graph::parse(text));
  auto job = std::make_unique<Job>(Job{plan, kbay::Context(plan, {.stream = stream})});
  for (const kbay::Port& port : plan.inputs())
    job->inputs.push_back(backend.wrap(*addresses++, port.spec));
  for (const kbay::Port& port : plan.outputs())
    job->outputs.push_back(backend.wrap(*addresses++, port.spec));
  for (const kbay::StepInfo& step : plan.steps()) job->engines += step.engine + " ";
  return job.release();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return nullptr;
}

KBAY_API bool run(Job* job) try {
  job->plan.run(job->context, job->inputs, job->outputs);
  return true;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return false;
}

KBAY_API const char* engines(const Job* job) { return job->engines.c_str(); }
KBAY_API void release(const Job* job) { delete job; }

/// A trainer for GPT-2 in bf16 with AdamW. The request has the addresses of the ids, the targets
/// and the f32 weights, by name. On error, prints it and returns null.
KBAY_API Training* prepare_training(const char* name, const char* json) try {
  using namespace example;
  const kbay::Backend backend = backend_named(name);
  const Json request = Json::parse(json);
  const auto given = [&](const std::string& key, const kbay::TensorSpec& spec) {
    return backend.wrap(std::bit_cast<void*>(request.at("addresses").at(key).get<std::uintptr_t>()),
                        spec);
  };
  const auto model = gpt2::language_model(gpt2::Config(request.at("config")), {.is_mixed = true});
  kbay::TrainerOptions options{.precision = kbay::DType::bf16, .learning_rate = request.at("rate")};
  for (const auto& [key, parameter] : model->parameters())
    options.weights[key] = given(key, {kbay::DType::f32, parameter.shape()});
  const kbay::TensorSpec ids{kbay::DType::i64, {request.at("batch"), request.at("tokens")}};
  return new Training{
      {backend, model, gpt2::next_token_loss, std::make_shared<kbay::AdamW>(), options},
      {given("ids", ids), given("targets", ids)}};
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return nullptr;
}

/// Runs one step. If `waits`, synchronizes and returns the loss, and otherwise returns 0. On error,
/// prints it and returns NaN.
KBAY_API float train(Training* training, bool waits) try {
  const kbay::StepMetrics metrics = training->trainer.train_step(training->batch);
  return waits ? metrics.loss() : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return NAN;
}

KBAY_API void release_training(const Training* training) { delete training; }
}
