#include <fstream>
#include <kbay/sdk/host_device.hpp>

#include "engines.hpp"
#include "kernels.hpp"
#include "units/unit.hpp"

namespace kbay::cpu {
namespace {

constexpr const sdk::Engine* kEngines[] = {
    &kGemm,         &kIntegerMatmul, &kPointwise,         &kUnscale,      &kAssemble,  &kConv,
    &kConvGradient, &kDepthwise,     &kWinograd,          &kPool,         &kRows,      &kAttention,
    &kIndex,        &kRowGradients,  &kAttentionGradient, &kScan,         &kSort,      &kGroupNorm,
    &kBf16Gemm,     &kBf16Conv,      &kRowChain,          &kPoolGradient, &kQuantized, &kInt8Gemm};

/// The CPU's name, which distinguishes machines in the autotuning cache. Arm has only a part
/// number.
std::string processor() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line) && !line.empty();) {
    std::string value = line.substr(std::min(line.find(':') + 2, line.size()));
    if (line.starts_with("model name")) return value;
    if (line.starts_with("CPU part")) return "Arm part " + value;
  }
  return "an unknown processor";
}

// The rates only rank offers, so they assume a few typical cores. With the real core count, the
// choice of engines, and so the exact results, would depend on the number of threads.
void describe(const kbay_host& host, kbay_device_info& info) {
  constexpr double kCores = 4;
  constexpr double kHertz = 2.5e9;
  constexpr double kBytesPerCore = 12e9;
  const Kernels& kernels = choose_kernels();
  if (std::getenv("KBAY_CPU_BF16_UNIT") != nullptr) bf16_unit(kernels);  // throws for a bad name
  if (std::getenv("KBAY_CPU_INT8_UNIT") != nullptr) int8_unit(kernels);
  std::snprintf(info.architecture, sizeof info.architecture, "%s", kernels.name);
  std::snprintf(info.description, sizeof info.description, "%.64s, %s, %d thread%s",
                processor().c_str(), kernels.name, host.threads, host.threads == 1 ? "" : "s");
  // Two FMAs per cycle on each f32 lane, which is one FLOP per byte of the vector.
  info.flops_per_second = kHertz * static_cast<double>(kernels.vector_bytes) * kCores;
  info.bytes_per_second = kBytesPerCore * kCores;
  info.launch_seconds = 5e-8;
}

}  // namespace
}  // namespace kbay::cpu

const kbay_plugin* kbay_plugin_entry() {
  using namespace kbay;
  static constexpr kbay_plugin kPlugin = sdk::internal::make_plugin<cpu::kEngines>(
      "cpu", KBAY_VERSION, "cpu", sdk::host_device<cpu::describe>);
  return &kPlugin;
}
