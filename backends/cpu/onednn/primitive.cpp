#include "primitive.hpp"

#include <dnnl_threadpool.hpp>
#include <utility>

namespace kbay::onednn {
namespace {

constexpr double kCallSeconds = 2e-6;

/// Lends the runtime's threads to oneDNN.
class Threads : public dnnl::threadpool_interop::threadpool_iface {
 public:
  Threads(const kbay_host& host, int shares) : host_(host), partition_(shares) {}

  [[nodiscard]] int get_num_threads() const override { return partition_; }
  [[nodiscard]] bool get_in_parallel() const override { return inside; }
  [[nodiscard]] std::uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& body) override {
    sdk::parallel_for(host_, count, [&](std::int64_t index, int) {
      const bool outer = std::exchange(inside, true);
      body(static_cast<int>(index), count);
      inside = outer;
    });
  }

 private:
  static inline thread_local bool inside = false;
  const kbay_host& host_;
  int partition_;
};

/// Sets oneDNN's thread count for a scope. A primitive is partitioned for the count that is set on
/// the thread that creates it.
class ThreadCount {
 public:
  explicit ThreadCount(int shares) {
    dnnl_threadpool_interop_get_max_concurrency(&saved_);
    dnnl_threadpool_interop_set_max_concurrency(shares);
  }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { dnnl_threadpool_interop_set_max_concurrency(saved_); }

 private:
  int saved_ = 0;
};

/// The partitioning decides the summation order. In deterministic mode the number of partitions is
/// fixed, so that results do not depend on the size of the thread pool.
int shares_for(const kbay_target& target) {
  constexpr int kFixedShares = 16;
  return (target.policy & KBAY_POLICY_DETERMINISTIC) != 0 ? kFixedShares : target.host->threads;
}

/// Queries the CPU directly, since querying oneDNN would request AMX permission.
bool has_bf16_units() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

std::int64_t room_for(const dnnl::memory::desc& layout) {
  const auto bytes = static_cast<std::int64_t>(layout.get_size());
  return (bytes + KBAY_BUFFER_ALIGNMENT - 1) / KBAY_BUFFER_ALIGNMENT * KBAY_BUFFER_ALIGNMENT;
}

/// The argument that needs a reorder to oneDNN's layout, or null.
const Lowered::Argument* reordered(const Lowered& lowered) {
  for (const Lowered::Argument& argument : lowered.arguments) {
    if (!argument.wanted.is_zero() && argument.wanted != argument.layout) return &argument;
  }
  return nullptr;
}

std::string format_name(const dnnl::memory::desc& layout) {
  std::string name = "blocks";
  for (const dnnl::memory::dims& list : {layout.get_padded_dims(), layout.get_strides(),
                                         layout.get_inner_blks(), layout.get_inner_idxs()}) {
    name += ';';
    for (const std::int64_t number : list) name += std::to_string(number) + ",";
  }
  return name;
}

class Primitive : public sdk::Kernel {
 public:
  Primitive(Lowered lowered, const sdk::Graph& graph, const kbay_target& target)
      : lowered_(std::move(lowered)),
        primitive_(lowered_.description.get()),
        host_(*target.host),
        partition_(shares_for(target)),
        weights_(reordered(lowered_)) {
    if (weights_ == nullptr) return;
    const kbay_tensor& tensor = graph.tensor(weights_->tensor);
    is_result_ = tensor.producer >= 0;
    is_staged_ = (tensor.flags & KBAY_TENSOR_PACKED) == 0;
    const dnnl::reorder::primitive_desc description(
        cpu_engine(), is_result_ ? weights_->wanted : weights_->layout, cpu_engine(),
        is_result_ ? weights_->layout : weights_->wanted, attributes());
    if (description.scratchpad_desc().get_size() > 0)
      decline("oneDNN needs memory of its own to reorder these weights");
    reorder_ = dnnl::reorder(description);
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override {
    return room_for(lowered_.description.scratchpad_desc()) +
           (is_staged_ ? room_for(weights_->wanted) : 0);
  }

  void pack(int, kbay_buffer original, kbay_buffer packed, kbay_stream) const override {
    reorder(sdk::address(original), sdk::address(packed));
  }

  void run(const kbay_run& run) const override {
    const dnnl::memory::desc scratchpad = lowered_.description.scratchpad_desc();
    char* const stage = is_staged_ ? sdk::address(run.workspace) + room_for(scratchpad) : nullptr;
    std::unordered_map<int, dnnl::memory> arguments;
    for (const Lowered::Argument& argument : lowered_.arguments) {
      const bool moved = &argument == weights_;
      arguments.try_emplace(
          argument.name, moved ? argument.wanted : argument.layout, cpu_engine(),
          moved && is_staged_ ? stage : sdk::address(run.buffers[argument.tensor]));
    }
    if (scratchpad.get_size() > 0)
      arguments.try_emplace(DNNL_ARG_SCRATCHPAD, scratchpad, cpu_engine(),
                            sdk::address(run.workspace));

    if (is_staged_ && !is_result_) reorder(sdk::address(run.buffers[weights_->tensor]), stage);
    execute(primitive_, arguments);
    if (is_result_) reorder(sdk::address(run.buffers[weights_->tensor]), stage);
  }

 private:
  void execute(const dnnl::primitive& primitive,
               const std::unordered_map<int, dnnl::memory>& arguments) const {
    const ThreadCount count(partition_);
    Threads threads(host_, partition_);
    primitive.execute(dnnl::threadpool_interop::make_stream(cpu_engine(), &threads), arguments);
  }

  void reorder(void* plain, void* blocked) const {
    execute(
        reorder_,
        {{is_result_ ? DNNL_ARG_TO : DNNL_ARG_FROM, {weights_->layout, cpu_engine(), plain}},
         {is_result_ ? DNNL_ARG_FROM : DNNL_ARG_TO, {weights_->wanted, cpu_engine(), blocked}}});
  }

  Lowered lowered_;
  dnnl::primitive primitive_;
  const kbay_host& host_;
  int partition_;
  const Lowered::Argument* weights_;
  dnnl::reorder reorder_;
  bool is_result_ = false;
  bool is_staged_ = false;
};

sdk::Offer offer_of(const sdk::Proposal& proposal, const Lowered& lowered, double flops) {
  const sdk::Graph& graph = proposal.graph;
  const kbay_device_info& device = *proposal.target.device;
  sdk::Offer offer{
      .nodes = lowered.nodes,
      .seconds = kCallSeconds + sdk::estimate_seconds(graph, lowered.nodes, flops, device),
      .layouts = lowered.layouts,
      .workspace_bytes = room_for(lowered.description.scratchpad_desc())};
  for (const sdk::Layout& layout : lowered.layouts)
    offer.seconds += sdk::copy_seconds(graph.tensor(layout.tensor), device);
  const Lowered::Argument* weights = reordered(lowered);
  if (weights == nullptr) return offer;
  if (sdk::may_pack(graph, offer.nodes, weights->tensor)) {
    offer.layouts.push_back({.tensor = weights->tensor,
                             .packed_format = format_name(weights->wanted),
                             .packed_bytes = room_for(weights->wanted)});
  } else {
    offer.workspace_bytes += room_for(weights->wanted);
    offer.seconds += sdk::copy_seconds(graph.tensor(weights->tensor), device);
  }
  return offer;
}

}  // namespace

// Never destroyed, because a plan with static storage duration could outlive it.
const dnnl::engine& cpu_engine() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);  // overrides the environment
  attributes.set_deterministic(true);
  return attributes;
}

void decline(const char* reason) { throw sdk::Failure(KBAY_UNSUPPORTED, reason); }

dnnl::memory::data_type type_of(const kbay_tensor& tensor) {
  return tensor.dtype == KBAY_F32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
}

dnnl::memory::desc layout_of(const kbay_tensor& tensor) {
  const dnnl::memory::data_type type = type_of(tensor);
  dnnl::memory::dims sizes(tensor.shape, tensor.shape + tensor.rank);
  dnnl::memory::dims strides(tensor.strides, tensor.strides + tensor.rank);
  // oneDNN expresses broadcasting as size 1, and checks the stride even of such an axis.
  std::int64_t reach = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (strides[axis] < 0) decline("it takes no negative strides");
    if (strides[axis] == 0) sizes[axis] = 1;
    if (sizes[axis] == 1) strides[axis] = reach;
    reach = std::max(reach, sizes[axis] * strides[axis]);
  }
  return {sizes, type, strides};
}

bool has(dnnl::cpu_isa wanted) {
  return (static_cast<int>(dnnl::get_effective_cpu_isa()) & static_cast<int>(wanted)) ==
         static_cast<int>(wanted);
}

int sole_follower(const sdk::Graph& graph, const sdk::Nodes& nodes) {
  const int result = graph.node(nodes.back()).outputs[0];
  for (int node = nodes.back() + 1; node < graph.node_count(); ++node) {
    const auto inputs = sdk::inputs(graph.node(node));
    if (std::find(inputs.begin(), inputs.end(), result) == inputs.end()) continue;
    sdk::Nodes longer = nodes;
    longer.push_back(node);
    const auto computed = std::count_if(inputs.begin(), inputs.end(),
                                        [&](int id) { return graph.tensor(id).producer >= 0; });
    return computed == 1 && !sdk::leaves(graph, longer, result) ? node : -1;
  }
  return -1;
}

void propose(const sdk::Proposal& proposal, void (*require_domain)(const sdk::Graph&),
             Lowering lower, double flops, bool gains_from_bf16_units) {
  try {
    require_domain(proposal.graph);
    // The first oneDNN query requests AMX permission for the whole process, whatever the dtype.
    const bool may_win =
        gains_from_bf16_units && proposal.graph.output(0).dtype == KBAY_BF16 && has_bf16_units();
    if (!may_win && !proposal.wants_every_offer())
      return proposal.decline("it offers this only in a race, or when it is named");
    if (may_win && has(dnnl::cpu_isa::avx512_core_bf16))
      flops *= has(dnnl::cpu_isa::avx512_core_amx) ? 0.25 : 0.75;
    const ThreadCount count(shares_for(proposal.target));
    const Lowered lowered = lower(proposal.graph);
    const std::string implementation = lowered.description.impl_info_str();
    if (implementation.find("ref") != std::string::npos)
      return proposal.decline("oneDNN has only its reference code for this");
    proposal.offer(offer_of(proposal, lowered, flops));
  } catch (const sdk::Failure& failure) {
    proposal.decline(failure.what());
  } catch (const dnnl::error&) {
    proposal.decline("oneDNN has no implementation for these types and strides on this processor");
  }
}

std::unique_ptr<sdk::Kernel> build(const kbay_step& step, Lowering lower) {
  const ThreadCount count(shares_for(*step.target));
  const sdk::Graph graph(*step.graph);
  return std::make_unique<Primitive>(lower(graph), graph, *step.target);
}

}  // namespace kbay::onednn
