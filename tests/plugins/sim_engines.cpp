// The engine "primitive" runs only primitive ops, so composite ops must decompose. Each other
// engine exercises one part of the ABI, and claims to be so slow that it is chosen only by name.
#include <cmath>
#include <cstring>
#include <thread>

#include "graph/ops/pointwise_table.hpp"
#include "reference/engines.hpp"
#include "sim_device.hpp"

namespace sim {
namespace {

using namespace kbay;
using Ask = const sdk::Proposal&;

constexpr double kNeverByChoice = 1e3;

const sdk::Engine& reference_engine(std::string_view op) {
  if (op == "matmul") return reference::kMatmul;
  if (op.starts_with("index_")) return reference::kIndex;
  if (op == "pad") return reference::kAssemble;
  return sdk::is_one_of(op, {"sum", "max", "min", "all", "any"}) ? reference::kReduce
                                                                 : reference::kPointwise;
}

/// Runs the reference kernel asynchronously on the stream's thread.
class Deferred : public sdk::Kernel {
 public:
  explicit Deferred(const kbay_step& step)
      : engine_(step.engine), inner_(reference_engine(step.graph->nodes[0]->op).build(step)) {
    require_current();
    ++control().builds;
    for (const kbay_tensor* tensor : std::span(step.graph->tensors, step.graph->tensor_count))
      tensors_.push_back(*tensor);
    if (engine_ == "column_matmul" &&
        (tensors_.front().strides[0] != 1 || tensors_.back().strides[0] != 1 ||
         tensors_[1].alignment < 64)) {
      throw std::runtime_error("the layouts are not those that were asked for");
    }
  }

  void run(const kbay_run& run) const override {
    require_current();
    enqueue(run.stream,
            [this, fault = run.fault,
             buffers = std::vector(run.buffers, run.buffers + tensors_.size())]() mutable {
              while (control().held) std::this_thread::yield();
              if (control().running++ > 0) ++control().overlaps;
              const std::shared_ptr<void> finished(nullptr, [](void*) { --control().running; });
              if (engine_.starts_with("side"))
                std::this_thread::sleep_for(std::chrono::milliseconds(5));
              execute(buffers, fault);
            });
  }

  // The packed form is a header plus the original, so confusing the two gives wrong results.
  static constexpr std::int64_t kHeader = 32;
  void pack(int tensor, kbay_buffer original, kbay_buffer packed,
            kbay_stream stream) const override {
    require_current();
    ++control().packs;
    const std::int64_t bytes =
        sdk::element_count(tensors_[tensor]) * sdk::size_of(tensors_[tensor].dtype);
    enqueue(stream, [=] {
      std::memcpy(resolve(packed, 0, kHeader + bytes) + kHeader, resolve(original, 0, bytes),
                  bytes);
    });
  }

 private:
  void execute(std::vector<kbay_buffer>& buffers, kbay_buffer fault) const {
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      const kbay_tensor& tensor = tensors_[i];
      const std::int64_t element = sdk::size_of(tensor.dtype);
      std::int64_t begin = 0;
      std::int64_t end = element;
      for (int axis = 0; axis < tensor.rank; ++axis)
        (tensor.strides[axis] < 0 ? begin : end) +=
            (tensor.shape[axis] - 1) * tensor.strides[axis] * element;
      if (sdk::element_count(tensor) == 0) begin = end = 0;
      if (end > begin && buffers[i].offset % tensor.alignment != 0)
        throw std::runtime_error("a buffer is misaligned");
      if ((tensor.flags & KBAY_TENSOR_PACKED) != 0) buffers[i].offset += kHeader;
      buffers[i] = {resolve(buffers[i], begin, end), 0};
    }
    if (engine_ == "column_matmul" && buffers.front().handle == buffers.back().handle)
      throw std::runtime_error("it cannot work in place");
    if (engine_ == "checked_sqrt" && *sdk::address<float>(buffers[0]) < 0) {
      const std::int32_t code = KBAY_FAULT_BAD_VALUE;
      std::memcpy(resolve(fault, 0, sizeof code), &code, sizeof code);
    }
    if (fault.handle != nullptr) fault = {resolve(fault, 0, sizeof(std::int32_t)), 0};
    inner_->run({sizeof(kbay_run), buffers.data(), {}, fault, nullptr});
  }

  std::string engine_;
  std::unique_ptr<sdk::Kernel> inner_;
  std::vector<kbay_tensor> tensors_;
};

void propose_primitive(Ask ask) {
  ++control().proposals;
  if (ask.graph.matches(0, {"index_select", "index_add"}, {"axis"}))
    return ask.offer({.seconds = 1e-6, .notes = KBAY_NOTE_MAY_FAULT});
  const auto* const row = kbay::detail::find_pointwise_row(ask.graph.op(0));
  const bool pointwise = (row != nullptr && !row->has_decomposition) || ask.graph.op(0) == "cast";
  if (!pointwise && !ask.graph.matches(0, {"matmul", "pad", "sum", "max", "min", "all", "any"},
                                       {"axes", "keepdims", "before", "after"})) {
    return ask.decline("it runs only primitives");
  }
  if (ask.graph.op(0) == "pow" && ask.graph.output(0).rank == 7)
    return ask.decline("rank 7 is unlucky");
  ask.offer({.seconds = 1e-6, .notes = pointwise ? unsigned{KBAY_NOTE_IN_PLACE} : 0U});
}

void offer_for(Ask ask, std::string_view op, sdk::Offer offer) {
  offer.seconds = kNeverByChoice;
  ask.graph.matches(0, {op}) ? ask.offer(offer) : ask.decline("it runs " + std::string(op));
}

void propose_column_matmul(Ask ask) {
  if (!ask.graph.matches(0, {"matmul"}) || ask.graph.output(0).rank != 2)
    return ask.decline("it runs matmul of rank 2");
  const kbay_node& node = ask.graph.node(0);
  const std::vector<std::int64_t> columns{1, ask.graph.output(0).shape[0]};
  offer_for(ask, "matmul",
            {.layouts = {
                 {node.inputs[0], columns}, {node.inputs[1], {}, 64}, {node.outputs[0], columns}}});
}

void propose_packed_matmul(Ask ask) {
  if (!ask.graph.matches(0, {"matmul"}) ||
      (ask.graph.input(0, 1).flags & KBAY_TENSOR_CONSTANT) == 0)
    return ask.decline("it needs a constant");
  const kbay_tensor& b = ask.graph.input(0, 1);
  if (!sdk::is_dense(b)) return ask.decline("it packs only dense tensors");
  offer_for(ask, "matmul",
            {.layouts = {{.tensor = ask.graph.node(0).inputs[1],
                          .packed_format = "shifted",
                          .packed_bytes =
                              Deferred::kHeader + sdk::element_count(b) * sdk::size_of(b.dtype)}}});
}

constexpr auto kBuild = sdk::build<Deferred>;
constexpr sdk::Engine kPrimitive{"primitive", propose_primitive, kBuild};
constexpr sdk::Engine kColumns{"column_matmul", propose_column_matmul, kBuild};
constexpr sdk::Engine kPacked{"packed_matmul", propose_packed_matmul, kBuild};
constexpr sdk::Engine kSideNeg{"side_neg", [](Ask ask) { offer_for(ask, "neg", {.lane = 1}); },
                               kBuild};
constexpr sdk::Engine kSideAbs{"side_abs", [](Ask ask) { offer_for(ask, "abs", {.lane = 2}); },
                               kBuild};
constexpr sdk::Engine kChecked{
    "checked_sqrt", [](Ask ask) { offer_for(ask, "sqrt", {.notes = KBAY_NOTE_MAY_FAULT}); },
    kBuild};
constexpr sdk::Engine kAtomic{
    "atomic_add", [](Ask ask) { offer_for(ask, "add", {.notes = KBAY_NOTE_NONDETERMINISTIC}); },
    kBuild};
constexpr sdk::Engine kRough{
    "tf32_matmul", [](Ask ask) { offer_for(ask, "matmul", {.notes = KBAY_NOTE_TF32}); }, kBuild};
constexpr const sdk::Engine* kEngines[] = {&kPrimitive, &kColumns, &kPacked, &kSideNeg,
                                           &kSideAbs,   &kChecked, &kAtomic, &kRough};

}  // namespace
}  // namespace sim

const kbay_plugin* kbay_plugin_entry() {
  static constexpr kbay_plugin kPlugin =
      kbay::sdk::internal::make_plugin<sim::kEngines>("sim", "1", "sim", sim::extension);
  return &kPlugin;
}
