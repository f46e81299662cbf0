// Factory ops, such as zeros, full and arange.
#include <kbay/ops.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"

namespace kbay::detail {
namespace {

constexpr DType kInferred{};

DType dtype_or(const Call& call, DType otherwise) {
  const DType given = call.attributes.get<DType>("dtype");
  return given == kInferred ? otherwise : given;
}

Values filled(const Call& call, const Value& number) {
  const Shape& shape = call.attributes.get<Shape>("shape");
  validate_shape(shape);
  return {broadcast(literal(call.graph, *Access::number(number), dtype_or(call, number.dtype())),
                    shape)};
}

Values expand_arange(const Call& call) {
  const bool has_end = *call.attributes.find("end") != Attribute(false);
  const Value start = has_end ? call.number("start") : Value(0);
  const Value end = call.number(has_end ? "end" : "start");
  const Value step = call.number("step");
  const auto real = [](const Value& number) {
    return std::visit([](auto plain) { return static_cast<long double>(plain); },
                      *Access::number(number));
  };
  const bool is_whole =
      !is_float(start.dtype()) && !is_float(end.dtype()) && !is_float(step.dtype());
  // The count is computed in double, as in PyTorch. The difference is taken in long double, which
  // is exact for large integers.
  const double steps =
      static_cast<double>(real(end) - real(start)) / static_cast<double>(real(step));
  if (!std::isfinite(steps)) call.refuse("needs finite bounds, and a step that is not 0");
  const auto count = static_cast<std::int64_t>(std::clamp(std::ceil(steps), 0.0, 0x1p62));
  const DType dtype = dtype_or(call, is_whole ? DType::i64 : DType::f32);

  Value values = apply(call.graph, op_named("iota"), {}, {{"size", count}})[0];
  if (!is_whole) values = cast(values, dtype == DType::f64 ? dtype : DType::f32);
  if (real(step) != 1) values = values * step;
  return {cast(real(start) == 0 ? values : values + start, dtype)};
}

}  // namespace

std::vector<OpDef> creation_ops() {
  using enum AttributeKind;
  const AttributeDef shape{"shape", integers};
  const AttributeDef type{"dtype", dtype, kInferred};
  return {
      shorthand("zeros", 0, {shape, type}, [](const Call& call) { return filled(call, 0.0); }),
      shorthand("ones", 0, {shape, type}, [](const Call& call) { return filled(call, 1.0); }),
      shorthand("full", 0, {shape, {"value", number}, type},
                [](const Call& call) { return filled(call, call.number("value")); }),
      shorthand(
          "arange", 0,
          {{"start", number}, {"end", number, false}, {"step", number, std::int64_t{1}}, type},
          expand_arange),
  };
}

}  // namespace kbay::detail

namespace kbay {

using namespace detail;

namespace {

Attribute as_attribute(std::string_view op, const Value& number) {
  if (Access::number(number) == nullptr) refuse(op, ": takes plain numbers, and not tensors");
  return std::visit([](auto plain) { return Attribute(plain); }, *Access::number(number));
}

}  // namespace

Value zeros(const Graph& graph, const Shape& shape, DType dtype) {
  return full(graph, shape, 0, dtype);
}
Value ones(const Graph& graph, const Shape& shape, DType dtype) {
  return full(graph, shape, 1, dtype);
}

Value full(const Graph& graph, const Shape& shape, const Value& value, std::optional<DType> dtype) {
  return apply(Access::data(graph), op_named("full"), {},
               {{"shape", shape},
                {"value", as_attribute("full", value)},
                {"dtype", dtype.value_or(kInferred)}})[0];
}

Value arange(const Graph& graph, const Value& start, const Value& end, const Value& step,
             std::optional<DType> dtype) {
  return apply(Access::data(graph), op_named("arange"), {},
               {{"start", as_attribute("arange", start)},
                {"end", as_attribute("arange", end)},
                {"step", as_attribute("arange", step)},
                {"dtype", dtype.value_or(kInferred)}})[0];
}

}  // namespace kbay
