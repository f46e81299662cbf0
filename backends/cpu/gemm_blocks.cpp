// Chooses a Gemm's block sizes, its division among threads and its scratch layout.
#include <bit>
#include <utility>

#include "gemm.hpp"

namespace kbay::cpu {
namespace {

constexpr Index kSlice = 256;
// A b of this size comes from DRAM, and is read in place, a few rows at a time.
constexpr Index kLeastStreamedBytes = Index{16} << 20;
constexpr Index kStreamedSlice = 32;
constexpr Index kDotSlice = 4096;
constexpr Index kRowsAhead = 16;
constexpr Index kMostParts = 16;
constexpr Index kMostBlockRows = 1024;
constexpr Index kMostSummedCols = 4096;
// In cycles: the smallest task worth giving to another thread, and the size at which a thread's
// share is split into several tasks.
constexpr double kLeastTask = 2500;
constexpr double kAmpleTask = 1e6;

// The K slice of the packed format. It is doubled for f16 and bf16, because a shorter panel would
// end before the hardware prefetcher starts.
Index packed_slice(Index element) { return element == 2 ? 2 * kSlice : kSlice; }

}  // namespace

Gemm::Gemm(GemmProblem problem, const Kernels& kernels, const kbay_host& host)
    : problem_(std::move(problem)),
      host_(host),
      matrix_(kernels.matrix(problem_.dtype)),
      load_a_(kernels.load(problem_.a_dtype)),
      load_b_(kernels.load(problem_.dtype)),
      element_(sdk::size_of(problem_.dtype)),
      lane_(sdk::size_of(compute_dtype_of(problem_.dtype))),
      element_bytes_{sdk::size_of(problem_.a_dtype), element_} {
  const GemmMethod method = choose_method(problem_, matrix_);
  source_ = method.source;
  if (problem_.epilogue) {
    for (const Program::Operand& operand : problem_.epilogue->operands())
      element_bytes_.push_back(sdk::size_of(operand.dtype));
  } else {
    element_bytes_.push_back(lane_);
  }
  // A transposed a is read in place if its cache lines stay in L1 from one strip to the next.
  const Index a_depth = problem_.depth.strides[kA];
  const Index a_bytes = std::abs(a_depth) * lane_;
  const bool is_near = problem_.rows.size * problem_.depth.size * lane_ <= l1_share() ||
                       problem_.depth.size <= 16 || (a_bytes <= 4096 && a_bytes % 512 != 0);
  copies_a_ = problem_.gathered != nullptr || element_bytes_[kA] != lane_ ||
              (a_depth != 1 && (source_ == Source::dot || !is_near));
  keeps_a_transposed_ =
      problem_.gathered != nullptr
          ? problem_.gathers_transposed
          : copies_a_ && source_ != Source::dot && problem_.rows.strides[kA] == 1 && a_depth != 1;
  cut_depth(method.cycles);
  choose_blocks(method.cycles);
  lay_out_scratch(kernels);
  product_ = first_product();
  multiply_ = source_ == Source::dot ? matrix_.dot
              : source_ == Source::in_place || source_ == Source::prepacked
                  ? matrix_.multiply_stored
                  : matrix_.multiply;
  is_one_call_ = parts_ * row_blocks_ * col_blocks_ == 1 && problem_.batch.size() <= 1 &&
                 scratch_bytes_ == 0 && problem_.depth.size <= slice_;
}

void Gemm::cut_depth(double cycles) {
  const Index cols = problem_.cols.size;
  const Index depth = std::max<Index>(problem_.depth.size, 1);
  if (problem_.has_fixed_order) {
    slice_ = std::min(packed_slice(element_), depth);
    part_depth_ = depth;
    return;
  }
  // With few rows, split K: each thread reads whole rows of b and keeps its own partial sums.
  if (source_ == Source::in_place && !problem_.epilogue && problem_.batch.empty() &&
      problem_.rows.size <= 64 && depth >= 256 && cycles >= 4 * kLeastTask)
    parts_ = static_cast<Index>(
        std::bit_floor<std::uint64_t>(std::clamp<Index>(depth / 1024, 2, kMostParts)));
  Index most = kSlice;
  if (source_ == Source::dot) most = problem_.rows.size <= 8 ? kDotSlice : kDotSlice / 4;
  if (source_ == Source::in_place && problem_.rows.size <= 2 * matrix_.strip_rows &&
      iterations(problem_.batch) * depth * cols * element_ >= kLeastStreamedBytes)
    most = std::clamp<Index>(l1_share() / (cols * element_),
                             problem_.rows.size <= 2 ? 8 : kStreamedSlice, kSlice);
  slice_ = problem_.b_is_packed ? std::min(packed_slice(element_), depth)
                                : ceil_div(depth, round_up(ceil_div(depth, most), parts_));
  part_depth_ = ceil_div(ceil_div(depth, slice_), parts_) * slice_;
  parts_ = ceil_div(depth, part_depth_);
}

void Gemm::choose_blocks(double cycles) {
  const Index rows = problem_.rows.size;
  const Index cols = problem_.cols.size;
  const Index panel = matrix_.panel_cols;
  const Index strip = matrix_.strip_rows;
  const Index batch = iterations(problem_.batch);
  // Use a quarter of L2, which must also hold the next slice of b and parts of a and c.
  const Index room = std::max(l2_bytes() / 4, Index{256} << 10);
  const Index fitting = std::max(room / (slice_ * lane_) / panel, Index{1}) * panel;
  Index widest =
      source_ == Source::dot || (source_ == Source::in_place && rows <= strip) ? cols : fitting;
  // Partial sums that are read again must stay in the cache too.
  if (problem_.epilogue || problem_.depth.size > slice_) widest = std::min(widest, kMostSummedCols);
  col_blocks_ = ceil_div(cols, widest);
  row_blocks_ = ceil_div(rows, kMostBlockRows);

  cycles *= static_cast<double>(batch);
  const auto threads =
      static_cast<Index>(std::clamp<double>(cycles / kLeastTask, 1, host_.threads));
  // More tasks than threads allow load balancing.
  const double per_thread = cycles / static_cast<double>(threads);
  const Index wanted =
      threads * static_cast<Index>(std::clamp<double>(per_thread / kAmpleTask, 1, 2));
  const Index col_unit = problem_.b_is_packed ? panel : source_ == Source::dot ? 4 : matrix_.vector;
  const bool is_one_tile =
      source_ != Source::dot && rows * ceil_div(cols, matrix_.vector) <= kMostInterleaved;
  const auto count = [&] { return batch * parts_ * row_blocks_ * col_blocks_; };
  while (threads > 1 && !is_one_tile &&
         (count() < wanted || (count() % threads != 0 && count() < 8 * threads))) {
    const bool cols_left = col_blocks_ < ceil_div(cols, col_unit);
    const bool rows_left = rows / (row_blocks_ + 1) >= strip / 2;
    if (!cols_left && !rows_left) break;
    // Threads that write parts of the same rows suffer false sharing. So split rows first, as long
    // as each block keeps enough rows to amortize reading b again.
    const Index left = rows / (row_blocks_ + 1);
    const Index width = cols / col_blocks_;
    const bool shares_little = cols / (col_blocks_ + 1) >= 256 && slice_ >= kSlice / 2;
    const Index enough = std::min<Index>(slice_ / 5, 32) * (shares_little ? 8 : 1);
    const bool wide = left < enough && width > 2 * left;
    ++(cols_left && (wide || source_ == Source::dot || !rows_left) ? col_blocks_ : row_blocks_);
  }
  block_cols_ = round_up(ceil_div(cols, col_blocks_), col_blocks_ > 4 ? panel : col_unit);
  block_rows_ = ceil_div(rows, row_blocks_);
  col_blocks_ = ceil_div(cols, block_cols_);
  row_blocks_ = ceil_div(rows, block_rows_);
  blocks_ = count();
  const auto tasks =
      threads * static_cast<Index>(std::clamp<double>(per_thread / (8 * kLeastTask), 1, 16));
  blocks_per_task_ =
      threads == 1 ? std::max<Index>(blocks_, 1) : std::max<Index>(blocks_ / tasks, 1);
  tasks_ = ceil_div(blocks_, blocks_per_task_);

  // A transposed a gets larger chunks, so that it is copied in whole cache lines.
  // So does a transposed result.
  const bool is_along_rows = problem_.depth.strides[kA] == 1 && source_ != Source::dot &&
                             (!problem_.epilogue || problem_.cols.strides.back() == 1);
  const Index chunk = (is_along_rows ? 2 : 8) * strip;
  chunk_rows_ = copies_a_ || problem_.epilogue ? std::min(chunk, block_rows_) : block_rows_;
}

void Gemm::lay_out_scratch(const Kernels& kernels) {
  const auto take = [&](Index elements) {
    return std::exchange(scratch_bytes_,
                         scratch_bytes_ + round_up(elements * lane_, KBAY_BUFFER_ALIGNMENT));
  };
  // An odd number of cache lines per row avoids cache set conflicts.
  const auto padded = [&](Index count) { return (ceil_div(count * lane_, 64) | 1) * 64 / lane_; };
  if (source_ == Source::copied || source_ == Source::widened)
    take(slice_ * round_up(block_cols_, matrix_.panel_cols));
  a_pitch_ = padded(keeps_a_transposed_ ? chunk_rows_ : slice_);
  if (copies_a_) a_offset_ = take((keeps_a_transposed_ ? slice_ : chunk_rows_) * a_pitch_);
  if (parts_ > 1) {
    sums_pitch_ = padded(problem_.cols.size);
    add_ = kernels.map("add", compute_dtype_of(problem_.dtype));
  }
  if (!problem_.epilogue) return;

  const Index cols = std::min(block_cols_, problem_.cols.size);
  sums_pitch_ = cols < 128 ? cols : padded(cols);
  for (int i = kC + 1; i < std::ssize(element_bytes_); ++i) {
    const Index bytes = problem_.rows.size * problem_.cols.size * element_bytes_[i];
    if (col_blocks_ == 1 && problem_.rows.strides[i] == problem_.cols.size &&
        problem_.cols.strides[i] == 1 && bytes > l2_bytes() &&
        std::ssize(far_operands_) < kMostFarOperands)
      far_operands_.push_back(i);
  }
  sums_offset_ = take((problem_.depth.size > slice_ ? block_rows_ : chunk_rows_) * sums_pitch_);
  registers_offset_ =
      take(problem_.epilogue->reserve(std::min(chunk_rows_ * cols, Program::kTile)) / lane_);
}

Product Gemm::first_product() const {
  const Index panel = matrix_.panel_cols;
  Product product{};
  product.rows = problem_.rows.size;
  product.cols = problem_.cols.size;
  product.depth = problem_.depth.size;
  product.a_row = keeps_a_transposed_ ? 1 : copies_a_ ? a_pitch_ : problem_.rows.strides[kA];
  product.a_depth = keeps_a_transposed_ ? a_pitch_ : copies_a_ ? 1 : problem_.depth.strides[kA];
  product.b_is_ragged = source_ == Source::in_place;
  product.b_depth = product.b_is_ragged ? problem_.depth.strides[kB] : panel;
  product.b_panel = source_ == Source::dot ? problem_.cols.strides[kB]
                                           : panel * (product.b_is_ragged ? 1 : slice_);
  const auto is_far = [&](Index side) {
    return iterations(problem_.batch) * side * product.depth * element_ > 2 * l2_bytes();
  };
  if (is_far(product.cols) && source_ == Source::in_place &&
      product.rows <= 2 * matrix_.strip_rows) {
    const bool next_tile = slice_ <= 64 && product.cols > 2 * panel;
    product.b_ahead = (next_tile ? 4 * panel : kRowsAhead * product.b_depth) * element_;
  }
  if (is_far(product.cols) && source_ == Source::dot && product.b_panel == slice_)
    product.b_ahead = std::max<Index>(4 * slice_, 2048) * element_;
  product.c_row = problem_.epilogue ? sums_pitch_ : problem_.rows.strides[kC];
  product.c_col = problem_.epilogue ? 1 : problem_.cols.strides[kC];
  product.interleaves = !problem_.has_fixed_order &&
                        product.rows * ceil_div(product.cols, matrix_.vector) <= kMostInterleaved;
  return product;
}

}  // namespace kbay::cpu
