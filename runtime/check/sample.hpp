// A subset of a region's results that can be computed from a subset of its inputs, such as some
// rows and columns of a matmul. It keeps the float64 reference affordable on large shapes.
#pragma once

#include <kbay/tensor.hpp>

#include "plan/region.hpp"

namespace kbay::detail {

using Indices = std::vector<std::int64_t>;

/// An element of one of a region's tensors.
struct Element {
  int tensor = 0;
  Shape position{};
};

/// Axes that correspond to each other across the region's tensors form a dimension. A sample keeps
/// only some indices of each dimension, except for dimensions along which an op combines elements
/// (such as a matmul's K), which are kept whole.
class Sample {
 public:
  /// Starts with all indices.
  explicit Sample(const Region& region);

  /// Drops indices until the sample is cheap to evaluate. Keeps both ends, and the `fault_sources`.
  void subsample(const std::vector<Element>& fault_sources);
  [[nodiscard]] int dimensions() const { return static_cast<int>(kept_.size()); }
  /// Keeps the half of a dimension that contains `element`. Returns false if it cannot be halved.
  bool halve(int dimension, const Element& element);

  [[nodiscard]] bool is_whole() const;
  /// The cost of the reference, in units of one element of a pointwise op.
  [[nodiscard]] double work() const;
  [[nodiscard]] Shape shape(int tensor) const;
  /// Maps an index in the sample to the index in the full tensor.
  [[nodiscard]] Shape position_in_whole(int tensor, Shape position) const;
  /// A dense copy of the sampled elements of `whole`, which is on the host.
  [[nodiscard]] Tensor take(int tensor, const Tensor& whole) const;

 private:
  struct Dimension {
    std::int64_t size = 1;
    bool mixed = false;
    Indices indices{};  ///< ascending; empty keeps all

    [[nodiscard]] std::int64_t count() const {
      return indices.empty() ? size : std::ssize(indices);
    }
    [[nodiscard]] std::int64_t at(std::int64_t place) const {
      return indices.empty() ? place : indices[place];
    }
  };

  const Region* region_;
  std::vector<std::vector<int>> dimension_of_;  // for each axis of each tensor
  std::vector<Dimension> kept_;
};

}  // namespace kbay::detail
