#pragma once

#include "simd/vector.hpp"

namespace kbay::cpu::KBAY_ISA {

/// Stores `at(i, read)` for each vector of the output. The head and the tail use the same vector
/// code as the body, so that a result never depends on its position.
template <bool Streams, class Stored, class At>
KBAY_INLINE void for_each_vector(Stored* out, Index count, At at) {
  constexpr Index kStep = kWidth<Lane<Stored>>;
  const auto whole = [](const auto* from) { return load(from); };
  const auto part = [&](Index first, Index length) __attribute__((always_inline)) {
    if (length > 0)
      store_partial(out + first,
                    at(first, [&](const auto* from) { return load_partial(from, length); }),
                    length);
  };
  Index i = 0;
  if constexpr (Streams) {
    const auto fetching = [](const auto* from) {
      for (Index offset = 0; offset < 2 * kStep * Index{sizeof(*from)}; offset += kCacheLine)
        prefetch(reinterpret_cast<std::uintptr_t>(from) + kPrefetchBytes + offset);
      return load(from);
    };
    i = std::min<Index>(count, -reinterpret_cast<std::uintptr_t>(out) / sizeof(Stored) % kStep);
    part(0, i);
    for (; i + 2 * kStep <= count; i += 2 * kStep) {
      const auto first = at(i, fetching);
      const auto second = at(i + kStep, whole);
      stream(out + i, first);
      stream(out + i + kStep, second);
    }
  }
  for (; i + kStep <= count; i += kStep) store(out + i, at(i, whole));
  part(i, count - i);
}

}  // namespace kbay::cpu::KBAY_ISA
