// Passes over a contiguous row of f32 or f64.
#pragma once

#include <utility>

#include "simd/vector.hpp"

namespace kbay::cpu::KBAY_ISA {

template <class T>
constexpr T kLaneNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

/// Calls `body(read, write)` for each vector of a row. A partial last vector is padded with
/// `filler`.
template <class T, class Body>
KBAY_INLINE void each_vector(Index count, std::type_identity_t<T> filler, Body body) {
  Index i = 0;
  for (; i + kWidth<T> <= count; i += kWidth<T>) {
    body([i](const T* row) { return load(row + i); },
         [i](T* row, Vector<T> values) { store(row + i, values); });
  }
  if (i == count) return;
  const auto read = [&](const T* row) {
    return xsimd::select(load(+kLaneNumbers<T>) < Vector<T>(static_cast<T>(count - i)),
                         load_partial(row + i, count - i), Vector<T>(filler));
  };
  body(read, [&](T* row, Vector<T> values) { store_partial(row + i, values, count - i); });
}

/// The same, with prefetching by `hints`. Only the `Last` pass may use non-temporal stores.
template <class T, bool Last = false, class Body>
KBAY_INLINE void each_vector(Index count, std::type_identity_t<T> filler, MemoryHints* hints,
                             Body body) {
  if (hints == nullptr) return each_vector<T>(count, filler, body);
  const MemoryHints own = *hints;  // a local copy, which stores cannot alias
  std::uintptr_t next = own.next;
  const auto fetching = [&](auto read, auto write) {
    prefetch(std::exchange(next, next + own.step));
    body(read, write);
  };
  if (Last && own.streams) {
    for (Index i = 0; i < count; i += kWidth<T>)
      fetching([i](const T* row) { return load(row + i); },
               [i](T* row, Vector<T> values) { stream(row + i, values); });
  } else {
    each_vector<T>(count, filler, fetching);
  }
  hints->next = next;
}

/// Calls `body(start, count)` for runs that are short enough to add up in a vector.
template <class T, class Body>
KBAY_INLINE void each_run(Index count, Body body) {
  constexpr Index kRun = 32 * kWidth<T>;
  for (Index start = 0; start < count; start += kRun) body(start, std::min(kRun, count - start));
}

/// The dot product of a and b.
template <class T>
KBAY_INLINE double sum_of_products(const T* a, const T* b, Index count) {
  double total = 0;
  each_run<T>(count, [&](Index start, Index run) {
    Vector<T> sum(T{0});
    each_vector<T>(
        run, 0, [&](auto read, auto) { sum = xsimd::fma(read(a + start), read(b + start), sum); });
    total += xsimd::reduce_add(sum);
  });
  return total;
}

}  // namespace kbay::cpu::KBAY_ISA
