#include "frontend.hpp"

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include "gpu.hpp"

namespace kbay::cuda::cudnn {
namespace {

namespace fe = cudnn_frontend;
using Value = std::shared_ptr<fe::graph::Tensor_attributes>;

void require(fe::error_t status, kbay_status code = KBAY_FAILED) {
  if (status.is_bad()) throw sdk::Failure(code, status.get_message());
}

void require(cudnnStatus_t status, const char* call) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw sdk::Failure(KBAY_FAILED, std::string(call) + ": " + cudnnGetErrorString(status));
}

struct Handle {
  std::mutex mutex;  // a cuDNN handle is not thread-safe
  cudnnHandle_t raw = nullptr;
  /// Where the handle points between runs, since it outlives their streams. cudnnSetStream records
  /// an event, which on the default stream would synchronize the application's streams, and would
  /// invalidate a capture of one.
  cudaStream_t idle_stream = nullptr;

  Handle() {
    require(cudnnCreate(&raw), "cudnnCreate");
    check(cudaStreamCreateWithFlags(&idle_stream, cudaStreamNonBlocking), "cudaStreamCreate");
    require(cudnnSetStream(raw, idle_stream), "cudnnSetStream");
  }
};

/// Handles for building plans, which takes a second. So builds block neither runs nor each other.
class BuildingHandles {
 public:
  /// The handle comes back when the pointer is destroyed.
  std::shared_ptr<Handle> borrow() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) idle_.push_back(new Handle);
    Handle* const taken = idle_.back();
    idle_.pop_back();
    return {taken, [this](Handle* handle) {
              const std::scoped_lock again(mutex_);
              idle_.push_back(handle);
            }};
  }

 private:
  std::mutex mutex_;
  std::vector<Handle*> idle_;
};

fe::DataType_t type_of(kbay_dtype dtype) {
  if (dtype == KBAY_F32) return fe::DataType_t::FLOAT;
  if (dtype == KBAY_I32) return fe::DataType_t::INT32;
  return dtype == KBAY_F16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16;
}

fe::PointwiseMode_t mode_of(const std::string& op) {
  using enum fe::PointwiseMode_t;
  static constexpr std::pair<std::string_view, fe::PointwiseMode_t> kModes[] = {
      {"add", ADD},        {"sub", SUB},       {"mul", MUL},
      {"div", DIV},        {"maximum", MAX},   {"minimum", MIN},
      {"neg", NEG},        {"abs", ABS},       {"sqrt", SQRT},
      {"rsqrt", RSQRT},    {"exp", EXP},       {"log", LOG},
      {"erf", ERF},        {"relu", RELU_FWD}, {"sigmoid", SIGMOID_FWD},
      {"silu", SWISH_FWD}, {"gelu", GELU_FWD}, {"cast", IDENTITY}};
  for (const auto& [name, mode] : kModes) {
    if (name == op) return mode;
  }
  throw sdk::Failure(KBAY_UNSUPPORTED, "cuDNN has no " + op);
}

std::int64_t uid_of(int id) { return id + 1; }

class Graph : public fe::graph::Graph {
 public:
  explicit Graph(const Fusion& fusion) : strict_(fusion.strict) {
    set_compute_data_type(fe::DataType_t::FLOAT).set_intermediate_data_type(fe::DataType_t::FLOAT);
    if (fusion.architecture > 0) set_sm_version(fusion.architecture);
    std::map<int, Value> values;
    for (const Tensor& input : fusion.tensors) {
      if (input.kind == Tensor::Kind::input)
        values[input.id] = tensor(fe::graph::Tensor_attributes());
      if (input.kind == Tensor::Kind::literal)
        values[input.id] = tensor(fe::graph::Tensor_attributes(input.literal));
    }
    for (const Operation& operation : fusion.operations) {
      std::vector<Value> inputs;
      for (const int id : operation.inputs) inputs.push_back(values.at(id));
      const std::vector<Value> results = apply(operation, inputs);
      values[operation.output] = results[0];
      for (std::size_t i = 0; i < operation.further_outputs.size(); ++i)
        values[operation.further_outputs[i]] = results[i + 1];
    }
    for (const Tensor& described : fusion.tensors) {
      values.at(described.id)
          ->set_uid(uid_of(described.id))
          .set_data_type(type_of(described.dtype))
          .set_dim(described.sizes)
          .set_stride(described.strides)
          .set_is_virtual(described.kind == Tensor::Kind::intermediate);
    }
    require(validate());
  }

  [[nodiscard]] bool has_note(std::int64_t index, fe::NumericalNote_t note) const {
    return std::ranges::count(plans.numeric_notes[index], note) > 0;
  }

  /// Returns nullopt for a configuration that is unsupported or less accurate than we allow.
  std::optional<Configuration> configuration(std::int64_t index,
                                             const fe::ManagedOpaqueDescriptor& raw) {
    using enum fe::NumericalNote_t;
    Configuration found{.knobs = "", .nondeterministic = has_note(index, NONDETERMINISTIC)};
    const auto has = [&](fe::NumericalNote_t note) { return has_note(index, note); };
    // An engine that calls cuBLASLt may not support CUDA graph capture.
    if (std::ranges::count(plans.behavior_notes[index], fe::BehaviorNote_t::CUBLASLT_DEPENDENCY) >
        0)
      return std::nullopt;
    if (std::ranges::any_of(std::array{REDUCED_PRECISION_REDUCTION, FFT, WINOGRAD}, has) ||
        (strict_ && (has(TENSOR_CORE) || has(DOWN_CONVERT_INPUTS))) ||
        fe::detail::get_workspace_size(const_cast<fe::ManagedOpaqueDescriptor&>(raw),
                                       found.workspace_bytes)
            .is_bad()) {
      return std::nullopt;
    }
    require(get_plan_name_at_index(index, found.knobs));  // "eng7_k24=3"
    std::ranges::replace(found.knobs, '_', ',');
    found.knobs.replace(0, 3, "engine=");
    return found;
  }

  /// Adds up to `most` configurations that are not yet in the list.
  void query_heuristics(fe::HeurMode_t mode, std::size_t most, std::vector<Configuration>& list,
                        std::string& refusal) {
    fe::EngineConfigList raw;
    fe::error_t status = fe::detail::query_cudnn_heuristics_impl(operation_graph, raw, {mode}, -1,
                                                                 device_properties);
    if (status.is_bad()) {
      refusal = status.get_message();
      return;
    }
    plans = {};
    plans.enqueue_engine_configs(raw);
    require(plans.query_properties());
    const std::size_t enough = list.size() + most;
    for (std::int64_t index = 0; index < std::ssize(raw) && list.size() < enough; ++index) {
      const std::optional<Configuration> found = configuration(index, raw[index]);
      if (found && std::ranges::count(list, found->knobs, &Configuration::knobs) == 0)
        list.push_back(*found);
    }
  }

 private:
  template <class Attributes>
  static Attributes sliding(const sdk::Window& window) {
    const auto list = [](sdk::Pair pair) { return Sizes(pair.begin(), pair.end()); };
    return Attributes()
        .set_padding(list(window.padding))
        .set_stride(list(window.stride))
        .set_dilation(list(window.dilation));
  }

  Value convolve(const std::string& op, const sdk::Window& window, const Value& a, const Value& b) {
    if (op == "conv2d") return conv_fprop(a, b, sliding<fe::graph::Conv_fprop_attributes>(window));
    if (op == "conv2d_input_grad")
      return conv_dgrad(a, b, sliding<fe::graph::Conv_dgrad_attributes>(window));
    return conv_wgrad(b, a, sliding<fe::graph::Conv_wgrad_attributes>(window));
  }

  // The composite implementation is the one that every cuDNN 9 release has.
  std::vector<Value> attend(const Operation& operation, const std::vector<Value>& inputs) {
    const AttentionSettings& how = operation.attention;
    fe::graph::SDPA_attributes attributes;
    attributes.set_implementation(fe::AttentionImplementation_t::COMPOSITE)
        .set_generate_stats(!operation.further_outputs.empty())
        .set_attn_scale(static_cast<float>(how.scale))
        .set_causal_mask(how.causal_from_first)
        .set_causal_mask_bottom_right(how.causal_from_last);
    if (how.has_bias) attributes.set_bias(inputs[3]);
    if (how.has_counts)
      attributes.set_padding_mask(true)
          .set_seq_len_q(inputs[inputs.size() - 2])
          .set_seq_len_kv(inputs.back());
    const auto results = sdpa(inputs[0], inputs[1], inputs[2], std::move(attributes));
    return {results.begin(), results.end()};
  }

  /// The inputs are q, k, v, the forward result, its gradient, the softmax statistics and any bias.
  std::vector<Value> attend_backwards(const AttentionSettings& how, const std::vector<Value>& in) {
    fe::graph::SDPA_backward_attributes attributes;
    attributes.set_attn_scale(static_cast<float>(how.scale))
        .set_causal_mask(how.causal_from_first)
        .set_causal_mask_bottom_right(how.causal_from_last);
    if (how.has_bias) attributes.set_bias(in[6]);
    const auto results =
        sdpa_backward(in[0], in[1], in[2], in[3], in[4], in[5], std::move(attributes));
    return {results.begin(), results.end()};
  }

  std::vector<Value> apply(const Operation& operation, const std::vector<Value>& inputs) {
    if (operation.op == "attention") return attend(operation, inputs);
    if (operation.op == "attention_grad") return attend_backwards(operation.attention, inputs);
    return {only_result(operation, inputs)};
  }

  Value only_result(const Operation& operation, const std::vector<Value>& inputs) {
    const Value& a = inputs.front();
    const Value& b = inputs.back();
    if (operation.window) return convolve(operation.op, *operation.window, a, b);

    if (operation.op == "layer_norm") {
      auto attributes =
          fe::graph::Layernorm_attributes().set_forward_phase(fe::NormFwdPhase_t::INFERENCE);
      Value eps = inputs[1];
      return layernorm(a, inputs[2], b, attributes.set_epsilon(eps))[0];
    }
    if (operation.op == "rms_norm") {
      auto attributes =
          fe::graph::Rmsnorm_attributes().set_forward_phase(fe::NormFwdPhase_t::INFERENCE);
      Value eps = inputs[1];
      return rmsnorm(a, b, attributes.set_epsilon(eps))[0];
    }
    if (operation.op == "matmul") return matmul(a, b, fe::graph::Matmul_attributes());
    if (operation.op == "sum")
      return reduction(a, fe::graph::Reduction_attributes().set_mode(fe::ReductionMode_t::ADD));
    const auto attributes = fe::graph::Pointwise_attributes().set_mode(mode_of(operation.op));
    return operation.inputs.size() == 1 ? pointwise(a, attributes) : pointwise(a, b, attributes);
  }

  bool strict_;
};

class Plan : public sdk::Kernel {
 public:
  Plan(const Fusion& fusion, const sdk::Knobs& knobs, int gpu)
      : handle_(per_gpu<Handle>(gpu)), graph_(fusion) {
    for (const Tensor& tensor : fusion.tensors) {
      if (tensor.kind == Tensor::Kind::input || tensor.kind == Tensor::Kind::output)
        in_memory_.push_back(tensor.id);
      if (tensor.id == fusion.operations.back().output && fusion.operations.back().op == "sum")
        sum_ = tensor;
    }
    std::unordered_map<fe::KnobType_t, std::int64_t> choices;
    for (const auto& [name, value] : knobs) {
      if (name == "engine") continue;
      const auto number = static_cast<cudnnBackendKnobType_t>(std::stoi(name.substr(1)));
      choices[fe::convert_from_backend_knob_type(number)] = value;
    }
    {
      const std::shared_ptr<Handle> building = per_gpu<BuildingHandles>(gpu).borrow();
      require(graph_.build_operation_graph(building->raw));
      require(graph_.create_execution_plan(sdk::knob(knobs, "engine"), choices), KBAY_UNSUPPORTED);
      require(graph_.build_plan_at_index(0), KBAY_UNSUPPORTED);
    }
    // Otherwise the first run would do this lazily, and two threads could race on it.
    require(graph_.prepare_variant_pack_template());
    require(graph_.get_workspace_size_plan_at_index(0, workspace_bytes_));
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override { return workspace_bytes_; }

  void run(const kbay_run& run) const override {
    std::unordered_map<std::int64_t, void*> addresses;
    for (const int id : in_memory_) addresses[uid_of(id)] = sdk::address(run.buffers[id]);
    // Some engines accumulate a sum with atomics, and expect the caller to zero it.
    if (sum_) {
      check(
          cudaMemsetAsync(addresses[uid_of(sum_->id)], 0,
                          sum_->sizes[0] * sum_->strides[0] * sizeof(float), stream_of(run.stream)),
          "cudaMemsetAsync");
    }
    const std::scoped_lock lock(handle_.mutex);
    require(cudnnSetStream(handle_.raw, stream_of(run.stream)), "cudnnSetStream");
    fe::error_t status =
        graph_.execute_plan_at_index(handle_.raw, addresses, sdk::address(run.workspace), 0);
    require(cudnnSetStream(handle_.raw, handle_.idle_stream), "cudnnSetStream");
    require(status);
  }

 private:
  Handle& handle_;
  Graph graph_;
  std::vector<int> in_memory_;
  std::optional<Tensor> sum_;
  std::int64_t workspace_bytes_ = 0;
};

/// Every plan that has been built on a GPU. None is destroyed, because that unloads its kernel,
/// which waits for the whole device.
class Plans {
 public:
  const Plan& find(const Fusion& fusion, const char* knobs, int gpu) {
    Entry& entry = entry_for(knobs + key_of(fusion));
    const std::scoped_lock lock(entry.mutex);
    if (!entry.plan) entry.plan.emplace(fusion, sdk::read_knobs(knobs), gpu);
    return *entry.plan;
  }

 private:
  struct Entry {
    std::mutex mutex;
    std::optional<Plan> plan;
  };

  Entry& entry_for(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    return entries_[key];
  }

  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
};

class SharedPlan : public sdk::Kernel {
 public:
  explicit SharedPlan(const Plan& plan) : plan_(plan) {}
  [[nodiscard]] std::int64_t workspace_bytes() const override { return plan_.workspace_bytes(); }
  void run(const kbay_run& run) const override { plan_.run(run); }

 private:
  const Plan& plan_;
};

}  // namespace

std::string describe_device(int gpu) {
  fe::DeviceProperties properties;
  require(properties.set_device_id(gpu).build());
  std::vector<std::uint8_t> json;
  require(properties.serialize(json));
  return {json.begin(), std::ranges::find(json, 0)};
}

std::vector<Configuration> configurations(const Fusion& fusion, const char* device_description) {
  constexpr std::size_t kFromHeuristics = 4;
  constexpr std::size_t kFromFallbacks = 2;
  const auto properties = std::make_shared<fe::DeviceProperties>();
  require(properties->deserialize(
      {device_description, device_description + std::strlen(device_description) + 1}));
  Graph graph(fusion);
  graph.set_device_properties(properties);
  require(graph.build_operation_graph(), KBAY_UNSUPPORTED);
  std::vector<Configuration> list;
  std::string refusal = "every configuration rounds too much";
  graph.query_heuristics(fe::HeurMode_t::A, kFromHeuristics, list, refusal);
  graph.query_heuristics(fe::HeurMode_t::FALLBACK, kFromFallbacks, list, refusal);
  if (list.empty()) throw sdk::Failure(KBAY_UNSUPPORTED, refusal);
  return list;
}

std::unique_ptr<sdk::Kernel> make_kernel(const Fusion& fusion, const kbay_step& step) {
  const int gpu = step.target->device->index;
  return std::make_unique<SharedPlan>(per_gpu<Plans>(gpu).find(fusion, step.knobs, gpu));
}

}  // namespace kbay::cuda::cudnn
