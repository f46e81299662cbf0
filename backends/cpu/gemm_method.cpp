#include "gemm_method.hpp"

#include <cstdlib>

namespace kbay::cpu {
namespace {

constexpr Index kMostDotRows = 32;
constexpr Index kMostRowsInPlace = 96;  // with more rows, packing b pays off
constexpr Index kNarrowBytes = 512;     // rows of b this short are as fast as a packed panel
// The cost model's constants, in cycles.
constexpr double kToMoveElement = 1.2;
constexpr double kToMoveVector = 2;
constexpr double kToTurnVector = 12;
constexpr double kToAddLanes = 4;
constexpr double kToStartPass = 100;
constexpr double kForNarrowVector = 0.4;

double real(Index count) { return static_cast<double>(count); }

/// The cost of copying an operand so that the axis `along` becomes contiguous.
double cycles_to_copy(const Loop& along, const Loop& across, int operand, Index vector) {
  const double vectors = real(ceil_div(along.size, vector));
  const double one_by_one = kToMoveElement * real(along.size) * real(across.size);
  if (along.strides[operand] == 1) return kToMoveVector * vectors * real(across.size);
  // Short interleaved groups are deinterleaved with register shuffles.
  if (across.strides[operand] == 1 && along.strides[operand] == across.size && across.size <= 8 &&
      along.size >= vector)
    return kToStartPass + vectors * real(across.size) * real(across.size + 2) / 2;
  const double turned = kToTurnVector * vectors * real(round_up(across.size, vector));
  return kToStartPass + (across.strides[operand] == 1 ? std::min(turned, one_by_one) : one_by_one);
}

double vectors_in_tiles(const GemmProblem& problem, const MatrixKernels& matrix) {
  const Index whole = problem.cols.size / matrix.vector;
  const Index rest = problem.cols.size % matrix.vector;
  if (rest == 0) return real(whole);
  // The discount for a half-width last vector needs many rows. With few, threading matters more.
  const bool is_narrow =
      whole > 0 && rest <= matrix.narrow_lanes && problem.rows.size > kMostRowsInPlace;
  return real(whole) + (is_narrow ? kForNarrowVector : 1);
}

Source source_for_tiles(const GemmProblem& problem, const MatrixKernels& matrix) {
  const bool is_lanes = problem.dtype == compute_dtype_of(problem.dtype);
  const bool few_rows = problem.rows.size <= 2 * matrix.strip_rows;
  if (problem.b_is_packed) return few_rows || is_lanes ? Source::prepacked : Source::widened;
  if (problem.cols.strides[GemmProblem::kB] != 1) return Source::copied;
  if (few_rows) return Source::in_place;
  if (!is_lanes || (!matrix.masks && problem.cols.size % matrix.vector != 0)) return Source::copied;
  const Index pitch = std::abs(problem.depth.strides[GemmProblem::kB]);
  const Index bytes = pitch * sdk::size_of(problem.dtype);
  const bool is_small = problem.depth.size * bytes <= l1_share();
  // A row stride that is a multiple of 1 KiB causes cache set conflicts.
  const bool spreads = bytes % 1024 != 0;
  return is_small || bytes <= kNarrowBytes || (spreads && problem.rows.size <= kMostRowsInPlace)
             ? Source::in_place
             : Source::copied;
}

}  // namespace

GemmMethod choose_method(const GemmProblem& problem, const MatrixKernels& matrix) {
  constexpr int kA = GemmProblem::kA;
  constexpr int kB = GemmProblem::kB;
  const Loop& rows = problem.rows;
  const Loop& cols = problem.cols;
  const Loop& depth = problem.depth;
  // With a single row, the time goes into reading b.
  const double passes = std::max(real(rows.size), kToMoveVector);

  GemmMethod tiles{source_for_tiles(problem, matrix),
                   vectors_in_tiles(problem, matrix) *
                       (passes * real(depth.size) + kToMoveVector * real(rows.size))};
  if (tiles.source == Source::copied)
    tiles.cycles += cycles_to_copy(cols, depth, kB, matrix.vector);
  if (!problem.epilogue && cols.strides[GemmProblem::kC] != 1)
    tiles.cycles += 3 * kToStartPass + kToMoveElement * real(rows.size) * real(cols.size);
  if (problem.b_is_packed || problem.gathers_transposed || problem.has_fixed_order ||
      depth.strides[kB] != 1 || rows.size > kMostDotRows)
    return tiles;

  // Dot products load both operands, and are slower if a slice of a does not stay in L1.
  const bool stays =
      rows.size * std::min<Index>(depth.size, 1024) * sdk::size_of(problem.dtype) <= l1_bytes();
  GemmMethod dots{Source::dot,
                  real(round_up(cols.size, 4)) *
                      ((stays ? 1.1 : 1.6) * passes * real(ceil_div(depth.size, matrix.vector)) +
                       kToAddLanes * real(rows.size))};
  if (depth.strides[kA] != 1) dots.cycles += cycles_to_copy(depth, rows, kA, matrix.vector);
  return dots.cycles < tiles.cycles ? dots : tiles;
}

}  // namespace kbay::cpu
