// gather_nd and scatter_nd, which index the rows of a matrix that the indexed axes are merged into.
#include <kbay/nn.hpp>

#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"

namespace kbay {

using namespace detail;

namespace {

struct IndexedRows {
  Value matrix;
  Value rows;    ///< -1 for a coordinate that is out of range
  Shape result;  ///< of the slices that the index picks
};

IndexedRows indexed_rows(std::string_view op, const Value& x, const Value& index,
                         std::int64_t batch_dims) {
  const Shape shape = x.shape();
  Shape list = index.shape();
  if (is_float(index.dtype()) || batch_dims < 0 || batch_dims >= std::ssize(list) ||
      batch_dims + list.back() > std::ssize(shape) ||
      !std::equal(list.begin(), list.begin() + batch_dims, shape.begin()))
    refuse(op, ": the index, ", TensorSpec{index.dtype(), list}, ", does not hold coordinates for ",
           shape, " after ", batch_dims, " batch axes");
  const std::int64_t depth = list.back();
  list.pop_back();
  const std::int64_t batch = element_count({list.begin(), list.begin() + batch_dims});
  const std::int64_t count = element_count({list.begin() + batch_dims, list.end()});
  const Value coordinates = reshape(cast(index, DType::i64), {batch, count, depth});
  Value rows = broadcast(reshape(iota(x, batch), {batch, 1, 1}), {batch, count, 1});
  for (std::int64_t axis = 0; axis < depth; ++axis) {
    const std::int64_t size = shape[batch_dims + axis];
    const Value own = slice(coordinates, 2, axis, axis + 1);
    rows = where((rows >= 0) * (own >= 0) * (own < size), rows * size + own, -1);
  }
  const auto rest = shape.begin() + batch_dims + depth;
  list.insert(list.end(), rest, shape.end());
  return {reshape(x, {element_count({shape.begin(), rest}), element_count({rest, shape.end()})}),
          reshape(rows, {batch * count}), list};
}

}  // namespace

Value gather_nd(const Value& x, const Value& index, std::int64_t batch_dims) {
  const auto [matrix, rows, result] = indexed_rows("gather_nd", x, index, batch_dims);
  return reshape(index_select(matrix, rows), result);
}

Value scatter_nd(const Value& x, const Value& index, const Value& values, std::string_view reduce) {
  const std::size_t rule =
      choice_of("scatter_nd", "reduce", reduce, {"none", "add", "mul", "max", "min"});
  const auto [matrix, rows, result] = indexed_rows("scatter_nd", x, index, 0);
  if (values.shape() != result)
    refuse("scatter_nd: shape mismatch: the values are ", values.shape(), ", and have to be ",
           result);
  const std::int64_t count = rows.shape()[0];
  Value slices = reshape(values, {count, matrix.shape()[1]});
  if (rule == 0) return reshape(index_copy(matrix, rows, slices), x.shape());
  if (rule == 1 && is_float(x.dtype())) return reshape(index_add(matrix, rows, slices), x.shape());

  // A segmented scan over the sorted rows leaves each total in the last of its rows, which counts.
  const auto combined = [&](const Value& a, const Value& b) {
    return apply_one(rule < 3 ? reduce : (rule == 3 ? "maximum" : "minimum"), {a, b});
  };
  const auto [sorted, order] = sort(rows);
  slices = index_select(slices, order);
  for (std::int64_t gap = 1; gap < count; gap *= 2) {
    const Value continues = unsqueeze(slice(sorted, 0, gap) == slice(sorted, 0, 0, -gap), 1);
    const Value own = slice(slices, 0, gap);
    slices = concat(slice(slices, 0, 0, gap),
                    where(continues, combined(slice(slices, 0, 0, -gap), own), own));
  }
  return reshape(index_copy(matrix, sorted, combined(index_select(matrix, sorted), slices)),
                 x.shape());
}

std::vector<OpDef> detail::index_nd_ops() {
  return {shorthand("gather_nd", 2, {{"batch_dims", AttributeKind::integer, std::int64_t{0}}},
                    [](const Call& call) {
                      return Values{gather_nd(call.inputs[0], call.inputs[1],
                                              call.attributes.get<std::int64_t>("batch_dims"))};
                    }),
          shorthand("scatter_nd", 3, {{"reduce", AttributeKind::text, std::string("none")}},
                    [](const Call& call) {
                      return Values{scatter_nd(call.inputs[0], call.inputs[1], call.inputs[2],
                                               call.attributes.get<std::string>("reduce"))};
                    })};
}

}  // namespace kbay
