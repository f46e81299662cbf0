// Prepares operands for the bf16 matrix units.
#include "simd/vector.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

constexpr Index kStep = kWidth<float>;
constexpr Index kSide = kPairPanel;

/// The bits of the nearest bf16, in the high half of each word.
template <class Stored>
KBAY_INLINE Words high_halves(Floats values) {
  const Words bits = xsimd::bitwise_cast<std::uint32_t>(values);
  if constexpr (std::is_same_v<Stored, BFloat16>) return bits;
  return xsimd::select(xsimd::batch_bool_cast<std::uint32_t>(xsimd::isnan(values)),
                       bits | 0x400000U, bits + 0x7fffU + ((bits >> 16) & 1U)) &
         0xffff0000U;
}

template <class Stored, class From>
KBAY_INLINE void interleave(std::uint32_t* panel, const From* rows, Index stride) {
  for (Index row = 0; row < kSide; row += 2) {
    unrolled<kSide / kStep>([&](int v) {
      const From* const even = rows + row * stride + v * kStep;
      store(panel + row / 2 * kSide + v * kStep,
            (high_halves<Stored>(load(even)) >> 16) | high_halves<Stored>(load(even + stride)));
    });
  }
}

template <class Stored, kbay_dtype Type>
void narrow(void* halves, Index pitch, const void* tensor, const Block& block) {
  auto* const to = static_cast<BFloat16*>(halves);
  const auto* const from = static_cast<const Stored*>(tensor);
  if (block.col_stride == 1) {
    if constexpr (std::is_same_v<Stored, BFloat16>) {
      copy_rows(to, 2 * pitch, from, {block.rows, 2 * block.cols, 2 * block.row_stride, 1});
    } else {
      store_for(KBAY_BF16)(to, from, block.row_stride, {block.rows, block.cols, pitch, 1});
    }
    return;
  }
  float square[kSide * kSide];
  for (Index row = 0; row < block.rows; row += kSide) {
    for (Index col = 0; col < block.cols; col += kSide) {
      const Index rows = std::min(kSide, block.rows - row);
      const Index cols = std::min(kSide, block.cols - col);
      if (block.row_stride == 1 && rows == kSide && cols == kSide && pitch % 2 == 0) {
        // Pairing the columns first leaves half as many words to transpose.
        std::uint32_t pairs[kSide * kSide / 2];
        interleave<Stored>(pairs, from + row + col * block.col_stride, block.col_stride);
        load_for(KBAY_I32)(to + row * pitch + col, pitch / 2, pairs, {kSide, kSide / 2, 1, kSide});
        continue;
      }
      load_for(Type)(square, kSide, from + row * block.row_stride + col * block.col_stride,
                     {rows, cols, block.row_stride, block.col_stride});
      store_for(KBAY_BF16)(to + row * pitch + col, square, kSide, {rows, cols, pitch, 1});
    }
  }
}

template <class Stored, kbay_dtype Type>
[[gnu::flatten]] void pack(std::uint32_t* panel, const void* b, const Block& block) {
  const bool is_whole = block.rows == kSide && block.cols == kSide;
  if (is_whole && block.col_stride == 1)
    return interleave<Stored>(panel, static_cast<const Stored*>(b), block.row_stride);
  float square[kSide * kSide];
  if (!is_whole) std::memset(square, 0, sizeof square);
  load_for(Type)(square, kSide, b, block);
  interleave<Stored>(panel, static_cast<const float*>(square), kSide);
}

}  // namespace

PairKernels pairs_for(kbay_dtype dtype) {
  if (dtype == KBAY_BF16) return {narrow<BFloat16, KBAY_BF16>, pack<BFloat16, KBAY_BF16>};
  return {narrow<float, KBAY_F32>, pack<float, KBAY_F32>};
}

}  // namespace kbay::cpu::KBAY_ISA
