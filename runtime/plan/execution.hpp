#pragma once

#include "plan/bindings.hpp"
#include "plan/replay.hpp"

namespace kbay::detail {

/// The state of one thread's runs of one plan.
class Execution {
 public:
  Execution(std::shared_ptr<const PlanData> plan, kbay_stream stream);
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution();

  [[nodiscard]] const PlanData& plan() const { return *plan_; }
  /// Passing an empty tensor releases the current workspace.
  void use_workspace(Tensor workspace);
  [[nodiscard]] bool has_workspace() const { return workspace_ || plan_->workspace_bytes == 0; }
  void use_fault_word(void* word) { fault_ = word; }
  void create_fault_word();

  void prepare(std::span<const Tensor> inputs);
  /// As prepare, for one input.
  void pack(std::size_t index, const Tensor& input);
  /// Like prepare, for one derived input. Only its sources need to be set in `inputs`.
  void derive(std::size_t index, std::span<const Tensor> inputs);
  /// Keeps the unpacked values of derived inputs too, so that the correctness check can read them.
  void keep_derived_values() { keeps_derived_values_ = true; }
  /// Validates the tensors and records their addresses.
  void bind(std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  void launch_all();
  /// Launches one step on the context's main stream, ignoring the step's lane.
  void launch(const Step& step) { launch(step, stream_, buffers_); }
  void synchronize();
  /// Text for the error message of a data fault in this plan. On the host it names the exact step.
  std::string take_fault_description();

  /// The address of a step's tensor in its original, unpacked form.
  [[nodiscard]] kbay_buffer locate(const Operand& operand) const {
    const kbay_buffer& base = bases_[operand.storage];
    return {base.handle, base.offset + operand.offset};
  }

 private:
  /// Identifies the constant that a packed or derived value was made from.
  struct ConstantId {
    // The weak pointer keeps the address in `identity` from being reused.
    std::weak_ptr<PackedForms> keep;
    const PackedForms* identity = nullptr;
    std::int64_t offset = 0;

    static ConstantId of(const TensorData& data) {
      return {data.packed, data.packed.get(), data.buffer.offset};
    }
    [[nodiscard]] bool is(const TensorData& data) const {
      return identity == data.packed.get() && offset == data.buffer.offset;
    }
  };
  struct PackedForm {
    ConstantId original;
    void* handle = nullptr;
  };

  void bind_inputs(std::span<const Tensor> inputs);
  void find_packed(std::size_t index, const TensorData& input);
  [[nodiscard]] std::string form_key(std::size_t pack, std::int64_t offset) const;
  Device::Handle make_packed(const Pack& pack);
  void launch(const Step& step, kbay_stream stream, std::span<kbay_buffer> buffers) const;
  void launch_steps(kbay_stream stream);
  void run_on_threads();
  void launch_on_lanes(kbay_stream main);

  std::shared_ptr<const PlanData> plan_;
  Device& device_;
  kbay_stream stream_;
  BindingChecker checker_;
  Tensor workspace_;
  std::vector<kbay_buffer> bases_;  // the base address of each storage
  std::vector<StorageId> output_storages_;
  std::vector<kbay_buffer> buffers_;
  std::vector<PackedForm> packed_;
  std::vector<std::vector<ConstantId>> derived_from_;  // for each derived input, once it is bound
  bool keeps_derived_values_ = false;
  const Step* faulty_step_ = nullptr;
  std::vector<std::shared_ptr<const void>> held_inputs_;
  // Tensor metadata is immutable, so tensors with the same serial numbers need no second check.
  std::vector<std::uint64_t> input_serials_;
  std::vector<std::uint64_t> output_serials_;
  bool bound_ = false;
  void* fault_ = nullptr;
  Device::Handle own_fault_;
  std::vector<Device::Handle> side_streams_;
  std::vector<Device::Handle> events_;  // the plan's events, then one to record on the main stream
  Replayer replayer_;
  std::vector<kbay_buffer> addresses_;  // every address that a run uses: the replay key
};

}  // namespace kbay::detail
