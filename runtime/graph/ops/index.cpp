// Ops that take a tensor of indices.
#include <kbay/ops.hpp>

#include "base/access.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"

namespace kbay {

using namespace detail;

namespace {

constexpr std::int64_t kLongestIota = std::int64_t{1} << 27;

std::size_t indexed_axis(const Attributes& attributes) {
  return attributes.get<std::int64_t>("axis");
}

std::vector<Type> infer_iota(Call& call) {
  const std::int64_t size = call.attributes.get<std::int64_t>("size");
  if (size > kLongestIota)
    fail(ErrorCode::limit, "iota: ", size, " is past the limit of 2^27 positions");
  return {{DType::i64, {size}}};
}

std::vector<Type> infer_select(Call& call) {
  Type x = call.type(0);
  const std::size_t axis = call.axis(call.attributes.get<std::int64_t>("axis"), x.shape);
  call.attributes.set("axis", static_cast<std::int64_t>(axis));
  call.convert_indices(1, "the index");
  if (call.type(1).shape.empty()) call.inputs[1] = reshape(call.inputs[1], {1});
  const Shape index = call.type(1).shape;
  if (index.size() != 1) call.refuse("the index has to be a list, and is ", index);
  if (x.shape[axis] == 0 && index[0] > 0)
    call.refuse("axis ", axis, " of ", x.shape, " has no elements");
  x.shape[axis] = index[0];
  return {x};
}

/// The Type that the values must have in an index_copy with a batched (rank-2) index.
Type infer_batched_slices(Call& call) {
  Type x = call.type(0);
  const std::int64_t axis = call.own_axis();
  call.attributes.set("axis", axis);
  call.convert_indices(1, "the index");
  const Shape index = call.type(1).shape;
  if (axis == 0 || index[0] != x.shape[0])
    call.refuse("an index of ", index, " needs a row for each index of the first axis of ", x.shape,
                ", and another axis to copy along");
  x.shape[axis] = index[1];
  return x;
}

std::vector<Type> infer_copy(Call& call) {
  const bool is_batched = call.op.name == "index_copy" && call.type(1).shape.size() == 2;
  const Type slices = is_batched ? infer_batched_slices(call) : infer_select(call)[0];
  const Type values = call.type(2);
  if (values.shape != slices.shape)
    call.refuse("shape mismatch: the values are ", values.shape,
                ", and the slices that they replace are ", slices.shape);
  if (values.dtype != slices.dtype)
    call.refuse("type mismatch: ", values.dtype, " into ", slices.dtype, ": cast the values");
  return {call.type(0)};
}

std::vector<Value> decompose_copy(const std::vector<Value>& inputs, const Attributes& attributes) {
  const Value& x = inputs[0];
  const std::int64_t count = inputs[1].shape()[0];
  if (count == 0) return {x};
  const std::size_t axis = indexed_axis(attributes);
  const std::int64_t size = x.shape()[axis];
  const Value hits = reshape(iota(x, size), {size, 1}) == checked_indices(inputs[1], size);
  const Value source = max(where(hits, iota(x, count), -1), {1});
  const Value fetched =
      index_select(inputs[2], maximum(source, 0), static_cast<std::int64_t>(axis));
  return {where(along_axis(source >= 0, axis, x.shape().size()), fetched, x)};
}

std::vector<Type> infer_add(Call& call) {
  (void)call.floating(0);
  return infer_copy(call);
}

Values select_gradient(const Backward& at) {
  return {
      index_add(zeros_like(at.dy, at.shape()), at.x(1), at.dy, at.attribute<std::int64_t>("axis"))};
}

Values add_gradient(const Backward& at) {
  return {at.dy, {}, index_select(at.dy, at.x(1), at.attribute<std::int64_t>("axis"))};
}

Values copy_gradient(const Backward& at) {
  const auto axis = at.attribute<std::int64_t>("axis");
  const Value index = at.x(1);
  const Value own = iota(index, index.shape()[0]);
  const Value writers = index_copy(zeros_like(index, {at.shape()[axis]}), index, own);
  const Value counts = along_axis(index_select(writers, index) == own, axis, at.shape().size());
  return {index_copy(at.dy, index, zeros_like(at.dy, at.shape(2)), axis),
          {},
          where(counts, index_select(at.dy, index, axis), 0)};
}

std::optional<std::size_t> carries_other_axes(std::size_t input, std::size_t along, const Shapes&,
                                              const Attributes& attributes) {
  return input == 1 || along == indexed_axis(attributes) ? std::nullopt : std::optional(along);
}

std::vector<Type> infer_weighted_select(Call& call) {
  Type x = call.floating(0);
  const std::int64_t axis = call.own_axis();
  call.attributes.set("axis", axis);
  call.convert_indices(1, "the index");
  const Shape table = call.type(1).shape;
  if (table.size() != 2 || table[0] == 0 || call.type(2) != Type{x.dtype, table})
    call.refuse("needs an index of [taps,n] with some taps, and as many weights of ", x.dtype,
                ", and got ", table, " and ", TensorSpec{call.type(2).dtype, call.type(2).shape});
  if (x.shape[axis] == 0 && table[1] > 0)
    call.refuse("axis ", axis, " of ", x.shape, " has no elements");
  x.shape[axis] = table[1];
  return {x};
}

Values decompose_weighted_select(const Values& inputs, const Attributes& attributes) {
  constexpr std::int64_t kMostUnrolledTaps = 4;
  const Value x = widened(inputs[0]);
  const Value weights = widened(inputs[2]);
  const auto axis = attributes.get<std::int64_t>("axis");
  const std::int64_t taps = weights.shape()[0];
  const std::int64_t count = weights.shape()[1];
  Shape shape = x.shape();
  if (taps <= kMostUnrolledTaps || shape.size() == kMaxRank) {
    Value total;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const auto row = [&](const Value& table) {
        return squeeze(slice(table, 0, tap, tap + 1), {0});
      };
      const Value term =
          index_select(x, row(inputs[1]), axis) * along_axis(row(weights), axis, shape.size());
      total = tap == 0 ? term : total + term;
    }
    return {cast(total, inputs[0].dtype())};
  }
  Shape spread(shape.size() - axis + 1, 1);
  spread[0] = taps;
  spread[1] = shape[axis] = count;
  shape.insert(shape.begin() + axis, taps);
  const Value samples = index_select(x, reshape(inputs[1], {taps * count}), axis);
  return {cast(sum(reshape(samples, shape) * reshape(weights, spread), {axis}), inputs[0].dtype())};
}

std::vector<Type> infer_embedding(Call& call) {
  const Type table = call.type(0);
  if (table.shape.size() != 2 || table.shape[0] == 0)
    call.refuse("the table has to be a matrix with some rows, and is ", table.shape);
  call.convert_indices(1, "ids");
  Shape shape = call.type(1).shape;
  shape.push_back(table.shape[1]);
  return {{table.dtype, shape}};
}

std::vector<Value> expand_embedding(const Call& call) {
  Shape shape = call.type(1).shape;
  const Value rows = index_select(call.inputs[0], reshape(call.inputs[1], {element_count(shape)}));
  shape.push_back(rows.shape()[1]);
  return {reshape(rows, shape)};
}

std::optional<IndexInput> indices(const Shapes& inputs, const Attributes& attributes) {
  return IndexInput{1, inputs[0][indexed_axis(attributes)]};
}

}  // namespace

std::vector<OpDef> detail::index_ops() {
  const AttributeDef axis{"axis", AttributeKind::integer, std::int64_t{0}};
  return {
      {.name = "iota",
       .kind = OpKind::literal,
       .min_inputs = 0,
       .max_inputs = 0,
       .attributes = {{"size", AttributeKind::integer}},
       .infer = infer_iota},
      {.name = "index_select",
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {axis},
       .infer = infer_select,
       .output_axis_of =
           [](std::size_t input, std::size_t along, const Shapes&, const Attributes& attributes) {
             if (input == 1) return std::optional(indexed_axis(attributes));
             return along == indexed_axis(attributes) ? std::nullopt : std::optional(along);
           },
       .indices = indices,
       .flops_per_term = 0,
       .order = MemoryOrder::channels_as_inputs,
       .gradient = select_gradient,
       .autocast = Autocast::follows},
      {.name = "index_add",
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = {axis},
       .infer = infer_add,
       .terms = [](const Shapes& inputs, const Shape&,
                   const Attributes&) { return inputs[1][0] + 1; },
       .output_axis_of = carries_other_axes,
       .indices = indices,
       .flops_per_term = 0,
       .rounding = Rounding::accumulated,
       .order = MemoryOrder::channels_as_inputs,
       .gradient = add_gradient},
      {.name = "index_copy",
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = {axis},
       .infer = infer_copy,
       .expand =
           [](const Call& call) {
             return call.type(1).shape.size() == 2 ? Values{batched_index_copy(call)} : Values();
           },
       .decompose = decompose_copy,
       .output_axis_of = carries_other_axes,
       .indices = indices,
       .flops_per_term = 0,
       .gradient = copy_gradient},
      {.name = "weighted_select",
       .min_inputs = 3,
       .max_inputs = 3,
       .attributes = {axis},
       .infer = infer_weighted_select,
       .decompose = decompose_weighted_select,
       .terms = [](const Shapes& inputs, const Shape&, const Attributes&) { return inputs[1][0]; },
       .output_axis_of =
           [](std::size_t input, std::size_t along, const Shapes&, const Attributes& attributes) {
             return input > 0 || along == indexed_axis(attributes) ? std::nullopt
                                                                   : std::optional(along);
           },
       .indices = indices,
       .flops_per_term = 2,
       .rounding = Rounding::as_decomposed,
       .order = MemoryOrder::channels_as_inputs},
      {.name = "embedding",
       .min_inputs = 2,
       .max_inputs = 2,
       .infer = infer_embedding,
       .expand = expand_embedding},
  };
}

Value detail::iota(const Value& sibling, std::int64_t size) {
  return apply(Access::graph(sibling), op_named("iota"), {}, {{"size", size}}).front();
}

Value detail::checked_indices(const Value& indices, std::int64_t limit) {
  const Value list = reshape(indices, {element_count(indices.shape())});
  return reshape(index_select(iota(indices, limit), list), indices.shape());
}

Value embedding(const Value& table, const Value& ids) {
  return apply_one("embedding", {table, ids});
}

Value index_select(const Value& x, const Value& index, std::int64_t axis) {
  return apply_one("index_select", {x, index}, {{"axis", axis}});
}

Value index_add(const Value& x, const Value& index, const Value& values, std::int64_t axis) {
  return apply_one("index_add", {x, index, values}, {{"axis", axis}});
}

Value index_copy(const Value& x, const Value& index, const Value& values, std::int64_t axis) {
  return apply_one("index_copy", {x, index, values}, {{"axis", axis}});
}

}  // namespace kbay
