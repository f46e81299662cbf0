// Parses attention, indexing and row-wise nodes into structs.
#pragma once

#include <kbay/sdk/engine.hpp>
#include <ops/loops.hpp>

namespace kbay::sdk {

constexpr int kAbsent = -1;

/// An attention or attention_grad node.
struct Attention {
  int dy = kAbsent;
  int q;
  int k;
  int v;
  int mask = kAbsent;
  int length = kAbsent;
  int result;
  bool causal;
  double scale;

  static bool is_at(const Graph& graph, int node) {
    return graph.matches(node, {"attention"}, {"mask", "causal", "scale", "length"});
  }

  static bool is_gradient_at(const Graph& graph, int node) {
    return graph.matches(node, {"attention_grad"}, {"mask", "causal", "scale", "length"});
  }

  /// Whether it is one of the two ops that pass the log-sum-exp on. They decode like the others.
  static bool has_lse_at(const Graph& graph, int node) {
    return graph.matches(node, {"attention_with_lse", "attention_grad_from_lse"},
                         {"mask", "causal", "scale", "length"});
  }

  explicit Attention(const Graph& graph, int node = 0)
      : Attention(graph.node(node), graph.op(node).starts_with("attention_grad") ? 1 : 0) {}

  [[nodiscard]] double flops(const Graph& graph) const {
    const auto keys = static_cast<double>(graph.tensor(k).shape[2]);
    const auto queries = static_cast<double>(graph.tensor(q).shape[2]);
    const double seen = causal ? std::max(keys - queries / 2, keys / 2) : keys;
    const int like_result = dy == kAbsent ? result : dy;
    return (dy == kAbsent ? 2 : 5) * seen *
           static_cast<double>(element_count(graph.tensor(q)) +
                               element_count(graph.tensor(like_result)));
  }

 private:
  Attention(const kbay_node& node, int first)
      : dy(first > 0 ? node.inputs[0] : kAbsent),
        q(node.inputs[first]),
        k(node.inputs[first + 1]),
        v(node.inputs[first + 2]),
        result(node.outputs[0]),
        causal(attribute(node, "causal")[0] != 0),
        scale(real_attribute(node, "scale")) {
    if (attribute(node, "mask")[0] != 0) mask = node.inputs[first + 3];
    if (attribute(node, "length")[0] != 0) length = inputs(node).back();
  }
};

/// Softmax, a norm or cross-entropy: an op that makes a few passes over each row of x.
struct RowOp {
  enum class Kind { softmax, log_softmax, cross_entropy, layer_norm, rms_norm };
  Kind kind = Kind::softmax;
  int axis;
  int x;
  int result;
  int scale = kAbsent;
  int bias = kAbsent;
  int ids = kAbsent;
  double eps;
  std::int64_t ignore_index = 0;

  static bool is_at(const Graph& graph, int node) {
    return graph.matches(node,
                         {"softmax", "log_softmax", "cross_entropy", "layer_norm", "rms_norm"},
                         {"axis", "bias", "eps", "ignore_index", "reduce"});
  }

  /// The nodes to fuse: node 0, plus a cast to f16 or bf16 if that is the only use of its f32
  /// result.
  static Nodes with_cast(const Graph& graph) {
    for (int node = 1; node < graph.node_count() && graph.op(0) != "cross_entropy"; ++node) {
      if (graph.matches(node, {"cast"}, {"dtype"}) && graph.input(node).producer == 0 &&
          graph.output(0).dtype == KBAY_F32 && is_half(graph.output(node).dtype) &&
          !leaves(graph, {0, node}, graph.node(0).outputs[0]))
        return {0, node};
    }
    return {0};
  }

  explicit RowOp(const Graph& graph)
      : axis(graph.input(0).rank - 1),
        x(graph.node(0).inputs[0]),
        result(graph.node(with_cast(graph).back()).outputs[0]),
        eps(real_attribute(graph.node(0), "eps")) {
    const kbay_node& node = graph.node(0);
    if (graph.op(0).ends_with("norm")) {
      kind = graph.op(0) == "rms_norm" ? Kind::rms_norm : Kind::layer_norm;
      scale = node.inputs[1];
      if (node.input_count > 2) bias = node.inputs[2];
      return;
    }
    axis = static_cast<int>(attribute(node, "axis")[0]);
    if (graph.op(0) == "log_softmax") kind = Kind::log_softmax;
    if (graph.op(0) != "cross_entropy") return;
    kind = Kind::cross_entropy;
    ids = node.inputs[1];
    ignore_index = attribute(node, "ignore_index")[0];
  }

  /// The strides of x, the result and the ids along an axis of x. A missing tensor or axis gives 0.
  [[nodiscard]] std::vector<std::int64_t> strides_along(const Graph& graph, int along) const {
    const std::int64_t own = graph.tensor(x).strides[along];
    if (ids == kAbsent) return {own, graph.tensor(result).strides[along], 0};
    if (along == axis) return {own, 0, 0};
    const int rest = along > axis ? along - 1 : along;
    return {own, graph.tensor(result).strides[rest], graph.tensor(ids).strides[rest]};
  }
};

/// The gradient of a norm or of cross-entropy.
struct RowGradient {
  RowOp::Kind kind = RowOp::Kind::cross_entropy;
  int axis;
  int dy;  ///< for cross-entropy, one value per row
  int x;
  int dx;
  int scale = kAbsent;
  int terms = kAbsent;  ///< per-element terms that sum to the scale's gradient
  int ids = kAbsent;
  double eps;
  std::int64_t ignore_index = 0;

  static bool is_at(const Graph& graph, int node) {
    return graph.matches(node, {"layer_norm_grad", "rms_norm_grad", "cross_entropy_grad"},
                         {"axis", "eps", "ignore_index"});
  }

  explicit RowGradient(const Graph& graph)
      : axis(graph.output(0).rank - 1),
        dy(graph.node(0).inputs[0]),
        x(graph.node(0).inputs[1]),
        dx(graph.node(0).outputs[0]),
        eps(real_attribute(graph.node(0), "eps")) {
    const kbay_node& node = graph.node(0);
    if (graph.op(0) == "cross_entropy_grad") {
      axis = static_cast<int>(attribute(node, "axis")[0]);
      ids = node.inputs[2];
      ignore_index = attribute(node, "ignore_index")[0];
    } else {
      kind = graph.op(0) == "rms_norm_grad" ? RowOp::Kind::rms_norm : RowOp::Kind::layer_norm;
      scale = node.inputs[2];
      terms = node.outputs[1];
    }
  }

  /// The strides of x, dy, dx, and the terms or the ids, along an axis of x.
  [[nodiscard]] std::vector<std::int64_t> strides_along(const Graph& graph, int along) const {
    std::vector<std::int64_t> found;
    for (const int id : {x, dy, dx, ids == kAbsent ? terms : ids}) {
      const kbay_tensor& tensor = graph.tensor(id);
      const bool has_rows = tensor.rank == graph.tensor(x).rank;
      found.push_back(!has_rows && along == axis
                          ? 0
                          : tensor.strides[!has_rows && along > axis ? along - 1 : along]);
    }
    return found;
  }
};

inline bool is_cumsum(const Graph& graph, int node) {
  return graph.matches(node, {"cumsum"}, {"axis"});
}

inline bool is_argsort(const Graph& graph, int node) {
  return graph.matches(node, {"argsort"}, {"axis", "descending", "count"});
}

/// The loops over every axis but `axis`, with the strides of node 0's input and then its result.
inline std::vector<Loop> loops_across(const Graph& graph, std::int64_t axis) {
  std::vector<Loop> loops;
  for (int other = 0; other < graph.input(0).rank; ++other) {
    if (other != axis)
      loops.push_back({graph.input(0).shape[other],
                       {graph.input(0).strides[other], graph.output(0).strides[other]}});
  }
  return merged(loops);
}

inline bool is_indexing(const Graph& graph, int node) {
  return graph.matches(node, {"index_select", "index_copy", "index_add"}, {"axis"});
}

/// Offers node 0 if it is an indexing op. In place, index_copy and index_add touch only the indexed
/// slices.
inline void offer_indexing(const Proposal& proposal, std::uint32_t notes = 0) {
  const Graph& graph = proposal.graph;
  if (!is_indexing(graph, 0))
    return proposal.decline("it runs index_select, index_copy and index_add");
  const kbay_device_info& device = *proposal.target.device;
  const kbay_tensor& result = graph.output(0);
  // A source with the result's shape could alias the result, so that case is not run in place.
  const bool in_place = graph.op(0) != "index_select" && !same_shape(graph.input(0, 2), result);
  proposal.offer({.seconds = copy_seconds(result, device),
                  .notes = notes | KBAY_NOTE_MAY_FAULT | (in_place ? KBAY_NOTE_IN_PLACE : 0)});
}

}  // namespace kbay::sdk
