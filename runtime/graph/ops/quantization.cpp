// Affine quantization.
#include <kbay/nn.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "graph/gradient.hpp"

namespace kbay {

using namespace detail;

namespace {

/// A plain number stays one.
Value in_dtype(const Value& x, DType dtype) {
  return Access::number(x) != nullptr ? x : cast(x, dtype);
}

}  // namespace

Value quantize(const Value& x, const Value& scale, const Value& zero_point, DType dtype) {
  if (is_float(dtype) || dtype == DType::boolean)
    refuse("quantize: the dtype has to be an integer one, and is ", dtype);
  const Value steps = widened(round(x / scale));
  return cast(steps + in_dtype(zero_point, steps.dtype()), dtype);  // the cast saturates
}

Value dequantize(const Value& x, const Value& scale, const Value& zero_point) {
  if (is_float(x.dtype()) || !is_float(scale.dtype()))
    refuse("dequantize: needs integers and a floating scale, and got ", x.dtype(), " and ",
           scale.dtype());
  const DType whole = size_of(x.dtype()) == 1 ? DType::i32 : DType::i64;
  const DType real = compute_type(scale.dtype());
  return cast(cast(cast(x, whole) - in_dtype(zero_point, whole), real) * in_dtype(scale, real),
              scale.dtype());
}

std::vector<OpDef> detail::quantization_ops() {
  return {shorthand("quantize", 3, {{"dtype", AttributeKind::dtype}},
                    [](const Call& call) {
                      return Values{quantize(call.inputs[0], call.inputs[1], call.inputs[2],
                                             call.attributes.get<DType>("dtype"))};
                    }),
          shorthand("dequantize", 2, {{"zero_point", AttributeKind::tensor, false}},
                    [](const Call& call) {
                      return Values{dequantize(call.inputs[0], call.inputs[1],
                                               call.operand("zero_point").value_or(0))};
                    })};
}

}  // namespace kbay
