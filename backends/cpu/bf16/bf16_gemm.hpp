#pragma once

#include "gemm_method.hpp"
#include "units/unit.hpp"

namespace kbay::cpu {

/// Gemm's counterpart for a bf16 matrix unit. A task keeps a block of b's columns in L2, and copies
/// a few rows of a at a time. All operands are padded to whole tiles, so the unit sees no edges.
class Bf16Gemm {
 public:
  static constexpr bool kReadsBf16 = true;

  /// The problem has to have an epilogue, which rounds the results.
  Bf16Gemm(GemmProblem problem, const Kernels& kernels, const kbay_host& host);

  [[nodiscard]] Index workspace_bytes() const { return partition_.workers() * scratch_bytes_; }
  void run(char* const* bases, char* workspace) const;

  /// The packed layout is a row of panels, each with the whole K dimension.
  static Index packed_bytes(Index depth, Index cols);
  /// The time of a product as a number of f32 FLOPs. `packs` adds that of packing b.
  static double cost(const Bf16Unit& unit, double rows, Index depth, Index cols, double packs);
  /// If `row_offsets` is given, it has the offset of each row of b, and replaces the K stride.
  void pack(const char* b, char* packed, std::span<const Index> row_offsets = {}) const;

 private:
  static constexpr int kA = GemmProblem::kA;
  static constexpr int kB = GemmProblem::kB;
  static constexpr int kC = GemmProblem::kC;

  /// The part of one result matrix that a thread computes at a time.
  struct Block {
    char* const* bases;
    char* scratch;
    Index matrix;
    Index first_row;
    Index first_col;
    Index rows;
    Index cols;
    std::uint32_t* panels;
    float* sums;
  };

  void pack_panel(const char* b, Index depth, Index cols, std::span<const Index> row_offsets,
                  std::uint32_t* panel) const;
  [[nodiscard]] Block block_at(Index index, char* const* bases, char* scratch) const;
  /// In elements, for a row of the block and its first column.
  [[nodiscard]] Index offset_of(const Block& block, std::size_t operand, Index row) const;
  void pack_block(const Block& block, Index first_k, Index end) const;
  void multiply_rows(const Block& block, Index row, Index first_k, Index end, float* sums) const;
  void finish_rows(const Block& block, Index row, float* sums) const;

  GemmProblem problem_;
  const kbay_host& host_;
  const Bf16Unit& unit_;
  PairKernels pairs_;
  Index block_depth_;  // the part of K that is packed at a time
  bool is_deep_;       // that is not all of K, so the sums of a whole block have to be kept
  Index panel_words_;
  Index block_cols_;
  Index col_blocks_;
  Index block_rows_;
  Index row_blocks_;
  WorkPartition partition_;
  // Offsets in a thread's scratch buffer, which starts with the copy of a.
  Index sums_offset_;
  Index b_offset_;
  Index registers_offset_;
  Index scratch_bytes_;
};

}  // namespace kbay::cpu
