// argsort, which engines run; and sort and topk, which expand into argsort and gather.
#include <kbay/ops.hpp>
#include <numeric>

#include "base/dtype.hpp"
#include "graph/gradient.hpp"

namespace kbay::detail {
namespace {

constexpr std::int64_t kAllPlaces = std::numeric_limits<std::int64_t>::max();

std::vector<Type> infer_argsort(Call& call) {
  Shape shape = call.type(0).shape;
  const std::int64_t axis = call.own_axis();
  const std::int64_t count = call.attributes.get<std::int64_t>("count");
  if (count < 0) call.refuse("count is negative");
  shape[axis] = std::min(shape[axis], count);
  call.attributes.set("axis", axis);
  call.attributes.set("count", shape[axis]);
  return {{DType::i64, shape}};
}

// Finds each element's rank by counting the elements that sort before it, in quadratic time.
Values decompose_argsort(const Values& inputs, const Attributes& attributes) {
  const auto axis = attributes.get<std::int64_t>("axis");
  const std::int64_t size = inputs[0].shape()[axis];
  const std::size_t rank = inputs[0].shape().size() + 1;
  const Value own = unsqueeze(inputs[0], axis + 1);
  const Value other = unsqueeze(inputs[0], axis);
  const Value own_place = along_axis(iota(own, size), axis, rank);
  const Value other_place = along_axis(iota(own, size), axis + 1, rank);
  const auto is_less = [](const Value& a, const Value& b) {
    return (a < b) + (isnan(a) < isnan(b));
  };
  const bool descending = attributes.get<bool>("descending");
  const Value is_ahead = descending ? is_less(own, other) : is_less(other, own);
  const Value is_behind = descending ? is_less(other, own) : is_less(own, other);
  const Value ranks = sum(is_ahead + (is_behind < (other_place < own_place)), {axis + 1}, true);
  const Value wanted = along_axis(iota(own, attributes.get<std::int64_t>("count")), axis + 1, rank);
  return {sum(where(ranks == wanted, own_place, 0), {axis})};
}

Values sorted_with_indices(const Call& call, bool descending, std::int64_t count) {
  const std::int64_t axis = call.own_axis();
  const Value indices = apply_one("argsort", call.inputs,
                                  {{"axis", axis}, {"descending", descending}, {"count", count}});
  return {gather_unchecked(call.inputs[0], indices, axis), indices};
}

Values expand_sort(const Call& call) {
  return sorted_with_indices(call, call.attributes.get<bool>("descending"), kAllPlaces);
}

Values expand_topk(const Call& call) {
  const std::int64_t k = call.attributes.get<std::int64_t>("k");
  if (k < 0 || k > call.type(0).shape[call.own_axis()])
    call.refuse("k is ", k, ", and axis ", call.own_axis(), " of ", call.type(0).shape, " has ",
                call.type(0).shape[call.own_axis()], " elements");
  return sorted_with_indices(call, call.attributes.get<bool>("largest"), k);
}

}  // namespace

std::vector<OpDef> sorting_ops() {
  using enum AttributeKind;
  const AttributeDef axis{"axis", integer, std::int64_t{-1}};
  const AttributeDef descending{"descending", boolean, false};
  return {
      {.name = "argsort",
       .attributes = {axis, descending, {"count", integer, kAllPlaces}},
       .infer = infer_argsort,
       .decompose = decompose_argsort,
       .output_axis_of = same_axis_unless_scanned,
       .flops_per_term = 20,
       .autocast = Autocast::follows},
      shorthand("sort", 1, {axis, descending}, expand_sort),
      shorthand("topk", 1, {{"k", integer}, axis, {"largest", boolean, true}}, expand_topk),
  };
}

}  // namespace kbay::detail

namespace kbay {

using namespace detail;

Sorted sort(const Value& x, std::int64_t axis, bool descending) {
  const Values results = apply_all("sort", {x}, {{"axis", axis}, {"descending", descending}});
  return {results[0], results[1]};
}

Sorted topk(const Value& x, std::int64_t k, std::int64_t axis, bool largest) {
  const Values results = apply_all("topk", {x}, {{"k", k}, {"axis", axis}, {"largest", largest}});
  return {results[0], results[1]};
}

Value argsort(const Value& x, std::int64_t axis, bool descending) {
  return apply_one("argsort", {x}, {{"axis", axis}, {"descending", descending}});
}

}  // namespace kbay
