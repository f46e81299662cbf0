#include "explore/roofs.hpp"

#include <unistd.h>

#include <bit>
#include <cmath>

#include "base/message.hpp"
#include "explore/peak_loops.hpp"
#include "tensor/random.hpp"

namespace kbay::cli {
namespace {

using detail::cat;

double product_rate(const Backend& backend, DType dtype, bool allows_tf32) {
  constexpr double kLongEnough = 4e-3;  // seconds, to amortize the launch overhead
  double best = 0;
  for (std::int64_t side = 256; side <= 8192; side *= 2) {
    const std::string type = cat(dtype, "[", side, ",", side, "]");
    const std::string product = dtype == DType::i8 ? "int8_matmul(a, transpose(b))" : "a @ b";
    const Plan plan =
        backend.plan(Graph::parse(cat("a: ", type, "; b: const ", type, "; ", product)),
                     {.allow_tf32 = allows_tf32});
    const double seconds = plan.median_seconds(random_inputs_for(backend, plan), 0.03);
    best = std::max(best, 2 * static_cast<double>(side * side * side) / seconds);
    if (seconds > kLongEnough) break;
  }
  return best;
}

/// The best rate of the backend's own simplest kernels, which may prefetch or bypass the caches.
double copy_rate(const Backend& backend, std::int64_t bytes) {
  constexpr std::int64_t kWidth = 1024;
  // Broadcast one random row, since generating a full random tensor would take longer than the
  // copies.
  const Tensor row = backend.upload(Tensor::random(DType::f32, {kWidth}, 0));
  const std::int64_t rows = bytes / kWidth / 4;
  const Tensor x =
      backend.compile([&](const Value& part) { return broadcast(part, {rows, kWidth}); })(row);
  const Tensor half = x.view({rows / 2, kWidth});
  const auto rate = [&](const char* text, const Tensor& input, std::int64_t moved) {
    const Plan plan = backend.plan(Graph::parse(text, {{"x", input.spec()}}));
    return static_cast<double>(moved) / plan.median_seconds(std::span(&input, 1), 0.005);
  };
  return std::max({rate("copy(x)", half, bytes), rate("overwrite(x, -x)", x, 2 * bytes),
                   rate("sum(x, axis=-1)", x, bytes)});
}

}  // namespace

Roofs::Roofs(Backend backend, const PlanOptions& options, Json measured)
    : known(std::move(measured)),
      backend_(std::move(backend)),
      threads_(detail::host_threads(backend_)),
      allows_tf32_(options.allow_tf32) {}

double Roofs::rate(const char* kind, const std::string& key,
                   const std::function<double()>& measure) {
  Json& entry = known[kind][key];
  if (entry.is_null() || measures_again_)
    entry = std::max(measure(), entry.is_null() ? 0.0 : entry.get<double>());
  return entry;
}

double Roofs::flops_per_second(DType dtype) {
  if (dtype == DType::u8) dtype = DType::i8;
  if (dtype == DType::i32 || dtype == DType::i64 || dtype == DType::boolean) dtype = DType::f32;
  return rate("flops_per_second", to_string(dtype), [&] {
    return threads_ > 0 ? peak_flops(dtype, threads_) : product_rate(backend_, dtype, allows_tf32_);
  });
}

double Roofs::bytes_per_second(double bytes) {
  // A GPU's launches take longer than the traffic of smaller sizes.
  const double least = threads_ > 0 ? 8 << 10 : 16 << 20;
  // Rounding down gives an upper limit, since bandwidth only falls as data grows.
  const auto size = static_cast<std::int64_t>(std::bit_floor(
      static_cast<std::uint64_t>(std::clamp(bytes, least, static_cast<double>(kMemoryBytes)))));
  return rate("bytes_per_second", cat(size), [&] {
    return std::max(threads_ > 0 ? peak_bandwidth(size, threads_) : 0, copy_rate(backend_, size));
  });
}

std::string Roofs::level_of(double bytes) const {
  if (bytes >= kMemoryBytes) return "memory";
  if (threads_ == 0) return "cache";
  const auto fits = [&](int cache, int copies) {
    return bytes <= static_cast<double>(sysconf(cache)) * copies;
  };
  if (fits(_SC_LEVEL1_DCACHE_SIZE, threads_)) return "L1";
  if (fits(_SC_LEVEL2_CACHE_SIZE, threads_)) return "L2";
  // A virtual machine may report the L3 of a whole socket, of which a core reaches only a part.
  constexpr double kClearlyFaster = 1.3;
  const Json rates = known.value("bytes_per_second", Json::object());
  const std::string size = cat(std::bit_floor(static_cast<std::uint64_t>(bytes)));
  const bool is_as_slow_as_memory =
      rates.value(size, HUGE_VAL) < kClearlyFaster * rates.value(cat(kMemoryBytes), 0.0);
  return fits(_SC_LEVEL3_CACHE_SIZE, 1) && !is_as_slow_as_memory ? "L3" : "memory";
}

Roof Roofs::over(const detail::Work& work) {
  if (work.depends_on_data) return {};
  const double computing = work.flops / flops_per_second(work.dtype);
  const double moving = work.bytes / bytes_per_second(work.bytes);
  return {std::max(computing, moving), computing > moving ? "arithmetic" : level_of(work.bytes)};
}

void Roofs::recheck(const detail::Work& work, double measured_seconds) {
  constexpr int kMostMeasurements = 3;
  for (int attempt = 0; attempt < kMostMeasurements; ++attempt) {
    measures_again_ = attempt > 0;
    if (over(work).seconds <= measured_seconds) break;
  }
  measures_again_ = false;
}

bool Roofs::is_busy() const { return threads_ > 0 && is_machine_busy(threads_); }

Json place_on(const Roof& roof, double seconds) {
  return {{"roofline", roof.seconds > 0 && seconds > 0 ? Json(roof.seconds / seconds) : Json()},
          {"bound", roof.bound}};
}

std::vector<Tensor> random_inputs_for(const Backend& backend, const Plan& plan) {
  std::vector<Tensor> inputs;
  for (const Port& port : plan.inputs()) {
    Tensor values = detail::random_for(port, inputs.size());
    const Shape& shape = port.spec.shape;
    if (port.spec.constant && shape.size() >= 2 && values.size() > 0 &&
        to_string(port.spec.dtype).find('f') != std::string::npos) {
      const auto scale =
          static_cast<float>(1 / std::sqrt(std::max(shape[0], values.size() / shape[0])));
      const Tensor scaled = values.to_host(DType::f32);
      for (float& value : std::span(static_cast<float*>(scaled.mutable_data()), scaled.size()))
        value *= scale;
      values = scaled.to_host(port.spec.dtype);
    }
    inputs.push_back(backend.upload(values, port.spec));
  }
  return inputs;
}

}  // namespace kbay::cli
