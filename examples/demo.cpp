// Runs matmul, fused GELU, loss scaling and training on every usable backend, timed and checked
// against the reference backend.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <kbay/kbay.hpp>

#include "common/block.hpp"

namespace {

struct Kernel {
  const char* title;
  const char* graph;
  double work;  // FLOPs or bytes per run
  const char* unit;
};

constexpr double kMi = 1 << 20;
constexpr Kernel kKernels[] = {
    {"matmul, f32, 1024^3", "a: f32[1024,1024]; b: f32[1024,1024]; c = a @ b", 2048 * kMi,
     "GFLOP/s"},
    {"matmul, f16, 1024^3", "a: f16[1024,1024]; b: f16[1024,1024]; c = a @ b", 2048 * kMi,
     "GFLOP/s"},
    {"gelu_tanh(x @ w + b)",
     "x: f32[256,768]; w: const f32[768,3072]; b: const f32[3072]; y = gelu_tanh(x @ w + b)",
     2.0 * 256 * 768 * 3072, "GFLOP/s"},
    {"gelu_tanh(x * w + b), 4M",
     "x: f32[4096,1024]; w: f32[1024]; b: f32[1024]; y = gelu_tanh(x * w + b)", 32 * kMi, "GB/s"},
    {"unscale, 4M", "g: f32[4096,1024]; g2, finite = unscale(g, 1024)", 32 * kMi, "GB/s"},
};

bool show_kernel(const Kernel& kernel, const kbay::Backend& backend, const kbay::Backend& oracle) {
  const kbay::Plan plan = backend.plan(kbay::Graph::parse(kernel.graph));
  std::vector<kbay::Tensor> inputs;
  for (const kbay::Port& port : plan.inputs()) {
    const kbay::Tensor noise =
        backend.upload(kbay::Tensor::random(port.spec.dtype, port.spec.shape, inputs.size()));
    inputs.push_back(port.spec.constant ? noise.as_constant() : noise);
  }
  const double seconds = plan.median_seconds(inputs, 0.3);
  const kbay::CheckReport report = kbay::check(plan, inputs, plan.make_outputs(inputs), oracle);
  std::printf("  %-26s %9.3f ms %8.1f %-8s error %-8.1e %-6s %zu step(s), %s\n", kernel.title,
              seconds * 1e3, kernel.work / seconds / 1e9, kernel.unit, report.output_errors[0],
              report.passed ? "ok" : "FAILED", report.steps.size(),
              report.steps[0].step.engine.c_str());
  return report.passed;
}

// The true gradient is 100, so its scaled form overflows f16 at the first scale, 1024.
bool show_loss_scaling(const kbay::Backend& backend) {
  const auto backward = backend.compile([](const kbay::Value& scaled_loss) {
    return kbay::cast(scaled_loss * 100, kbay::DType::f16);
  });
  const kbay::Tensor loss = backend.upload(kbay::Tensor::from<float>({1}, {}));
  kbay::LossScaler scaler(backend, {.growth_interval = 2});
  bool right = true;
  std::printf("  loss scaling, f16:");
  for (int step = 0; step < 5; ++step) {
    const float scale = scaler.state().scale;
    const kbay::Tensor gradient = backward(scaler.scale(loss));
    const bool finite = scaler.unscale({gradient}).to_vector<bool>()[0];
    scaler.update();
    right = right && finite == (scale * 100 <= 65504) &&
            (!finite || gradient.to_vector<float>()[0] == 100);
    std::printf("%s %g %s", step == 0 ? "" : ",", scale, finite ? "clean" : "overflows");
  }
  std::printf(": %s\n", right ? "ok" : "FAILED");
  return right;
}

// Trains the block to reproduce its input, and returns the losses.
std::vector<float> train_block(const kbay::Backend& backend, kbay::DType precision, int steps) {
  const kbay::Tensor x = backend.upload(kbay::Tensor::random(kbay::DType::f32, {16, 64, 256}, 0));
  kbay::MixedPrecisionTrainer trainer(backend, example::block(256), kbay::mse_loss,
                                      std::make_shared<kbay::AdamW>(), {.precision = precision});
  std::vector<float> losses{trainer.train_step({x, x}).loss()};
  if (steps == 1) return losses;
  const auto start = std::chrono::steady_clock::now();
  while (std::ssize(losses) < steps) losses.push_back(trainer.train_step({x, x}).loss());
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  std::printf("  training a block, %-8s %9.3f ms a step, loss %.4f to %.4f in %d steps",
              to_string(precision).c_str(), taken.count() / (steps - 1), losses.front(),
              losses.back(), steps);
  return losses;
}

bool show_training(const kbay::Backend& backend, float first_loss) {
  bool passed = true;
  for (const kbay::DType precision : {kbay::DType::f32, kbay::DType::f16, kbay::DType::bf16}) {
    const std::vector<float> losses =
        train_block(backend, precision, backend.name() == "reference" ? 2 : 20);
    const bool right = std::abs(losses[0] - first_loss) < 1e-3 && losses.back() < losses[0];
    std::printf(": %s\n", right ? "ok" : "FAILED");
    passed = passed && right;
  }
  return passed;
}

}  // namespace

int main() try {
  const kbay::Runtime runtime;
  const kbay::Backend oracle = runtime.backend("reference");
  const float first_loss = train_block(oracle, kbay::DType::f32, 1)[0];
  bool passed = true;
  for (const kbay::BackendStatus& status : runtime.backends()) {
    std::printf(
        "%s: %s\n", status.name.c_str(),
        status.available ? status.description.c_str() : ("skipped: " + status.reason).c_str());
    if (!status.available) continue;
    const kbay::Backend backend = runtime.backend(status.name);
    for (const Kernel& kernel : kKernels) passed = show_kernel(kernel, backend, oracle) && passed;
    passed = show_loss_scaling(backend) && passed;
    passed = show_training(backend, first_loss) && passed;
    std::fflush(stdout);
  }
  return passed ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "kbay-demo: %s\n", error.what());
  return 1;
}
