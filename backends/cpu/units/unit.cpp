#include "units/unit.hpp"

#include <cstdlib>
#include <kbay/sdk/boundary.hpp>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#else
#include <sys/auxv.h>
#endif

namespace kbay::cpu {
namespace {

#if defined(__x86_64__)
bool has_amx() {
  static const bool is_permitted = [] {
    constexpr unsigned kBf16TilesAndInt8 = 1U << 22 | 1U << 24 | 1U << 25;  // in EDX of leaf 7
    constexpr int kRequestPermission = 0x1023;
    constexpr int kTileData = 18;
    unsigned features[4] = {};
    __get_cpuid_count(7, 0, features, features + 1, features + 2, features + 3);
    return (features[3] & kBf16TilesAndInt8) == kBf16TilesAndInt8 &&
           syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }();
  return is_permitted;
}

bool has_avx512_bf16() { return __builtin_cpu_supports("avx512bf16"); }
bool has_dot() { return __builtin_cpu_supports("avx512vnni"); }
constexpr std::string_view kHighestIsa = "avx512";
#else
bool has_dot() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
constexpr std::string_view kHighestIsa = "neon";
#endif

template <class Unit>
struct Candidate {
  Unit unit;
  bool (*is_present)();  ///< null for a software model, which runs only if it is named
};

constexpr Candidate<Bf16Unit> kBf16Units[] = {
#if defined(__x86_64__)
    {{"amx", 0.3, multiply_with_amx, 32}, has_amx},
    {{"avx512", 0.55, multiply_with_avx512, 8}, has_avx512_bf16},
#endif
    // The models claim to be fast, so that they are chosen wherever the units could be.
    {{"amx-model", 0.1, multiply_with_amx_model, 32}, nullptr},
    {{"avx512-model", 0.1, multiply_with_avx512_model, 8}, nullptr}};

constexpr Candidate<Int8Unit> kInt8Units[] = {
#if defined(__x86_64__)
    {{"amx", 0.1, multiply_int8_with_amx}, has_amx},
    {{"vnni", 0.3, multiply_int8_with_vnni, 128}, has_dot},
#else
    {{"dotprod", 0.3, multiply_int8_with_neon}, has_dot},
#endif
    {{"amx-model", 0.1, multiply_int8_with_amx_model}, nullptr},
    {{"vnni-model", 0.1, multiply_int8_with_vnni_model, 128}, nullptr}};

template <class Unit, std::size_t Count>
const Unit* chosen(const Candidate<Unit> (&candidates)[Count], const char* variable,
                   const Kernels& kernels) {
  const char* const value = std::getenv(variable);
  const std::string name = value == nullptr ? "" : value;
  if (name == "none" || (name.empty() && kernels.name != kHighestIsa)) return nullptr;
  std::string models = "none";
  for (const auto& [unit, is_present] : candidates) {
    if (is_present == nullptr) models += std::string(" or ") + unit.name;
    if (!name.empty() && name != unit.name) continue;
    if (is_present == nullptr ? !name.empty() : is_present()) return &unit;
  }
  if (name.empty()) return nullptr;
  throw sdk::Failure(KBAY_UNAVAILABLE, variable + ("=" + name) +
                                           " is not such a unit of this processor, nor " + models);
}

}  // namespace

const Bf16Unit* bf16_unit(const Kernels& kernels) {
  return chosen(kBf16Units, "KBAY_CPU_BF16_UNIT", kernels);
}

const Int8Unit* int8_unit(const Kernels& kernels) {
  return chosen(kInt8Units, "KBAY_CPU_INT8_UNIT", kernels);
}

bool has_byte_dot(const Kernels& kernels) {
  const char* const unit = std::getenv("KBAY_CPU_INT8_UNIT");
  return kernels.name == kHighestIsa && has_dot() &&
         (unit == nullptr || std::string_view(unit) != "none");
}

const Bf16Unit& required_bf16_unit(const Kernels& kernels) {
  const Bf16Unit* const unit = bf16_unit(kernels);
  if (unit == nullptr) throw sdk::Failure(KBAY_UNSUPPORTED, "there is no bf16 matrix unit");
  return *unit;
}

}  // namespace kbay::cpu
