// The GEMM microkernels.
#include <array>
#include <utility>

#include "simd/vector.hpp"

namespace kbay::cpu::KBAY_ISA {
namespace {

// A tile's accumulators, one row of b and one element of a must fit in the vector registers.
constexpr int kStripRows = 6;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kPanelVectors = 4;
constexpr int kUnrolling = 1;
#else
constexpr int kPanelVectors = 2;
constexpr int kUnrolling = 4;
#endif

template <class T>
constexpr Index kPanelCols = kPanelVectors * kWidth<T>;

/// Keeps the compiler from precomputing every address of a tile, which would spill registers.
template <class T>
KBAY_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

/// Loads and stores for a full vector.
struct Whole {
  template <class Stored>
  KBAY_INLINE auto read(const Stored* from, bool = true) const {
    return load(from);
  }
  template <class T>
  KBAY_INLINE void write(T* to, Vector<T> values) const {
    store(to, values);
  }
};

/// Loads and stores for a partial last vector.
struct PartialVector {
  Index lanes;

  template <class Stored>
  KBAY_INLINE auto read(const Stored* from, bool is_ragged = true) const {
    return kIsMasked<Stored> || is_ragged ? load_partial(from, lanes) : load(from);
  }
  template <class T>
  KBAY_INLINE void write(T* to, Vector<T> values) const {
    if (lanes == kWidth<T>) return store(to, values);
    // With the copies of store_partial, GCC would keep the accumulators in memory.
    T padded[kWidth<T>];
    store(+padded, values);
    if constexpr (kIsMasked<T>) {
      copy_masked(to, +padded, lanes, false);
    } else {
      unrolled<kWidth<T>>([&](int i) {
        if (i < lanes) to[i] = padded[i];
      });
    }
  }
};

template <class Stored>
constexpr Index kNarrowLanes = sizeof(Floats) == 64 && std::is_same_v<Stored, float> ? 8 : 0;

#if defined(__AVX512F__)
/// Like `PartialVector`, but 256 bits wide. Some CPUs have twice the throughput at that width, and
/// fewer accesses split a cache line.
struct Narrow {
  Index lanes;

  KBAY_INLINE __mmask8 mask() const { return (1U << lanes) - 1; }
  KBAY_INLINE auto read(const float* from, bool = true) const {
    return xsimd::batch<float, xsimd::fma3<xsimd::avx2>>(_mm256_maskz_loadu_ps(mask(), from));
  }
  KBAY_INLINE void write(float* to, __m256 values) const {
    _mm256_mask_storeu_ps(to, mask(), values);
  }
};

/// Like `Narrow`, for a tail after full vectors, whose broadcast of a it reuses.
struct NarrowEnd : PartialVector {
  KBAY_INLINE static __m512 multiply_add(__m512 a, __m512 b, __m512 sum) {
#if defined(__clang__)
    // Clang's `%t` names the wrong register for zmm16 and above.
    return _mm512_zextps256_ps512(_mm256_fmadd_ps(
        _mm512_castps512_ps256(a), _mm512_castps512_ps256(b), _mm512_castps512_ps256(sum)));
#else
    // Inline assembly, because casts between vector widths would cost GCC a move each.
    asm("vfmadd231ps %t2, %t1, %t0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#endif
  }
};
#endif

/// A tile's first element in c.
struct Corner {
  Index row;
  Index col;
};

/// Computes `Rows` x `Vectors` vectors of c, with `Chains` accumulators for each.
template <int Rows, int Vectors, int Chains = 1, class Stored, class T, class Last>
KBAY_INLINE void tile(const Product& tiling, const T* a, const Stored* b, Corner corner,
                      Last last) {
  using V = decltype(last.read(b));
  constexpr int kPlain = Vectors - (requires { Last::multiply_add; } ? 1 : 0);
  const auto part = [&](auto v) {
    if constexpr (v == Vectors - 1) {
      return last;
    } else {
      return Whole{};
    }
  };
  const auto each_place = [&](void* matrix, Index stride, auto body) {
    T* start = opaque(static_cast<T*>(matrix) + corner.row * stride + corner.col);
    unrolled<Rows>([&](int row) {
      unrolled<Vectors>([&](auto v) { body(start + v * kWidth<T>, row, v); });
      start = opaque(start + stride);
    });
  };
  const Index a_depth = opaque(tiling.a_depth);
  V sums[Chains][Rows][Vectors];
  const auto each_sum = [&](auto body) __attribute__((always_inline)) {
    unrolled<Rows * Vectors>(
        [&](int i) __attribute__((always_inline)) { body(i / Vectors, i % Vectors); });
  };
  unrolled<Chains>(
      [&](int chain) { each_sum([&](int row, int v) { sums[chain][row][v] = V(T{0}); }); });
  const auto step = [&](int chain) __attribute__((always_inline)) {
    [[maybe_unused]] const T first = *a;
    V row_of_b[Vectors];
    unrolled<Vectors>([&](auto v) {
      const Stored* from = b + v / kPanelVectors * tiling.b_panel + v % kPanelVectors * kWidth<T>;
      row_of_b[v] = part(v).read(from, tiling.b_is_ragged);
      // A single-row tile is too wide to keep b in registers, so use each vector at once.
      if constexpr (Rows == 1)
        sums[chain][0][v] = xsimd::fma(V(first), row_of_b[v], sums[chain][0][v]);
    });
    unrolled<Rows == 1 ? 0 : Rows>([&](int row) {
      const V element(a[row * tiling.a_row]);
      unrolled<kPlain>([&](int v) {
        sums[chain][row][v] = xsimd::fma(element, row_of_b[v], sums[chain][row][v]);
      });
      if constexpr (kPlain < Vectors)
        sums[chain][row][kPlain] =
            Last::multiply_add(element, row_of_b[kPlain], sums[chain][row][kPlain]);
    });
    a += a_depth;
    b += tiling.b_depth;
  };

  const AffineBlock* const epilogue = std::is_same_v<T, float> ? tiling.epilogue : nullptr;
  void* const destination = epilogue != nullptr ? epilogue->result.data : tiling.c;
  const Index destination_stride = epilogue != nullptr ? epilogue->result.stride : tiling.c_row;
  auto line = reinterpret_cast<std::uintptr_t>(a);
  Index stride = 0;
  const bool prefetches = Chains == 1 && Rows * Vectors >= 4 && tiling.depth >= 8;
  if (prefetches) {
    // Prefetch c, so that it is in the cache when the sums are ready.
    if (tiling.depth >= 16)
      each_place(destination, destination_stride, [](T* place, int, int v) {
        if (v * sizeof(V) % kCacheLine == 0) __builtin_prefetch(place, 1);
      });
    PrefetchRange* prefetch_range = tiling.prefetch_range;
    while (prefetch_range != nullptr && prefetch_range->tiles == 0)
      prefetch_range = prefetch_range->then;
    if (prefetch_range != nullptr) {
      --prefetch_range->tiles;
      stride = prefetch_range->step;
      line = std::exchange(prefetch_range->start, prefetch_range->start + prefetch_range->advance);
    }
  }
  const T* const start = a;
  const Segment* segment = tiling.segments;
  for (Index left = tiling.depth; left > 0;) {
    Index k = left;
    if (segment != nullptr) {
      a = start + segment->offset;
      k = segment++->length;
    }
    left -= k;
    if constexpr (Chains > 1) {
      for (; k >= Chains; k -= Chains) unrolled<Chains>(step);
    } else if (prefetches) {
      for (; tiling.b_ahead != 0 && k > 0; --k) {
        constexpr Index kBytes = Vectors * kWidth<T> * sizeof(Stored);
        unrolled<kBytes / kCacheLine + 1>([&](int i) {
          prefetch(reinterpret_cast<std::uintptr_t>(b) + tiling.b_ahead + i * kCacheLine);
        });
        step(0);
      }
      for (; stride != 0 && k > 0; --k, line += stride) {
        prefetch(line);
        step(0);
      }
    }
#pragma GCC unroll kUnrolling
    for (; k > 0; --k) step(0);
  }
  unrolled<Chains - 1>([&](int chain) {
    each_sum([&](int row, int v) { sums[0][row][v] += sums[chain + 1][row][v]; });
  });

  V results[Rows][Vectors];
  each_sum([&](int row, int v) { results[row][v] = sums[0][row][v]; });
  const auto add = [&](void* matrix, Index stride) __attribute__((always_inline)) {
    each_place(matrix, stride,
               [&](const T* place, int row, auto v) { results[row][v] += part(v).read(place); });
  };
  if (tiling.accumulate) add(tiling.c, tiling.c_row);
  if (epilogue != nullptr) {
    unrolled<2>([&](int term) {
      const AffineBlock::Rows& rows = epilogue->terms[term];
      if (rows.data != nullptr) add(rows.data, rows.stride);
    });
    const V low(epilogue->low);
    const V high(epilogue->high);
    each_sum([&](int row, int v) {
      results[row][v] = xsimd::min(xsimd::max(results[row][v], low), high);
    });
  }
  each_place(destination, destination_stride,
             [&](T* place, int row, auto v) { part(v).write(place, results[row][v]); });
}

template <class Stored, int Rows, class T>
[[gnu::noinline, gnu::flatten]] void whole_panels(const Product& product, const T* a,
                                                  const Stored* b, Corner c, Index panels) {
  const Product tiling = product;  // a local copy, which stores to c cannot alias
  // With few rows, take several panels at once, for enough accumulators to hide the FMA latency.
  constexpr int kAtOnce = Rows * kPanelVectors >= 6 ? 1 : 8 / (Rows * kPanelVectors);
  if constexpr (kAtOnce > 1) {
    for (; panels >= kAtOnce;
         panels -= kAtOnce, b += kAtOnce * tiling.b_panel, c.col += kAtOnce * kPanelCols<T>)
      tile<Rows, kAtOnce * kPanelVectors>(tiling, a, b, c, Whole{});
  }
  for (; panels > 0; --panels, b += tiling.b_panel, c.col += kPanelCols<T>)
    tile<Rows, kPanelVectors>(tiling, a, b, c, Whole{});
}

/// Multiplies `count` strips of `Rows` rows of a, each of which stays in L1, with every panel of b.
/// A partial last panel has `Rest` vectors.
template <class Stored, int Rows, int Rest, class Last = PartialVector>
[[gnu::noinline, gnu::flatten]] void strips(const Product& product, Index first, Index count) {
  using T = Lane<Stored>;
  constexpr Index kCols = kPanelCols<T>;
  const Product tiling = product;
  const Index panels = product.cols / kCols;
  const Last last{product.cols - panels * kCols - (Rest - 1) * kWidth<T>};
#if defined(__AVX512F__)
  if constexpr ((Rest == 1 || (Rest > 1 && Rows == kStripRows)) && kNarrowLanes<Stored> > 0 &&
                std::is_same_v<Last, PartialVector>) {
    using Half = std::conditional_t<Rest == 1, Narrow, NarrowEnd>;
    if (last.lanes <= kNarrowLanes<Stored>)
      return strips<Stored, Rows, Rest, Half>(product, first, count);
  }
#endif
  const T* a = static_cast<const T*>(product.a) + first * tiling.a_row;
  const auto* const b = static_cast<const Stored*>(product.b);
  // A last vector alone would have too few accumulators, so it joins the panel before it.
  constexpr bool kJoins = kPanelVectors == 2 && Rest == 1 && Rows == kStripRows;
  const Index alone = kJoins && panels > 0 ? panels - 1 : panels;
  for (Index row = first; count > 0; --count, a += Rows * tiling.a_row, row += Rows) {
    if (alone > 0) whole_panels<Stored, Rows>(product, a, b, {row, 0}, alone);
    if constexpr (Rest > 0) {
      const Stored* const rest = b + alone * tiling.b_panel;
      const Corner corner{row, alone * kCols};
      if constexpr (kJoins) {
        for (Index half = 0; alone < panels && half < Rows; half += Rows / 2)
          tile<Rows / 2, 3>(tiling, a + half * tiling.a_row, rest, {row + half, corner.col}, last);
        if (alone < panels) continue;
      }
      if constexpr (Rows * Rest <= kMostInterleaved) {
        if (product.interleaves) return tile<Rows, Rest, 4>(tiling, a, rest, corner, last);
      }
      tile<Rows, Rest>(tiling, a, rest, corner, last);
    }
  }
}

template <class Stored>
void multiply(const Product& product) {
  using T = Lane<Stored>;
  using Strips = void (*)(const Product&, Index, Index);
  constexpr int kRests = kPanelVectors + 1;
  static constexpr auto kTable = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array<Strips, sizeof...(I)>{strips<Stored, I % kStripRows + 1, I / kStripRows>...};
  }(std::make_integer_sequence<int, kStripRows * kRests>{});
  const Strips* const by_rows =
      &kTable[ceil_div(product.cols % kPanelCols<T>, kWidth<T>) * kStripRows];

  // Balance the last two strips, since a strip of one or two rows is slow.
  Index whole = product.rows / kStripRows;
  if (const Index over = product.rows % kStripRows; whole > 0 && over > 0 && over < 4) --whole;
  if (whole > 0) by_rows[kStripRows - 1](product, 0, whole);
  for (Index row = whole * kStripRows; row < product.rows;) {
    const Index left = product.rows - row;
    const Index rows = left <= kStripRows ? left : (left + 1) / 2;
    by_rows[rows - 1](product, row, 1);
    row += rows;
  }
}

template <class Stored, kbay_dtype Type>
void pack(void* panels, const void* source, const Block& block) {
  using T = Lane<Stored>;
  constexpr Index kCols = kPanelCols<T>;
  auto* to = static_cast<T*>(panels);
  const auto* b = static_cast<const Stored*>(source);
  const Index depth = block.rows;
  // Copy a few whole rows at a time, so that the prefetcher follows the reads and writes are
  // contiguous.
  constexpr Index kRows = 8;
  const Index swept = block.col_stride == 1 ? block.cols / kCols * kCols : 0;
  const Index row_stride = block.row_stride;
  for (Index first = 0; first < depth; first += kRows) {
    for (Index col = 0; col < swept; col += kCols) {
      for (Index k = first; k < std::min(first + kRows, depth); ++k) {
        unrolled<kPanelVectors>([&](int v) {
          store(to + col * depth + k * kCols + v * kWidth<T>,
                load(b + k * row_stride + col + v * kWidth<T>));
        });
      }
    }
  }
  for (Index col = swept; col < block.cols; col += kCols) {
    const Index cols = std::min(kCols, block.cols - col);
    const Index whole = cols / kWidth<T> * kWidth<T>;
    for (Index k = 0; k < depth && whole < cols; ++k)
      store(to + col * depth + k * kCols + whole, Vector<T>(T{0}));
    load_for(Type)(to + col * depth, kCols, b + col * block.col_stride,
                   {depth, cols, block.row_stride, block.col_stride});
  }
}

template <class Stored, kbay_dtype Type>
MatrixKernels kernels_of() {
  using T = Lane<Stored>;
  return {kWidth<T>,   kStripRows,       kPanelCols<T>, kNarrowLanes<Stored>, kIsMasked<Stored>,
          multiply<T>, multiply<Stored>, dot_for(Type), pack<Stored, Type>};
}

}  // namespace

MatrixKernels matrix_for(kbay_dtype dtype) {
  if (dtype == KBAY_F64) return kernels_of<double, KBAY_F64>();
  if (dtype == KBAY_F32) return kernels_of<float, KBAY_F32>();
  return dtype == KBAY_F16 ? kernels_of<Float16, KBAY_F16>() : kernels_of<BFloat16, KBAY_BF16>();
}

}  // namespace kbay::cpu::KBAY_ISA
