#include <algorithm>
#include <kbay/module.hpp>
#include <set>

#include "base/access.hpp"
#include "base/layout.hpp"
#include "graph/graph_data.hpp"
#include "train/trace.hpp"

namespace kbay {

using namespace detail;

struct detail::ParameterData {
  Shape shape;
  nn::Initial initial;
  bool is_buffer = false;
  bool frozen = false;
  std::shared_ptr<ParameterData> tied_to{};
};

namespace nn {
namespace {

const std::shared_ptr<ParameterData>& resolved(const Parameter& parameter) {
  const std::shared_ptr<ParameterData>* data = &Access::data(parameter);
  while ((*data)->tied_to) data = &(*data)->tied_to;
  return *data;
}

}  // namespace

const Shape& Parameter::shape() const { return data_->shape; }

bool Parameter::trainable() const { return !resolved(*this)->frozen && !data_->is_buffer; }

void Parameter::freeze(bool frozen) const { resolved(*this)->frozen = frozen; }

void Parameter::tie(const Parameter& other) const {
  if (shape() != other.shape()) refuse("tie: shape mismatch: ", shape(), " and ", other.shape());
  if (data_->is_buffer != other.data_->is_buffer) refuse("tie: only one of the two is a buffer");
  if (resolved(*this) != resolved(other)) resolved(*this)->tied_to = resolved(other);
}

Tensor Parameter::initial(std::uint64_t seed) const {
  const auto [mean, deviation] = resolved(*this)->initial;
  Tensor tensor = Tensor::random(DType::f32, shape(), seed);
  for (float& value : std::span(static_cast<float*>(tensor.mutable_data()), tensor.size()))
    value = static_cast<float>(mean + deviation * value);
  return tensor;
}

void Module::require_free(const std::string& name) const {
  if (name.empty() ||
      !std::ranges::all_of(name, [](char c) { return c != '.' && continues_name(c); }))
    refuse(quote(name), " cannot name a part of a module: use letters, digits and '_'");
  const auto has_it = [&](const auto& entry) { return entry.first == name; };
  if (std::ranges::any_of(own_, has_it) || std::ranges::any_of(children_, has_it))
    refuse("the module already has a part named ", quote(name));
}

Parameter Module::add_parameter(const std::string& name, const Shape& shape, Initial initial) {
  require_free(name);
  validate_shape(shape);
  const auto data = std::make_shared<ParameterData>(ParameterData{shape, initial});
  return own_.emplace_back(name, Access::make<Parameter>(data)).second;
}

Parameter Module::add_buffer(const std::string& name, const Shape& shape, Initial initial) {
  Parameter buffer = add_parameter(name, shape, initial);
  Access::data(buffer)->is_buffer = true;
  return buffer;
}

void Module::add_child(const std::string& name, std::shared_ptr<Module> child) {
  require_free(name);
  if (!child) refuse("the module for ", quote(name), " is null");
  children_.emplace_back(name, std::move(child));
}

Module::Named<Parameter> Module::parameters() const {
  Named<Parameter> all = own_;
  for (const auto& [prefix, child] : children_) {
    for (const auto& [name, parameter] : child->parameters())
      all.emplace_back(cat(prefix, ".", name), parameter);
  }
  std::set<const ParameterData*> seen;
  std::erase_if(
      all, [&](const auto& entry) { return !seen.insert(resolved(entry.second).get()).second; });
  return all;
}

void Module::freeze(bool frozen) const {
  for (const auto& [name, parameter] : parameters()) parameter.freeze(frozen);
}

Value Module::operator()(Trace& trace, const std::vector<Value>& inputs) const {
  std::optional<ErrorScope> where;
  if (const auto path = Access::data(trace)->paths.find(this);
      path != Access::data(trace)->paths.end())
    where.emplace(cat("the module ", quote(path->second)), nullptr);
  std::shared_ptr<GraphData>& graph = Access::data(trace)->graph;
  if (!graph && !inputs.empty()) graph = Access::graph(inputs[0]);
  if (!graph) return forward(trace, inputs);
  Marks marks = graph->marks;
  marks.keeps_precision = marks.keeps_precision || keeps_precision();
  if (recomputed_ && marks.recomputed == 0)
    marks.recomputed = static_cast<int>(graph->nodes.size()) + 1;
  const Precisions& precisions = Access::data(trace)->precisions;
  if (const auto own = precisions.find(this); own != precisions.end())
    marks.precision = own->second;
  const MarkScope scope(*graph, marks);
  return forward(trace, inputs);
}

Trace::Trace(const Module& model, const std::vector<Value>& weights, const TraceOptions& options)
    : data_(new TraceData{options}) {
  const auto add_paths = [&](const auto& self, const Module& parent,
                             const std::string& prefix) -> void {
    for (const auto& [name, child] : parent.children()) {
      if (data_->paths.emplace(child.get(), prefix + name).second)
        self(self, *child, prefix + name + ".");
    }
  };
  add_paths(add_paths, model, "");
  const Module::Named<Parameter> parameters = model.parameters();
  if (weights.size() != parameters.size())
    refuse("the model has ", parameters.size(), " parameter(s), and got ", weights.size(),
           " weight(s)");
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const auto& [name, parameter] = parameters[i];
    if (weights[i].shape() != parameter.shape())
      refuse("the parameter ", quote(name), " is ", parameter.shape(), ", and its weight is ",
             weights[i].shape());
    data_->values.emplace(resolved(parameter).get(), weights[i]);
    data_->graph = Access::graph(weights[i]);
  }
}

Trace::Trace(Trace&&) noexcept = default;
Trace& Trace::operator=(Trace&&) noexcept = default;
Trace::~Trace() = default;

Value Trace::operator[](const Parameter& parameter) const {
  const auto found = data_->values.find(resolved(parameter).get());
  if (found == data_->values.end())
    refuse("a parameter of shape ", parameter.shape(),
           " is not in the model: give its module to add_module");
  return found->second;
}

bool Trace::training() const { return data_->options.training; }

Value Trace::next_seed() {
  if (!data_->options.seed || !Access::graph(*data_->options.seed))
    refuse("dropout needs TraceOptions::seed, as a tensor of the graph");
  return random_bits(*data_->options.seed, data_->seeds++);
}

void Trace::update(const Parameter& buffer, const Value& value) {
  const Value old = (*this)[buffer];
  if (!Access::data(buffer)->is_buffer) refuse("update: this parameter is not a buffer");
  if (value.shape() != old.shape())
    refuse("update: the buffer is ", old.shape(), ", and the new value is ", value.shape());
  data_->values[resolved(buffer).get()] = cast(value, old.dtype());
}

}  // namespace nn

const ParameterData* detail::identity_of(const nn::Parameter& parameter) {
  return nn::resolved(parameter).get();
}
bool detail::is_buffer(const nn::Parameter& parameter) {
  return Access::data(parameter)->is_buffer;
}

}  // namespace kbay
