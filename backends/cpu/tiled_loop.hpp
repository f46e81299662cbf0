#pragma once

#include <optional>

#include "loops.hpp"
#include "program.hpp"

namespace kbay::cpu {

/// The reduction of a program's kept value.
struct Closing {
  Reduction reduction;
  kbay_dtype lane;    ///< of the kept value
  kbay_dtype result;  ///< the type to store
  double divisor = 1;
};

/// Runs a program over whole tensors, in tiles and on several threads. The order in which a
/// reduction adds depends on the shapes alone, so every number of threads gives the same bits.
class TiledLoop {
 public:
  /// The loops have a stride for each of the program's operands, and then one for the closing's
  /// result.
  TiledLoop(Program program, std::vector<Loop> loops, std::optional<Closing> closing,
            const Kernels& kernels, const kbay_host& host);

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] Index workspace_bytes() const;
  /// `bases` has the first element of each tensor, in the order of the strides.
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
    Index extent[3];  // by role
    Index left;       // tiles that follow along the first axis
    Index first;      // along it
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
  void choose_fetches(const std::vector<Index>& spans);
  void run_task(Index task, char* const* bases, char* scratch, char* partials, bool streams) const;
  [[nodiscard]] bool works_in_place(char* const* bases) const;
  void clear(void* totals) const;
  void finish(const Tile& tile, void* totals, char* scratch) const;
  void combine_splits(char* const* bases, char* scratch, char* partials) const;

  Program program_;
  std::optional<Closing> closing_;
  const Kernels& kernels_;
  const kbay_host& host_;
  bool exceeds_cache_ = false;
  bool is_far_ = false;        // from the near caches
  std::vector<Index> aheads_;  // for each cursor
  bool uses_registers_ = true;
  std::vector<Index> element_bytes_;
  std::vector<Axis> axes_;  // the innermost first, and the reduced ones before the others
  Loop rows_;
  Loop cols_;
  Index tile_rows_ = 1;
  Index tile_cols_ = 1;
  Index kept_tiles_ = 1;
  Index reduced_tiles_ = 1;
  Index splits_ = 1;  // of each reduction, where there are too few to share out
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
