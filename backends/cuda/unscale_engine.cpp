// cuda/unscale: up to 120 gradients of one dtype per launch. The finite flag stays on the device.
#include <fmt/format.h>

#include <codegen/engines.hpp>
#include <codegen/formulas.hpp>
#include <set>

#include "engines.hpp"
#include "function.hpp"
#include "inspect.hpp"
#include "texts.hpp"

namespace kbay::cuda {
namespace {

using codegen::Index;

constexpr int kMostGradients = 120;  // keeps the kernel's parameters within 4 KiB
constexpr int kSlots = 4;            // 16-byte vectors per thread

/// Must match kernels/unscale.inc.
struct Arguments {
  struct Gradient {
    const char* input;
    char* output;
    Index count;
    Index first_block;
  };
  const char* scale;
  char* finite;
  Index count;
  Gradient gradient[kMostGradients];
};

codegen::Source source_for(kbay_dtype dtype) {
  const std::string name = fmt::format("kbay_unscale_{}", codegen::name_of(dtype));
  return {name, fmt::format("#define ENTRY {0}\n#define DECODE from_{1}\n#define ENCODE to_{1}\n"
                            "typedef {2} Lane;\n"
                            "enum {{ kSize = {3}, kSlots = {4}, kMostGradients = {5} }};\n\n{6}",
                            name, codegen::name_of(dtype),
                            codegen::name_of(codegen::compute_dtype_of(dtype)), sdk::size_of(dtype),
                            kSlots, kMostGradients, texts::unscale)};
}

class Unscale : public sdk::Kernel {
 public:
  explicit Unscale(const kbay_step& step) : Unscale(sdk::Graph(*step.graph), *step.target) {}

  void run(const kbay_run& run) const override {
    raise_flag_.run(run);
    for (const Group& batch : batches_) {
      Arguments arguments{
          sdk::address(run.buffers[scale_]), sdk::address(run.buffers[finite_]), 0, {}};
      for (const Member& member : batch.members) {
        arguments.gradient[arguments.count++] = {sdk::address(run.buffers[member.input]),
                                                 sdk::address(run.buffers[member.output]),
                                                 member.count, member.first_block};
      }
      void* parameters[] = {&arguments};
      batch.function.launch(batch.blocks, parameters, run.stream);
    }
  }

 private:
  struct Member {
    int input;
    int output;
    Index count;
    Index first_block;
  };
  struct Group {
    kbay_dtype dtype;
    Function function;
    std::vector<Member> members{};
    Index blocks = 0;
  };

  Unscale(const sdk::Graph& graph, const kbay_target& target)
      : scale_(sdk::inputs(graph.node(0)).back()),
        finite_(sdk::outputs(graph.node(0)).back()),
        raise_flag_(codegen::Program{{codegen::lower_fill(graph, finite_, 1)}}, target) {
    const kbay_node& node = graph.node(0);
    for (int i = 0; i + 1 < node.input_count; ++i) {
      const kbay_dtype dtype = graph.input(0, i).dtype;
      const Index count = sdk::element_count(graph.input(0, i));
      Group& batch = batch_with_room(dtype, target);
      if (count == 0) continue;
      batch.members.push_back({node.inputs[i], node.outputs[i], count, batch.blocks});
      batch.blocks +=
          codegen::divide_up(count * sdk::size_of(dtype), codegen::kThreads * kSlots * 16);
    }
  }

  Group& batch_with_room(kbay_dtype dtype, const kbay_target& target) {
    for (Group& batch : batches_) {
      if (batch.dtype == dtype && batch.members.size() < kMostGradients) return batch;
    }
    return batches_.emplace_back(Group{dtype, Function(source_for(dtype), target)});
  }

  int scale_;
  int finite_;
  LoadedProgram raise_flag_;
  std::vector<Group> batches_;
};

void propose(const sdk::Proposal& proposal) {
  sdk::offer_flat_unscale(proposal, KBAY_NOTE_CAPTURABLE);
}

void inspect(const kbay_step& step, const sdk::Listings& listings) {
  const sdk::Graph graph(*step.graph);
  std::set<kbay_dtype> types;
  for (int i = 0; i + 1 < graph.node(0).input_count; ++i) types.insert(graph.input(0, i).dtype);
  for (const kbay_dtype dtype : types) list_kernel(source_for(dtype), step, listings);
}

std::int64_t count_launches(const kbay_step& step, const kbay_buffer*) {
  const sdk::Graph graph(*step.graph);
  std::map<kbay_dtype, Index> gradients;
  for (int i = 0; i + 1 < graph.node(0).input_count; ++i)
    gradients[graph.input(0, i).dtype] += sdk::element_count(graph.input(0, i)) > 0 ? 1 : 0;
  std::int64_t launches = 1;  // raises the flag
  for (const auto& [dtype, count] : gradients)
    launches += codegen::divide_up(count, kMostGradients);
  return launches;
}

}  // namespace

const sdk::Engine kUnscale{"unscale", propose, sdk::build<Unscale>, inspect, count_launches};

}  // namespace kbay::cuda
