#pragma once

#include <ops/sequence.hpp>

#include "loops.hpp"

namespace kbay::cpu {

/// The loops over the rows of a RowOp or a RowGradient, with the strides of its `strides_along`.
template <class Op>
std::vector<Loop> loops_over_rows(const sdk::Graph& graph, const Op& op) {
  const kbay_tensor& x = graph.tensor(op.x);
  std::vector<Loop> loops;
  for (int axis = 0; axis < x.rank; ++axis) {
    if (axis != op.axis) loops.push_back({x.shape[axis], op.strides_along(graph, axis)});
  }
  return merged(loops);
}

/// Reads and writes rows along one axis of a tensor as contiguous T, its compute type. Offsets are
/// in elements.
template <class T>
class Line {
 public:
  Line(const sdk::Graph& graph, int id, int axis, const Kernels& kernels) : id_(id) {
    if (id == sdk::kAbsent) return;
    const kbay_tensor& tensor = graph.tensor(id);
    block_ = {1, tensor.shape[axis], 0, tensor.strides[axis]};
    element_ = sdk::size_of(tensor.dtype);
    is_plain_ = element_ == sizeof(T) && block_.col_stride == 1;
    load_ = kernels.load(tensor.dtype);
    store_ = kernels.store(tensor.dtype);
    stream_ = kernels.streaming_store(tensor.dtype);
  }

  /// Returns the row, in place or converted into `scratch`. Null for an absent tensor.
  const T* read(const kbay_run& run, Index offset, T* scratch) const {
    if (id_ == sdk::kAbsent) return nullptr;
    if (!is_plain_) load_(scratch, block_.cols, at(run, offset), block_);
    return room(run, offset, scratch);
  }

  /// The buffer to fill before `write`: the tensor itself if it is contiguous T, else `scratch`.
  T* room(const kbay_run& run, Index offset, T* scratch) const {
    return is_plain_ ? reinterpret_cast<T*>(at(run, offset)) : scratch;
  }

  void write(const kbay_run& run, Index offset, const T* values, bool streams = false) const {
    if (!is_plain_) (streams ? stream_ : store_)(at(run, offset), values, block_.cols, block_);
  }

  [[nodiscard]] bool is_plain() const { return is_plain_; }

  /// Hints that spread the prefetch of the row at `offset` over `vectors` vector iterations.
  [[nodiscard]] MemoryHints fetching(const kbay_run& run, Index offset, Index vectors) const {
    return {reinterpret_cast<std::uintptr_t>(at(run, offset)),
            block_.col_stride != 1 ? 0 : ceil_div(block_.cols * element_, vectors)};
  }

 private:
  [[nodiscard]] char* at(const kbay_run& run, Index offset) const {
    return sdk::address(run.buffers[id_]) + offset * element_;
  }

  int id_;
  Block block_{};
  Index element_ = 0;
  bool is_plain_ = false;
  Load load_ = nullptr;
  Store store_ = nullptr;
  Store stream_ = nullptr;
};

}  // namespace kbay::cpu
