#include "program.hpp"

#include <cstring>

namespace kbay::cpu {
namespace {

bool is_dense(const Cursor& cursor, Index rows, Index cols) {
  return (cols == 1 || cursor.col_stride == 1) && (rows == 1 || cursor.row_stride == cols);
}

void prefetch_next_tile(const Cursor& cursor, Index rows, Index cols, Index element) {
  asm volatile("");  // stops GCC from removing this function as having no effect
  const bool along_cols = cursor.col_stride == 1;
  const Index bytes = (along_cols ? cols : rows) * element;
  auto run = reinterpret_cast<std::uintptr_t>(cursor.data) + cursor.ahead;
  for (Index left = along_cols ? rows : cols; left > 0; --left) {
#pragma GCC unroll 4
    for (Index offset = 0; offset < bytes; offset += kCacheLine) prefetch(run + offset);
    run += (along_cols ? cursor.row_stride : cursor.col_stride) * element;
  }
}

}  // namespace

bool Program::is_one_loop() const {
  if (whole_[0] != nullptr) return true;
  if (kept_ != kNone)
    return instructions_.empty() && stores_.empty() && loads_.size() == 1 &&
           loads_[0].is_compute_dtype;
  return instructions_.size() == 1 && stores_.size() == 1 && direct_store_ != kNone &&
         streaming_last_ != nullptr && uniforms_.empty() &&
         std::all_of(loads_.begin(), loads_.end(),
                     [](const Transfer& load) { return load.is_compute_dtype; });
}

Index Program::reserve(Index tile) {
  tile_ = tile;
  // The extra cache line avoids cache set conflicts between the tile buffers.
  register_bytes_ = round_up(tile * widest_lane_, 128) + 64;
  return round_up(register_count_ * register_bytes_, KBAY_BUFFER_ALIGNMENT);
}

Index Program::best_tile(Index most, Index room) const {
  Index tile = most;
  while (tile > kTile / 4 && tile * widest_lane_ * register_count_ > room) tile /= 2;
  return tile;
}

void Program::start(const Cursor* cursors, char* registers) const {
  for (const Transfer& uniform : uniforms_) {
    uniform.load(registers + uniform.value * register_bytes_, tile_, cursors[uniform.operand].data,
                 {1, tile_, 0, 0});
  }
}

void Program::run_block(const Cursor* cursors, Index rows, Index cols, char* registers) const {
  if (affine_ && affine_->run(cursors, rows, cols)) return;
  // A long row gets its own tile, so that operands are read in place. A transposed result needs
  // several rows, to be written in whole cache lines.
  constexpr Index kLongRow = 128;
  constexpr Index kTransposedRows = 16;
  const Cursor& result = cursors[operands_.size() - 1];
  const bool is_transposed = result.col_stride != 1 && result.row_stride == 1;
  const Index tile_cols = std::clamp<Index>(
      tile_ / (is_transposed ? std::min(rows, kTransposedRows) : 1), 1, std::max<Index>(cols, 1));
  const Index tile_rows = cols >= kLongRow && !is_transposed ? 1 : tile_ / tile_cols;
  Cursor tile[kMaxOperands];
  for (Index row = 0; row < rows; row += tile_rows) {
    for (Index col = 0; col < cols; col += tile_cols) {
      for (std::size_t i = 0; i < operands_.size(); ++i) {
        tile[i] = cursors[i];
        tile[i].data += (row * tile[i].row_stride + col * tile[i].col_stride) *
                        sdk::size_of(operands_[i].dtype);
      }
      run(tile, std::min(tile_rows, rows - row), std::min(tile_cols, cols - col), registers);
    }
  }
}

bool Program::copy(const Cursor* cursors, Index rows, Index cols) const {
  const Cursor& from = cursors[0];
  const Cursor& to = cursors[1];
  const Index bytes = loads_[0].bytes;
  if (to.col_stride != 1) return false;
  if (from.col_stride == 1) {
    if (from.data != to.data)
      copy_rows_(to.data, to.row_stride * bytes, from.data,
                 {rows, cols * bytes, from.row_stride * bytes, 1});
    return true;
  }
  // A row of zeros serves for the border of a pad.
  static constexpr char kZeros[kCacheLine] = {};
  if (from.col_stride != 0 || from.row_stride != 0 || cols * bytes > kCacheLine ||
      std::memcmp(from.data, kZeros, bytes) != 0)
    return false;
  copy_rows_(to.data, to.row_stride * bytes, kZeros, {rows, cols * bytes, 0, 1});
  return true;
}

const void* Program::run(const Cursor* cursors, Index rows, Index cols, char* registers,
                         bool streams) const {
  const auto is_dense_at = [&](const Transfer& transfer) {
    return is_dense(cursors[transfer.operand], rows, cols);
  };
  if (copy_rows_ != nullptr && !streams && cursors[0].ahead == 0 && copy(cursors, rows, cols))
    return nullptr;
  // Short rows are faster as one flat tile.
  constexpr Index kShortRow = 16;
  if (affine_ && whole_[0] == nullptr && !streams && cols >= kShortRow && cursors[0].ahead == 0 &&
      affine_->run(cursors, rows, cols))
    return nullptr;
  if (whole_[0] != nullptr && is_dense_at(stores_[0]) && std::ranges::all_of(loads_, is_dense_at)) {
    // Loads own the first registers, so a register number is also an index into loads_.
    const auto input = [&](int i) {
      return cursors[loads_[instructions_.empty() ? 0 : instructions_[0].inputs[i]].operand].data;
    };
    whole_[streams](cursors[stores_[0].operand].data, input(0), input(1), nullptr, rows * cols);
    return nullptr;
  }
  const void* values[2 * kMaxOperands];
  const auto own = [&](int value) { return registers + value * register_bytes_; };
  for (const Transfer& uniform : uniforms_) values[uniform.value] = own(uniform.value);
  for (const Transfer& load : loads_) {
    const Cursor& from = cursors[load.operand];
    // Prefetching a large tile at once would stall, so its load issues the prefetches gradually.
    const bool spreads = tile_ > kTile;
    if (from.ahead != 0 && !spreads) prefetch_next_tile(from, rows, cols, load.bytes);
    if (load.is_compute_dtype && is_dense(from, rows, cols)) {
      values[load.value] = from.data;
    } else {
      load.load(own(load.value), cols, from.data,
                {rows, cols, from.row_stride, from.col_stride, spreads ? from.ahead : 0});
      values[load.value] = own(load.value);
    }
  }
  for (const Instruction& instruction : instructions_) {
    void* result = own(instruction.result);
    Map map = instruction.map;
    if (&instruction == &instructions_.back() && direct_store_ != kNone &&
        (!streams || streaming_last_ != nullptr)) {
      if (const Cursor& to = cursors[stores_[direct_store_].operand]; is_dense(to, rows, cols)) {
        result = to.data;
        if (streams) map = streaming_last_;
      }
    }
    map(result, values[instruction.inputs[0]], values[instruction.inputs[1]],
        values[instruction.inputs[2]], rows * cols);
    values[instruction.result] = result;
  }
  for (const Transfer& store : stores_) {
    const Cursor& to = cursors[store.operand];
    const void* lanes = values[store.value];
    if (lanes == to.data) continue;
    (streams ? store.stream : store.store)(to.data, lanes, cols,
                                           {rows, cols, to.row_stride, to.col_stride});
  }
  return kept_ == kNone ? nullptr : values[kept_];
}

}  // namespace kbay::cpu
