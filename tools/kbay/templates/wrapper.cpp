// Offers the kernel as an engine, wherever the planner shows the ops of its graph.
#include <mutex>

#include "match.hpp"

extern "C" void kernel_function(/*PARAMETERS*/);

namespace {

// The graph as a step shows it. Nodes name tensors by their places in the list below.
const Pattern kPattern{
    .nodes = {/*NODES*/},
    .sizes = {/*SIZES*/},
    .tensors = []([[maybe_unused]] const Numbers& s) -> std::vector<TensorPattern> {
      return {/*TENSORS*/};
    }};

constexpr std::uint32_t kNotes = /*NOTES*/ 0;
// Whether several threads may call the kernel at once.
constexpr bool kIsReentrant = /*REENTRANT*/ false;

void propose(const sdk::Proposal& proposal) {
  const std::optional<Match> found = match(kPattern, proposal.graph);
  if (!found) return proposal.decline("it runs only the graph that its kernel was written for");
  proposal.offer(
      {.nodes = found->nodes,
       .seconds = sdk::estimate_seconds(proposal.graph, found->nodes, 0, *proposal.target.device),
       .notes = kNotes,
       .layouts = found->layouts});
}

class Wrapper : public sdk::Kernel {
 public:
  explicit Wrapper(const kbay_step& step)
      : match_(match(kPattern, sdk::Graph(*step.graph)).value()) {}

  void run(const kbay_run& run) const override {
    static std::mutex one_at_a_time;
    std::unique_lock lock(one_at_a_time, std::defer_lock);
    if (!kIsReentrant) lock.lock();
    void* tensors[kMostArguments];
    for (const auto& [argument, id] : match_.arguments)
      tensors[argument] = sdk::address(run.buffers[id]);
    [[maybe_unused]] const Numbers& s = match_.sizes;
    [[maybe_unused]] void* const stream = run.stream;
    kernel_function(/*ARGUMENTS*/);
  }

 private:
  Match match_;
};

constexpr sdk::Engine kEngine{"kernel", propose, sdk::build<Wrapper>};

// `kbay conform` runs this graph too, and sweeps its sizes.
const void* cases(const char* extension) {
  static const char* const graphs[] = {"@GRAPH@", nullptr};
  static const kbay_cases_api api{sizeof api, graphs};
  return std::string_view(extension) == KBAY_CASES_EXTENSION ? &api : nullptr;
}

}  // namespace

const kbay_plugin* kbay_plugin_entry() {
  return sdk::plugin<kEngine>("@NAME@", "0.1", "@DEVICE@", cases);
}
