// Every op reads its inputs into dense arrays, of doubles or of 64-bit integers, and rounds once,
// as it writes its outputs.
#pragma once

#include <kbay/sdk/graph.hpp>
#include <map>
#include <string>
#include <vector>

namespace kbay::reference {

using Index = std::int64_t;
using Reals = std::vector<double>;
using Integers = std::vector<std::int64_t>;
using Wide = long double;
using Row = std::vector<Wide>;

struct Operand {
  kbay_tensor tensor;
  char* data;

  /// In row-major order. T is double or std::int64_t.
  template <class T>
  [[nodiscard]] std::vector<T> read() const;
  /// Converts as the op `cast` does.
  template <class T>
  void write(const std::vector<T>& values) const;
};

/// One node, with its attributes and buffers.
struct Call {
  std::string op;
  std::map<std::string, Integers> attributes;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::map<std::string, double> reals;  ///< the attributes that are not integers
  std::int32_t* fault = nullptr;

  /// Also sets the fault flag if the index is out of range.
  [[nodiscard]] bool is_in_range(Index index, Index limit) const {
    if (index < 0 || index >= limit) *fault = KBAY_FAULT_BAD_INDEX;
    return index >= 0 && index < limit;
  }

  [[nodiscard]] bool is_real() const { return sdk::is_float(inputs.back().tensor.dtype); }
};

/// Calls `visit(position, offset)` for each position of `shape`, in row-major order.
template <class Visit>
void for_each_offset(sdk::Sizes shape, sdk::Sizes strides, Visit visit) {
  Index count = 1;
  for (const Index size : shape) count *= size;
  Index index[KBAY_MAX_RANK] = {};
  for (Index position = 0, offset = 0; position < count; ++position) {
    visit(position, offset);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

/// c += a b, for dense matrices [m,k] and [k,n].
template <class T>
void add_product(T* c, const T* a, const T* b, Index m, Index k, Index n);

void take_log_softmax(Row& row);

bool is_pointwise(std::string_view op);
void pointwise(const Call& call);
void matmul(const Call& call);
void reduce(const Call& call);
void assemble(const Call& call);
void unscale(const Call& call);
void convolution(const Call& call);
void pooling(const Call& call);
void rows(const Call& call);
void attention(const Call& call);
void attention_grad(const Call& call);
void indexing(const Call& call);
void cumsum(const Call& call);
void argsort(const Call& call);

}  // namespace kbay::reference
