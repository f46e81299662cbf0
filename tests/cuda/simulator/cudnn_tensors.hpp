// The tensors of a cuDNN operation graph.
#pragma once

#include <array>

#include "cudnn_descriptor.hpp"

namespace simulator {

using Index = std::int64_t;
using Place = std::array<Index, 4>;

/// A rank-3 tensor gets a leading axis of size 1.
struct Tensor {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  Place sizes{1, 1, 1, 1};
  Place strides{};
  void* memory = nullptr;
  std::shared_ptr<std::vector<double>> own;  // storage for a virtual or pass-by-value tensor

  /// An axis of size 1 is broadcast, or reduced.
  [[nodiscard]] double read(const Place& place) const;
  void write(const Place& place, double value) const;

  template <class Visit>
  void for_each(Visit visit) const {
    for (Index i = 0; i < sizes[0] * sizes[1] * sizes[2] * sizes[3]; ++i)
      visit(Place{i / sizes[3] / sizes[2] / sizes[1], i / sizes[3] / sizes[2] % sizes[1],
                  i / sizes[3] % sizes[2], i % sizes[3]});
  }
};

class Tensors {
 public:
  explicit Tensors(const Descriptor& pack);

  Tensor operator()(const Descriptor& described);

  Index bytes_in_memory = 0;  ///< of the tensors that have been looked up

 private:
  std::map<Index, void*> pointers_;
  std::map<Index, Tensor> known_;
};

}  // namespace simulator
