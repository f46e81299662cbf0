// onednn/convolution: forward with a bias and a residual, and both gradients.
#include <ops/image.hpp>

#include "domain.hpp"
#include "primitive.hpp"

namespace kbay::onednn {
namespace {

using Kind = sdk::Convolution::Kind;
using Description = dnnl::memory::desc;
using Sizes = dnnl::memory::dims;

/// Describes an image as NHWC, the layout for which oneDNN has direct kernels, and requests it.
Description image(const sdk::Graph& graph, int id, Lowered& lowered) {
  const kbay_tensor& tensor = graph.tensor(id);
  if (const sdk::Layout wanted = sdk::channels_last(graph, id); !sdk::has_strides(tensor, wanted))
    lowered.layouts.push_back(wanted);
  return {Sizes(tensor.shape, tensor.shape + 4), type_of(tensor), dnnl::memory::format_tag::nhwc};
}

/// Describes the weights, with a separate leading axis for the groups if there are several.
Description weights(const kbay_tensor& tensor, std::int64_t groups) {
  Description plain = layout_of(tensor);
  Sizes sizes = plain.get_dims();
  if (!std::equal(sizes.begin(), sizes.end(), tensor.shape))
    decline("it takes no weights that repeat");
  if (groups == 1) return plain;
  Sizes strides = plain.get_strides();
  sizes[0] /= groups;
  strides.insert(strides.begin(), sizes[0] * strides[0]);
  sizes.insert(sizes.begin(), groups);
  return {sizes, plain.get_data_type(), strides};
}

Description in_any_layout(const Description& plain) {
  return {plain.get_dims(), plain.get_data_type(), dnnl::memory::format_tag::any};
}

bool is_bias(const kbay_tensor& tensor) {
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != (axis == 1 ? 1 : 0)) return false;
  }
  return true;
}

/// Fuses the following bias and residual adds, and returns the bias's descriptor if there is one.
Description fuse(const sdk::Graph& graph, Lowered& lowered, dnnl::primitive_attr& options) {
  Description bias;
  dnnl::post_ops epilogue;
  for (int next = sole_follower(graph, lowered.nodes); next >= 0 && graph.matches(next, {"add"});
       next = sole_follower(graph, lowered.nodes)) {
    const int other = graph.node(next).inputs[graph.input(next).producer >= 0 ? 1 : 0];
    const kbay_tensor& term = graph.tensor(other);
    if (term.dtype != graph.output(0).dtype || other == graph.node(0).inputs[1]) break;
    if (is_bias(term) && bias.is_zero() && other != graph.node(0).inputs[0]) {
      bias = {{term.shape[1]}, type_of(term), dnnl::memory::format_tag::x};
      lowered.arguments.push_back({DNNL_ARG_BIAS, other, bias});
    } else if (epilogue.len() == 0 && sdk::has_strides(term, sdk::channels_last(graph, other))) {
      lowered.arguments.push_back({DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1, other,
                                   image(graph, other, lowered)});
      epilogue.append_binary(dnnl::algorithm::binary_add, lowered.arguments.back().layout);
    } else {
      break;
    }
    lowered.nodes.push_back(next);
  }
  options.set_post_ops(epilogue);
  return bias;
}

Lowered lower(const sdk::Graph& graph) {
  const sdk::Convolution op(graph);
  const sdk::Window& window = op.window;
  const Sizes stride(window.stride.begin(), window.stride.end());
  const Sizes gaps{window.dilation[0] - 1, window.dilation[1] - 1};
  const Sizes padding(window.padding.begin(), window.padding.end());
  constexpr dnnl::algorithm kDirect = dnnl::algorithm::convolution_direct;

  Lowered lowered;
  dnnl::primitive_attr options = attributes();
  const Description bias = op.kind == Kind::forward ? fuse(graph, lowered, options) : Description();
  const int result = op.kind == Kind::forward ? graph.node(lowered.nodes.back()).outputs[0] : op.y;
  const Description x = image(graph, op.x, lowered);
  const Description y = image(graph, result, lowered);
  const Description w = weights(graph.tensor(op.w), op.groups);
  const auto add = [&](int x_name, int w_name, int y_name, const Description& wanted) {
    lowered.arguments.insert(lowered.arguments.end(),
                             {{x_name, op.x, x}, {w_name, op.w, w, wanted}, {y_name, result, y}});
  };

  const dnnl::convolution_forward::primitive_desc forward(
      cpu_engine(),
      op.kind == Kind::forward ? dnnl::prop_kind::forward_inference
                               : dnnl::prop_kind::forward_training,
      kDirect, x, in_any_layout(w), bias, y, stride, gaps, padding, padding, options);
  if (op.kind == Kind::forward) {
    add(DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, forward.weights_desc());
    lowered.description = forward;
  } else if (op.kind == Kind::input_grad) {
    const dnnl::convolution_backward_data::primitive_desc backward(
        cpu_engine(), kDirect, x, in_any_layout(w), y, stride, gaps, padding, padding, forward,
        options);
    add(DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST, backward.weights_desc());
    lowered.description = backward;
  } else {
    const dnnl::convolution_backward_weights::primitive_desc backward(
        cpu_engine(), kDirect, x, in_any_layout(w), y, stride, gaps, padding, padding, forward,
        options);
    add(DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST, backward.diff_weights_desc());
    lowered.description = backward;
  }
  return lowered;
}

void propose_convolution(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!sdk::Convolution::is_at(graph, 0)) return proposal.decline("it runs convolution");
  propose(proposal, require_convolution_domain, lower, sdk::Convolution(graph).flops(graph), true);
}

}  // namespace

const sdk::Engine kConvolution{"convolution", propose_convolution,
                               [](const kbay_step& step) { return build(step, lower); }};

}  // namespace kbay::onednn
