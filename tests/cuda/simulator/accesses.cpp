// In a dry run, kernels are compiled with -fsanitize=thread, but not linked to its runtime. That
// makes the compiler call the functions at the end of this file for each load and store.
#include "accesses.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "memory.hpp"

namespace simulator {
namespace {

constexpr std::uintptr_t kSector = 32;
constexpr std::int64_t kSectorsInL1 = 1024;  // one block's share
constexpr unsigned kWarp = 32;

using Request = std::vector<std::pair<std::uintptr_t, std::uintptr_t>>;  // address and size

/// One load or store instruction. The nth execution by each thread since RECONVERGED belongs to its
/// nth request.
struct Instruction {
  bool is_shared = false;
  bool writes = false;
  std::array<std::size_t, kWarp> executions{};
  std::vector<Request> requests{};
};

struct Trace {
  const SimulatedKernel* kernel = nullptr;
  Counts counts{};
  std::array<std::int64_t, kWarp> reconvergences{};
  std::map<std::pair<std::int64_t, const void*>, Instruction> instructions{};
  std::array<std::unordered_map<std::uintptr_t, std::int64_t>, 2> last_moved{};
};

Trace& trace() {
  static auto* const current = new Trace;
  return *current;
}

/// The distinct aligned units of `unit` bytes that a request touches.
std::vector<std::uintptr_t> units_of(const Request& request, std::uintptr_t unit) {
  std::vector<std::uintptr_t> units;
  for (const auto& [address, size] : request) {
    for (std::uintptr_t at = address / unit; at * unit < address + size; ++at) units.push_back(at);
  }
  std::ranges::sort(units);
  units.erase(std::unique(units.begin(), units.end()), units.end());
  return units;
}

void count_shared(const Request& request) {
  const std::vector<std::uintptr_t> words = units_of(request, 4);
  std::array<std::int64_t, kWarp> in_bank{};
  for (const std::uintptr_t word : words) ++in_bank[word % kWarp];
  ++trace().counts.shared_requests;
  trace().counts.bank_conflicts += std::ranges::max(in_bank) - (std::ssize(words) + 31) / 32;
}

void count_global(const Request& request, bool writes) {
  Counts& counts = trace().counts;
  const std::uintptr_t size = request[0].second;
  ++counts.global_requests;
  counts.useful_bytes += static_cast<std::int64_t>(units_of(request, size).size() * size);
  for (const std::uintptr_t sector : units_of(request, kSector)) {
    ++counts.sectors;
    const std::int64_t now = counts.moved_bytes / std::int64_t{kSector};
    const auto [entry, is_new] = trace().last_moved[writes ? 1 : 0].try_emplace(sector);
    if (is_new || now - entry->second > kSectorsInL1) counts.moved_bytes += kSector;
    entry->second = now;
  }
}

void record(const void* place, const void* memory, std::uintptr_t size, bool writes) {
  const SimulatedKernel& kernel = *trace().kernel;
  const bool is_shared = memory >= kernel.statics && memory < kernel.statics_end;
  if (!is_shared && !is_dry_run_memory(memory)) return;
  Instruction& instruction =
      trace().instructions[{trace().reconvergences[threadIdx.x % kWarp], place}];
  instruction.is_shared = is_shared;
  instruction.writes = writes;
  const std::size_t number = instruction.executions[threadIdx.x % kWarp]++;
  if (number == instruction.requests.size()) instruction.requests.emplace_back();
  instruction.requests[number].emplace_back(reinterpret_cast<std::uintptr_t>(memory), size);
}

}  // namespace

void start_tracing_block(const SimulatedKernel& kernel) { trace() = {&kernel}; }

void count_warp_requests() {
  trace().reconvergences = {};
  for (const auto& [place, instruction] : std::exchange(trace().instructions, {})) {
    for (const Request& request : instruction.requests)
      instruction.is_shared ? count_shared(request) : count_global(request, instruction.writes);
  }
}

Counts finish_tracing_block() { return trace().counts; }

}  // namespace simulator

// NOLINTBEGIN(bugprone-reserved-identifier)
#define KBAY_TRACE(name, size, writes)                                    \
  void __tsan_##name(const void* memory) {                                \
    simulator::record(__builtin_return_address(0), memory, size, writes); \
  }
#define KBAY_TRACE_SIZE(size) \
  KBAY_TRACE(read##size, size, false) KBAY_TRACE(write##size, size, true)

extern "C" {
void warp_reconverged() {
  if (simulator::is_dry_run()) ++simulator::trace().reconvergences[threadIdx.x % simulator::kWarp];
}
KBAY_TRACE_SIZE(1)
KBAY_TRACE_SIZE(2)
KBAY_TRACE_SIZE(4)
KBAY_TRACE_SIZE(8)
KBAY_TRACE_SIZE(16)
void __tsan_read_range(const void* memory, std::uintptr_t size) {
  simulator::record(__builtin_return_address(0), memory, size, false);
}
void __tsan_write_range(const void* memory, std::uintptr_t size) {
  simulator::record(__builtin_return_address(0), memory, size, true);
}
void __tsan_init() {}
}
// NOLINTEND(bugprone-reserved-identifier)
