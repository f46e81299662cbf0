#pragma once

#include <ops/sequence.hpp>

#include "kernels.hpp"

namespace kbay::cpu {

/// Reads and writes rows along one axis of a tensor as contiguous f32. Offsets are in elements.
class Line {
 public:
  Line(const sdk::Graph& graph, int id, int axis, const Kernels& kernels) : id_(id) {
    if (id == sdk::kAbsent) return;
    const kbay_tensor& tensor = graph.tensor(id);
    block_ = {1, tensor.shape[axis], 0, tensor.strides[axis]};
    element_ = sdk::size_of(tensor.dtype);
    is_plain_ = tensor.dtype == KBAY_F32 && block_.col_stride == 1;
    load_ = kernels.load(tensor.dtype);
    store_ = kernels.store(tensor.dtype);
    stream_ = kernels.streaming_store(tensor.dtype);
  }

  /// Returns the row, in place or converted into `scratch`. Null for an absent tensor.
  const float* read(const kbay_run& run, Index offset, float* scratch) const {
    if (id_ == sdk::kAbsent) return nullptr;
    if (!is_plain_) load_(scratch, block_.cols, at(run, offset), block_);
    return room(run, offset, scratch);
  }

  /// The buffer to fill before `write`: the tensor itself if it is contiguous f32, else `scratch`.
  float* room(const kbay_run& run, Index offset, float* scratch) const {
    return is_plain_ ? reinterpret_cast<float*>(at(run, offset)) : scratch;
  }

  void write(const kbay_run& run, Index offset, const float* values, bool streams = false) const {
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
