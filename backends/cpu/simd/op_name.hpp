#pragma once

#include <cstring>
#include <string_view>

namespace kbay::cpu::KBAY_ISA {

/// In place of ==, which could emit a std::string_view::compare that is built for this instruction
/// set. The linker might then give it to code that runs on any processor.
inline bool is_named(std::string_view op, const char* name) {
  return op.size() == std::strlen(name) && std::memcmp(op.data(), name, op.size()) == 0;
}

}  // namespace kbay::cpu::KBAY_ISA
