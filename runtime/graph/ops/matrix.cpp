#include <kbay/ops.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"
#include "graph/promotion.hpp"

namespace kbay {

using namespace detail;

namespace {

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }
std::int64_t rows_of(const Shape& shape) { return shape[shape.size() - 2]; }

Shape with_matrix(Shape batch, std::int64_t rows, std::int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

/// The result shape of a matmul. A vector on the left is treated as a row, and on the right as a
/// column.
Shape product_shape(const Call& call) {
  Shape a = call.type(0).shape;
  Shape b = call.type(1).shape;
  const auto shapes = [&] { return cat(call.type(0).shape, " @ ", call.type(1).shape); };
  if (a.empty() || b.empty()) call.refuse("needs 1D+ operands, and got ", shapes());
  if (a.size() == 1) a.insert(a.begin(), 1);
  if (b.size() == 1) b.push_back(1);
  if (a.back() != rows_of(b)) {
    call.refuse("shape mismatch: ", shapes(), ": the left operand has ", a.back(),
                " columns and the right has ", rows_of(b), " rows");
  }
  std::optional<Shape> shape = broadcast_shapes(batch_of(a), batch_of(b));
  if (!shape) call.refuse("shape mismatch: ", shapes(), ": the batch dimensions do not broadcast");
  if (call.type(0).shape.size() > 1) shape->push_back(rows_of(a));
  if (call.type(1).shape.size() > 1) shape->push_back(b.back());
  return *shape;
}

std::vector<Type> infer_matmul(Call& call) {
  Shape shape = product_shape(call);
  const DType a = call.type(0).dtype;
  const DType b = call.type(1).dtype;
  if (a != compute_type(b) && a != b)
    call.refuse("type mismatch: ", a, " @ ", b, ": cast one operand to the other's type");
  if (a == DType::boolean) call.refuse("does not take bool: cast the operands");
  call.convert(1, a);  // the half_weights pass removes this cast again
  return {{a, std::move(shape)}};
}

std::vector<Type> infer_mixed_matmul(Call& call) {
  (void)call.floating(1);
  return {{call.floating(0).dtype, product_shape(call)}};
}

std::vector<Type> infer_int8_matmul(Call& call) {
  for (const Type& type : {call.type(0), call.type(1)}) {
    if (type.dtype != DType::i8 || type.shape.size() != 2)
      call.refuse("needs two matrices of i8, and got ", type.dtype, type.shape);
  }
  return {{DType::i32, product_shape(call)}};
}

// Reshapes vector operands, so that engines see only matrices.
Values expand_vectors(const Call& call) {
  Values operands = call.inputs;
  if (operands[0].shape().size() > 1 && operands[1].shape().size() > 1) return {};
  if (operands[0].shape().size() == 1) operands[0] = unsqueeze(operands[0], 0);
  if (operands[1].shape().size() == 1) operands[1] = unsqueeze(operands[1], 1);
  return {reshape(apply_one(call.op.name, operands), product_shape(call))};
}

Value as_rows(const Value& x) {
  const Shape shape = x.shape();
  return reshape(x, {element_count({shape.begin(), shape.end() - 1}), shape.back()});
}

// The right operand's gradient comes first, since it is often the last use of the left operand.
Values matmul_gradient(const Backward& at) {
  Values gradients(2);
  if (at.needs[1]) {
    const bool is_shared = at.shape(1).size() == 2;
    const Value a = is_shared ? as_rows(at.x(0)) : at.x(0);
    const Value dy = is_shared ? as_rows(at.dy) : at.dy;
    // For a transposed weight, compute the gradient in the weight's own memory layout.
    const bool is_turned =
        producer_of(Access::value(at.graph, at.node.inputs[1]), "transpose") != nullptr;
    gradients[1] = is_turned ? transpose(matmul(transpose(dy), a)) : matmul(transpose(a), dy);
  }
  if (at.needs[0]) gradients[0] = matmul(at.dy, transpose(at.x(1)));
  return gradients;
}

}  // namespace

std::vector<OpDef> detail::matrix_ops() {
  const OpDef plain{
      .name = "matmul",
      .min_inputs = 2,
      .max_inputs = 2,
      .infer = infer_matmul,
      .expand = expand_vectors,
      .operand_shape =
          [](const Shape& input, const Shape& output) {
            return with_matrix(batch_of(output), rows_of(input), input.back());
          },
      .terms = [](const Shapes& inputs, const Shape&,
                  const Attributes&) { return inputs[0].back(); },
      .output_axis_of =
          [](std::size_t input, std::size_t axis, const Shapes& inputs, const Attributes&) {
            return axis == inputs[0].size() - 1 - input ? std::nullopt : std::optional(axis);
          },
      .flops_per_term = 2,
      .rounding = Rounding::accumulated,
      .gradient = matmul_gradient,
      .autocast = Autocast::low,
      .takes_epilogue = true,
  };
  // A separate op, since plugins may rely on matmul's operands having the same dtype.
  OpDef mixed = plain;
  mixed.name = "mixed_matmul";
  mixed.infer = infer_mixed_matmul;
  mixed.decompose = [](const Values& inputs, const Attributes&) {
    return Values{matmul(inputs[0], cast(inputs[1], inputs[0].dtype()))};
  };
  mixed.gradient = nullptr;
  OpDef int8 = mixed;
  int8.name = "int8_matmul";
  int8.infer = infer_int8_matmul;
  int8.decompose = [](const Values& inputs, const Attributes&) {
    return Values{matmul(cast(inputs[0], DType::i32), cast(inputs[1], DType::i32))};
  };
  int8.autocast = Autocast::original;
  return {plain, mixed, int8};
}

Value matmul(const Value& a, const Value& b) { return apply_one("matmul", {a, b}); }

}  // namespace kbay
