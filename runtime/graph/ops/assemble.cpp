// concat and pad.
#include <kbay/nn.hpp>
#include <utility>

#include "base/access.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"
#include "graph/promotion.hpp"

namespace kbay {

using namespace detail;

namespace {

std::vector<Type> infer_concat(Call& call) {
  const Shape first = call.type(0).shape;
  const std::size_t axis = call.axis(call.attributes.get<std::int64_t>("axis"), first);
  Type result = call.type(0);
  for (std::size_t i = 1; i < call.inputs.size(); ++i) {
    const Type part = call.type(i);
    Shape expected = first;
    if (part.shape.size() == first.size()) expected[axis] = part.shape[axis];
    if (part.shape != expected) {
      call.refuse("shape mismatch: ", first, " and ", part.shape, " differ outside axis ", axis);
    }
    result.shape[axis] += part.shape[axis];
    validate_shape(result.shape);
    result.dtype = promote(result.dtype, part.dtype);
  }
  for (std::size_t i = 0; i < call.inputs.size(); ++i) call.convert(i, result.dtype);
  call.attributes.set("axis", static_cast<std::int64_t>(axis));
  return {result};
}

// Uses `where`, because adding zero-padded parts would turn -0 into +0.
std::vector<Value> decompose_concat(const std::vector<Value>& parts, const Attributes& attributes) {
  if (parts.size() == 1) return parts;
  const std::int64_t axis = attributes.get<std::int64_t>("axis");
  const auto half = [&](auto begin, auto end) {
    return decompose_concat({begin, end}, attributes)[0];
  };
  const auto middle = parts.begin() + std::ssize(parts) / 2;
  const Value front = half(parts.begin(), middle);
  const Value back = half(middle, parts.end());

  const Shape none(front.shape().size(), 0);
  const auto room_for = [&](const Value& part) {
    Shape room = none;
    room[axis] = part.shape()[axis];
    return room;
  };
  Shape line(none.size(), 1);
  line[axis] = front.shape()[axis];
  const Value yes = broadcast(literal(Access::graph(front), true, DType::boolean), line);
  const Value in_front = pad(yes, none, room_for(back));
  const Value padded_front = pad(front, none, room_for(back));
  return {where(in_front, padded_front, pad(back, room_for(front), none))};
}

std::vector<Type> infer_pad(Call& call) {
  Type x = call.type(0);
  for (const std::string_view side : {"before", "after"}) {
    const Shape& counts = call.attributes.get<Shape>(side);
    if (counts.size() != x.shape.size()) {
      call.refuse(side, "=", counts, " needs one count for each axis of ", call.type(0).shape);
    }
    for (std::size_t axis = 0; axis < counts.size(); ++axis) {
      if (counts[axis] < 0 || __builtin_add_overflow(x.shape[axis], counts[axis], &x.shape[axis])) {
        call.refuse(side, "=", counts, " has a count that is negative or too large");
      }
    }
  }
  // Engines know only padding with zeros.
  if (call.attributes.get<std::string>("mode") == "constant" &&
      *call.attributes.find("value") == Attribute(false))
    call.attributes = {{"before", *call.attributes.find("before")},
                       {"after", *call.attributes.find("after")}};
  return {x};
}

Values expand_pad(const Call& call) {
  const Attributes& given = call.attributes;
  if (given.find("mode") == nullptr) return {};
  return {pad(call.inputs[0], given.get<Shape>("before"), given.get<Shape>("after"),
              given.get<std::string>("mode"), call.number("value"))};
}

Values concat_gradient(const Backward& at) {
  const auto axis = at.attribute<std::int64_t>("axis");
  Values parts;
  for (std::int64_t start = 0; parts.size() < at.needs.size(); start += parts.back().shape()[axis])
    parts.push_back(slice(at.dy, axis, start, start + at.shape(parts.size())[axis]));
  return parts;
}

Values pad_gradient(const Backward& at) {
  const auto before = at.attribute<Shape>("before");
  Value inner = at.dy;
  for (std::int64_t axis = 0; axis < std::ssize(before); ++axis)
    inner = slice(inner, axis, before[axis], before[axis] + at.shape()[axis]);
  return {inner};
}

}  // namespace

std::vector<OpDef> detail::assemble_ops() {
  using enum AttributeKind;
  return {
      {.name = "concat",
       .max_inputs = OpDef::kAny,
       .attributes = {{"axis", integer, std::int64_t{0}}},
       .infer = infer_concat,
       .decompose = decompose_concat,
       .output_axis_of = same_axis_unless_scanned,
       .flops_per_term = 0,
       .order = MemoryOrder::channels_as_inputs,
       .gradient = concat_gradient,
       .autocast = Autocast::follows},
      {.name = "pad",
       .attributes = {{"before", integers},
                      {"after", integers},
                      {"mode", text, std::string("constant")},
                      {"value", number, false}},
       .infer = infer_pad,
       .expand = expand_pad,
       .output_axis_of =
           [](std::size_t, std::size_t axis, const Shapes&, const Attributes& attributes) {
             const bool padded =
                 attributes.get<Shape>("before")[axis] + attributes.get<Shape>("after")[axis] > 0;
             return padded ? std::nullopt : std::optional(axis);
           },
       .flops_per_term = 0,
       .order = MemoryOrder::channels_as_inputs,
       .gradient = pad_gradient,
       .autocast = Autocast::follows},
  };
}

Value concat(const std::vector<Value>& parts, std::int64_t axis) {
  return apply_one("concat", parts, {{"axis", axis}});
}

Value concat(const Value& a, const Value& b, std::int64_t axis) {
  return concat(std::vector{a, b}, axis);
}

Value pad(const Value& x, const Shape& before, const Shape& after) {
  return apply_one("pad", {x}, {{"before", before}, {"after", after}});
}

}  // namespace kbay
