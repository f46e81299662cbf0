// Describes a batched matmul, and chooses the fastest method for it. The choice depends only on
// shapes and strides, so results are bitwise identical for any thread count.
#pragma once

#include <optional>

#include "loops.hpp"
#include "program.hpp"

namespace kbay::cpu {

/// A left operand that is not a matrix in memory, such as the patches of an image.
class GatheredRows {
 public:
  virtual ~GatheredRows() = default;
  /// Writes `rows` rows in the compute dtype, `pitch` apart, each with the `depth` elements from
  /// `k` on. Row numbers follow the GemmProblem's strides for a.
  virtual void load(void* lanes, Index pitch, const char* a, Index first_row, Index rows, Index k,
                    Index depth) const = 0;

  static constexpr Index kMostSegments = 72;
  /// Points `product` at its rows where they lie, if they are evenly spaced, in the compute dtype
  /// and free of padding. Otherwise it returns false.
  virtual bool point_at(Product& product, Segment* segments, const char* a, Index first_row,
                        Index k) const = 0;
};

/// A batch of matrix products. Each loop has the strides of a, of b, and then of c or of each of
/// the epilogue's operands.
struct GemmProblem {
  static constexpr int kA = 0;
  static constexpr int kB = 1;
  static constexpr int kC = 2;

  kbay_dtype dtype;  ///< of b, and by default of a
  std::vector<Loop> batch;
  Loop rows;
  Loop cols;
  Loop depth;
  /// The epilogue's operand 0 is the product. With no epilogue, c must have the compute dtype, and
  /// contiguous rows unless the method is Source::dot.
  std::optional<Program> epilogue;
  bool b_is_packed = false;
  const GatheredRows* gathered = nullptr;  ///< must outlive the Gemm
  bool gathers_transposed = false;         ///< the gathered rows are the columns of a
  kbay_dtype a_dtype = dtype;              ///< must have the same compute dtype as b
  /// Sums in an order that depends on K alone, so that a row's bits do not depend on the others.
  bool has_fixed_order = false;
};

/// How the microkernel reads b.
enum class Source {
  in_place,   // few rows or a narrow b: packing would cost more than it saves
  dot,        // dot products: few rows, and b is contiguous along K
  copied,     // each K slice is packed into panels of the compute dtype
  prepacked,  // prepacked panels are read directly
  widened,    // each slice of prepacked f16 or bf16 is converted once for many rows
};

struct GemmMethod {
  Source source;
  double cycles;  ///< estimate for one product, counting a vector FMA as one cycle
};

/// A conservative estimate of how much of one operand stays in L1.
inline Index l1_share() { return l1_bytes() / 2; }

GemmMethod choose_method(const GemmProblem& problem, const MatrixKernels& matrix);

}  // namespace kbay::cpu
