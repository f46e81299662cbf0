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

/// x is f32, and the other operands are `Stored`.
template <Activation Kind, bool Scales, int Terms, class Stored = float>
[[gnu::flatten]] void affine(const AffineBlock& shared) {
  constexpr Index kStep = kWidth<float>;
  AffineBlock at = shared;  // a local copy, which stores cannot alias
  const auto step = [&](Floats x, [[maybe_unused]] auto read, auto write)
                        __attribute__((always_inline)) {
                          if constexpr (Scales && Terms > 0) {
                            x = xsimd::fma(x, read(at.factor), read(at.terms[0]));
                          } else if constexpr (Scales || Terms > 0) {
                            x = Scales ? x * read(at.factor) : x + read(at.terms[0]);
                          }
                          if constexpr (Terms > 1) x += read(at.terms[1]);
                          if (Kind != AffineBlock::clamp && at.sum.data != nullptr)
                            write(at.sum, x);
                          write(at.result, activated<Kind>(x, at.low, at.high));
                        };
  for (Index row = 0; row < at.rows; ++row) {
    Index col = 0;
    const float* const x = static_cast<const float*>(at.x.data) + row * at.x.stride;
    const auto place = [&](const AffineBlock::Rows& rows) {
      return static_cast<Stored*>(rows.data) + row * rows.stride + col;
    };
#pragma GCC unroll 2
    for (; col + kStep <= at.cols; col += kStep)
      step(
          load(x + col),
          [&](const auto& rows) { return load(static_cast<const Stored*>(place(rows))); },
          [&](const auto& rows, Floats values) { store(place(rows), values); });
    if (const Index rest = at.cols - col; rest > 0)
      step(
          load_partial(x + col, rest),
          [&](const auto& rows) { return load_partial(place(rows), rest); },
          [&](const auto& rows, Floats values) { store_partial(place(rows), values, rest); });
  }
}

/// So many adjacent vectors of each operand, which share the cost of choosing its dtype. If
/// `Count` is 1, the vector may be partial.
template <int Count>
struct Vectors {
  static constexpr Index kStep = kWidth<float>;
  Index row;
  Index col;
  Index length;

  template <class Stored, class Use>
  KBAY_INLINE void read_as(const AffineBlock::Rows& rows, Use use) const {
    const Stored* const from = static_cast<const Stored*>(rows.data) + row * rows.stride;
    if (rows.is_broadcast) {
      const Vector<Lane<Stored>> value(static_cast<Lane<Stored>>(*from));
      return unrolled<Count>([&](int i) { use(i, value); });
    }
    unrolled<Count>([&](int i) {
      use(i, Count == 1 ? load_partial(from + col, length) : load(from + col + i * kStep));
    });
  }

  KBAY_INLINE void read(const AffineBlock::Rows& rows, Floats* values) const {
    const auto keep = [&](int i, Floats value) { values[i] = value; };
    if (rows.dtype == KBAY_F32) return read_as<float>(rows, keep);
    rows.dtype == KBAY_BF16 ? read_as<BFloat16>(rows, keep) : read_as<Float16>(rows, keep);
  }

  KBAY_INLINE void read_centred(const AffineBlock& block, Floats* values) const {
    Vector<std::int32_t> sums[Count];
    read_as<std::int32_t>(block.x, [&](int i, auto value) { sums[i] = value; });
    for (const AffineBlock::Rows& offset : block.offsets) {
      if (offset.data != nullptr)
        read_as<std::int32_t>(offset, [&](int i, auto value) { sums[i] -= value; });
    }
    unrolled<Count>([&](int i) { values[i] = xsimd::to_float(sums[i]); });
  }

  KBAY_INLINE void write(const AffineBlock::Rows& rows, const Floats* values) const {
    const auto as = [&]<class Stored>(Stored) {
      Stored* const to = static_cast<Stored*>(rows.data) + row * rows.stride + col;
      unrolled<Count>([&](int i) {
        Count == 1 ? store_partial(to, values[i], length) : store(to + i * kStep, values[i]);
      });
    };
    if (rows.dtype == KBAY_F32) return as(float{});
    rows.dtype == KBAY_BF16 ? as(BFloat16{}) : as(Float16{});
  }

  template <Activation Kind>
  KBAY_INLINE void compute(const AffineBlock& block) const {
    Floats x[Count];
    Floats other[Count];
    block.x.dtype == KBAY_I32 ? read_centred(block, x) : read(block.x, x);
    if (block.terms[0].data != nullptr) read(block.terms[0], other);
    if (block.factor.data != nullptr) {
      Floats factor[Count];
      read(block.factor, factor);
      unrolled<Count>([&](int i) {
        x[i] = block.terms[0].data != nullptr ? xsimd::fma(x[i], factor[i], other[i])
                                              : x[i] * factor[i];
      });
    } else if (block.terms[0].data != nullptr) {
      unrolled<Count>([&](int i) { x[i] += other[i]; });
    }
    if (block.terms[1].data != nullptr) {
      read(block.terms[1], other);
      unrolled<Count>([&](int i) { x[i] += other[i]; });
    }
    if (Kind != AffineBlock::clamp && block.sum.data != nullptr) write(block.sum, x);
    unrolled<Count>([&](int i) { x[i] = activated<Kind>(x[i], block.low, block.high); });
    if (block.unrounded.data != nullptr) write(block.unrounded, x);
    write(block.result, x);
  }
};

/// Whether the block is the epilogue of a layer that is all in bf16.
bool is_plain_bf16(const AffineBlock& block) {
  const auto fits = [](const AffineBlock::Rows& rows, kbay_dtype dtype) {
    return rows.data == nullptr || (rows.dtype == dtype && !rows.is_broadcast);
  };
  return fits(block.x, KBAY_F32) && fits(block.terms[0], KBAY_BF16) &&
         fits(block.terms[1], KBAY_BF16) && fits(block.result, KBAY_BF16) &&
         block.terms[0].data != nullptr && block.factor.data == nullptr &&
         block.sum.data == nullptr && block.unrounded.data == nullptr;
}

template <Activation Kind>
[[gnu::flatten]] void converting_affine(const AffineBlock& shared) {
  constexpr Index kStep = kWidth<float>;
  constexpr int kCount = Kind == AffineBlock::clamp ? 4 : 2;
  if constexpr (Kind == AffineBlock::clamp || Kind == AffineBlock::silu) {
    if (is_plain_bf16(shared))
      return shared.terms[1].data == nullptr ? affine<Kind, false, 1, BFloat16>(shared)
                                             : affine<Kind, false, 2, BFloat16>(shared);
  }
  const AffineBlock block = shared;  // a local copy, which stores cannot alias
  for (Index row = 0; row < block.rows; ++row) {
    Index col = 0;
    for (; col + kCount * kStep <= block.cols; col += kCount * kStep)
      Vectors<kCount>{row, col, kStep}.template compute<Kind>(block);
    if (kCount > 2 && col + 2 * kStep <= block.cols) {
      Vectors<2>{row, col, kStep}.compute<Kind>(block);
      col += 2 * kStep;
    }
    for (; col < block.cols; col += kStep)
      Vectors<1>{row, col, std::min(kStep, block.cols - col)}.compute<Kind>(block);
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

Affine converting_affine_for(Activation activation) {
  constexpr Affine kAll[] = {
      converting_affine<AffineBlock::clamp>, converting_affine<AffineBlock::leaky_relu>,
      converting_affine<AffineBlock::silu>, converting_affine<AffineBlock::gelu>,
      converting_affine<AffineBlock::gelu_tanh>};
  return kAll[activation];
}

}  // namespace kbay::cpu::KBAY_ISA
