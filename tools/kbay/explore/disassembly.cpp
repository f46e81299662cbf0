#include "explore/disassembly.hpp"

#include <capstone/capstone.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <map>
#include <memory>

#include "base/message.hpp"

namespace kbay::cli {
namespace {

using detail::cat;
using Address = std::uintptr_t;
using Samples = std::map<Address, int>;

constexpr std::size_t kMostSamples = 4096;
Address sampled[kMostSamples];
std::atomic<std::size_t> sample_count;

#if defined(__x86_64__)
constexpr cs_arch kArchitecture = CS_ARCH_X86;
constexpr cs_mode kMode = CS_MODE_64;
Address place_of(const ucontext_t& context) { return context.uc_mcontext.gregs[REG_RIP]; }
#else
constexpr cs_arch kArchitecture = CS_ARCH_ARM64;
constexpr cs_mode kMode = CS_MODE_ARM;
Address place_of(const ucontext_t& context) { return context.uc_mcontext.pc; }
#endif

Samples sample(const std::function<void()>& run) {
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int, siginfo_t*, void* context) {
    if (sample_count < kMostSamples)
      sampled[sample_count++] = place_of(*static_cast<ucontext_t*>(context));
  };
  sigaction(SIGPROF, &action, nullptr);
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = SIGPROF;
  event._sigev_un._tid = gettid();
  timer_t timer = nullptr;
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0) return {};
  sample_count = 0;
  {
    const std::shared_ptr<void> stop(nullptr, [&](void*) { timer_delete(timer); });
    constexpr timespec kPeriod{0, 97'000};
    const itimerspec schedule{kPeriod, kPeriod};
    timer_settime(timer, 0, &schedule, nullptr);
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);
    do {
      run();
    } while (std::chrono::steady_clock::now() < end);
  }
  Samples samples;
  for (std::size_t i = 0; i < sample_count; ++i) ++samples[sampled[i]];
  return samples;
}

/// A hot spot: the samples in one function, or close together in code without unwind tables.
struct HotSpot {
  void* function;
  std::string library;
  Address base;
  Samples samples{};
  int count = 0;
};

std::vector<HotSpot> spots_in(const Samples& samples) {
  constexpr Address kWidestGap = 2048;
  std::vector<HotSpot> spots;
  for (const auto& [address, count] : samples) {
    Dl_info home{};
    const bool is_known = dladdr(std::bit_cast<void*>(address), &home) != 0;
    void* const function = _Unwind_FindEnclosingFunction(std::bit_cast<void*>(address + 1));
    if (spots.empty() || spots.back().function != function ||
        address - spots.back().samples.rbegin()->first > kWidestGap) {
      spots.push_back({function,
                       is_known ? std::filesystem::path(home.dli_fname).filename().string()
                                : "code compiled at run time",
                       is_known ? std::bit_cast<Address>(home.dli_fbase) : address});
    }
    spots.back().samples[address] = count;
    spots.back().count += count;
  }
  // Drop the samples in the runtime itself, which are mostly waits for other threads.
  std::erase_if(spots, [](const HotSpot& spot) {
    return spot.library.starts_with("libkbay") || spot.library.starts_with("linux-");
  });
  std::ranges::stable_sort(spots, std::greater(), &HotSpot::count);
  return spots;
}

/// Disassembles from the first sample to the last, skipping long stretches without samples.
std::string listing_of(const HotSpot& spot, int total, csh decoder) {
  constexpr Address kLongestGap = 96;
  constexpr std::size_t kLongestInstruction = 15;
  constexpr int kMostLines = 400;
  std::string text =
      cat("; ", spot.library, ": ", 100 * spot.count / total, "% of ", total, " samples\n");
  Address at = spot.samples.begin()->first;
  for (int lines = 0; lines < kMostLines; ++lines) {
    const auto next = spot.samples.lower_bound(at);
    if (next == spot.samples.end()) return text;
    cs_insn* found = nullptr;
    if (next->first - at > kLongestGap ||
        cs_disasm(decoder, std::bit_cast<const std::uint8_t*>(at), kLongestInstruction,
                  at - spot.base, 1, &found) == 0) {
      text += "        ...\n";
      at = next->first + (next->first == at ? 1 : 0);
      if (const auto later = spot.samples.lower_bound(at); later != spot.samples.end())
        at = later->first;
      continue;
    }
    char share[16] = "";
    if (next->first == at)
      std::snprintf(share, sizeof share, "%.1f%%", 100.0 * next->second / total);
    char line[256];
    std::snprintf(line, sizeof line, "%6s  %7llx  %-12s %s\n", share,
                  static_cast<unsigned long long>(found->address), found->mnemonic, found->op_str);
    text += line;
    at += found->size;
    cs_free(found, 1);
  }
  return text + "        ...\n";
}

}  // namespace

std::string disassemble_running(const std::function<void()>& run) {
  constexpr std::size_t kMostSpots = 4;
  const std::vector<HotSpot> spots = spots_in(sample(run));
  int total = 0;
  for (const HotSpot& spot : spots) total += spot.count;
  csh decoder = 0;
  if (cs_open(kArchitecture, kMode, &decoder) != CS_ERR_OK) return "";
  std::string text;
  for (std::size_t i = 0;
       i < std::min(spots.size(), kMostSpots) && (i == 0 || 20 * spots[i].count >= total); ++i)
    text += cat(i == 0 ? "" : "\n", listing_of(spots[i], total, decoder));
  cs_close(&decoder);
  return text;
}

std::string disassemble_cubin(const std::string& cubin) {
  const int file = memfd_create("cubin", 0);
  std::string text;
  if (write(file, cubin.data(), cubin.size()) == std::ssize(cubin)) {
    const std::string command = cat("nvdisasm -c /proc/self/fd/", file, " 2>/dev/null");
    // NOLINTNEXTLINE(bugprone-command-processor): it holds nothing of the user's
    if (std::FILE* const output = popen(command.c_str(), "r")) {
      char block[4096];
      for (std::size_t count = 0; (count = std::fread(block, 1, sizeof block, output)) > 0;)
        text.append(block, count);
      if (pclose(output) != 0) text.clear();
    }
  }
  close(file);
  return text;
}

}  // namespace kbay::cli
