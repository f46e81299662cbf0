// Detects the CPU's instruction sets and cache sizes.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <kbay/sdk/boundary.hpp>
#include <vector>

#include "kernels.hpp"

namespace kbay::cpu {

#if defined(__aarch64__)
namespace neon {
extern const Kernels kKernels;
}
#else
namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}
#endif

namespace {

/// The kernel tables that this CPU can run, from the lowest instruction set to the highest.
std::vector<const Kernels*> usable_kernels() {
#if defined(__aarch64__)
  return {&neon::kKernels};
#else
  // __builtin_cpu_supports also checks that the OS saves the registers. AVX2 implies F16C.
  std::vector<const Kernels*> usable{&baseline::kKernels};
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return usable;
  usable.push_back(&avx2::kKernels);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    usable.push_back(&avx512::kKernels);
  }
  return usable;
#endif
}

const Kernels& named(const std::string& name, const char* origin) {
  std::string names;
  for (const Kernels* kernels : usable_kernels()) {
    if (name == kernels->name || name == "baseline") return *kernels;
    names += (names.empty() ? "" : ", ") + std::string(kernels->name);
  }
  throw sdk::Failure(
      KBAY_UNAVAILABLE,
      origin + name + " is not an instruction set of this processor, which has " + names);
}

}  // namespace

bool exceeds_l3(Index bytes) {
  // A large L3 is shared by many cores, so count on only part of it.
  constexpr Index kMostCounted = Index{32} << 20;
  const Index cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
  return bytes >= (cache > 0 ? std::min(cache, kMostCounted) : kMostCounted);
}

Index l1_bytes() {
  static const Index bytes = std::clamp<Index>(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32 << 10, 64 << 10);
  return bytes;
}

Index l2_bytes() {
  static const Index bytes = std::clamp<Index>(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10, 2 << 20);
  return bytes;
}

const Kernels& choose_kernels() {
  const char* name = std::getenv("KBAY_CPU_ISA");
  return name == nullptr || *name == '\0' ? *usable_kernels().back() : named(name, "KBAY_CPU_ISA=");
}

const Kernels& kernels_for(const kbay_target& target) {
  return named(target.device->architecture, "");
}

}  // namespace kbay::cpu
