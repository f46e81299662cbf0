#pragma once

#include <vector>

#include "affine_chain.hpp"

namespace kbay::cpu {

/// An interpreter for a fused chain of pointwise ops, which runs on one small tile at a time. Each
/// op is one call of a SIMD loop over "registers", tile-sized buffers that stay in L1. So the chain
/// makes only one pass over memory.
class Program {
 public:
  static constexpr Index kTile = 1024;  ///< the default tile size, in elements
  static constexpr int kMaxNodes = 48;
  static constexpr int kMaxOperands = 4 * kMaxNodes + 2;

  struct Operand {
    int tensor;
    kbay_dtype dtype;
    bool written;
  };

  static bool supports(const sdk::Graph& graph, int node, const Kernels& kernels);

  /// What a program computes. Any other tensor that its nodes read becomes an operand.
  struct Chain {
    sdk::Nodes nodes;
    std::vector<int> written;
    int given = -1;  ///< if there is one, operand 0, which is passed in its compute dtype
    int kept = -1;   ///< if there is one, the tensor whose tile `run` returns
  };
  Program(const sdk::Graph& graph, const Chain& chain, const Kernels& kernels);
  /// The nodes [first, last), writing the tensors that escape from the step.
  Program(const sdk::Graph& graph, int first, int last, const Kernels& kernels, int given,
          int kept);
  /// Copies operand 0 to operand 1.
  Program(kbay_dtype dtype, const Kernels& kernels);

  [[nodiscard]] const std::vector<Operand>& operands() const { return operands_; }
  /// A rough count of vector operations for each element.
  [[nodiscard]] Index cost() const { return cost_; }
  [[nodiscard]] const std::optional<AffineChain>& affine() const { return affine_; }
  /// Whether the program is a single memory-to-memory loop, such as a GELU. On dense rows it then
  /// needs no registers, and a tile may have any length.
  [[nodiscard]] bool is_one_loop() const;
  /// The largest tile for which the registers fit in `room` bytes, which defaults to the size of
  /// L1.
  [[nodiscard]] Index best_tile(Index most = kTile, Index room = l1_bytes()) const;
  /// Sets the maximum tile size, and returns the scratch bytes that one thread needs.
  Index reserve(Index tile);

  /// Fills the registers of broadcast scalar operands. Call it before a series of runs.
  void start(const Cursor* cursors, char* registers) const;
  /// With `streams`, results may be written with non-temporal stores.
  const void* run(const Cursor* cursors, Index rows, Index cols, char* registers,
                  bool streams = false) const;
  /// Runs an epilogue on a block of any size.
  void run_block(const Cursor* cursors, Index rows, Index cols, char* registers) const;

 private:
  class Compiler;
  static constexpr int kNone = -1;

  // A load or a store. `value` is a register number, though a dense operand may be read in place.
  struct Transfer {
    int operand;
    int value;
    bool is_compute_dtype;  // already in the compute dtype
    Index bytes = 0;        // element size, for a load
    Load load = nullptr;
    Store store = nullptr;
    Store stream = nullptr;
  };
  struct Instruction {
    Map map;
    int result;
    int inputs[3];
  };

  /// Copies bytes without conversion. Returns false if the strides do not allow it.
  bool copy(const Cursor* cursors, Index rows, Index cols) const;
  void find_whole(std::string_view op, const Kernels& kernels);

  std::vector<Operand> operands_;
  std::vector<Transfer> uniforms_;
  std::vector<Transfer> loads_;
  std::vector<Instruction> instructions_;
  std::vector<Transfer> stores_;
  int direct_store_ = kNone;  // the store whose memory the last instruction may write directly
  Map streaming_last_ = nullptr;
  Map whole_[2] = {};  // the whole program as one loop on dense operands; [1] is non-temporal
  std::optional<AffineChain> affine_;
  Load copy_rows_ = nullptr;  // set if the program only copies its one input
  int kept_ = kNone;
  int register_count_ = 0;
  Index widest_lane_ = 4;
  Index cost_ = 1;
  Index tile_ = 0;
  Index register_bytes_ = 0;
};

}  // namespace kbay::cpu
