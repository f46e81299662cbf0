#pragma once

#include <cstdint>

namespace kbay::sdk {

/// The op random_bits: element `counter` (zero-based) of the SplitMix64 sequence seeded with `key`.
[[gnu::always_inline]] constexpr std::int64_t random_bits(std::int64_t key, std::int64_t counter) {
  std::uint64_t z = static_cast<std::uint64_t>(key) +
                    (static_cast<std::uint64_t>(counter) + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return static_cast<std::int64_t>(z ^ (z >> 31));
}

}  // namespace kbay::sdk
