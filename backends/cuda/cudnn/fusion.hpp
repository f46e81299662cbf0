// Lowers nodes to a description of a cuDNN operation graph, without calling cuDNN.
// cuDNN builds plans for some graphs that its manual rules out, so we keep our own allowlist: one
// matmul or convolution on packed tensors, pointwise ops on its result, and after a matmul an
// optional final sum.
#pragma once

#include <ops/image.hpp>
#include <optional>
#include <string>

namespace kbay::cuda::cudnn {

using Sizes = std::vector<std::int64_t>;

struct Tensor {
  enum class Kind { input, literal, output, intermediate };
  int id = 0;  ///< in the step's graph
  Kind kind = Kind::input;
  kbay_dtype dtype = 0;
  Sizes sizes{};  ///< rank 3 in a matmul graph, else 4; 1 on broadcast or reduced axes
  Sizes strides{};
  float literal = 0;
};

/// The options of attention. Its inputs are q, k, v, an optional bias, and optional query and key
/// lengths.
struct AttentionSettings {
  double scale = 1;
  bool causal_from_first = false;
  bool causal_from_last = false;
  bool has_bias = false;
  bool has_counts = false;
};

struct Operation {
  std::string op;
  std::vector<int> inputs;
  int output = 0;
  std::optional<sdk::Window> window{};  ///< set only for a convolution
  AttentionSettings attention{};
  std::vector<int> further_outputs{};  ///< the softmax statistics of attention, or dk and dv
};

struct Fusion {
  std::vector<Tensor> tensors{};
  std::vector<Operation> operations{};
  bool strict = false;   ///< f32 must not use tensor cores (TF32)
  int architecture = 0;  ///< the SM version, such as 90, which attention needs
};

/// Equal for two fusions that cuDNN could not tell apart.
std::string key_of(const Fusion& fusion);

/// The alignment in bytes that every non-virtual tensor needs.
constexpr std::int64_t kAlignment = 16;

/// Node 0, with the pointwise ops that could be fused to it.
sdk::Nodes followers(const sdk::Graph& graph);
/// The reason why node 0, a matmul, cannot start a fusion, or "" if it can.
std::string matmul_obstacle(const sdk::Graph& graph, const kbay_target& target);
/// The sets of nodes that could be fused to a matmul, the largest first.
std::vector<sdk::Nodes> fusable_sets(const sdk::Graph& graph);
/// Returns nullopt if cuDNN cannot handle a layout.
std::optional<Fusion> lower(const sdk::Graph& graph, const sdk::Nodes& nodes);

}  // namespace kbay::cuda::cudnn
