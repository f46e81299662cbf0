#include "primitive.hpp"

#include <dnnl_threadpool.hpp>
#include <utility>

namespace kbay::onednn {
namespace {

constexpr double kCallSeconds = 2e-6;

/// Lends the runtime's threads to oneDNN.
class Threads : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit Threads(const kbay_host& host) : host_(host) {}

  [[nodiscard]] int get_num_threads() const override { return host_.threads; }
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
};

/// A primitive is cut up for the number of threads that is set on the thread that creates it.
class ThreadCount {
 public:
  explicit ThreadCount(const kbay_host& host) {
    dnnl_threadpool_interop_get_max_concurrency(&saved_);
    dnnl_threadpool_interop_set_max_concurrency(host.threads);
  }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { dnnl_threadpool_interop_set_max_concurrency(saved_); }

 private:
  int saved_ = 0;
};

class Primitive : public sdk::Kernel {
 public:
  Primitive(Lowered lowered, const kbay_host& host)
      : lowered_(std::move(lowered)), primitive_(lowered_.description.get()), host_(host) {}

  [[nodiscard]] std::int64_t workspace_bytes() const override {
    return static_cast<std::int64_t>(lowered_.description.scratchpad_desc().get_size());
  }

  void run(const kbay_run& run) const override {
    const ThreadCount count(host_);
    Threads threads(host_);
    std::unordered_map<int, dnnl::memory> arguments;
    for (const auto& [name, tensor, layout] : lowered_.arguments)
      arguments.try_emplace(name, layout, cpu_engine(), sdk::address(run.buffers[tensor]));
    if (run.workspace.handle != nullptr) {
      arguments.try_emplace(DNNL_ARG_SCRATCHPAD, lowered_.description.scratchpad_desc(),
                            cpu_engine(), sdk::address(run.workspace));
    }
    primitive_.execute(dnnl::threadpool_interop::make_stream(cpu_engine(), &threads), arguments);
  }

 private:
  Lowered lowered_;
  dnnl::primitive primitive_;
  const kbay_host& host_;
};

}  // namespace

// Never destroyed, because a static plan may outlive it.
const dnnl::engine& cpu_engine() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);  // whatever the environment's default is
  attributes.set_deterministic(true);
  return attributes;
}

void decline(const char* reason) { throw sdk::Failure(KBAY_UNSUPPORTED, reason); }

dnnl::memory::desc layout_of(const kbay_tensor& tensor) {
  using Type = dnnl::memory::data_type;
  if (tensor.dtype != KBAY_F32 && !sdk::is_half(tensor.dtype))
    decline("it takes f32, f16 and bf16");
  if (sdk::element_count(tensor) == 0 || tensor.rank == 0)
    decline("it takes no empty tensor and no scalar");
  dnnl::memory::dims sizes(tensor.shape, tensor.shape + tensor.rank);
  dnnl::memory::dims strides(tensor.strides, tensor.strides + tensor.rank);
  // oneDNN broadcasts an axis of size 1, and looks at the stride even of such an axis.
  std::int64_t reach = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (strides[axis] < 0) decline("it takes no negative strides");
    if (strides[axis] == 0) sizes[axis] = 1;
    if (sizes[axis] == 1) strides[axis] = reach;
    reach = std::max(reach, sizes[axis] * strides[axis]);
  }
  const Type half = tensor.dtype == KBAY_F16 ? Type::f16 : Type::bf16;
  return {sizes, tensor.dtype == KBAY_F32 ? Type::f32 : half, strides};
}

std::optional<dnnl::algorithm> activation(const sdk::Graph& graph, int node) {
  if (graph.matches(node, {"relu"})) return dnnl::algorithm::eltwise_relu;
  if (graph.matches(node, {"gelu"})) return dnnl::algorithm::eltwise_gelu_erf;
  if (graph.matches(node, {"gelu_tanh"})) return dnnl::algorithm::eltwise_gelu_tanh;
  return std::nullopt;
}

void propose(const sdk::Proposal& proposal, Lowering lower, double flops) {
  try {
    const ThreadCount count(*proposal.target.host);
    const Lowered lowered = lower(proposal.graph);
    const std::string implementation = lowered.description.impl_info_str();
    if (implementation.find("ref") != std::string::npos)
      return proposal.decline("oneDNN has only its reference code for this");
    proposal.offer({.nodes = lowered.nodes,
                    .seconds = kCallSeconds + sdk::estimate_seconds(proposal.graph, lowered.nodes,
                                                                    flops, *proposal.target.device),
                    .notes = lowered.notes,
                    .workspace_bytes = static_cast<std::int64_t>(
                        lowered.description.scratchpad_desc().get_size())});
  } catch (const sdk::Failure& failure) {
    proposal.decline(failure.what());
  } catch (const dnnl::error&) {
    proposal.decline("oneDNN has no implementation for these types and strides on this processor");
  }
}

std::unique_ptr<sdk::Kernel> build(const kbay_step& step, Lowering lower) {
  const ThreadCount count(*step.target->host);
  return std::make_unique<Primitive>(lower(sdk::Graph(*step.graph)), *step.target->host);
}

}  // namespace kbay::onednn
