#include "bf16/bf16_gemm.hpp"

#include <cstring>
#include <numeric>

namespace kbay::cpu {
namespace {

constexpr Index kChunkRows = 32;
constexpr Index kBlockRows = 8 * kChunkRows;
constexpr Index kMostPackedDepth = 1024;                 // of a b that is packed as it is used
constexpr Index kDepthOfSlice = 256;                     // also bounds the rounding error of a sum
constexpr Index kPitchOfA = kDepthOfSlice + kPairPanel;  // an odd number of cache lines
constexpr Index kElement = 2;

Index padded_depth(Index depth) { return round_up(std::max<Index>(depth, 1), kPairPanel); }

Index block_depth_of(const GemmProblem& problem) {
  const Index depth = padded_depth(problem.depth.size);
  return problem.b_is_packed ? depth : std::min(depth, kMostPackedDepth);
}

/// As many columns as fit in half of L2, or fewer if threads would be idle.
Index block_cols_of(const GemmProblem& problem, const kbay_host& host) {
  constexpr Index kFewest = 128;  // to pay for copying a
  constexpr Index kMost = 512;    // so that the sums stay near L1
  const Index fitting = l2_bytes() / 2 / (block_depth_of(problem) * kElement);
  const Index others = iterations(problem.batch) * ceil_div(problem.rows.size, kBlockRows);
  const Index blocks = std::max(ceil_div(problem.cols.size, std::clamp(fitting, kFewest, kMost)),
                                ceil_div(host.threads, std::max<Index>(others, 1)));
  return round_up(std::max<Index>(ceil_div(problem.cols.size, blocks), 1), kPairPanel);
}

/// Equal blocks, of which each thread can have as many.
Index block_rows_of(const GemmProblem& problem, Index col_blocks, const kbay_host& host) {
  Index blocks = std::max<Index>(ceil_div(problem.rows.size, kBlockRows), 1);
  if (blocks > 1 && iterations(problem.batch) * col_blocks % host.threads != 0)
    blocks = round_up(blocks, host.threads);
  return round_up(std::max<Index>(ceil_div(problem.rows.size, blocks), 1), PairProduct::kRowStep);
}

}  // namespace

Bf16Gemm::Bf16Gemm(GemmProblem problem, const Kernels& kernels, const kbay_host& host)
    : problem_(std::move(problem)),
      host_(host),
      unit_(required_bf16_unit(kernels)),
      pairs_(kernels.pairs(KBAY_BF16)),
      block_depth_(block_depth_of(problem_)),
      is_deep_(problem_.depth.size > block_depth_),
      panel_words_(block_depth_ / 2 * kPairPanel),
      block_cols_(block_cols_of(problem_, host)),
      col_blocks_(ceil_div(problem_.cols.size, block_cols_)),
      block_rows_(block_rows_of(problem_, col_blocks_, host)),
      row_blocks_(ceil_div(problem_.rows.size, block_rows_)),
      partition_(iterations(problem_.batch) * col_blocks_ * row_blocks_,
                 block_rows_ * block_cols_ * padded_depth(problem_.depth.size) / 16, host),
      sums_offset_(kChunkRows * kPitchOfA * kElement),
      b_offset_(sums_offset_ +
                (is_deep_ ? kBlockRows : kChunkRows) * block_cols_ * Index{sizeof(float)}),
      registers_offset_(b_offset_ +
                        (problem_.b_is_packed ? 0 : packed_bytes(block_depth_, block_cols_))),
      scratch_bytes_(registers_offset_ + problem_.epilogue.value().reserve(Program::kTile)) {}

Index Bf16Gemm::packed_bytes(Index depth, Index cols) {
  return padded_depth(depth) * round_up(cols, kPairPanel) * kElement;
}

double Bf16Gemm::cost(const Bf16Unit& unit, double rows, Index depth, Index cols, double packs) {
  constexpr double kToPackElement = 24;
  return static_cast<double>(packed_bytes(depth, cols)) / kElement *
         (2 * rows * unit.cost + packs * kToPackElement);
}

void Bf16Gemm::pack_panel(const char* b, Index depth, Index cols,
                          std::span<const Index> row_offsets, std::uint32_t* panel) const {
  const Index row_stride = problem_.depth.strides[kB];
  const Index col_stride = problem_.cols.strides[kB];
  if (depth == 0) std::fill_n(panel, panel_words_, 0);
  for (Index k = 0; k < depth; k += kPairPanel, panel += kPairPanel * kPairPanel / 2) {
    const Index rows = std::min(kPairPanel, depth - k);
    if (row_offsets.empty()) {
      pairs_.pack(panel, b + k * row_stride * kElement, {rows, cols, row_stride, col_stride});
      continue;
    }
    std::uint16_t square[kPairPanel][kPairPanel];
    for (Index row = 0; row < rows; ++row) {
      for (Index col = 0; col < cols; ++col)
        std::memcpy(&square[row][col], b + (row_offsets[k + row] + col * col_stride) * kElement,
                    kElement);
    }
    pairs_.pack(panel, square, {rows, cols, kPairPanel, 1});
  }
}

void Bf16Gemm::pack(const char* b, char* packed, std::span<const Index> row_offsets) const {
  const Loop& cols = problem_.cols;
  sdk::parallel_for(host_, ceil_div(cols.size, kPairPanel), [&](Index panel, int) {
    pack_panel(b + panel * kPairPanel * cols.strides[kB] * kElement, problem_.depth.size,
               std::min(kPairPanel, cols.size - panel * kPairPanel), row_offsets,
               reinterpret_cast<std::uint32_t*>(packed) + panel * panel_words_);
  });
}

void Bf16Gemm::run(char* const* bases, char* workspace) const {
  partition_.run([&](Index first, Index last, int worker) {
    for (Index index = first; index < last; ++index) {
      const Block block = block_at(index, bases, workspace + worker * scratch_bytes_);
      for (Index k = 0; k == 0 || k < problem_.depth.size; k += block_depth_) {
        const Index end = std::min(k + block_depth_, problem_.depth.size);
        // Consecutive blocks of rows share their packed columns of b.
        if (!problem_.b_is_packed && (is_deep_ || index == first || block.first_row == 0))
          pack_block(block, k, end);
        for (Index row = 0; row < block.rows; row += kChunkRows) {
          float* const sums = block.sums + (is_deep_ ? row * block_cols_ : 0);
          multiply_rows(block, row, k, end, sums);
          if (end == problem_.depth.size) finish_rows(block, row, sums);
        }
      }
    }
  });
}

Bf16Gemm::Block Bf16Gemm::block_at(Index index, char* const* bases, char* scratch) const {
  const Index first_row = index % row_blocks_ * block_rows_;
  const Index first_col = index / row_blocks_ % col_blocks_ * block_cols_;
  return {bases,
          scratch,
          index / row_blocks_ / col_blocks_,
          first_row,
          first_col,
          std::min(block_rows_, problem_.rows.size - first_row),
          std::min(block_cols_, problem_.cols.size - first_col),
          problem_.b_is_packed
              ? reinterpret_cast<std::uint32_t*>(bases[kB]) + first_col / kPairPanel * panel_words_
              : reinterpret_cast<std::uint32_t*>(scratch + b_offset_),
          reinterpret_cast<float*>(scratch + sums_offset_)};
}

Index Bf16Gemm::offset_of(const Block& block, std::size_t operand, Index row) const {
  return offset_at(problem_.batch, block.matrix, operand) +
         (block.first_row + row) * problem_.rows.strides[operand] +
         block.first_col * problem_.cols.strides[operand];
}

void Bf16Gemm::pack_block(const Block& block, Index first_k, Index end) const {
  const Index corner =
      offset_of(block, kB, -block.first_row) + first_k * problem_.depth.strides[kB];
  for (Index col = 0; col < block.cols; col += kPairPanel)
    pack_panel(block.bases[kB] + (corner + col * problem_.cols.strides[kB]) * kElement,
               end - first_k, std::min(kPairPanel, block.cols - col), {},
               block.panels + col / kPairPanel * panel_words_);
}

void Bf16Gemm::multiply_rows(const Block& block, Index row, Index first_k, Index end,
                             float* sums) const {
  auto* const a = reinterpret_cast<std::uint16_t*>(block.scratch);
  const Index rows = std::min(kChunkRows, block.rows - row);
  const Index corner = offset_of(block, kA, row);
  const Index step = problem_.depth.strides[kA];
  const Index pitch = problem_.rows.strides[kA];
  const auto* const first = reinterpret_cast<const std::uint16_t*>(block.bases[kA]) + corner;
  // The units read whole cache lines, and no more than 8 rows may share a set of L1.
  const Index rows_in_set = unit_.strip_rows * std::gcd(pitch * kElement, 4096) / 4096;
  const bool has_whole_lines = problem_.gathered == nullptr && step == 1 &&
                               rows % PairProduct::kRowStep == 0 && pitch % kPairPanel == 0 &&
                               rows_in_set <= 8 &&
                               reinterpret_cast<std::uintptr_t>(first) % kCacheLine == 0;
  for (Index k = first_k; k == first_k || k < end; k += kDepthOfSlice) {
    const Index depth = std::min(kDepthOfSlice, end - k);
    const bool is_in_place = has_whole_lines && depth == padded_depth(depth);
    if (problem_.gathered != nullptr && depth > 0) {
      problem_.gathered->load(a, kPitchOfA, block.bases[kA], corner, rows, k, depth);
    } else if (depth > 0 && !is_in_place) {
      pairs_.narrow(a, kPitchOfA, block.bases[kA] + (corner + k * step) * kElement,
                    {rows, depth, problem_.rows.strides[kA], step});
    }
    for (Index i = 0; depth < padded_depth(depth) && i < rows; ++i)
      std::fill(a + i * kPitchOfA + depth, a + i * kPitchOfA + padded_depth(depth), 0);
    unit_.multiply({rows, round_up(block.cols, kPairPanel), padded_depth(depth),
                    is_in_place ? first + k : a, is_in_place ? pitch : kPitchOfA,
                    block.panels + (k - first_k) / 2 * kPairPanel, panel_words_, sums, block_cols_,
                    k > 0});
  }
}

void Bf16Gemm::finish_rows(const Block& block, Index row, float* sums) const {
  const Program& epilogue = problem_.epilogue.value();
  Cursor cursors[Program::kMaxOperands];
  cursors[0] = {reinterpret_cast<char*>(sums), block_cols_, 1};
  for (std::size_t i = 1; i < epilogue.operands().size(); ++i)
    cursors[i] = {block.bases[kC + i] +
                      offset_of(block, kC + i, row) * sdk::size_of(epilogue.operands()[i].dtype),
                  problem_.rows.strides[kC + i], problem_.cols.strides[kC + i]};
  char* const registers = block.scratch + registers_offset_;
  if (row == 0) epilogue.start(cursors, registers);
  epilogue.run_block(cursors, std::min(kChunkRows, block.rows - row), block.cols, registers);
}

}  // namespace kbay::cpu
