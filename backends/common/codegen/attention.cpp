// Attention in one launch and its gradient in three. In decoding, that launch also writes the new
// key and value into their caches.
#include <fmt/format.h>

#include <array>
#include <bit>
#include <ops/sequence.hpp>

#include "engines.hpp"
#include "formulas.hpp"
#include "lower_chain.hpp"
#include "texts.hpp"

namespace kbay::codegen {
namespace {

using sdk::kAbsent;

constexpr Index kTile = 64;
constexpr Index kFewQueries = 4;
constexpr Index kMostKeysForOneBlock = 8192;  // bounds the rounding error of a thread's sums
constexpr Index kStatisticsBytes = 12;

/// Must match kernels/attention.inc.
enum class Task { forward, statistics, query_gradient, key_gradients };

bool has_few_queries(const sdk::Graph& graph, const sdk::Attention& op) {
  return op.dy == kAbsent && graph.tensor(op.q).shape[2] <= kFewQueries &&
         graph.tensor(op.k).shape[2] <= kMostKeysForOneBlock;
}

/// Whether `cache` is the result of an index_copy of one row, from the step's inputs.
bool is_updated_cache(const sdk::Graph& graph, int cache) {
  const int node = graph.tensor(cache).producer;
  const auto is_given = [&](int id) { return graph.tensor(id).producer < 0; };
  return node >= 0 && graph.matches(node, {"index_copy"}, {"axis"}) &&
         sdk::attribute(graph.node(node), "axis")[0] == 2 && graph.input(node, 1).shape[0] == 1 &&
         graph.tensor(cache).shape[2] > 1 && sdk::escapes(graph.tensor(cache)) &&
         std::ranges::all_of(sdk::inputs(graph.node(node)), is_given);
}

/// Node 0 if it is attention or its gradient; or two updates of caches, and the attention to them.
sdk::Nodes find_nodes(const sdk::Graph& graph) {
  if (sdk::Attention::is_at(graph, 0) || sdk::Attention::is_gradient_at(graph, 0)) return {0};
  for (int node = 2; node < graph.node_count(); ++node) {
    if (!sdk::Attention::is_at(graph, node)) continue;
    const sdk::Attention op(graph, node);
    sdk::Nodes nodes{graph.tensor(op.k).producer, graph.tensor(op.v).producer, node};
    std::ranges::sort(nodes);
    const auto is_produced = [&](int id) { return graph.tensor(id).producer >= 0; };
    if (nodes[0] == 0 && op.k != op.v && has_few_queries(graph, op) &&
        graph.tensor(op.q).shape[2] == 1 && is_updated_cache(graph, op.k) &&
        is_updated_cache(graph, op.v) &&
        std::ranges::count_if(sdk::inputs(graph.node(node)), is_produced) == 2)
      return nodes;
  }
  return {};
}

class Lowering {
 public:
  explicit Lowering(const sdk::Graph& graph)
      : graph_(graph),
        node_(graph.node(graph.node_count() - 1)),
        op_(graph, graph.node_count() - 1),
        q_(graph.tensor(op_.q)),
        k_(graph.tensor(op_.k)),
        v_(graph.tensor(op_.v)) {}

  [[nodiscard]] Program program() const {
    if (has_few_queries(graph_, op_)) return for_few_queries();
    if (op_.dy == kAbsent) return {{tiled(Task::forward, op_.result)}};
    return {{tiled(Task::statistics, kAbsent), tiled(Task::query_gradient, node_.outputs[0]),
             tiled(Task::key_gradients, node_.outputs[1])},
            q_.shape[0] * q_.shape[1] * q_.shape[2] * kStatisticsBytes};
  }

 private:
  [[nodiscard]] Index widest() const { return std::max(q_.shape[3], v_.shape[3]); }

  [[nodiscard]] std::string mask_functions() const {
    const kbay_dtype dtype = op_.mask == kAbsent ? KBAY_BOOL : graph_.tensor(op_.mask).dtype;
    const std::string entry = fmt::format("from_{0}(load_bits(mask + at * {1}, {1}))",
                                          name_of(dtype), sdk::size_of(dtype));
    return fmt::format(
        "INLINE bool is_shown(GLOBAL char* mask, i64 at) {{ return {}; }}\n"
        "INLINE f32 biased(f32 score, GLOBAL char* mask, i64 at) {{ return score{}; }}\n",
        op_.mask != kAbsent && dtype == KBAY_BOOL ? entry : "true",
        dtype == KBAY_BOOL ? "" : " + " + entry);
  }

  [[nodiscard]] bool has_aligned_rows() const {
    return std::ranges::all_of(std::array{op_.q, op_.k, op_.v, op_.dy}, [&](int id) {
      if (id == kAbsent) return true;
      const kbay_tensor& x = graph_.tensor(id);
      const Index steps = x.strides[0] | x.strides[1] | x.strides[2] | x.shape[3];
      return x.strides[3] == 1 && x.alignment >= 16 && steps * sdk::size_of(x.dtype) % 16 == 0;
    });
  }

  /// `extra` has the ids of the result and of two more tensors.
  [[nodiscard]] Launch launch(const std::string& name, const std::string& constants,
                              const char* kernel, const std::array<int, 3>& extra, Index heads,
                              Index tiles) const {
    Arguments arguments(true);
    arguments.put_bits(bits_of(op_.scale, KBAY_F32));
    for (const int id : {op_.q, op_.k, op_.v, op_.mask, extra[0], extra[1], extra[2]}) {
      for (int axis = 0; axis < 4; ++axis)
        arguments.put(id == kAbsent ? 0 : graph_.tensor(id).strides[axis]);
    }
    const bool has_length = op_.length != kAbsent;
    arguments.put({has_length ? 1 : 0, has_length ? graph_.tensor(op_.length).strides[0] : 0,
                   op_.causal ? 1 : 0, q_.shape[1], q_.shape[1] / k_.shape[1], q_.shape[2],
                   k_.shape[2], q_.shape[3], v_.shape[3], tiles, q_.shape[0] * heads});
    const std::string entry = fmt::format("kbay_{}_{}", name, name_of(q_.dtype));
    const std::string layout = fmt::format(
        "#define DECODE from_{}\nenum {{ kSize = {}, kIsAligned = {:d}, kHasMask = {:d} }};\n",
        name_of(q_.dtype), sdk::size_of(q_.dtype), has_aligned_rows(), op_.mask != kAbsent);
    Launch made{{entry, fmt::format("#define ENTRY {}\n{}{}{}{}{}{}", entry, layout, constants,
                                    element_access(q_.dtype, "f32"), mask_functions(),
                                    texts::attention_operands, kernel)},
                q_.shape[0] * heads * tiles,
                arguments.bytes()};
    const auto or_q = [&](int id) { return Binding{id == kAbsent ? op_.q : id}; };
    made.buffers = {{op_.q},        {op_.k},          {op_.v},
                    or_q(op_.mask), or_q(op_.length), {Binding::kFault},
                    or_q(extra[0]), or_q(extra[1]),   or_q(extra[2])};
    return made;
  }

  [[nodiscard]] Launch tiled(Task task, int result) const {
    constexpr const char* kNames[] = {"attention", "attention_statistics", "attention_dq",
                                      "attention_dk_dv"};
    const bool owns_keys = task == Task::key_gradients;
    const kbay_tensor& owned = owns_keys ? k_ : q_;
    Launch made = launch(kNames[static_cast<int>(task)],
                         fmt::format("enum {{ kTask = {}, kChunks = {} }};\n",
                                     static_cast<int>(task), divide_up(widest(), kTile)),
                         texts::attention, {result, op_.dy, owns_keys ? node_.outputs[2] : kAbsent},
                         owned.shape[1], divide_up(owned.shape[2], kTile));
    made.buffers.push_back({Binding::kWorkspace});
    return made;
  }

  [[nodiscard]] Program for_few_queries() const {
    const bool updates = k_.producer >= 0;
    const Index vectors = divide_up(widest() * sdk::size_of(q_.dtype), 16);
    const auto lanes = static_cast<Index>(
        std::bit_ceil(static_cast<std::uint64_t>(std::clamp<Index>(vectors, 4, 32))));
    const auto operand = [&](const kbay_tensor& cache, int which) {
      return updates ? graph_.node(cache.producer).inputs[which] : kAbsent;
    };
    Program program;
    for (const int id : {op_.k, op_.v}) {
      if (!updates) break;
      const kbay_tensor& cache = graph_.tensor(id);
      const kbay_tensor& old = graph_.input(cache.producer);
      program.launches.push_back(lower_copy(old, {{operand(cache, 0)}, old.dtype, old.alignment},
                                            {{id}, cache.dtype, cache.alignment},
                                            sdk::strides(cache)));
      program.launches.back().is_idle_in_place = true;
    }
    Launch& made = program.launches.emplace_back(
        launch("attention_query",
               fmt::format("enum {{ kLanes = {}, kSlots = {}, kUpdatesCache = {:d} }};\n", lanes,
                           divide_up(vectors, lanes), updates),
               texts::attention_query, {op_.result, operand(k_, 2), operand(v_, 2)}, q_.shape[1],
               q_.shape[2]));
    for (const kbay_tensor* cache : {&k_, &v_})
      made.buffers.push_back({updates ? operand(*cache, 1) : op_.q});
    return program;
  }

  sdk::Graph graph_;
  const kbay_node& node_;
  sdk::Attention op_;
  const kbay_tensor& q_;
  const kbay_tensor& k_;
  const kbay_tensor& v_;
};

/// The rates here are guesses.
double estimate(const sdk::Graph& graph, const sdk::Attention& op, const kbay_device_info& device) {
  const kbay_tensor& q = graph.tensor(op.q);
  const kbay_tensor& k = graph.tensor(op.k);
  constexpr double kBlocksThatFill = 64;
  if (has_few_queries(graph, op)) {
    const auto blocks = static_cast<double>(q.shape[0] * q.shape[1] * q.shape[2]);
    const auto bytes = static_cast<double>(k.shape[2] * (q.shape[3] + graph.tensor(op.v).shape[3]) *
                                           sdk::size_of(q.dtype));
    const double share_in_use = op.length == kAbsent ? 1 : 0.5;
    return device.launch_seconds +
           share_in_use * bytes * std::max(blocks, kBlocksThatFill) / device.bytes_per_second;
  }
  constexpr double kSlowdown = 24;  // against the tensor cores' peak
  const double idle_rows =
      std::max(static_cast<double>(kTile) / static_cast<double>(q.shape[2]), 1.0);
  const auto blocks = static_cast<double>(q.shape[0] * q.shape[1] * divide_up(q.shape[2], kTile));
  const double idle_blocks = std::max(kBlocksThatFill / blocks, 1.0);
  const double flops = kSlowdown * idle_rows * idle_blocks * op.flops(graph);
  return sdk::estimate_seconds(graph, {0}, flops, device) +
         (op.dy == kAbsent ? 0 : 2 * device.launch_seconds);
}

}  // namespace

void propose_attention(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  const sdk::Nodes nodes = find_nodes(graph);
  if (nodes.empty()) return proposal.decline("it runs attention and its gradient");
  const sdk::Attention op(graph, nodes.back());
  if (graph.tensor(op.q).dtype == KBAY_F64) return proposal.decline("it takes f32, f16 and bf16");
  const Index widest = op.dy == kAbsent ? 256 : 128;  // for the totals to stay in registers
  for (const int id : {op.q, op.k, op.v}) {
    if (sdk::element_count(graph.tensor(id)) == 0 || graph.tensor(id).shape[3] > widest)
      return proposal.decline(
          fmt::format("it takes heads that are not empty, and at most {} wide", widest));
  }
  const bool updates = nodes.size() > 1;
  proposal.offer({.nodes = nodes,
                  .seconds = estimate(graph, op, *proposal.target.device),
                  .notes = KBAY_NOTE_CAPTURABLE | (updates ? unsigned{KBAY_NOTE_IN_PLACE} : 0U) |
                           (updates || op.length != kAbsent ? unsigned{KBAY_NOTE_MAY_FAULT} : 0U)});
}

Program lower_attention(const sdk::Graph& graph) { return Lowering(graph).program(); }

}  // namespace kbay::codegen
