// A batch of matrix products, and the quickest way through it. That depends on its shapes and
// strides alone, so every number of threads gives the same bits.
#pragma once

#include <optional>

#include "loops.hpp"
#include "program.hpp"

namespace kbay::cpu {

/// A left operand that is not a matrix in memory, such as the patches of an image.
class GatheredRows {
 public:
  virtual ~GatheredRows() = default;
  /// Fills `rows` rows of lanes, `pitch` apart, with `depth` elements from `k` on. Rows are
  /// numbered by the problem's strides for a.
  virtual void load(void* lanes, Index pitch, const char* a, Index first_row, Index rows, Index k,
                    Index depth) const = 0;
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
  /// Its operand 0 is the product. Without one, c is lanes, with adjacent columns unless the source
  /// is `dot`.
  std::optional<Program> epilogue;
  bool b_is_packed = false;
  const GatheredRows* gathered = nullptr;  ///< outlives the Gemm
  bool gathers_transposed = false;         ///< its rows are a's columns
  kbay_dtype a_dtype = dtype;              ///< it has the same lanes as b's
};

/// How the tiles get at b.
enum class Source {
  in_place,   // few rows or a narrow b: copying it would cost more than it saves
  dot,        // few rows, and b is adjacent along the depth
  copied,     // each slice is packed into panels of lanes
  prepacked,  // panels are read as they are
  widened,    // each slice of prepacked halves is converted once for many rows
};

struct GemmMethod {
  Source source;
  double cycles;  ///< for one product, roughly; a multiply-add of vectors takes one
};

/// What may be counted on to stay in the first cache.
constexpr Index kL1Bytes = Index{16} << 10;

GemmMethod choose_method(const GemmProblem& problem, const MatrixKernels& matrix);

}  // namespace kbay::cpu
