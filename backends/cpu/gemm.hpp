#pragma once

#include "gemm_method.hpp"

namespace kbay::cpu {

/// A blocked GEMM. One thread computes each block of c, so there are no barriers. It walks K in
/// slices, and a slice of b stays in L2 while strips of a's rows are multiplied with it.
class Gemm {
 public:
  static constexpr bool kReadsBf16 = false;

  Gemm(GemmProblem problem, const Kernels& kernels, const kbay_host& host);

  [[nodiscard]] Index workspace_bytes() const {
    return all_scratch_bytes() + (parts_ - 1) * part_bytes();
  }
  /// `bases` has each tensor's address, in the order of the GemmProblem's strides.
  void run(char* const* bases, char* workspace) const;

  /// The size of one prepacked matrix b. Packing keeps b's dtype, and does not depend on a.
  static Index packed_bytes(const Kernels& kernels, kbay_dtype dtype, Index depth, Index cols);
  /// If `row_offsets` is given, it has the offset of each row of b, and replaces the K stride.
  void pack(const char* b, char* packed, std::span<const Index> row_offsets = {}) const;

 private:
  static constexpr int kA = GemmProblem::kA;
  static constexpr int kB = GemmProblem::kB;
  static constexpr int kC = GemmProblem::kC;
  static constexpr Index kMostFarOperands = 4;
  struct Task;

  [[nodiscard]] Index all_scratch_bytes() const {
    return scratch_bytes_ * (tasks_ > 1 ? host_.threads : 1);
  }
  [[nodiscard]] Index part_bytes() const { return problem_.rows.size * sums_pitch_ * lane_; }
  void cut_depth(double cycles);
  void choose_blocks(double cycles);
  void lay_out_scratch(const Kernels& kernels);
  [[nodiscard]] Product first_product() const;
  void pack_rows(const char* b, char* panel, std::span<const Index> offsets, Index cols) const;
  void run_whole(Index first, Index last, char* const* bases) const;
  void run_block(Index index, char* const* bases, char* scratch, char* parts) const;
  void add_parts(char* c, const char* parts) const;
  [[nodiscard]] PrefetchRange next_a_range(const Task& task, Index row, Index k) const;
  [[nodiscard]] PrefetchRange next_b_range(const Task& task, Index k) const;
  void prepare_b(Task& task, Index k) const;
  void point_at_rows(Task& task, Segment* segments, Index row, Index k) const;
  void point_at_epilogue(Cursor* cursors, const Task& task, Index first_row) const;
  /// Returns whether the microkernel can apply it.
  [[nodiscard]] bool start_epilogue(const Task& task) const;
  void multiply_with_epilogue(Task& task, Index first_row, bool is_fused) const;

  GemmProblem problem_;
  const kbay_host& host_;
  MatrixKernels matrix_;
  Load load_a_;
  Load load_b_;
  Index element_;  // element size of b in bytes
  Index lane_;
  std::vector<Index> element_bytes_;
  Source source_;
  bool copies_a_ = false;
  bool keeps_a_transposed_ = false;  // the scratch copy of a is stored transposed

  Index block_rows_ = 0;
  Index block_cols_ = 0;
  Index slice_ = 0;  // size of a K slice
  Index parts_ = 1;  // split-K parts; all but the first have partial sums after the scratch
  Index part_depth_ = 0;
  Index chunk_rows_ = 0;  // rows of a that are multiplied between epilogue runs
  Index row_blocks_ = 1;
  Index col_blocks_ = 1;
  Index blocks_ = 1;
  Index blocks_per_task_ = 1;
  Index tasks_ = 1;
  bool is_one_call_ = false;  // each product is one kernel call, with no copy, blocking or epilogue
  Product product_{};         // the fields that all calls share
  Multiply multiply_ = nullptr;
  Map add_ = nullptr;
  std::vector<int> far_operands_;  // those of the epilogue that are worth prefetching

  // Offsets in a thread's scratch buffer, which starts with the packed panels of b.
  Index a_offset_ = 0;
  Index sums_offset_ = 0;
  Index registers_offset_ = 0;
  Index scratch_bytes_ = 0;
  Index a_pitch_ = 0;
  Index sums_pitch_ = 0;
};

}  // namespace kbay::cpu
