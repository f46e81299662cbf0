#include "domain.hpp"

#include <ops/image.hpp>

namespace kbay::onednn {
namespace {

using Index = std::int64_t;

void require(bool holds, const char* limit) {
  if (!holds)
    throw sdk::Failure(KBAY_UNSUPPORTED, std::string("outside its tested domain: ") + limit);
}

void require_plain_tensors(const sdk::Graph& graph) {
  constexpr Index kMostBytes = (Index{1} << 31) - 1;  // oneDNN's kernels use 32-bit offsets
  const kbay_node& node = graph.node(0);
  for (const int id : {node.inputs[0], node.inputs[node.input_count - 1], node.outputs[0]}) {
    const kbay_tensor& tensor = graph.tensor(id);
    require(tensor.dtype == KBAY_F32 || tensor.dtype == KBAY_BF16,
            "the dtype has to be f32 or bf16");
    require(tensor.rank >= 1 && tensor.rank <= 4, "the rank has to be 1 to 4");
    const Index count = sdk::element_count(tensor);
    require(count > 0 && count <= kMostBytes / sdk::size_of(tensor.dtype),
            "a tensor has to have elements, and less than 2 GiB");
  }
}

/// Whether the matrices are row-major or column-major, and follow each other without gaps.
bool has_dense_matrices(const kbay_tensor& tensor, bool column_major) {
  Index expected = 1;
  for (int place = 0; place < tensor.rank; ++place) {
    const int axis = tensor.rank - 1 - (column_major && place < 2 ? 1 - place : place);
    if (tensor.shape[axis] == 1 || (place >= 2 && tensor.strides[axis] == 0)) continue;
    if (tensor.strides[axis] != expected) return false;
    expected *= tensor.shape[axis];
  }
  return true;
}

}  // namespace

void require_matmul_domain(const sdk::Graph& graph) {
  require_plain_tensors(graph);
  for (const kbay_tensor* operand : {&graph.input(0, 0), &graph.input(0, 1)})
    require(has_dense_matrices(*operand, false) || has_dense_matrices(*operand, true),
            "an operand has to be dense or transposed");
  require(has_dense_matrices(graph.output(0), false), "the result has to be dense");
  // With AMX, oneDNN reads a K remainder past the end of the row, and picks up the next row's NaN.
  require(graph.output(0).dtype == KBAY_F32 || sdk::shape(graph.input(0)).back() % 32 == 0,
          "in bf16, K has to be a multiple of 32");
}

void require_convolution_domain(const sdk::Graph& graph) {
  require_plain_tensors(graph);
  const sdk::Convolution op(graph);
  const kbay_tensor& x = graph.tensor(op.x);
  const kbay_tensor& w = graph.tensor(op.w);
  require(op.x != op.w && op.x != op.y && op.w != op.y, "the operands have to differ");
  const bool is_depthwise = op.groups == w.shape[0] && w.shape[1] == 1;
  require(op.groups == 1 || (is_depthwise && x.dtype == KBAY_F32),
          "there have to be no groups, or in f32 one for each channel");
  const Index block = x.dtype == KBAY_F32 ? 16 : 32;
  require(x.shape[1] % block == 0 && w.shape[0] % block == 0,
          "the channels have to be multiples of 16 in f32, and of 32 in bf16");
  const sdk::Window& window = op.window;
  const Index kernel = window.kernel[0];
  require(window.kernel[1] == kernel && kernel % 2 == 1 && kernel <= 7,
          "the filter has to be 1x1, 3x3, 5x5 or 7x7");
  require(window.dilation == sdk::Pair{1, 1}, "there has to be no dilation");
  require(window.stride == sdk::Pair{1, 1} || window.stride == sdk::Pair{2, 2},
          "the stride has to be 1 or 2");
  require(window.padding == sdk::Pair{0, 0} || window.padding == sdk::Pair{kernel / 2, kernel / 2},
          "the padding has to be 0 or half the filter");
  require(std::min(x.shape[2], x.shape[3]) >= kernel + window.stride[0],
          "the image has to hold the filter and one stride more");
  // With AMX, oneDNN zero-pads only one operand's rows, and picks up unrelated NaN from the other.
  require(x.dtype == KBAY_F32 || op.kind != sdk::Convolution::Kind::weight_grad,
          "a weight gradient has to be in f32");
}

void require_eltwise_domain(const sdk::Graph& graph) {
  require_plain_tensors(graph);
  // The CPU's conversion to bf16 flushes subnormals to zero, but relu must preserve them.
  require(graph.output(0).dtype == KBAY_F32, "the dtype has to be f32");
  for (const int id : {graph.node(0).inputs[0], graph.node(0).outputs[0]})
    require(sdk::has_strides(graph.tensor(id), sdk::dense_layout(graph, id)),
            "the input and the result have to be dense");
}

}  // namespace kbay::onednn
