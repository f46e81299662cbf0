// opencl/generated: each op as a kernel of its own, from backends/common/codegen.
#include <codegen/engines.hpp>
#include <codegen/listing.hpp>
#include <ops/sequence.hpp>

#include "device.hpp"
#include "engines.hpp"

namespace kbay::opencl {
namespace {

constexpr std::size_t kMostBuffers = 4;  // as in dialect.cl

bool is_map_or_reduction(const sdk::Graph& graph) {
  return codegen::is_pointwise(graph, 0) ||
         graph.matches(0, {"sum", "max", "min", "all", "any"}, {"axes", "keepdims"});
}

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (is_map_or_reduction(graph)) return proposal.offer_nodes({0}, KBAY_NOTE_IN_PLACE);
  if (graph.matches(0, {"pad"}, {"before", "after"})) return proposal.offer_nodes({0});
  if (graph.matches(0, {"index_select", "index_add"}, {"axis"}))
    return sdk::offer_indexing(proposal);
  if (graph.op(0) == "cumsum") return codegen::propose_scan(proposal);
  if (graph.op(0) == "argsort") return codegen::propose_sort(proposal);
  if (graph.op(0) == "mixed_matmul") return codegen::propose_thin_matmul(proposal);
  if (!graph.matches(0, {"matmul"})) return proposal.decline("it leaves this to a decomposition");
  constexpr double kSlowdown = 8;  // relative to CLBlast; a guess
  proposal.offer(
      {.seconds = sdk::estimate_seconds(graph, {0}, kSlowdown * sdk::matmul_flops(graph, 0),
                                        *proposal.target.device)});
}

codegen::Program lower(const sdk::Graph& graph) {
  if (graph.op(0) == "matmul") return codegen::lower_matmul(graph);
  if (graph.op(0) == "mixed_matmul") return codegen::lower_thin_matmul(graph);
  if (graph.op(0) == "cumsum") return codegen::lower_scan(graph);
  if (graph.op(0) == "argsort") return codegen::lower_sort(graph);
  if (graph.op(0) == "pad") return codegen::lower_assemble(graph);
  return graph.op(0).starts_with("index_") ? codegen::lower_index(graph)
                                           : codegen::lower_pointwise(graph);
}

class Launches : public sdk::Kernel {
 public:
  explicit Launches(const kbay_step& step) : program_(lower(sdk::Graph(*step.graph))) {
    std::erase_if(program_.launches,
                  [](const codegen::Launch& launch) { return launch.blocks == 0; });
    for (const codegen::Launch& launch : program_.launches)
      functions_.push_back(&sdk::device_as<Device>(step.device).function(launch.source));
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override { return program_.workspace_bytes; }

  void run(const kbay_run& run) const override {
    for (std::size_t i = 0; i < functions_.size(); ++i)
      enqueue(program_.launches[i], *functions_[i], run);
  }

 private:
  static void enqueue(const codegen::Launch& launch, Function& function, const kbay_run& run) {
    cl_mem memories[kMostBuffers] = {};
    cl_long offsets[kMostBuffers] = {};
    for (std::size_t i = 0; i < launch.buffers.size(); ++i) {
      const kbay_buffer buffer = launch.buffers[i].in(run);
      memories[i] = memory_of(buffer);
      offsets[i] = buffer.offset;
    }
    if (launch.is_idle_in_place && memories[0] == memories[1] && offsets[0] == offsets[1]) return;

    const std::scoped_lock lock(function.mutex);
    cl_uint next = 0;
    const auto pass = [&](const void* value, std::size_t bytes) {
      check(clSetKernelArg(function.kernel.get(), next++, bytes, value), "clSetKernelArg");
    };
    pass(offsets, sizeof offsets);
    pass(launch.arguments.data(), launch.arguments.size());
    for (std::size_t i = 0; i < launch.buffers.size(); ++i)
      pass(static_cast<void*>(&memories[i]), sizeof(cl_mem));
    const std::size_t group = codegen::kThreads;
    const std::size_t all = group * launch.blocks;
    check(clEnqueueNDRangeKernel(queue_of(run.stream), function.kernel.get(), 1, nullptr, &all,
                                 &group, 0, nullptr, nullptr),
          "clEnqueueNDRangeKernel");
  }

  codegen::Program program_;
  std::vector<Function*> functions_;
};

void inspect(const kbay_step& step, const sdk::Listings& listings) {
  const codegen::Program program = lower(sdk::Graph(*step.graph));
  for (const codegen::Source& source : codegen::launched_sources(program))
    listings.add("opencl", source.text);
  listings.add("config", codegen::launches_as_text(program));
}

}  // namespace

const sdk::Engine kGenerated{"generated", propose, sdk::build<Launches>, inspect};

}  // namespace kbay::opencl
