#include "tiled_loop.hpp"

#include <cstdlib>
#include <kbay/sdk/engine.hpp>
#include <limits>
#include <numeric>

namespace kbay::cpu {
namespace {

constexpr Index kLongRow = 256;  // a row this long gets its own tile, and is read in place
constexpr Index kFoldedRows = 8;
constexpr Index kLongestRun = 8192;
constexpr Index kTransposedSide = 32;  // whole cache lines in both directions
// In elements times vector operations. This takes a few microseconds; less is not worth a thread.
constexpr Index kTaskWork = 1 << 16;
constexpr Index kTasksPerThread = 16;
constexpr Index kMostSplits = 64;
constexpr Index kLeastRowsOfSplit = 64;  // each split keeps a whole row of totals
constexpr Index kLeastFarBytes = Index{8} << 20;
// The tile size for work that is bound by DRAM. The CPU has so few outstanding misses that loads
// overlap with compute only if tiles are short.
constexpr Index kFarTile = 256;
// DRAM is fast only for long contiguous runs, so large transposes use tiles sized for L2.
constexpr Index kFarTransposedTile = 128 * 256;
constexpr Index kFarTransposedSide = 128;

/// The number of distinct elements of a tensor.
Index span_of(const std::vector<Loop>& loops, std::size_t tensor) {
  Index span = 1;
  for (const Loop& loop : loops) span *= loop.strides[tensor] == 0 ? 1 : loop.size;
  return span;
}

/// The tensor whose memory order the loops follow: the largest, and on a tie the last.
std::size_t leading_tensor(const std::vector<Loop>& loops, std::size_t count) {
  std::size_t best = 0;
  Index best_span = 0;
  for (std::size_t tensor = 0; tensor < count; ++tensor) {
    const Index span = span_of(loops, tensor);
    if (span >= best_span) best = tensor;
    best_span = std::max(best_span, span);
  }
  return best;
}

/// A loop along which some tensor is contiguous while it is strided along `cols`, or loops.end().
std::vector<Loop>::iterator transposed_loop(std::vector<Loop>& loops, const Loop& cols) {
  return std::find_if(loops.begin(), loops.end(), [&](const Loop& loop) {
    for (std::size_t tensor = 0; tensor < cols.strides.size(); ++tensor) {
      if (loop.strides[tensor] == 1 && std::abs(cols.strides[tensor]) > 1) return true;
    }
    return false;
  });
}

}  // namespace

FinalReduction add_reduction(std::vector<Loop>& loops, const sdk::Graph& graph, int node,
                             const std::vector<Index>& result_strides) {
  const std::string_view op = graph.op(node);
  FinalReduction closing{Reduction::sum, compute_dtype_of(graph.input(node).dtype),
                         graph.output(node).dtype};
  if (op == "max" || op == "any") closing.reduction = Reduction::max;
  if (op == "min" || op == "all") closing.reduction = Reduction::min;
  for (const Index axis : sdk::attribute(graph.node(node), "axes")) {
    loops[axis].reduced = true;
    if (op == "mean") closing.divisor *= static_cast<double>(loops[axis].size);
  }
  for (std::size_t axis = 0; axis < loops.size(); ++axis)
    loops[axis].strides.push_back(result_strides[axis]);
  return closing;
}

TiledLoop::TiledLoop(Program program, std::vector<Loop> loops,
                     std::optional<FinalReduction> closing, const Kernels& kernels,
                     const kbay_host& host)
    : program_(std::move(program)), closing_(closing), kernels_(kernels), host_(host) {
  for (const Program::Operand& operand : program_.operands())
    element_bytes_.push_back(sdk::size_of(operand.dtype));
  if (closing) element_bytes_.push_back(sdk::size_of(closing->result));
  std::vector<Index> spans;
  for (std::size_t tensor = 0; tensor < element_bytes_.size(); ++tensor)
    spans.push_back(span_of(loops, tensor) * element_bytes_[tensor]);
  const Index moved = std::reduce(spans.begin(), spans.end());
  exceeds_cache_ = !closing && exceeds_l3(moved);
  is_dram_bound_ = moved >= kLeastFarBytes;
  cut_into_tiles(std::move(loops), spans);
  choose_prefetch(spans);
  share_out();
  scratch_bytes_ = register_bytes_ =
      uses_registers_ ? program_.reserve(tile_rows_ * tile_cols_) : 0;
  if (!closing) return;

  const Index cols = cols_.reduced ? 1 : tile_cols_;
  totals_ = {rows_.reduced ? 1 : tile_rows_, cols, rows_.reduced ? 0 : cols, cols_.reduced ? 0 : 1};
  totals_bytes_ = round_up(totals_.rows * totals_.cols * 8, KBAY_BUFFER_ALIGNMENT);
  scratch_bytes_ += 2 * totals_bytes_;
  const kbay_dtype total_lane = sdk::is_float(closing->lane) ? KBAY_F64 : KBAY_I64;
  fold_ = kernels.fold(closing->reduction, closing->lane);
  fold_totals_ = kernels.fold(closing->reduction, total_lane);
  convert_ = kernels.cast(total_lane, closing->result);
  store_ = kernels.store(closing->result);
}

/// Whether every large input has row stride 1, and so is read transposed.
bool TiledLoop::reads_only_down(const std::vector<Index>& spans) const {
  for (std::size_t i = 0; i < program_.operands().size(); ++i) {
    if (!program_.operands()[i].written && spans[i] >= l2_bytes() && rows_.strides[i] != 1)
      return false;
  }
  return true;
}

void TiledLoop::cut_into_tiles(std::vector<Loop> loops, const std::vector<Index>& spans) {
  const std::size_t leader = leading_tensor(loops, program_.operands().size());
  const auto spacing = [&](const Loop& loop) {
    return loop.strides[leader] == 0 ? std::numeric_limits<Index>::max()
                                     : std::abs(loop.strides[leader]);
  };
  std::stable_sort(loops.begin(), loops.end(),
                   [&](const Loop& a, const Loop& b) { return spacing(a) > spacing(b); });
  loops = merged(loops);
  while (loops.size() < 2)
    loops.insert(loops.begin(), {1, std::vector<Index>(element_bytes_.size(), 0)});

  cols_ = loops.back();
  loops.pop_back();
  auto rows = transposed_loop(loops, cols_);
  const bool transposed = rows != loops.end();
  if (!transposed) --rows;
  rows_ = *rows;
  loops.erase(rows);

  Index tile = program_.best_tile();
  if (is_dram_bound_ && !transposed) tile = kFarTile;
  if (is_dram_bound_ && transposed && rows_.size * cols_.size >= kFarTransposedTile &&
      reads_only_down(spans))
    tile = program_.best_tile(kFarTransposedTile, l2_bytes() / 2);
  const Index side = tile > Program::kTile ? kFarTransposedSide : kTransposedSide;
  const Index widest = transposed ? std::max(side, tile / std::max<Index>(rows_.size, 1)) : tile;
  const auto last_operand = cols_.strides.begin() + std::ssize(program_.operands());
  uses_registers_ =
      !program_.is_one_loop() || cols_.size < kLongRow || transposed ||
      std::any_of(cols_.strides.begin(), last_operand, [](Index stride) { return stride != 1; });
  const Index longest =
      closing_ && !cols_.reduced ? (is_dram_bound_ ? kLongestRun / 2 : tile) : kLongestRun;
  tile_cols_ = std::clamp<Index>(cols_.size, 1, uses_registers_ ? widest : longest);
  tile_rows_ = !transposed && tile_cols_ >= kLongRow
                   ? 1
                   : std::clamp<Index>(rows_.size, 1, tile / tile_cols_);
  // Several rows are reduced in registers before they are added to the totals.
  if (closing_ && rows_.reduced && !cols_.reduced && !transposed && !is_dram_bound_) {
    if (uses_registers_) tile_cols_ = std::min(tile_cols_, kLongRow);
    tile_rows_ = std::min(std::max(tile_rows_, kFoldedRows), std::max<Index>(rows_.size, 1));
  }

  axes_.push_back({cols_, tile_cols_, ceil_div(cols_.size, tile_cols_), kCols});
  axes_.push_back({rows_, tile_rows_, ceil_div(rows_.size, tile_rows_), kRows});
  // Loads stall and stores do not, so visit the tiles in the order of the input.
  if (transposed && exceeds_cache_) std::swap(axes_[0], axes_[1]);
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop)
    axes_.push_back({*loop, 1, loop->size, kOuter});
  for (const Axis& axis : axes_) (axis.loop.reduced ? reduced_tiles_ : kept_tiles_) *= axis.count;
  std::erase_if(axes_, [](const Axis& axis) { return axis.count <= 1; });
  std::stable_partition(axes_.begin(), axes_.end(),
                        [](const Axis& axis) { return axis.loop.reduced; });
}

void TiledLoop::choose_prefetch(const std::vector<Index>& spans) {
  aheads_.resize(spans.size());
  if (!is_dram_bound_ || !uses_registers_ || axes_.empty()) return;
  for (std::size_t i = 0; i < spans.size(); ++i) {
    if (spans[i] < l2_bytes() || (cols_.strides[i] != 1 && rows_.strides[i] != 1)) continue;
    const Index tiles = ceil_div(kPrefetchBytes, tile_rows_ * tile_cols_ * element_bytes_[i]);
    aheads_[i] = tiles * axes_[0].step * axes_[0].loop.strides[i] * element_bytes_[i];
  }
}

void TiledLoop::share_out() {
  const Index tile_work = tile_rows_ * tile_cols_ * (program_.cost() + std::ssize(element_bytes_));
  const Index tiles_per_task = ceil_div(kTaskWork, tile_work);
  splits_ = std::max<Index>(
      1, std::min(reduced_tiles_ /
                      std::max<Index>(tiles_per_task,
                                      cols_.reduced ? 1 : ceil_div(kLeastRowsOfSplit, tile_rows_)),
                  kMostSplits / std::max<Index>(kept_tiles_, 1)));
  const Index units = kept_tiles_ * splits_;
  const Index tiles_per_unit = std::max<Index>(1, reduced_tiles_ / splits_);
  units_per_task_ = std::max(ceil_div(tiles_per_task, tiles_per_unit),
                             ceil_div(units, kTasksPerThread * host_.threads));
  tasks_ = ceil_div(units, units_per_task_);
}

Index TiledLoop::workspace_bytes() const {
  return scratch_bytes_ * (tasks_ > 1 ? host_.threads : 1) +
         (splits_ > 1 ? kept_tiles_ * splits_ * totals_bytes_ : 0);
}

void TiledLoop::locate(Tile& tile, char* const* bases, Index kept, Index reduced) const {
  const std::size_t count = element_bytes_.size();
  tile.extent[kRows] = tile_rows_;
  tile.extent[kCols] = tile_cols_;
  for (std::size_t i = 0; i < count; ++i)
    tile.cursors[i] = {bases[i], rows_.strides[i], cols_.strides[i], aheads_[i]};
  tile.left = 0;
  for (const Axis& axis : axes_) {
    Index& rest = axis.loop.reduced ? reduced : kept;
    const Index first = rest % axis.count * axis.step;
    if (&axis == axes_.data()) {
      tile.first = first;
      tile.left = axis.count - 1 - rest % axis.count;
    }
    rest /= axis.count;
    tile.extent[axis.role] = std::min(axis.step, axis.loop.size - first);
    for (std::size_t i = 0; i < count; ++i)
      tile.cursors[i].data += first * axis.loop.strides[i] * element_bytes_[i];
  }
}

// Moves to the next tile on the first axis without the divisions of `locate`. False at the axis's
// end.
bool TiledLoop::advance(Tile& tile) const {
  if (tile.left == 0) return false;
  const Axis& axis = axes_[0];
  --tile.left;
  tile.first += axis.step;
  tile.extent[axis.role] = std::min(axis.step, axis.loop.size - tile.first);
  for (std::size_t i = 0; i < element_bytes_.size(); ++i)
    tile.cursors[i].data += axis.step * axis.loop.strides[i] * element_bytes_[i];
  return true;
}

void TiledLoop::clear(void* totals) const {
  const auto fill = [&]<class T>(T lowest, T highest) {
    const T extreme = closing_->reduction == Reduction::max ? lowest : highest;
    std::fill_n(static_cast<T*>(totals), totals_.rows * totals_.cols,
                closing_->reduction == Reduction::sum ? 0 : extreme);
  };
  if (sdk::is_float(closing_->lane)) {
    fill(-std::numeric_limits<double>::infinity(), std::numeric_limits<double>::infinity());
  } else {
    fill(closing_->result == KBAY_BOOL ? 0 : std::numeric_limits<Index>::min(),
         std::numeric_limits<Index>::max());
  }
}

void TiledLoop::finish(const Tile& tile, void* totals, char* scratch) const {
  const Index count = totals_.rows * totals_.cols;
  if (closing_->divisor != 1) {
    for (double& total : std::span(static_cast<double*>(totals), count)) total /= closing_->divisor;
  }
  char* lanes = scratch + register_bytes_ + totals_bytes_;
  convert_(lanes, totals, totals, totals, count);
  const Cursor& to = tile.cursors[element_bytes_.size() - 1];
  store_(to.data, lanes, totals_.cols,
         {rows_.reduced ? 1 : tile.extent[kRows], cols_.reduced ? 1 : tile.extent[kCols],
          to.row_stride, to.col_stride});
}

void TiledLoop::run_task(Index task, char* const* bases, char* scratch, char* partials,
                         bool streams) const {
  Tile tile;
  const Index first = task * units_per_task_;
  locate(tile, bases, 0, 0);
  program_.start(tile.cursors, scratch);
  for (Index unit = first; unit < std::min(first + units_per_task_, kept_tiles_ * splits_);
       ++unit) {
    if (!closing_) {
      if (unit == first || !advance(tile)) locate(tile, bases, unit, 0);
      program_.run(tile.cursors, tile.extent[kRows], tile.extent[kCols], scratch, streams);
      continue;
    }
    const Index kept = unit / splits_;
    const Index split = unit % splits_;
    void* totals = splits_ > 1 ? partials + unit * totals_bytes_ : scratch + register_bytes_;
    clear(totals);
    const Index begin = reduced_tiles_ * split / splits_;
    const Index end = reduced_tiles_ * (split + 1) / splits_;
    for (Index reduced = begin; reduced < end; ++reduced) {
      if (reduced == begin || !advance(tile)) locate(tile, bases, kept, reduced);
      // Without registers, the program only passes on its one input.
      const void* lanes = uses_registers_ ? program_.run(tile.cursors, tile.extent[kRows],
                                                         tile.extent[kCols], scratch)
                                          : tile.cursors[0].data;
      fold_(totals, lanes, uses_registers_ ? tile.extent[kCols] : tile.cursors[0].row_stride,
            {tile.extent[kRows], tile.extent[kCols], totals_.row_stride, totals_.col_stride});
    }
    if (reduced_tiles_ == 0) locate(tile, bases, kept, 0);
    if (splits_ == 1) finish(tile, totals, scratch);
  }
  if (streams) kernels_.finish_streaming();
}

bool TiledLoop::works_in_place(char* const* bases) const {
  const std::vector<Program::Operand>& operands = program_.operands();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].written && std::count(bases, bases + operands.size(), bases[i]) > 1)
      return true;
  }
  return false;
}

void TiledLoop::combine_splits(char* const* bases, char* scratch, char* partials) const {
  Tile tile;
  for (Index kept = 0; kept < kept_tiles_; ++kept) {
    char* totals = partials + kept * splits_ * totals_bytes_;
    for (Index split = 1; split < splits_; ++split) {
      fold_totals_(totals, totals + split * totals_bytes_, 0,
                   {1, totals_.rows * totals_.cols, 0, 1});
    }
    locate(tile, bases, kept, 0);
    finish(tile, totals, scratch);
  }
}

void TiledLoop::run(char* const* bases, char* workspace) const {
  char* partials = workspace + scratch_bytes_ * (tasks_ > 1 ? host_.threads : 1);
  const bool streams =
      exceeds_cache_ && !works_in_place(bases);  // in place, the lines are already cached
  sdk::parallel_for(host_, tasks_, [&](Index task, int worker) {
    run_task(task, bases, workspace + worker * scratch_bytes_, partials, streams);
  });
  if (splits_ > 1) combine_splits(bases, workspace, partials);
}

}  // namespace kbay::cpu
