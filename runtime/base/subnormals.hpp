// The CPU's flush-to-zero controls. Header-only, since the CPU plugin uses it too.
#pragma once

#include <cstdint>

namespace kbay::detail {

/// Sets how this thread treats subnormal numbers, until the end of the scope.
class SubnormalMode {
 public:
  using Bits = std::uint64_t;
#if defined(__x86_64__)
  static constexpr Bits kFlushResults = 0x8000;            // MXCSR.FTZ
  static constexpr Bits kFlushAll = kFlushResults | 0x40;  // and MXCSR.DAZ, for inputs
#else
  static constexpr Bits kFlushResults = 1 << 24;  // FPCR.FZ, which covers inputs too
  static constexpr Bits kFlushAll = kFlushResults;
#endif

  static Bits current() { return read() & kFlushAll; }
  /// The current mode, with subnormal results also flushed to zero.
  static SubnormalMode flushing_results(bool only_if = true) {
    return SubnormalMode(current() | (only_if ? kFlushResults : 0));
  }

  explicit SubnormalMode(Bits wanted) : outer_(current()) { set(wanted); }
  SubnormalMode(const SubnormalMode&) = delete;
  SubnormalMode& operator=(const SubnormalMode&) = delete;
  ~SubnormalMode() { set(outer_); }

 private:
  static void set(Bits mode) {
    if (const Bits all = read(); (all & kFlushAll) != mode) write((all & ~kFlushAll) | mode);
  }

#if defined(__x86_64__)
  static Bits read() { return __builtin_ia32_stmxcsr(); }
  static void write(Bits all) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(all)); }
#else
  static Bits read() {
    Bits all = 0;
    asm volatile("mrs %0, fpcr" : "=r"(all));
    return all;
  }
  static void write(Bits all) { asm volatile("msr fpcr, %0" : : "r"(all) : "memory"); }
#endif

  Bits outer_;
};

}  // namespace kbay::detail
