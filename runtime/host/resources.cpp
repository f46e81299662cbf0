#include "host/resources.hpp"

#include <dlfcn.h>
#include <strings.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>
#include <vector>

namespace kbay::detail {
namespace {

/// The positive integers at the start of a file. "max" and -1 mean no limit, and give an empty
/// list.
std::vector<std::int64_t> limits_in(const std::string& path) {
  std::vector<std::int64_t> numbers;
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    std::int64_t number = 0;
    std::from_chars(word.data(), word.data() + word.size(), number);
    if (number <= 0) break;
    numbers.push_back(number);
  }
  return numbers;
}

template <class T>
void tighten(std::optional<T>& limit, T value) {
  limit = std::min(limit.value_or(value), value);
}

void read_group(const std::string& folder, ContainerLimits& limits) {
  std::vector<std::int64_t> share = limits_in(folder + "/cpu.max");
  if (share.empty()) {
    share = limits_in(folder + "/cpu.cfs_quota_us");
    for (const std::int64_t period : limits_in(folder + "/cpu.cfs_period_us"))
      share.push_back(period);
  }
  if (share.size() == 2)
    tighten(limits.cpus, static_cast<double>(share[0]) / static_cast<double>(share[1]));
  for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
    for (const std::int64_t bytes : limits_in(folder + name)) tighten(limits.memory_bytes, bytes);
  }
}

bool asks_openmp_to_pin() {
  return std::ranges::any_of(
      std::array{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"},
      [](const char* name) {
        const char* const value = secure_getenv(name);
        return value != nullptr && strcasecmp(value, "false") != 0;
      });
}

/// Null unless the application has loaded an OpenMP runtime with globally visible symbols.
template <class Signature>
Signature* openmp_function(const char* name) {
  return reinterpret_cast<Signature*>(dlsym(RTLD_DEFAULT, name));
}

}  // namespace

CpuSet allowed_cpus() {
  CpuSet cpus;
  sched_getaffinity(0, sizeof cpus.mask, cpus.mask.data());
  auto* const places = openmp_function<int()>("omp_get_num_places");
  if (places == nullptr || !asks_openmp_to_pin()) return cpus;
  for (int place = 0; place < places(); ++place) {
    std::vector<int> ids(openmp_function<int(int)>("omp_get_place_num_procs")(place));
    openmp_function<void(int, int*)>("omp_get_place_proc_ids")(place, ids.data());
    for (const int id : ids) CPU_SET_S(id, sizeof cpus.mask, cpus.mask.data());
  }
  return cpus;
}

bool may_be_pinned_by_hidden_openmp() {
  constexpr int kThreadsOfCore = 2;
  return asks_openmp_to_pin() && openmp_function<int()>("omp_get_num_places") == nullptr &&
         allowed_cpus().count() < std::min(kThreadsOfCore + 1, get_nprocs_conf());
}

ContainerLimits container_limits(const std::string& root) {
  ContainerLimits limits;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // id:controllers:path
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const std::string listed = "," + controllers + ",";
    if (!controllers.empty() && listed.find(",cpu,") == std::string::npos &&
        listed.find(",memory,") == std::string::npos) {
      continue;
    }
    // In a container the path may be the host's, and then only the mount's root exists.
    const std::string mount = root + "/sys/fs/cgroup/" + controllers;
    for (std::string path = line.substr(second + 1);; path.resize(path.rfind('/'))) {
      read_group(mount + path, limits);
      if (path.find('/') == std::string::npos) break;
    }
  }
  return limits;
}

int usable_cpus(int visible, const ContainerLimits& limits) {
  const double allowed = std::min<double>(visible, std::ceil(limits.cpus.value_or(visible)));
  return std::max(1, static_cast<int>(allowed));
}

int usable_cpus() { return usable_cpus(allowed_cpus().count(), container_limits()); }

std::int64_t usable_memory_bytes() {
  struct sysinfo machine{};
  sysinfo(&machine);
  const auto memory = static_cast<std::int64_t>(machine.totalram * machine.mem_unit);
  const auto swap = static_cast<std::int64_t>(machine.totalswap * machine.mem_unit);
  return std::min(memory, container_limits().memory_bytes.value_or(memory)) + swap;
}

}  // namespace kbay::detail
