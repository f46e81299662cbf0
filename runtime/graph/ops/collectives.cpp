// Collective ops. Each treats its operands as one flat buffer, so that no separate step has to
// concatenate them first.
#include <kbay/ops.hpp>

#include "base/layout.hpp"
#include "graph/op.hpp"

namespace kbay {

using namespace detail;

namespace {

std::int64_t ranks_of(const Call& call) {
  const std::int64_t ranks = call.attributes.get<std::int64_t>("ranks");
  if (ranks < 1 || ranks > INT32_MAX) call.refuse("there cannot be ", ranks, " ranks");
  return ranks;
}

Type flat_type(const Call& call) {
  Type flat{call.type(0).dtype, {0}};
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Type part = call.type(i);
    if (part.dtype != flat.dtype)
      call.refuse("the operands need one type, and have ", flat.dtype, " and ", part.dtype);
    flat.shape[0] += element_count(part.shape);
    validate_shape(flat.shape);
  }
  return flat;
}

std::vector<Type> infer_all_gather(Call& call) {
  Type flat = flat_type(call);
  validate_shape({ranks_of(call), flat.shape[0]});
  flat.shape[0] *= ranks_of(call);
  return {flat};
}

std::vector<Type> infer_reduce_scatter(Call& call) {
  (void)call.floating(0);
  Type flat = flat_type(call);
  if (flat.shape[0] % ranks_of(call) != 0)
    call.refuse(flat.shape[0], " elements do not make ", ranks_of(call), " equal parts");
  flat.shape[0] /= ranks_of(call);
  return {flat};
}

OpDef collective(std::string_view name, decltype(OpDef::infer) infer) {
  return {.name = name,
          .max_inputs = OpDef::kAny,
          .attributes = {{"ranks", AttributeKind::integer},
                         {"tag", AttributeKind::integer, std::int64_t{0}}},
          .infer = infer,
          .flops_per_term = 0,
          .is_collective = true};
}

}  // namespace

std::vector<OpDef> detail::collective_ops() {
  return {collective("all_gather", infer_all_gather),
          collective("reduce_scatter", infer_reduce_scatter)};
}

Value all_gather(const std::vector<Value>& parts, std::int64_t ranks, std::int64_t tag) {
  return apply_one("all_gather", parts, {{"ranks", ranks}, {"tag", tag}});
}

Value reduce_scatter(const std::vector<Value>& parts, std::int64_t ranks, std::int64_t tag) {
  return apply_one("reduce_scatter", parts, {{"ranks", ranks}, {"tag", tag}});
}

}  // namespace kbay
