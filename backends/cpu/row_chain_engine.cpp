// cpu/row_chain: pointwise ops and reductions along the same axes, in one pass over memory. A
// thread runs the whole chain on one block of rows after another, so its intermediates stay in the
// cache.
#include <deque>
#include <map>
#include <numeric>
#include <ops/basic.hpp>

#include "engines.hpp"
#include "row_blocks.hpp"
#include "tiled_loop.hpp"

namespace kbay::cpu {
namespace {

bool is_broadcast(const sdk::Graph& graph, int node) {
  return graph.matches(node, {"broadcast"}, {"shape"});
}

RowBlocks blocks_of(const sdk::Graph& graph, int reduction, const sdk::Nodes& nodes) {
  const auto is_reduction = [&](int node) { return sdk::is_reduction(graph, node); };
  return {graph, reduction, 2 + std::ranges::count_if(nodes, is_reduction)};
}

/// Pointwise nodes of one shape, and perhaps a reduction after them: what one TiledLoop runs.
struct Stage {
  Program::Chain chain;
  int reduction = -1;
};

/// A stage ends at a reduction, at a statistic that is broadcast, and at an output.
std::vector<Stage> stages_of(const sdk::Graph& graph) {
  std::vector<Stage> stages;
  std::vector<int> stage_of(graph.node_count(), -1);
  const auto add_stage = [&](int last) {
    Stage stage;
    stage_of[last] = static_cast<int>(stages.size());
    for (int node = last; node >= 0; --node) {
      if (stage_of[node] != stage_of[last]) continue;
      for (const int id : sdk::inputs(graph.node(node))) {
        const int producer = graph.tensor(id).producer;
        if (producer >= 0 && stage_of[producer] < 0 && !is_broadcast(graph, producer))
          stage_of[producer] = stage_of[last];
      }
      if (sdk::is_reduction(graph, node)) {
        stage.reduction = node;
        stage.chain.kept = graph.node(node).inputs[0];
      } else {
        stage.chain.nodes.insert(stage.chain.nodes.begin(), node);
      }
    }
    stages.push_back(std::move(stage));
  };
  for (int node = 0; node < graph.node_count(); ++node) {
    const int source = graph.input(node).producer;
    if (sdk::is_reduction(graph, node)) add_stage(node);
    if (is_broadcast(graph, node) && stage_of[source] < 0) add_stage(source);
  }
  for (int node = 0; node < graph.node_count(); ++node) {
    bool is_read = false;
    for (int later = node + 1; later < graph.node_count(); ++later)
      is_read = is_read ||
                std::ranges::count(sdk::inputs(graph.node(later)), graph.node(node).outputs[0]) > 0;
    if (stage_of[node] < 0 && !is_read) add_stage(node);
  }
  for (Stage& stage : stages) {
    sdk::Nodes own = stage.chain.nodes;
    if (stage.reduction >= 0) own.push_back(stage.reduction);
    for (const int node : stage.chain.nodes) {
      if (const int id = graph.node(node).outputs[0]; sdk::leaves(graph, own, id))
        stage.chain.written.push_back(id);
    }
  }
  return stages;
}

class RowChain : public sdk::Kernel {
 public:
  explicit RowChain(const kbay_step& step)
      : RowChain(sdk::Graph(*step.graph), kernels_for(*step.target), *step.target->host) {}

  [[nodiscard]] Index workspace_bytes() const override {
    return partition_.workers() * (held_bytes_ + loop_bytes_);
  }

  void run(const kbay_run& run) const override {
    partition_.run([&](Index first, Index last, int worker) {
      char* const held = sdk::address(run.workspace) + worker * (held_bytes_ + loop_bytes_);
      for (Index block = first; block < last; ++block) {
        Index corner[KBAY_MAX_RANK];
        blocks_.locate(block, corner);
        const int cut = blocks_.cut;
        const bool is_whole = cut < 0 || corner[cut] + blocks_.block[cut] <= blocks_.shape[cut];
        for (const Pass& pass : passes_[is_whole ? 0 : 1]) {
          char* bases[Program::kMaxOperands + 1];
          for (std::size_t i = 0; i < pass.places.size(); ++i) {
            const Place& at = *pass.places[i];
            bases[i] = at.tensor < 0 ? held + at.offset
                                     : sdk::address(run.buffers[at.tensor]) +
                                           std::inner_product(at.strides.begin(), at.strides.end(),
                                                              corner, Index{0}) *
                                               at.element;
          }
          pass.loop.run(bases, held + held_bytes_);
        }
      }
    });
  }

 private:
  /// Where a tensor's part of a block is: in its own memory, or else in the thread's scratch.
  struct Place {
    int tensor;
    Index offset;
    Index element;
    std::vector<Index> strides;  ///< along the axes of the rows' tensor
  };
  struct Pass {
    TiledLoop loop;
    std::vector<const Place*> places;
  };

  static RowBlocks blocks_for(const sdk::Graph& graph) {
    sdk::Nodes all(graph.node_count());
    std::iota(all.begin(), all.end(), 0);
    const auto is_reduction = [&](int node) { return sdk::is_reduction(graph, node); };
    return blocks_of(graph, *std::ranges::find_if(all, is_reduction), all);
  }

  RowChain(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : blocks_(blocks_for(graph)),
        partition_(blocks_.count,
                   std::reduce(blocks_.block.begin(), blocks_.block.end(),
                               Index{graph.node_count()}, std::multiplies()),
                   host),
        loop_host_(host) {
    // A single block is shared among the threads, pass by pass.
    if (blocks_.count > 1) {
      loop_host_.threads = 1;
      loop_host_.parallel_for = [](void*, Index count, kbay_task task, void* closure) {
        for (Index index = 0; index < count; ++index) task(closure, index, 0);
      };
    }
    for (const Stage& stage : stages_of(graph)) {
      const Program program(graph, stage.chain, kernels);
      add_pass(graph, stage, program, kernels, true);
      if (blocks_.cut >= 0) add_pass(graph, stage, program, kernels, false);
    }
  }

  const Place& place_of(const sdk::Graph& graph, int id) {
    const int producer = graph.tensor(id).producer;
    if (producer >= 0 && is_broadcast(graph, producer)) id = graph.node(producer).inputs[0];
    if (const auto known = places_.find(id); known != places_.end()) return known->second;
    const kbay_tensor& tensor = graph.tensor(id);
    const bool has_memory = tensor.producer < 0 || sdk::escapes(tensor);
    Place place{has_memory ? id : -1, held_bytes_, sdk::size_of(tensor.dtype), {}};
    if (tensor.rank < std::ssize(blocks_.shape)) {
      place.strides = sdk::result_strides(graph, tensor.producer);
      return places_[id] = place;
    }
    place.strides.resize(tensor.rank);
    Index elements = 1;
    for (const int axis : blocks_.order) {
      if (tensor.shape[axis] == 1) continue;
      place.strides[axis] = has_memory ? tensor.strides[axis] : elements;
      elements *= blocks_.block[axis];
    }
    if (!has_memory) held_bytes_ += round_up(elements * place.element, KBAY_BUFFER_ALIGNMENT);
    return places_[id] = place;
  }

  void add_pass(const sdk::Graph& graph, const Stage& stage, const Program& program,
                const Kernels& kernels, bool is_whole) {
    const kbay_tensor& space =
        stage.reduction >= 0 ? graph.input(stage.reduction) : graph.output(stage.chain.nodes[0]);
    const std::vector<Index> extents = blocks_.extents(is_whole);
    std::vector<const Place*> places;
    for (const Program::Operand& operand : program.operands())
      places.push_back(&place_of(graph, operand.tensor));
    std::vector<Loop> loops(space.rank);
    for (int axis = 0; axis < space.rank; ++axis) {
      loops[axis].size = std::min(space.shape[axis], extents[axis]);
      for (const Place* place : places) loops[axis].strides.push_back(place->strides[axis]);
    }
    std::optional<FinalReduction> closing;
    if (stage.reduction >= 0) {
      places.push_back(&place_of(graph, graph.node(stage.reduction).outputs[0]));
      closing = add_reduction(loops, graph, stage.reduction, places.back()->strides);
    }
    const Pass& pass = passes_[is_whole ? 0 : 1].emplace_back(
        Pass{{program, std::move(loops), closing, kernels, loop_host_}, std::move(places)});
    loop_bytes_ =
        std::max(loop_bytes_, round_up(pass.loop.workspace_bytes(), KBAY_BUFFER_ALIGNMENT));
  }

  RowBlocks blocks_;
  WorkPartition partition_;
  kbay_host loop_host_;
  std::map<int, Place> places_;
  std::deque<Pass> passes_[2];  // for a whole block, and for a short one
  Index held_bytes_ = 0;
  Index loop_bytes_ = 0;
};

/// The nodes that work on the rows of `reduction`, or on one statistic for each of them.
sdk::Nodes chain_around(const sdk::Graph& graph, int reduction, const Kernels& kernels) {
  const kbay_tensor& rows = graph.input(reduction);
  const sdk::Sizes axes = sdk::attribute(graph.node(reduction), "axes");
  std::vector<Index> statistic(rows.shape, rows.shape + rows.rank);
  for (const Index axis : axes) statistic[axis] = 1;
  const auto is_statistic = [&](const kbay_tensor& tensor) {
    return std::ranges::equal(sdk::shape(tensor), statistic);
  };
  std::vector<bool> is_banned(graph.node_count());
  const auto fits = [&](int node) {
    if (is_banned[node]) return false;
    if (sdk::is_reduction(graph, node))
      return sdk::same_shape(graph.input(node), rows) &&
             std::ranges::equal(sdk::attribute(graph.node(node), "axes"), axes);
    const bool is_full = sdk::same_shape(graph.output(node), rows);
    if (is_broadcast(graph, node))
      return is_full && is_statistic(graph.input(node)) && graph.input(node).producer >= 0;
    return Program::supports(graph, node, kernels) && (is_full || is_statistic(graph.output(node)));
  };
  while (fits(0)) {
    const sdk::Nodes nodes = sdk::fusable_nodes(graph, fits);
    // A broadcast is free as a view, so it must not be written to memory.
    const auto written = std::ranges::find_if(nodes, [&](int node) {
      return is_broadcast(graph, node) && sdk::leaves(graph, nodes, graph.node(node).outputs[0]);
    });
    if (written == nodes.end()) return nodes;
    is_banned[*written] = true;
  }
  return {};
}

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  int reduction = 0;
  while (reduction < graph.node_count() && !sdk::is_reduction(graph, reduction)) ++reduction;
  const bool has_rows =
      reduction < graph.node_count() &&
      sdk::element_count(graph.input(reduction)) > sdk::element_count(graph.output(reduction));
  const sdk::Nodes nodes =
      has_rows ? chain_around(graph, reduction, kernels_for(proposal.target)) : sdk::Nodes();
  if (!sdk::holds(nodes, reduction) || nodes.back() == reduction)
    return proposal.decline("it runs chains that go on after a reduction");
  // With a few large blocks, threads would be idle.
  constexpr Index kFewestLargeBlocks = 8;
  const Index blocks = blocks_of(graph, reduction, nodes).count;
  const kbay_tensor& rows = graph.input(reduction);
  if (blocks > 1 && blocks < kFewestLargeBlocks &&
      sdk::element_count(rows) / blocks * sdk::size_of(rows.dtype) > l2_bytes())
    return proposal.decline("its rows are too few and too long");
  const auto is_full = [&](int node) {
    return !is_broadcast(graph, node) && sdk::same_shape(graph.input(node), rows);
  };
  const auto flops =
      static_cast<double>(sdk::element_count(rows) * std::ranges::count_if(nodes, is_full));
  proposal.offer({.nodes = nodes,
                  .seconds = sdk::estimate_seconds(graph, nodes, flops, *proposal.target.device)});
}

}  // namespace

const sdk::Engine kRowChain{"row_chain", propose, sdk::build<RowChain>};

}  // namespace kbay::cpu
