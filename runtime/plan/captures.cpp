#include "plan/captures.hpp"

#include <mutex>
#include <utility>

#include "base/access.hpp"
#include "graph/graph_data.hpp"
#include "tensor/tensor_data.hpp"

namespace kbay {

using namespace detail;

namespace {

thread_local CaptureScope* innermost_scope = nullptr;

}  // namespace

Tensor HeldTensors::weight(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const auto found = weights_.lower_bound(name);
  if (found == weights_.end() || found->first != name) {
    refuse("the function has no weight ", quote(name), "; ",
           weights_.empty()
               ? "give its weights to Backend::compile"
               : cat("the nearest name is ",
                     quote((found == weights_.end() ? std::prev(found) : found)->first)));
  }
  Tensor& tensor = found->second;
  if (!tensor) refuse("the weight ", quote(name), " is an empty Tensor");
  if (!Access::data(tensor)->usable_on(*Access::data(backend_)->device))
    tensor = backend_.upload(tensor);
  if (!tensor.spec().constant) tensor = tensor.as_constant();
  return tensor;
}

Tensor HeldTensors::captured(const Tensor& tensor) {
  if (!tensor) refuse("capture: this Tensor is empty");
  if (Access::data(tensor)->usable_on(*Access::data(backend_)->device)) return tensor;
  const std::scoped_lock lock(mutex_);
  std::weak_ptr<const TensorData>& upload = uploads_[Access::data(tensor)->serial];
  if (std::shared_ptr<const TensorData> data = upload.lock())
    return Access::make<Tensor>(std::move(data));
  Tensor uploaded = backend_.upload(tensor);
  upload = Access::data(uploaded);
  return uploaded;
}

CaptureScope::CaptureScope(HeldTensors& tensors_held, Graph graph, std::int64_t useful_alignment)
    : held(tensors_held),
      graph_(std::move(graph)),
      useful_alignment_(useful_alignment),
      outer_(std::exchange(innermost_scope, this)) {}

CaptureScope::~CaptureScope() { innermost_scope = outer_; }

CaptureScope& CaptureScope::current(const char* caller) {
  if (innermost_scope == nullptr)
    refuse(caller, ": it can be called only in the body of a compiled function");
  return *innermost_scope;
}

Value CaptureScope::add(const Tensor& tensor, const std::string& name) {
  const std::uint64_t serial = Access::data(tensor)->serial;
  if (const auto known = values_.find(serial); known != values_.end()) return known->second;
  TensorSpec spec = tensor.spec();
  spec.alignment = std::min(spec.alignment, std::max(useful_alignment_, size_of(spec.dtype)));
  const bool needs_number = name.empty() || Access::data(graph_)->input_names.contains(name);
  const Value value = graph_.input(
      needs_number ? cat(name.empty() ? "captured" : name, ".", tensors.size()) : name, spec);
  tensors.push_back(tensor);
  return values_[serial] = value;
}

Value capture(const Tensor& tensor, const std::string& name) {
  CaptureScope& scope = CaptureScope::current("capture");
  return scope.add(scope.held.captured(tensor), name);
}

Value weight(const std::string& name) {
  CaptureScope& scope = CaptureScope::current("weight");
  return scope.add(scope.held.weight(name), name);
}

}  // namespace kbay
