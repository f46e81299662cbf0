#pragma once

#include "bf16/unit.hpp"
#include "gemm_method.hpp"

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

  void pack_panel(const char* b, Index cols, std::span<const Index> row_offsets,
                  std::uint32_t* panel) const;
  void run_block(Index block, bool has_b, char* const* bases, char* scratch) const;

  GemmProblem problem_;
  const kbay_host& host_;
  const Bf16Unit& unit_;
  PairKernels pairs_;
  Index panel_words_;
  Index block_cols_;
  Index col_blocks_;
  Index row_blocks_;
  WorkPartition partition_;
  // Offsets in a thread's scratch buffer, which starts with the copy of a.
  Index sums_offset_;
  Index b_offset_;
  Index registers_offset_;
  Index scratch_bytes_;
};

}  // namespace kbay::cpu
