#include "lowering.hpp"

#include <climits>

namespace kbay::cuda::cublaslt {
namespace {

using codegen::Loop;
using codegen::Loops;

/// The index of each operand in Loop::strides.
enum : std::size_t { kLeft, kRight, kResult, kBias, kOperands };

constexpr Index kLongestBatch = 65535;

struct Axis {
  Index size;
  Index stride;
};

/// The leading dimension of a matrix that is contiguous along `inner`, or 0 if it is not.
Index leading(Axis inner, Axis outer) {
  if (inner.size > 1 && inner.stride != 1) return 0;
  const Index distance = outer.size == 1 ? inner.size : outer.stride;
  return distance >= inner.size && outer.size <= INT_MAX ? distance : 0;
}

/// Describes the operand as a column-major matrix, transposed if necessary, or returns nullopt.
std::optional<Matrix> matrix(const Operand& operand, Axis rows, Axis columns) {
  // Before 13.1.1, cuBLAS gives wrong results if the leading dimension in bytes overflows 32 bits.
  const auto fits = [&](Index distance) {
    return distance > 0 && distance * sdk::size_of(operand.tensor.dtype) <= INT_MAX;
  };
  if (const Index distance = leading(rows, columns); fits(distance))
    return Matrix{operand.id, false, rows.size, columns.size, distance};
  if (const Index distance = leading(columns, rows); fits(distance))
    return Matrix{operand.id, true, columns.size, rows.size, distance};
  return std::nullopt;
}

/// The product's loops, with the strides of every operand.
struct Nest {
  Loop m;
  Loop n;
  Loop k;
  Loops batch;

  explicit Nest(const Product& product) {
    const kbay_tensor& left = product.left.tensor;
    const kbay_tensor& right = product.right.tensor;
    const kbay_tensor& result = product.result.tensor;
    const auto along = [&](int axis) {
      return Loop{result.shape[axis],
                  {left.strides[axis], right.strides[axis], result.strides[axis],
                   product.bias ? product.bias->tensor.strides[axis] : 0}};
    };
    const int last = result.rank - 1;
    for (int axis = 0; axis < last - 1; ++axis) batch.push_back(along(axis));
    batch = codegen::simplified(batch, kOperands, kResult);
    m = along(last - 1);
    n = along(last);
    m.strides[kRight] = n.strides[kLeft] = 0;
    k = {left.shape[last], {left.strides[last], right.strides[last - 1], 0, 0}};
  }

  /// Many cuBLASLt kernels map the batch to a grid dimension that is limited to 65535.
  void split_long_batches() {
    for (std::size_t i = 0; i < batch.size(); ++i) {
      Index part = std::min(batch[i].size, kLongestBatch);
      while (batch[i].size % part != 0) --part;
      if (part == 1 || part == batch[i].size) continue;
      Loop outer{batch[i].size / part, batch[i].strides};
      for (Index& stride : outer.strides) stride *= part;
      batch[i].size = part;
      batch.push_back(outer);
    }
  }

  /// One tall product is faster than a batch that shares its right operand.
  void fold_batch_into_rows() {
    if (batch[0].strides[kRight] != 0) return;
    const Loops rows = codegen::simplified({batch[0], m}, kOperands, kResult);
    if (rows.size() > 1) return;
    m = rows[0];
    batch.erase(batch.begin());
  }
};

/// Lowers with the operand `first` as A, which varies along the rows of D.
std::optional<Gemm> orient(const Product& product, Nest nest, std::size_t first) {
  const std::size_t second = first == kLeft ? kRight : kLeft;
  const Loop& rows = first == kLeft ? nest.m : nest.n;
  const Loop& columns = first == kLeft ? nest.n : nest.m;
  const Operand* const operands[] = {&product.left, &product.right, &product.result};
  const auto view = [&](std::size_t operand, const Loop& down, const Loop& across) {
    return matrix(*operands[operand], {down.size, down.strides[operand]},
                  {across.size, across.strides[operand]});
  };
  const std::optional<Matrix> a = view(first, rows, nest.k);
  const std::optional<Matrix> b = view(second, nest.k, columns);
  const std::optional<Matrix> d = view(kResult, rows, columns);
  if (!a || !b || !d || d->transposed) return std::nullopt;

  // The bias must be a contiguous vector with one value per row of D.
  const auto varies = [](const Loop& loop) { return loop.size > 1 && loop.strides[kBias] != 0; };
  if (product.bias && ((rows.size > 1 && rows.strides[kBias] != 1) || varies(columns) ||
                       std::any_of(nest.batch.begin(), nest.batch.end(), varies))) {
    return std::nullopt;
  }

  // The longest eligible axis becomes the strided batch. The matrices of D must not interleave.
  nest.split_long_batches();
  Loop strided{1, std::vector<Index>(kOperands)};
  for (Loop& loop : nest.batch) {
    const bool possible = loop.size <= kLongestBatch && loop.strides[kLeft] >= 0 &&
                          loop.strides[kRight] >= 0 &&
                          loop.strides[kResult] >= d->leading * (d->columns - 1) + d->rows;
    if (possible && loop.size > strided.size) std::swap(loop, strided);
  }
  std::erase_if(nest.batch, [](const Loop& loop) { return loop.size == 1; });

  Gemm gemm{*a, *b, *d, strided.size};
  for (const Loop& loop : nest.batch)
    gemm.calls.push_back(
        {loop.size, {loop.strides[first], loop.strides[second], loop.strides[kResult]}});
  for (const auto& [made, operand] :
       {std::pair(&gemm.a, first), std::pair(&gemm.b, second), std::pair(&gemm.d, +kResult)}) {
    const kbay_tensor& tensor = operands[operand]->tensor;
    made->batch_stride = strided.strides[operand];
    Index moves = made->leading | made->batch_stride;
    for (const Loop& loop : nest.batch) moves |= loop.strides[operand];
    made->alignment = sdk::alignment_at(moves * sdk::size_of(tensor.dtype), tensor.alignment);
  }
  return gemm;
}

// The aux matrix must have the layout of D, and a bias gradient cannot be summed across a batch.
bool takes_aux(const Gemm& gemm, const Product& product) {
  const kbay_tensor& aux = product.aux->tensor;
  const kbay_tensor& result = product.result.tensor;
  for (int axis = 0; axis < aux.rank; ++axis) {
    if (aux.shape[axis] > 1 && aux.strides[axis] != result.strides[axis]) return false;
  }
  // With K of 1, cuBLAS 12.4 is reported to overrun its workspace, and no fix is listed.
  return sdk::shape(product.left.tensor).back() > 1 && gemm.batch == 1 && gemm.calls.empty() &&
         gemm.d.leading % 8 == 0 && aux.alignment >= 16;
}

}  // namespace

bool is_matrix(const kbay_tensor& tensor) {
  const auto axis = [&](int back) {
    return Axis{tensor.shape[tensor.rank - back], tensor.strides[tensor.rank - back]};
  };
  return matrix({0, tensor}, axis(2), axis(1)).has_value();
}

std::optional<Gemm> lower(const Product& product) {
  const Nest nest(product);
  if (nest.k.size == 0) return std::nullopt;
  Nest folded = nest;
  folded.fold_batch_into_rows();
  // A row-major result is the column-major product of the operands in the other order.
  for (const Nest& candidate : {folded, nest}) {
    for (const std::size_t first : {kRight, kLeft}) {
      std::optional<Gemm> gemm = orient(product, candidate, first);
      if (gemm && (!product.aux || takes_aux(*gemm, product))) return gemm;
    }
  }
  return std::nullopt;
}

}  // namespace kbay::cuda::cublaslt
