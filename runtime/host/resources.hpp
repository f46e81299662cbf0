// The CPU and memory limits that the machine or the container imposes on this process.
#pragma once

#include <sched.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace kbay::detail {

/// The tightest limits set by this process's control groups (version 1 or 2) and their ancestors.
struct ContainerLimits {
  std::optional<double> cpus;
  std::optional<std::int64_t> memory_bytes;
};
/// `root` is prepended to the paths /proc and /sys.
ContainerLimits container_limits(const std::string& root = "");

struct CpuSet {
  std::array<cpu_set_t, 8> mask{};  ///< room for 8,192 CPUs

  [[nodiscard]] int count() const { return CPU_COUNT_S(sizeof mask, mask.data()); }
};
/// The CPUs that this thread may run on. OMP_PROC_BIND pins the main thread to one of OpenMP's
/// places, so those are added back.
CpuSet allowed_cpus();
/// Whether an OpenMP runtime whose places cannot be queried may have pinned this thread.
bool may_be_pinned_by_hidden_openmp();

/// The lesser of the visible CPUs and the quota, rounded up.
int usable_cpus(int visible, const ContainerLimits& limits);
int usable_cpus();
std::int64_t usable_memory_bytes();

}  // namespace kbay::detail
