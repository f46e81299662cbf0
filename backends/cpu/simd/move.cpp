// Loads blocks of tensors into buffers of the compute dtype, and stores them back.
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

/// Gathers element `Part` of each group of `Group` elements. `taken` has the result for the first
/// `Used` vectors.
template <int Group, int Part, int Used = 1, int... Lane>
KBAY_INLINE Floats pick(const Floats* vectors, Floats taken,
                        std::integer_sequence<int, Lane...> lanes) {
  constexpr int kSize = sizeof...(Lane);
  if constexpr (Used == Group) {
    return taken;
  } else {
    constexpr auto kSource = [](int lane) {
      const int place = lane * Group + Part;
      if (place / kSize == Used) return kSize + place % kSize;
      return Used == 1 && place < kSize ? place : lane;
    };
    return pick<Group, Part, Used + 1>(
        vectors, __builtin_shufflevector(taken.data, vectors[Used].data, kSource(Lane)...), lanes);
  }
}

/// Deinterleaves groups of `Group` floats into `Rows` rows. It handles whole vectors only, and
/// returns the number of groups done.
template <int Group, int Rows = Group>
[[gnu::flatten]] Index deinterleave(float* to, Index pitch, const float* from, Index groups) {
  constexpr Index kStep = kWidth<float>;
  Index i = 0;
  for (; i + kStep <= groups; i += kStep) {
    Floats vectors[Group];
    unrolled<Group>([&](int v) { vectors[v] = load(from + i * Group + v * kStep); });
    unrolled<Rows>([&](auto row) {
      store(to + row * pitch + i,
            pick<Group, row>(vectors, vectors[0], std::make_integer_sequence<int, kStep>{}));
    });
  }
  return i;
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
      if (i < count) store_partial(to + i, load_partial(from + i, count - i), count - i);
    } else {
      for (; i < count; ++i) to[i] = widen(from[i]);
    }
  } else if (stride == -1) {
    for (; i < count; ++i) to[i] = widen(from[-i]);
  } else if (stride == 2 && !std::is_same_v<Stored, float>) {
    for (; i < count; ++i) to[i] = widen(from[2 * i]);
  } else {
    // Leave out the last element, whose group would extend past the tensor.
    if constexpr (std::is_same_v<Stored, float>)
      i = stride == 2 ? deinterleave<2, 1>(to, 0, from, count - 1) : 0;
    for (; i < count; ++i) to[i] = widen(from[i * stride]);
  }
}

template <class V, int... Lane>
KBAY_INLINE void transpose(V* square, std::integer_sequence<int, Lane...>) {
  constexpr int kSide = sizeof...(Lane);
  if constexpr (sizeof(V) < 64) return xsimd::transpose(square, square + kSide);
  // With AVX-512, xsimd::transpose would go through memory, so use shuffles.
  unrolled<std::countr_zero(unsigned{kSide})>([&](int) {
    V zipped[kSide];
    unrolled<kSide>([&](auto i) {
      zipped[i] = __builtin_shufflevector(square[i / 2].data, square[(i + kSide) / 2].data,
                                          Lane / 2 + Lane % 2 * kSide + i % 2 * kSide / 2 ...);
    });
    unrolled<kSide>([&](int i) { square[i] = zipped[i]; });
  });
}

/// Transposes a block of at most one vector per side. The source has `cols` runs of `rows`
/// contiguous elements.
template <bool Whole, class Stored>
KBAY_INLINE void turn_square(Lane<Stored>* to, Index pitch, const Stored* from, Index stride,
                             Index rows, Index cols) {
  constexpr Index kSide = kWidth<Lane<Stored>>;
  Vector<Lane<Stored>> square[kSide];
  unrolled<kSide>([&](Index i) {
    square[i] =
        Whole ? load(from + i * stride) : load_partial(from + std::min(i, cols - 1) * stride, rows);
  });
  transpose(square, std::make_integer_sequence<int, kSide>{});
  unrolled<kSide>([&](Index i) {
    if (Whole) return store(to + i * pitch, square[i]);
    if (i < rows) store_partial(to + i * pitch, square[i], cols);
  });
}

/// Transposes such a block in registers or element by element, whichever is faster.
template <class Stored>
KBAY_INLINE void turn(Lane<Stored>* to, Index pitch, const Stored* from, Index stride, Index rows,
                      Index cols) {
  if constexpr (sizeof(Stored) > 1) {
    constexpr Index kSide = kWidth<Lane<Stored>>;
    if (rows == kSide && cols == kSide)
      return turn_square<true>(to, pitch, from, stride, rows, cols);
    if (kIsMasked<Stored> && 3 * rows * cols > kSide * kSide)
      return turn_square<false>(to, pitch, from, stride, rows, cols);
  }
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < cols; ++j) to[i * pitch + j] = widen(from[j * stride + i]);
  }
}

/// Interleaves a few rows, such as the planes of an RGB image. The compiler vectorizes this.
template <int Group>
void interleave_rows(float* __restrict to, const float* __restrict from, Index stride,
                     Index groups) {
  for (Index i = 0; i < groups; ++i)
    unrolled<Group>([&](int member) { to[i * Group + member] = from[member * stride + i]; });
}

/// Loads a block with row stride 1, by transposing square tiles in registers.
template <class Stored>
[[gnu::flatten]] void load_transposed(Lane<Stored>* to, Index pitch, const Stored* from,
                                      const Block& block) {
  constexpr Index kSide = kWidth<Lane<Stored>>;
  const Index stride = block.col_stride;
  Index col = 0;
  if constexpr (std::is_same_v<Stored, float>) {
    static constexpr decltype(&deinterleave<2>) kDeals[] = {
        deinterleave<2>, deinterleave<3>, deinterleave<4>, deinterleave<5>,
        deinterleave<6>, deinterleave<7>, deinterleave<8>};
    static constexpr decltype(&interleave_rows<2>) kMerges[] = {
        interleave_rows<2>, interleave_rows<3>, interleave_rows<4>};
    if (pitch == block.cols && pitch >= 2 && pitch < 2 + std::ssize(kMerges))
      return kMerges[pitch - 2](to, from, stride, block.rows);
    if (stride == block.rows && stride >= 2 &&
        stride < std::min<Index>(kSide, 2 + std::size(kDeals)))
      col = kDeals[stride - 2](to, pitch, from, block.cols);
  }
  for (; col < block.cols; col += kSide) {
    const Index cols = std::min(kSide, block.cols - col);
    // Prefetch the next source columns in address order, one tile's worth per tile.
    auto run = col + kSide < block.cols
                   ? reinterpret_cast<std::uintptr_t>(from + (col + kSide) * stride)
                   : reinterpret_cast<std::uintptr_t>(from) + block.ahead;
    Index offset = 0;
    for (Index row = 0; row < block.rows; row += kSide) {
      for (Index i = 0; block.ahead != 0 && i < kSide * kSide * Index{sizeof(Stored)};
           i += kCacheLine) {
        prefetch(run + offset);
        offset += kCacheLine;
        if (offset < block.rows * Index{sizeof(Stored)}) continue;
        run += stride * sizeof(Stored);
        offset = 0;
      }
      turn(to + row * pitch + col, pitch, from + col * stride + row, stride,
           std::min(kSide, block.rows - row), cols);
    }
  }
}

/// Loads rows of up to four vectors into a dense buffer. Whole vectors are written, and the next
/// row overwrites the excess. Returns the number of rows done, which leaves the last few.
template <class Stored>
Index load_short_rows(Lane<Stored>* to, const Stored* from, const Block& block) {
  constexpr Index kStep = kWidth<Lane<Stored>>;
  const auto [rows, cols, row_stride, col_stride, ahead] = block;
  if (cols > 4 * kStep || cols == 0 || (col_stride != 0 && col_stride != 1)) return 0;
  const Index excess = round_up(cols, kStep) - cols;
  const Index count = std::max<Index>(rows - ceil_div(excess, cols), 0);
  const auto each_vector = [&](auto read) {
    for (Index row = 0; row < count; ++row) {
      for (Index col = 0; col < cols; col += kStep) store(to + row * cols + col, read(row, col));
    }
    return count;
  };
  if (col_stride == 0)
    return each_vector([&, row_stride = row_stride](Index row, Index) {
      return Vector<Lane<Stored>>(widen(from[row * row_stride]));
    });
  // A read past the end of a row is safe where another row follows it in memory.
  const Index unsafe = row_stride == 0 ? rows : ceil_div(excess, std::abs(row_stride));
  const Index first = row_stride < 0 ? unsafe : 0;
  const Index last = row_stride < 0 ? rows : rows - unsafe;
  return each_vector([&, cols = cols, row_stride = row_stride](Index row, Index col) {
    const Stored* const at = from + row * row_stride + col;
    return col + kStep <= cols || (row >= first && row < last) ? load(at)
                                                               : load_partial(at, cols - col);
  });
}

template <class Stored>
void load_block(void* lanes, Index pitch, const void* tensor, const Block& block) {
  auto* to = static_cast<Lane<Stored>*>(lanes);
  const auto* from = static_cast<const Stored*>(tensor);
  if (block.rows > 1 && block.row_stride == 1 && block.col_stride != 1 && block.col_stride != 0) {
    // Only bits are moved, so 32-bit and 64-bit integers can use the float code.
    using Real = std::conditional_t<sizeof(Stored) == 8, double, float>;
    using Moved = std::conditional_t<(sizeof(Stored) < 4), Stored, Real>;
    return load_transposed(static_cast<Lane<Moved>*>(lanes), pitch,
                           static_cast<const Moved*>(tensor), block);
  }
  if (pitch == block.cols && block.row_stride == block.cols * block.col_stride) {
    return load_row(to, from, block.rows * block.cols, block.col_stride);
  }
  Index row = 0;
  if constexpr (kIsReal<Stored>) row = pitch == block.cols ? load_short_rows(to, from, block) : 0;
  for (; row < block.rows; ++row)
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
      if (i < count) store_partial(to + i, load_partial(from + i, count - i), count - i);
    } else {
      for (; i < count; ++i) to[i] = static_cast<Stored>(from[i]);
    }
  } else {
    for (; i < count; ++i) to[i * stride] = static_cast<Stored>(from[i]);
  }
}

/// Like store_row, but writes whole cache lines with non-temporal stores.
template <class Stored>
void stream_row(Stored* to, const Lane<Stored>* from, Index count, Index stride) {
  if (stride != 1) return store_row(to, from, count, stride);
  constexpr Index kPerLine = kCacheLine / sizeof(Stored);
  Index i =
      std::min<Index>(count, -reinterpret_cast<std::uintptr_t>(to) / sizeof(Stored) % kPerLine);
  if (i > 0) store_row(to, from, i, 1);
  while (count - i >= kPerLine) {
    alignas(kCacheLine) Stored converted[8 * kPerLine];
    const void* lines = from + i;
    Index length = (count - i) / kPerLine * kPerLine;
    if constexpr (!std::is_same_v<Stored, Lane<Stored>>) {
      length = std::min(length, 8 * kPerLine);
      store_row(+converted, from + i, length, 1);
      lines = converted;
    }
    for (Index word = 0; word < length * Index{sizeof(Stored)} / 4; word += kWidth<float>)
      stream(reinterpret_cast<float*>(to + i) + word,
             load(static_cast<const float*>(lines) + word));
    i += length;
  }
  if (i < count) store_row(to + i, from + i, count - i, 1);
}

/// Stores a block with row stride 1.
template <class Stored>
void store_transposed(Stored* to, const Lane<Stored>* from, Index pitch, const Block& block) {
  using T = Lane<Stored>;
  if constexpr (std::is_same_v<Stored, T>) {
    load_block<T>(to, block.col_stride, from, {block.cols, block.rows, 1, pitch});
  } else {
    constexpr Index kSide = 32;
    T turned[kSide * kSide];
    for (Index col = 0; col < block.cols; col += kSide) {
      for (Index row = 0; row < block.rows; row += kSide) {
        const Block part{std::min(kSide, block.cols - col), std::min(kSide, block.rows - row), 1,
                         pitch};
        load_block<T>(turned, kSide, from + row * pitch + col, part);
        for (Index i = 0; i < part.rows; ++i)
          store_row(to + (col + i) * block.col_stride + row, turned + i * kSide, part.cols, 1);
      }
    }
  }
}

template <class Stored, auto StoreRow>
void store_block(void* tensor, const void* lanes, Index pitch, const Block& block) {
  auto* to = static_cast<Stored*>(tensor);
  const auto* from = static_cast<const Lane<Stored>*>(lanes);
  if (block.rows > 1 && block.row_stride == 1 && block.col_stride != 1 && pitch > 1)
    return store_transposed(to, from, pitch, block);
  if (pitch == block.cols && block.row_stride == block.cols * block.col_stride) {
    return StoreRow(to, from, block.rows * block.cols, block.col_stride);
  }
  for (Index row = 0; row < block.rows; ++row)
    StoreRow(to + row * block.row_stride, from + row * pitch, block.cols, block.col_stride);
}

}  // namespace

void copy_rows(void* target, Index pitch, const void* source, const Block& block) {
  auto* to = static_cast<char*>(target);
  const auto* from = static_cast<const char*>(source);
  const auto each_row = [&, rows = block.rows, stride = block.row_stride](auto copy) {
    for (Index row = 0; row < rows; ++row, to += pitch, from += stride) copy();
  };
  const Index bytes = block.cols;
  if (bytes == 2) return each_row([&] { std::memcpy(to, from, 2); });
  if (bytes == 4) return each_row([&] { std::memcpy(to, from, 4); });
  if (bytes <= 64) return each_row([&] { copy_short(to, from, bytes); });
  each_row([&] {
    for (Index done = 0; done + 64 < bytes; done += 64) std::memcpy(to + done, from + done, 64);
    std::memcpy(to + bytes - 64, from + bytes - 64, 64);
  });
}

Load load_for(kbay_dtype dtype) {
  return visit_stored(dtype, []<class Stored>(Stored) -> Load { return load_block<Stored>; });
}

Store store_for(kbay_dtype dtype) {
  return visit_stored(
      dtype, []<class Stored>(Stored) -> Store { return store_block<Stored, store_row<Stored>>; });
}

Store streaming_store_for(kbay_dtype dtype) {
  return visit_stored(
      dtype, []<class Stored>(Stored) -> Store { return store_block<Stored, stream_row<Stored>>; });
}

}  // namespace kbay::cpu::KBAY_ISA
