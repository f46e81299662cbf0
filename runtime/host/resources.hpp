// What the machine, or the container, lets this process use.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace kbay::detail {

/// The tightest limits set by this process's control groups (version 1 or 2) and their ancestors.
struct ContainerLimits {
  std::optional<double> cpus;
  std::optional<std::int64_t> memory_bytes;
};
/// `root` stands before /proc and /sys.
ContainerLimits container_limits(const std::string& root = "");

/// The lesser of the visible CPUs and the quota, rounded up.
int usable_cpus(int visible, const ContainerLimits& limits);
int usable_cpus();
std::int64_t usable_memory_bytes();

}  // namespace kbay::detail
