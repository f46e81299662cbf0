#include "explore/disassembly.hpp"

#include <dlfcn.h>
#include <sys/uio.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <bit>

#include "base/file.hpp"
#include "explore/listing.hpp"
#include "program.hpp"

namespace kbay::cli {
namespace {

using detail::cat;

/// One function, or one block of JIT-compiled code, with the samples in it.
struct HotSpot {
  std::string library{};  ///< empty for JIT-compiled code
  Address base = 0;
  Address start = 0;
  Address end = 0;
  Samples samples{};
  int count = 0;
};

Address function_around(Address address) {
  return std::bit_cast<Address>(_Unwind_FindEnclosingFunction(std::bit_cast<void*>(address + 1)));
}

/// Searches the unwind tables for the first address that belongs to another function.
Address end_of_function(Address start) {
  Address last = start;
  for (Address step = 1 << 20; step > 0; step /= 2) {
    if (function_around(last + step) == start) last += step;
  }
  return last + 1;
}

/// Whether the 64 bytes at `address` can be read, and are not all zero.
bool may_be_code(Address address) {
  char bytes[64];
  const iovec to{bytes, sizeof bytes};
  const iovec from{std::bit_cast<void*>(address), sizeof bytes};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == sizeof bytes &&
         std::ranges::count(bytes, 0) < std::ssize(bytes);
}

/// Its bounds do not depend on the samples, so that equal code gives an equal listing.
HotSpot spot_around(Address address) {
  Dl_info home{};
  const Address function = function_around(address);
  if (dladdr(std::bit_cast<void*>(address), &home) != 0) {
    const Address start = function != 0 ? function : address;
    return {home.dli_fname, std::bit_cast<Address>(home.dli_fbase), start,
            function != 0 ? end_of_function(function) : address + 256};
  }
  // A JIT compiler writes each kernel at the start of a zeroed buffer.
  constexpr Address kLongest = 1 << 18;
  HotSpot spot{.start = address / 64 * 64, .end = address / 64 * 64 + 64};
  while (address - spot.start < kLongest && may_be_code(spot.start - 64)) spot.start -= 64;
  while (spot.end - address < kLongest && may_be_code(spot.end)) spot.end += 64;
  return spot;
}

std::vector<HotSpot> spots_in(const Samples& samples) {
  std::vector<HotSpot> spots;
  for (const auto& [address, count] : samples) {
    if (spots.empty() || address >= spots.back().end) spots.push_back(spot_around(address));
    spots.back().samples[address - spots.back().start] = count;
    spots.back().count += count;
  }
  // Drop the samples in the runtime itself, which are mostly waits for other threads.
  std::erase_if(spots, [](const HotSpot& spot) {
    const std::string file = std::filesystem::path(spot.library).filename();
    return file.starts_with("libkbay") || file.starts_with("linux-");
  });
  std::ranges::sort(spots, {},
                    [](const HotSpot& spot) { return std::pair(-spot.count, spot.start); });
  return spots;
}

Routine routine_of(const HotSpot& spot) {
  if (!spot.library.empty()) {
    Routine routine =
        disassemble({"--disassemble", cat("--start-address=", spot.start - spot.base),
                     cat("--stop-address=", spot.end - spot.base), "--", spot.library})
            .at(0);
    // In a stripped library, objdump counts from the nearest symbol that is left.
    const bool is_unnamed = routine.name.find("+0x") != std::string::npos ||
                            routine.name.find("-0x") != std::string::npos;
    routine.name = cat(is_unnamed ? cat("the function at ", routine.start) : routine.name, " in ",
                       std::filesystem::path(spot.library).filename().string());
    return routine;
  }
#if defined(__x86_64__)
  constexpr const char* kMachine = "i386:x86-64";
#else
  constexpr const char* kMachine = "aarch64";
#endif
  const TemporaryFolder folder;
  const std::string path = folder.path / "code";
  detail::replace_file(path, {std::bit_cast<const char*>(spot.start), spot.end - spot.start});
  Routine routine = disassemble({"--disassemble-all", "-b", "binary", "-m", kMachine, path}).at(0);
  routine.name = "code compiled at run time";
  return routine;
}

}  // namespace

std::string disassemble_running(const std::function<void()>& run) try {
  constexpr std::size_t kMostSpots = 4;
  static std::map<Address, Routine> seen;  // many engines run the same few functions
  const std::vector<HotSpot> spots = spots_in(sample(run));
  int total = 0;
  for (const HotSpot& spot : spots) total += spot.count;
  std::string text;
  for (std::size_t i = 0;
       i < std::min(spots.size(), kMostSpots) && (i == 0 || 20 * spots[i].count >= total); ++i) {
    const HotSpot& spot = spots[i];
    if (spot.library.empty() || !seen.contains(spot.start)) seen[spot.start] = routine_of(spot);
    text += cat(i == 0 ? "" : "\n", listing_of(seen[spot.start], spot.samples, total, true));
  }
  return text;
} catch (const std::exception& error) {
  return cat("; ", std::string_view(error.what()), "\n");
}

std::string disassemble_cubin(const std::string& cubin, bool with_lines) {
  const TemporaryFolder folder;
  const std::string path = folder.path / "kernel.cubin";
  detail::replace_file(path, cubin);
  std::vector<std::string> arguments{"nvdisasm", "-c", path};
  if (with_lines) arguments.emplace_back("--print-line-info");
  const ProgramResult result = run_program(arguments);
  return result.succeeded ? result.output : "";
}

}  // namespace kbay::cli
