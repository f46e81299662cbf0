#include "gemm.hpp"

#include <cstdlib>
#include <cstring>
#include <kbay/sdk/engine.hpp>
#include <utility>

namespace kbay::cpu {

struct Gemm::Task {
  char* scratch;
  Index first_col;
  Index first_gathered;
  Index rows;
  Index cols;
  Product product;
  char* corners[Program::kMaxOperands + 2];
};

Index Gemm::packed_bytes(const Kernels& kernels, kbay_dtype dtype, Index depth, Index cols) {
  return depth * round_up(cols, kernels.matrix(dtype).panel_cols) * sdk::size_of(dtype);
}

// The packed layout is a sequence of K slices, each a row of column panels.
void Gemm::pack(const char* b, char* packed, std::span<const Index> row_offsets) const {
  const Index panel = matrix_.panel_cols;
  const Index cols = problem_.cols.size;
  const Index depth_stride = problem_.depth.strides[kB];
  const Index col_stride = problem_.cols.strides[kB];
  const Index panels = ceil_div(cols, panel);
  sdk::parallel_for(host_, ceil_div(problem_.depth.size, slice_) * panels, [&](Index task, int) {
    const Index k = task / panels * slice_;
    const Index col = task % panels * panel;
    const Block block{std::min(slice_, problem_.depth.size - k), std::min(panel, cols - col),
                      depth_stride, col_stride};
    const char* from = b + col * col_stride * element_;
    char* to = packed + (k * panels * panel + col * block.rows) * element_;
    if (element_ == lane_ && row_offsets.empty())
      return matrix_.pack(to, from + k * depth_stride * element_, block);
    if (element_ == lane_)
      return pack_rows(from, to, row_offsets.subspan(k, block.rows), block.cols);
    for (Index row = 0; row < block.rows; ++row) {
      const auto* start = reinterpret_cast<const std::uint16_t*>(from) +
                          (row_offsets.empty() ? (k + row) * depth_stride : row_offsets[k + row]);
      for (Index i = 0; i < panel; ++i)
        reinterpret_cast<std::uint16_t*>(to)[row * panel + i] =
            i < block.cols ? start[i * col_stride] : 0;
    }
  });
}

// Each run of evenly spaced rows takes one call of the vectorized kernel.
void Gemm::pack_rows(const char* b, char* panel, std::span<const Index> offsets, Index cols) const {
  for (Index first = 0, last = 0; first < std::ssize(offsets); first = last) {
    const Index stride = first + 1 < std::ssize(offsets) ? offsets[first + 1] - offsets[first] : 0;
    for (last = first + 1;
         last < std::ssize(offsets) && offsets[last] - offsets[last - 1] == stride;)
      ++last;
    matrix_.pack(panel + first * matrix_.panel_cols * lane_, b + offsets[first] * lane_,
                 {last - first, cols, stride, problem_.cols.strides[kB]});
  }
}

void Gemm::run(char* const* bases, char* workspace) const {
  const auto run_task = [&](Index task, int worker) {
    const Index first = task * blocks_per_task_;
    const Index last = std::min(first + blocks_per_task_, blocks_);
    if (is_one_call_) return run_whole(first, last, bases);
    for (Index block = first; block < last; ++block)
      run_block(block, bases, workspace + worker * scratch_bytes_, workspace + all_scratch_bytes());
  };
  tasks_ == 1 ? run_task(0, 0) : sdk::parallel_for(host_, tasks_, run_task);
  if (parts_ > 1) add_parts(bases[kC], workspace + all_scratch_bytes());
}

void Gemm::add_parts(char* c, const char* parts) const {
  for (Index row = 0; row < problem_.rows.size; ++row) {
    char* const sums = c + row * product_.c_row * lane_;
    for (Index part = 0; part + 1 < parts_; ++part)
      add_(sums, sums, parts + part * part_bytes() + row * sums_pitch_ * lane_, sums,
           problem_.cols.size);
  }
}

void Gemm::run_whole(Index first, Index last, char* const* bases) const {
  Product product = product_;
  for (Index index = first; index < last; ++index) {
    const auto at = [&](int operand) {
      return bases[operand] +
             (index == 0 ? 0
                         : index * problem_.batch[0].strides[operand] * element_bytes_[operand]);
    };
    product.a = at(kA);
    product.b = problem_.b_is_packed ? bases[kB] : at(kB);
    product.c = at(kC);
    multiply_(product);
  }
}

void Gemm::run_block(Index index, char* const* bases, char* scratch, char* parts) const {
  Task task;
  task.product = product_;
  task.scratch = scratch;
  task.first_gathered = 0;
  const std::size_t count = element_bytes_.size();
  for (std::size_t i = 0; i < count; ++i) task.corners[i] = bases[i];
  const auto advance = [&](const Loop& loop, Index blocks, Index step) -> Index {
    if (index == 0 || blocks == 1) return 0;
    const Index first = index % blocks * step;
    index /= blocks;
    task.first_gathered += first * loop.strides[kA];
    for (std::size_t i = problem_.gathered == nullptr ? kA : kB; i < count; ++i) {
      // The pointer is null for a product that only the epilogue reads.
      if (task.corners[i] != nullptr)
        task.corners[i] += first * loop.strides[i] * element_bytes_[i];
    }
    return first;
  };
  task.first_col = advance(problem_.cols, col_blocks_, block_cols_);
  task.cols = std::min(block_cols_, problem_.cols.size - task.first_col);
  const Index first_row = advance(problem_.rows, row_blocks_, block_rows_);
  task.rows = std::min(block_rows_, problem_.rows.size - first_row);
  const Index part = parts_ > 1 ? index : 0;
  if (part > 0) {
    task.corners[kC] =
        parts + (part - 1) * part_bytes() + (first_row * sums_pitch_ + task.first_col) * lane_;
    task.product.c_row = sums_pitch_;
  }
  for (auto loop = problem_.batch.rbegin(); loop != problem_.batch.rend(); ++loop)
    advance(*loop, loop->size, 1);
  if (problem_.b_is_packed) task.corners[kB] = bases[kB];
  // An epilogue in registers needs no buffer for a chunk's sums.
  const bool is_fused = problem_.epilogue && start_epilogue(task);
  const Index chunk = is_fused && !copies_a_ ? task.rows : chunk_rows_;

  const Index first = part * part_depth_;
  const Index depth = std::min(first + part_depth_, problem_.depth.size);
  for (Index k = first; k == first || k < depth; k += slice_) {
    task.product.depth = std::min(slice_, depth - k);
    task.product.accumulate = k > first;
    prepare_b(task, k);
    PrefetchRange next_b = next_b_range(task, k);
    for (Index row = 0; row < task.rows; row += chunk) {
      task.product.rows = std::min(chunk, task.rows - row);
      const bool finishes = problem_.epilogue && k + slice_ >= depth;
      PrefetchRange ranges[1 + kMostFarOperands];
      PrefetchRange* last = task.product.prefetch_range = &(ranges[0] = next_a_range(task, row, k));
      // The epilogue is too short to hide the latency of its own operands.
      for (std::size_t i = 0; finishes && i < far_operands_.size(); ++i) {
        const Index bytes = task.cols * element_bytes_[far_operands_[i]];
        ranges[i + 1] = PrefetchRange::dense(
            reinterpret_cast<std::uintptr_t>(task.corners[far_operands_[i]]) + row * bytes,
            task.product.rows * bytes, task.product.depth);
        last = last->then = &ranges[i + 1];
      }
      last->then = &next_b;
      Segment segments[GatheredRows::kMostSegments];
      point_at_rows(task, segments, row, k);
      finishes ? multiply_with_epilogue(task, row, is_fused) : multiply_(task.product);
    }
  }
}

// Prefetches the next chunk of a transposed a, whose copy would otherwise miss on every cache line.
PrefetchRange Gemm::next_a_range(const Task& task, Index row, Index k) const {
  if (!keeps_a_transposed_ || problem_.gathered != nullptr) return {};
  const Index pitch = problem_.depth.strides[kA];
  const Index next =
      row + chunk_rows_ < task.rows ? row + chunk_rows_ + k * pitch : (k + slice_) * pitch;
  const Index element = element_bytes_[kA];
  return {reinterpret_cast<std::uintptr_t>(task.corners[kA]) + next * element, pitch * element,
          kCacheLine, ceil_div(chunk_rows_ * element, kCacheLine) + 1};
}

// Prefetches the next K slice of b. Otherwise packing it, or the first strip of rows, would stall
// on DRAM.
PrefetchRange Gemm::next_b_range(const Task& task, Index k) const {
  if (task.rows <= 2 * matrix_.strip_rows || source_ == Source::dot) return {};
  const auto b = reinterpret_cast<std::uintptr_t>(task.corners[kB]);
  const auto dense = [&](Index offset, Index count) -> PrefetchRange {
    return PrefetchRange::dense(b + offset * element_, count * element_, task.product.depth);
  };
  const bool is_last = k + slice_ >= problem_.depth.size;
  const Index next_k = is_last ? 0 : k + slice_;
  const Index depth = std::min(slice_, problem_.depth.size - next_k);
  if (problem_.b_is_packed) {
    const Index cols = round_up(problem_.cols.size, matrix_.panel_cols);
    const Index first_col = is_last ? task.first_col + block_cols_ : task.first_col;
    return dense(next_k * cols + first_col * depth,
                 std::clamp<Index>(cols - first_col, 0, block_cols_) * depth);
  }
  const Index pitch = problem_.depth.strides[kB];
  if (problem_.cols.strides[kB] != 1) return {};
  Index offset = next_k * pitch;
  if (is_last && task.first_col + task.cols < problem_.cols.size) {
    offset = task.cols;
  } else if (is_last) {
    if (problem_.batch.empty()) return {};
    offset = problem_.batch.back().strides[kB] - task.first_col;
  }
  if (pitch == task.cols) return dense(offset, depth * pitch);
  return {b + offset * element_, pitch * element_, kCacheLine,
          ceil_div(task.cols * element_, kCacheLine)};
}

void Gemm::prepare_b(Task& task, Index k) const {
  Product& product = task.product;
  const Index panel = matrix_.panel_cols;
  const Index depth_stride = problem_.depth.strides[kB];
  const Index offset = problem_.b_is_packed ? k * round_up(problem_.cols.size, panel) +
                                                  task.first_col * product.depth
                                            : k * depth_stride;
  const char* const b = task.corners[kB] + offset * element_;
  product.cols = task.cols;
  product.b = source_ == Source::copied || source_ == Source::widened ? task.scratch : b;
  if (source_ == Source::in_place || source_ == Source::dot) return;

  product.b_panel = panel * product.depth;
  if (source_ == Source::copied) {
    matrix_.pack(task.scratch, b,
                 {product.depth, task.cols, depth_stride, problem_.cols.strides[kB]});
  } else if (source_ == Source::widened) {
    const Index count = round_up(task.cols, panel) * product.depth;
    load_b_(task.scratch, count, b, {1, count, count, 1});
  }
}

void Gemm::point_at_rows(Task& task, Segment* segments, Index row, Index k) const {
  Product& product = task.product;
  const Index a_row = problem_.rows.strides[kA];
  const Index a_depth = problem_.depth.strides[kA];
  char* const copy = task.scratch + a_offset_;
  product.segments = nullptr;
  product.a_row = product_.a_row;
  if (problem_.gathered != nullptr) {
    const Index first = task.first_gathered + row;
    const char* const a = task.corners[kA];
    const bool is_in_place = !problem_.gathers_transposed && source_ != Source::dot &&
                             !product.interleaves &&
                             problem_.gathered->point_at(product, segments, a, first, k);
    if (product.depth > 0 && !is_in_place)
      problem_.gathers_transposed
          ? problem_.gathered->load(copy, a_pitch_, a, k, product.depth, first, product.rows)
          : problem_.gathered->load(copy, a_pitch_, a, first, product.rows, k, product.depth);
  } else {
    product.a = task.corners[kA] + (row * a_row + k * a_depth) * element_bytes_[kA];
    if (copies_a_ && product.depth > 0)
      load_a_(copy, a_pitch_, product.a,
              keeps_a_transposed_ ? Block{product.depth, product.rows, a_depth, 1}
                                  : Block{product.rows, product.depth, a_row, a_depth});
  }
  if (copies_a_ && product.segments == nullptr) product.a = copy;
  product.c = problem_.epilogue ? task.scratch + sums_offset_ +
                                      (problem_.depth.size > slice_ ? row * sums_pitch_ * lane_ : 0)
                                : task.corners[kC] + row * product.c_row * lane_;
}

void Gemm::point_at_epilogue(Cursor* cursors, const Task& task, Index first_row) const {
  cursors[0] = {static_cast<char*>(task.product.c), sums_pitch_, 1};
  for (std::size_t i = kC + 1; i < element_bytes_.size(); ++i) {
    const Index row_stride = problem_.rows.strides[i];
    cursors[i - kC] = {task.corners[i] + first_row * row_stride * element_bytes_[i], row_stride,
                       problem_.cols.strides[i]};
  }
}

bool Gemm::start_epilogue(const Task& task) const {
  Cursor cursors[Program::kMaxOperands];
  point_at_epilogue(cursors, task, 0);
  const std::optional<AffineChain>& affine = problem_.epilogue->affine();
  if (AffineBlock block; affine && affine->is_clamped_sum() && source_ != Source::dot &&
                         affine->describe(block, cursors, task.rows, task.cols))
    return true;
  problem_.epilogue->start(cursors, task.scratch + registers_offset_);
  return false;
}

void Gemm::multiply_with_epilogue(Task& task, Index first_row, bool is_fused) const {
  Cursor cursors[Program::kMaxOperands];
  point_at_epilogue(cursors, task, first_row);
  AffineBlock block;
  if (is_fused &&
      problem_.epilogue->affine()->describe(block, cursors, task.product.rows, task.cols))
    task.product.epilogue = &block;
  multiply_(task.product);
  if (std::exchange(task.product.epilogue, nullptr) == nullptr)
    problem_.epilogue->run_block(cursors, task.product.rows, task.cols,
                                 task.scratch + registers_offset_);
}

}  // namespace kbay::cpu
