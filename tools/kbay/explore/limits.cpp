#include "explore/limits.hpp"

#include <chrono>
#include <thread>

#include "base/message.hpp"
#include "explore/variants.hpp"

namespace kbay::cli {
namespace {

using detail::cat;

using Floats4 [[gnu::vector_size(16)]] = float;
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;

/// Runs independent multiply-adds in registers, and returns the FLOP count.
template <class Vector, int Chains>
[[gnu::always_inline]] inline double multiply_add() {
  constexpr int kRounds = 4'000'000;
  volatile float opaque = 0.5F;
  const Vector factor = Vector{} + opaque;
  Vector sums[Chains];
  for (Vector& sum : sums) sum = Vector{} + opaque;
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) {
    for (std::size_t lane = 0; lane < sizeof(Vector) / sizeof(float); ++lane) opaque = sum[lane];
  }
  return 2.0 * kRounds * Chains * sizeof(Vector) / sizeof(float);
}

#if defined(__x86_64__)
[[gnu::target("avx512f")]] double on_avx512() { return multiply_add<Floats16, 12>(); }
[[gnu::target("avx2,fma")]] double on_avx2() { return multiply_add<Floats8, 12>(); }
double on_widest_vectors() {
  if (__builtin_cpu_supports("avx512f")) return on_avx512();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")
             ? on_avx2()
             : multiply_add<Floats4, 12>();
}
#else
double on_widest_vectors() { return multiply_add<Floats4, 24>(); }
#endif

double register_rate(int threads) {
  double best = 0;
  for (int round = 0; round < 7; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> others(threads - 1);
    for (std::jthread& other : others) other = std::jthread(on_widest_vectors);
    const double flops = on_widest_vectors() * threads;
    others.clear();
    best = std::max(
        best,
        flops / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

double seconds_of(const Backend& backend, const std::string& text, const PlanOptions& options) {
  const Plan plan = backend.plan(Graph::parse(text), {.allow_tf32 = options.allow_tf32});
  return plan.median_seconds(random_inputs_for(backend, plan), 0.03);
}

double product_rate(const Backend& backend, const std::string& dtype, const PlanOptions& options) {
  constexpr double kLongEnough = 4e-3;  // seconds, to amortize the launch overhead
  double best = 0;
  for (std::int64_t side = 256; side <= 8192; side *= 2) {
    const std::string type = cat(dtype, "[", side, ",", side, "]");
    const double seconds =
        seconds_of(backend, cat("a: ", type, "; b: const ", type, "; a @ b"), options);
    best = std::max(best, 2 * static_cast<double>(side * side * side) / seconds);
    if (seconds > kLongEnough) break;
  }
  return best;
}

double copy_rate(const Backend& backend) {
  constexpr std::int64_t kCount = 32 << 20;
  // Broadcast one random row, since generating a full random tensor would take longer than the
  // copies.
  const Tensor row = backend.upload(Tensor::random(DType::f32, {4096}, 0));
  const Tensor x = backend.compile(
      [](const Value& part) { return broadcast(part, {kCount / 4096, 4096}); })(row);
  double best = 0;
  for (const char* text : {"copy(x)", "overwrite(x, -x)"}) {
    const Plan plan = backend.plan(Graph::parse(text, {{"x", x.spec()}}));
    best =
        std::max(best, 2.0 * kCount * sizeof(float) / plan.median_seconds(std::span(&x, 1), 0.05));
  }
  return best;
}

}  // namespace

std::vector<Tensor> random_inputs_for(const Backend& backend, const Plan& plan) {
  std::vector<Tensor> inputs;
  for (const Port& port : plan.inputs())
    inputs.push_back(backend.upload(
        Tensor::random(port.spec.dtype, port.spec.shape, inputs.size(), port.index_limit),
        port.spec));
  return inputs;
}

Limits measure_limits(const Backend& backend, std::string dtype, const PlanOptions& options) {
  if (dtype.find('f') == std::string::npos) dtype = "f32";
  const int threads = detail::host_threads(backend);
  const double on_registers = threads == 0 ? 0 : register_rate(threads) / (dtype == "f64" ? 2 : 1);
  return {std::max(on_registers, product_rate(backend, dtype, options)), copy_rate(backend)};
}

}  // namespace kbay::cli
