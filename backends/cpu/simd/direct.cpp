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

/// abs and neg of f16 and bf16 change only the sign bit.
template <std::uint16_t Kept, std::uint16_t Flipped>
void with_sign(void* out, const void* first, const void*, const void*, Index count) {
  const auto* from = static_cast<const std::uint16_t*>(first);
  auto* to = static_cast<std::uint16_t*>(out);
#pragma omp simd
  for (Index i = 0; i < count; ++i) to[i] = (from[i] & Kept) ^ Flipped;
}

template <class From, class To, bool Streams>
Map named(std::string_view op) {
  if constexpr (std::is_same_v<From, To> && std::is_class_v<From>) {
    if (is_named(op, "abs")) return with_sign<0x7fff, 0>;
    if (is_named(op, "neg")) return with_sign<0xffff, 0x8000>;
  }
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
  if (from == to && (from == KBAY_U8 || from == KBAY_I8)) return byte_map_for(op, from);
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
