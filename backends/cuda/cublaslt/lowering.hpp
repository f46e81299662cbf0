// Lowers a matmul to cuBLASLt's column-major D = epilogue(op(A) op(B) + bias), without calling it.
#pragma once

#include <codegen/loops.hpp>
#include <kbay/sdk/graph.hpp>
#include <optional>

namespace kbay::cuda::cublaslt {

using codegen::Index;

/// One of the step's tensors, with its current layout or one that an offer would request.
struct Operand {
  int id = 0;
  kbay_tensor tensor{};
};

enum class Activation { none, relu, gelu_tanh, gelu_tanh_grad };

/// result = activation(left @ right + bias)
struct Product {
  Operand left;
  Operand right;
  Operand result;
  /// With gelu_tanh_grad this is an output instead: the bias gradient, a sum over the result.
  std::optional<Operand> bias{};
  Activation activation = Activation::none;
  /// The GELU's input. gelu_tanh writes it as a second output, and gelu_tanh_grad reads it.
  std::optional<Operand> aux{};
};

/// A column-major matrix as it is stored, before op() transposes it.
struct Matrix {
  int id = 0;
  bool transposed = false;
  Index rows = 0;
  Index columns = 0;
  Index leading = 0;
  Index batch_stride = 0;
  Index alignment = 0;  ///< in bytes; holds for every column in every call
};

struct Gemm {
  Matrix a;
  Matrix b;
  Matrix d;
  Index batch = 1;
  /// Batch axes that the strided batch cannot cover, with the strides of A, B and D. Each iteration
  /// is a separate cublasLtMatmul call.
  codegen::Loops calls{};
};

/// Whether cuBLASLt can use the last two axes without a copy.
bool is_matrix(const kbay_tensor& tensor);
/// Returns nullopt if cuBLASLt cannot handle the layouts.
std::optional<Gemm> lower(const Product& product);

}  // namespace kbay::cuda::cublaslt
