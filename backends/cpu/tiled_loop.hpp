#pragma once

#include <optional>

#include "loops.hpp"
#include "program.hpp"

namespace kbay::cpu {

/// The reduction that ends a fused chain. It reduces the Program's `kept` value.
struct FinalReduction {
  Reduction reduction;
  kbay_dtype lane;    ///< compute dtype of the reduced value
  kbay_dtype result;  ///< dtype of the stored result
  double divisor = 1;
};

/// Marks the loops that a reduction node reduces, and gives each the stride of its result.
FinalReduction add_reduction(std::vector<Loop>& loops, const sdk::Graph& graph, int node,
                             const std::vector<Index>& result_strides);

/// Runs a Program over whole tensors, in tiles and on several threads. A reduction's summation
/// order depends only on the shapes, so results are bitwise identical for any thread count.
class TiledLoop {
 public:
  /// The loops have a stride for each of the program's operands, and then one for the reduction's
  /// result.
  TiledLoop(Program program, std::vector<Loop> loops, std::optional<FinalReduction> closing,
            const Kernels& kernels, const kbay_host& host);

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] Index workspace_bytes() const;
  /// `bases` has each tensor's address, in the order of the strides.
  void run(char* const* bases, char* workspace) const;

 private:
  /// A loop over tiles.
  struct Axis {
    Loop loop;
    Index step;
    Index count;
    int role;  // kRows, kCols or kOuter
  };
  struct Tile {
    Index extent[3];  // indexed by Axis::role
    Index left;       // tiles remaining along the first axis
    Index first;      // the tile's start along the first axis
    Cursor cursors[Program::kMaxOperands];
  };
  static constexpr int kRows = 0;
  static constexpr int kCols = 1;
  static constexpr int kOuter = 2;

  [[nodiscard]] bool reads_only_down(const std::vector<Index>& spans) const;
  void cut_into_tiles(std::vector<Loop> loops, const std::vector<Index>& spans);
  void share_out();
  void locate(Tile& tile, char* const* bases, Index kept, Index reduced) const;
  bool advance(Tile& tile) const;
  void choose_prefetch(const std::vector<Index>& spans);
  void run_task(Index task, char* const* bases, char* scratch, char* partials, bool streams) const;
  [[nodiscard]] bool works_in_place(char* const* bases) const;
  void clear(void* totals) const;
  void finish(const Tile& tile, void* totals, char* scratch) const;
  void combine_splits(char* const* bases, char* scratch, char* partials) const;

  Program program_;
  std::optional<FinalReduction> closing_;
  const Kernels& kernels_;
  const kbay_host& host_;
  bool exceeds_cache_ = false;
  bool is_dram_bound_ = false;  // the data is too large for L2, so prefetch it
  std::vector<Index> aheads_;   // each operand's prefetch distance in bytes
  bool uses_registers_ = true;
  std::vector<Index> element_bytes_;
  std::vector<Axis> axes_;  // the innermost first, and the reduced ones before the others
  Loop rows_;
  Loop cols_;
  Index tile_rows_ = 1;
  Index tile_cols_ = 1;
  Index kept_tiles_ = 1;
  Index reduced_tiles_ = 1;
  Index splits_ = 1;  // parts per reduction, if there are too few results to parallelize
  Index units_per_task_ = 1;
  Index tasks_ = 1;
  Index register_bytes_ = 0;
  Index scratch_bytes_ = 0;  // for each thread

  Block totals_{};  // the shape and the strides of one tile's totals
  Index totals_bytes_ = 0;
  Fold fold_ = nullptr;
  Fold fold_totals_ = nullptr;
  Map convert_ = nullptr;
  Store store_ = nullptr;
};

}  // namespace kbay::cpu
