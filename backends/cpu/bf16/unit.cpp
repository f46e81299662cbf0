#include "bf16/unit.hpp"

#include <cstdlib>
#include <kbay/sdk/boundary.hpp>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace kbay::cpu {
namespace {

#if defined(__x86_64__)
bool has_amx() {
  static const bool is_permitted = [] {
    constexpr unsigned kBf16AndTiles = 1U << 22 | 1U << 24;  // in EDX of leaf 7
    constexpr int kRequestPermission = 0x1023;
    constexpr int kTileData = 18;
    unsigned features[4] = {};
    __get_cpuid_count(7, 0, features, features + 1, features + 2, features + 3);
    return (features[3] & kBf16AndTiles) == kBf16AndTiles &&
           syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }();
  return is_permitted;
}

bool has_avx512_bf16() { return __builtin_cpu_supports("avx512bf16"); }
#endif

struct Candidate {
  Bf16Unit unit;
  bool (*is_present)();  ///< null for a software model, which runs only if it is named
};

constexpr Candidate kCandidates[] = {
#if defined(__x86_64__)
    {{"amx", 0.3, multiply_with_amx}, has_amx},
    {{"avx512", 0.8, multiply_with_avx512}, has_avx512_bf16},
#endif
    // The models claim to be fast, so that they are chosen wherever the units could be.
    {{"amx-model", 0.1, multiply_with_amx_model}, nullptr},
    {{"avx512-model", 0.1, multiply_with_avx512_model}, nullptr}};

}  // namespace

const Bf16Unit* bf16_unit(const Kernels& kernels) {
  const char* const variable = std::getenv("KBAY_CPU_BF16_UNIT");
  const std::string name = variable == nullptr ? "" : variable;
  if (name == "none" || (name.empty() && std::string_view(kernels.name) != "avx512"))
    return nullptr;
  for (const auto& [unit, is_present] : kCandidates) {
    if (!name.empty() && name != unit.name) continue;
    if (is_present == nullptr ? !name.empty() : is_present()) return &unit;
  }
  if (name.empty()) return nullptr;
  throw sdk::Failure(KBAY_UNAVAILABLE, "KBAY_CPU_BF16_UNIT=" + name +
                                           " is not a bf16 unit of this processor, nor none, "
                                           "amx-model or avx512-model");
}

const Bf16Unit& required_bf16_unit(const Kernels& kernels) {
  const Bf16Unit* const unit = bf16_unit(kernels);
  if (unit == nullptr) throw sdk::Failure(KBAY_UNSUPPORTED, "there is no bf16 matrix unit");
  return *unit;
}

}  // namespace kbay::cpu
