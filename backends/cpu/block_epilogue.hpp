#pragma once

#include "program.hpp"

namespace kbay::cpu {

/// Runs the pointwise nodes after node 0, whose result is a matrix, on one block of it at a time.
class BlockEpilogue {
 public:
  BlockEpilogue(const sdk::Graph& graph, const Kernels& kernels, Index block_elements)
      : program_(graph, 1, graph.node_count(), kernels, graph.node(0).outputs[0], -1),
        scratch_bytes_(program_.reserve(std::min(block_elements, Program::kTile))) {
    for (const Program::Operand& operand : program_.operands()) {
      const kbay_tensor& tensor = graph.tensor(operand.tensor);
      strides_.push_back({nullptr, tensor.strides[0], tensor.strides[1]});
    }
  }

  [[nodiscard]] Index scratch_bytes() const { return scratch_bytes_; }

  struct Block {
    Index row;
    Index col;
    Index rows;
    Index cols;
  };

  /// `is_first` says that `scratch` has not yet served a block in this run.
  void run(const kbay_run& run, const Block& block, const Cursor& sums, char* scratch,
           bool is_first) const {
    Cursor cursors[Program::kMaxOperands];
    cursors[0] = sums;
    for (std::size_t i = 1; i < strides_.size(); ++i) {
      const Program::Operand& operand = program_.operands()[i];
      cursors[i] = strides_[i];
      cursors[i].data = sdk::address(run.buffers[operand.tensor]) +
                        (block.row * cursors[i].row_stride + block.col * cursors[i].col_stride) *
                            sdk::size_of(operand.dtype);
    }
    if (is_first) program_.start(cursors, scratch);
    program_.run_block(cursors, block.rows, block.cols, scratch);
  }

 private:
  Program program_;
  Index scratch_bytes_;
  std::vector<Cursor> strides_;  // of the operands
};

}  // namespace kbay::cpu
