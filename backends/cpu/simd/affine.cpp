// The loops of AffineBlock. But for the sign of a zero, they give the same bits as the ops of a
// Program.
#include "simd/activations.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

using Activation = AffineBlock::Activation;

template <Activation Kind>
KBAY_INLINE Floats activated(Floats x, float low, float high) {
  switch (Kind) {
    case AffineBlock::clamp: return at_most(at_least(x, low), high);
    case AffineBlock::leaky_relu: return xsimd::select(x > Floats(low), x, x * high);
    case AffineBlock::silu: return silu(x);
    case AffineBlock::gelu: return gelu(x);
    default: return gelu_tanh(x);
  }
}

template <Activation Kind, bool Scales, int Terms>
[[gnu::flatten]] void affine(const AffineBlock& shared) {
  constexpr Index kStep = kWidth<float>;
  AffineBlock at = shared;  // a local copy, which stores cannot alias
  const auto step = [&](auto read, auto write) __attribute__((always_inline)) {
    Floats x = read(at.x);
    if constexpr (Scales && Terms > 0) {
      x = xsimd::fma(x, read(at.factor), read(at.terms[0]));
    } else if constexpr (Scales || Terms > 0) {
      x = Scales ? x * read(at.factor) : x + read(at.terms[0]);
    }
    if constexpr (Terms > 1) x += read(at.terms[1]);
    if (Kind != AffineBlock::clamp && at.sum.data != nullptr) write(at.sum, x);
    write(at.result, activated<Kind>(x, at.low, at.high));
  };
  for (Index row = 0; row < at.rows; ++row) {
    Index col = 0;
    const auto place = [&](const AffineBlock::Rows& rows) {
      return rows.data + row * rows.stride + col;
    };
#pragma GCC unroll 2
    for (; col + kStep <= at.cols; col += kStep)
      step([&](const auto& rows) { return load(static_cast<const float*>(place(rows))); },
           [&](const auto& rows, Floats values) { store(place(rows), values); });
    if (const Index rest = at.cols - col; rest > 0)
      step([&](const auto& rows) { return load_partial(place(rows), rest); },
           [&](const auto& rows, Floats values) { store_partial(place(rows), values, rest); });
  }
}

template <Activation Kind>
constexpr Affine kLoops[2][3] = {
    {affine<Kind, false, 0>, affine<Kind, false, 1>, affine<Kind, false, 2>},
    {affine<Kind, true, 0>, affine<Kind, true, 1>, affine<Kind, true, 2>}};

}  // namespace

Affine affine_for(Activation activation, bool scales, int terms) {
  constexpr const Affine(*kAll[])[3] = {kLoops<AffineBlock::clamp>, kLoops<AffineBlock::leaky_relu>,
                                        kLoops<AffineBlock::silu>, kLoops<AffineBlock::gelu>,
                                        kLoops<AffineBlock::gelu_tanh>};
  return kAll[activation][scales ? 1 : 0][terms];
}

}  // namespace kbay::cpu::KBAY_ISA
