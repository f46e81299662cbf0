#include "plan/bindings.hpp"

#include "base/access.hpp"
#include "base/dtype.hpp"

namespace kbay::detail {
namespace {

void check_count(const std::vector<Port>& ports, std::size_t given, const char* role) {
  if (ports.size() == given) return;
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  refuse("the plan has ", ports.size(), " ", role, "(s) (", join(names, ", "), "), and got ",
         given);
}

std::string name_of(const Port* port) {
  return port == nullptr ? "the workspace" : quote(port->name);
}

}  // namespace

void refuse_unpacked(const Port& port) {
  refuse("input ", quote(port.name),
         " has only the forms that other plans read: give this plan to pack_constants with them");
}

BindingChecker::BindingChecker(const PlanData& plan) : plan_(plan) {
  ranges_.reserve(plan.inputs.size() + plan.outputs.size() + 1);
}

void BindingChecker::check_port(const Port& port, const Tensor& tensor, const char* role,
                                bool written) const {
  const auto reject = [&](const auto&... parts) {
    refuse(role, " ", quote(port.name), " ", parts...);
  };
  if (!tensor) reject("is an empty Tensor");
  const TensorData& data = *Access::data(tensor);
  const TensorSpec& wanted = port.spec;
  const TensorSpec& given = data.spec;
  if (!data.usable_on(*plan_.device)) {
    reject("is on ", data.place(), ", and the plan is for ", plan_.device->name(),
           data.place() == plan_.device->name() ? " of another Runtime" : "", ": upload it");
  }
  if (given.dtype != wanted.dtype || given.shape != wanted.shape)
    reject("is ", given, ", and the plan is for ", wanted);
  if (port.format != BlockFormat::none && given.format != BlockFormat::none &&
      given.format != port.format)
    reject("is ", given, ", and the plan is for ", traits_of(port.format).name);
  if (given.strides != wanted.strides)
    reject("has strides ", given.strides, ", and the plan is for ", wanted.strides);
  if (given.alignment < wanted.alignment) {
    reject("is aligned to ", given.alignment, " bytes, and the plan is for ", wanted.alignment);
  }
  if (wanted.constant && !given.constant) reject("is declared const: pass tensor.as_constant()");
  if (written && data.read_only) reject("is written by the plan, but is read-only");
}

void BindingChecker::check_inputs(std::span<const Tensor> inputs) const {
  check_count(plan_.inputs, inputs.size(), "input");
  for (std::size_t i = 0; i < inputs.size(); ++i) check_input(i, inputs[i]);
}

void BindingChecker::check_input(std::size_t index, const Tensor& input) const {
  check_port(plan_.inputs[index], input, "input", plan_.overwritten[index]);
  if (plan_.read_unpacked[index] && Access::data(input)->only_packed)
    refuse_unpacked(plan_.inputs[index]);
}

void BindingChecker::check_workspace(const Tensor& workspace) const {
  const TensorData& data = data_of(workspace);
  if (!data.usable_on(*plan_.device))
    refuse("the workspace is on ", data.place(), ", and the plan is for ", plan_.device->name());
  if (data.extent.bytes() < plan_.workspace_bytes) {
    refuse("the workspace has ", data.extent.bytes(), " bytes, and the plan needs ",
           plan_.workspace_bytes);
  }
  if (data.read_only || data.spec.alignment < kMaxAlignment ||
      !is_dense(data.spec.shape, data.spec.strides)) {
    refuse("the workspace has to be writable, dense and aligned to ", kMaxAlignment, " bytes");
  }
}

void BindingChecker::check(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                           const Tensor& workspace) {
  check_inputs(inputs);
  check_count(plan_.outputs, outputs.size(), "output");
  ranges_.clear();
  for (std::size_t i = 0; i < inputs.size(); ++i)
    add_range(inputs[i], &plan_.inputs[i], plan_.overwritten[i]);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Port& port = plan_.outputs[i];
    check_port(port, outputs[i], "output", true);
    if (port.overwrites == kNone) {
      add_range(outputs[i], &port, true);
      continue;
    }
    if (data_of(outputs[i]).range() != data_of(inputs[port.overwrites]).range()) {
      refuse("output ", quote(port.name), " overwrites ", quote(plan_.inputs[port.overwrites].name),
             ": pass the same tensor for both");
    }
  }
  if (workspace) add_range(workspace, nullptr, true);
  check_overlap();
}

void BindingChecker::add_range(const Tensor& tensor, const Port* port, bool written) {
  const TensorData& data = *Access::data(tensor);
  if (data.extent.bytes() > 0) ranges_.push_back({data.range(), written, port});
}

void BindingChecker::check_overlap() {
  std::sort(ranges_.begin(), ranges_.end(), [](const Range& a, const Range& b) {
    return a.space != b.space ? a.space < b.space : a.begin < b.begin;
  });
  // Comparing with the earlier range that ends last is enough: any other earlier range that
  // overlaps this one also overlaps that one.
  const Range* furthest = nullptr;
  for (const Range& range : ranges_) {
    const bool same_space = furthest != nullptr && furthest->space == range.space;
    if (same_space && range.begin < furthest->end && (range.written || furthest->written)) {
      refuse(name_of(furthest->port), " and ", name_of(range.port),
             " overlap in memory, and one is written: use overwrite() to work in place");
    }
    if (!same_space || range.end > furthest->end) furthest = &range;
  }
}

}  // namespace kbay::detail
