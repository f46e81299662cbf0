// Ops so cheap that going through a tile buffer would cost more than the op itself.
#include <functional>

#include "simd/each_vector.hpp"
#include "simd/op_name.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

template <class From, class To, bool Streams, class Op>
void direct(void* out, const void* first, const void* second, const void*, Index count) {
  const auto* a = static_cast<const From*>(first);
  const auto* b = static_cast<const From*>(second);
  for_each_vector<Streams>(static_cast<To*>(out), count,
                           [=](Index i, auto read) __attribute__((always_inline)) {
                             if constexpr (std::is_void_v<Op>) {
                               return read(a + i);
                             } else {
                               return Op{}(read(a + i), read(b + i));
                             }
                           });
}

template <class From, class To, bool Streams>
Map named(std::string_view op) {
  if (is_named(op, "copy")) return direct<From, To, Streams, void>;
  if constexpr (std::is_same_v<From, To>) {
    if (is_named(op, "add")) return direct<From, To, Streams, std::plus<>>;
    if (is_named(op, "sub")) return direct<From, To, Streams, std::minus<>>;
    if (is_named(op, "mul")) return direct<From, To, Streams, std::multiplies<>>;
  }
  return nullptr;
}

}  // namespace

Map direct_for(std::string_view op, kbay_dtype from, kbay_dtype to, bool streams) {
  if (compute_dtype_of(from) != KBAY_F32 || compute_dtype_of(to) != KBAY_F32) return nullptr;
  return visit_float(from, [&]<class From>(From) {
    return visit_float(to, [&]<class To>(To) -> Map {
      if constexpr (std::is_same_v<From, double> || std::is_same_v<To, double>) {
        return nullptr;
      } else {
        return streams ? named<From, To, true>(op) : named<From, To, false>(op);
      }
    });
  });
}

}  // namespace kbay::cpu::KBAY_ISA
