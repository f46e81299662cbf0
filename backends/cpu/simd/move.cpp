// Loading blocks of tensors into lanes, and storing them back.
#include "simd/vector.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

template <class Stored>
constexpr bool kIsReal = std::is_floating_point_v<Lane<Stored>>;

template <class Stored>
KBAY_INLINE Lane<Stored> widen(Stored value) {
  if constexpr (std::is_same_v<Stored, Bool>) {
    return value != Bool{0};
  } else {
    return static_cast<Lane<Stored>>(value);
  }
}

template <class Stored>
void load_row(Lane<Stored>* __restrict to, const Stored* __restrict from, Index count,
              Index stride) {
  constexpr Index kStep = kWidth<Lane<Stored>>;
  Index i = 0;
  if (stride == 0) {
    const Lane<Stored> value = widen(*from);
    for (; i < count; ++i) to[i] = value;
  } else if (stride == 1) {
    if constexpr (kIsReal<Stored>) {
      for (; i + kStep <= count; i += kStep) store(to + i, load(from + i));
    }
    for (; i < count; ++i) to[i] = widen(from[i]);
  } else {
    for (; i < count; ++i) to[i] = widen(from[i * stride]);
  }
}

/// For a block whose rows are adjacent: whole squares go through registers.
template <class Stored>
void load_transposed(Lane<Stored>* to, Index pitch, const Stored* from, const Block& block) {
  constexpr Index kSide = kWidth<Lane<Stored>>;
  const Index rows = block.rows / kSide * kSide;
  const Index cols = block.cols / kSide * kSide;
  const Index stride = block.col_stride;
  for (Index col = 0; col < cols; col += kSide) {
    for (Index row = 0; row < rows; row += kSide) {
      Vector<Lane<Stored>> square[kSide];
      unrolled<kSide>([&](Index i) { square[i] = load(from + (col + i) * stride + row); });
      xsimd::transpose(square, square + kSide);
      unrolled<kSide>([&](Index i) { store(to + (row + i) * pitch + col, square[i]); });
    }
  }
  for (Index row = cols == block.cols ? rows : 0; row < block.rows; ++row) {
    const Index done = row < rows ? cols : 0;
    load_row(to + row * pitch + done, from + row + done * stride, block.cols - done, stride);
  }
}

template <class Stored>
void load_block(void* lanes, Index pitch, const void* tensor, const Block& block) {
  auto* to = static_cast<Lane<Stored>*>(lanes);
  const auto* from = static_cast<const Stored*>(tensor);
  if constexpr (kIsReal<Stored>) {
    if (block.row_stride == 1 && block.col_stride != 1 && block.col_stride != 0)
      return load_transposed(to, pitch, from, block);
  }
  if (pitch == block.cols && block.row_stride == block.cols * block.col_stride) {
    return load_row(to, from, block.rows * block.cols, block.col_stride);
  }
  for (Index row = 0; row < block.rows; ++row)
    load_row(to + row * pitch, from + row * block.row_stride, block.cols, block.col_stride);
}

template <class Stored>
void store_row(Stored* __restrict to, const Lane<Stored>* __restrict from, Index count,
               Index stride) {
  constexpr Index kStep = kWidth<Lane<Stored>>;
  Index i = 0;
  if (stride == 1) {
    if constexpr (kIsReal<Stored>) {
      for (; i + kStep <= count; i += kStep) store(to + i, load(from + i));
    }
    for (; i < count; ++i) to[i] = static_cast<Stored>(from[i]);
  } else {
    for (; i < count; ++i) to[i * stride] = static_cast<Stored>(from[i]);
  }
}

template <class Stored>
void store_block(void* tensor, const void* lanes, Index pitch, const Block& block) {
  auto* to = static_cast<Stored*>(tensor);
  const auto* from = static_cast<const Lane<Stored>*>(lanes);
  if (pitch == block.cols && block.row_stride == block.cols * block.col_stride) {
    return store_row(to, from, block.rows * block.cols, block.col_stride);
  }
  for (Index row = 0; row < block.rows; ++row)
    store_row(to + row * block.row_stride, from + row * pitch, block.cols, block.col_stride);
}

}  // namespace

Load load_for(kbay_dtype dtype) {
  return visit_stored(dtype, []<class Stored>(Stored) -> Load { return load_block<Stored>; });
}

Store store_for(kbay_dtype dtype) {
  return visit_stored(dtype, []<class Stored>(Stored) -> Store { return store_block<Stored>; });
}

}  // namespace kbay::cpu::KBAY_ISA
