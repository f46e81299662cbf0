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
  /// An empty tensor lets go of the present one.
  void use_workspace(Tensor workspace);
  void use_fault_word(void* word) { fault_ = word; }
  void create_fault_word();

  void prepare(std::span<const Tensor> inputs);
  /// As prepare, for one input.
  void pack(std::size_t index, const Tensor& input);
  /// As prepare, for one derived input. Of `inputs`, only its sources have to be there.
  void derive(std::size_t index, std::span<const Tensor> inputs);
  /// Makes derived inputs keep their values beside their packed forms, so that a check can read
  /// them.
  void keep_derived_values() { keeps_derived_values_ = true; }
  /// Checks the tensors and remembers where they are.
  void bind(std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  void launch_all();
  /// On the context's own stream, whatever the step's lane.
  void launch(const Step& step) { launch(step, stream_, buffers_); }
  void synchronize();
  /// Lines for the error of a fault in this plan's runs. On the host they name the very step.
  std::string take_fault_description();

  /// Where a step's tensor is, in its original form.
  [[nodiscard]] kbay_buffer locate(const Operand& operand) const {
    const kbay_buffer& base = bases_[operand.storage];
    return {base.handle, base.offset + operand.offset};
  }

 private:
  /// Tells whether an input is still the constant that something was made from.
  struct ConstantId {
    // The weak pointer keeps the identity's address from being reused.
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
  std::vector<kbay_buffer> bases_;  // for each storage
  std::vector<StorageId> output_storages_;
  std::vector<kbay_buffer> buffers_;
  std::vector<PackedForm> packed_;
  std::vector<std::vector<ConstantId>> derived_from_;  // for each derived input, once it is bound
  bool keeps_derived_values_ = false;
  const Step* faulty_step_ = nullptr;
  // A tensor's description never changes, so the same tensors need no second check.
  std::vector<std::uint64_t> input_serials_;
  std::vector<std::uint64_t> output_serials_;
  bool bound_ = false;
  void* fault_ = nullptr;
  Device::Handle own_fault_;
  std::vector<Device::Handle> side_streams_;
  std::vector<Device::Handle> events_;  // the plan's, then one that marks lane 0
  Replayer replayer_;
  std::vector<kbay_buffer> addresses_;  // all that a run uses
};

}  // namespace kbay::detail
