#include "model.hpp"

#include <kbay/onnx.hpp>

#include "print.hpp"

namespace kbay::cli {
namespace {

using Sizes = std::map<std::string, std::int64_t>;

/// What --dim calls a free size. One without a name is INPUT:AXIS.
std::string size_name(const ModelPort& port, std::size_t axis) {
  return port.size_names[axis].empty() ? port.name + ":" + std::to_string(axis)
                                       : port.size_names[axis];
}

Shape bound_shape(const ModelPort& port, const Sizes& sizes) {
  if (!port.shape)
    throw UsageError("input '" + port.name + "' has no declared shape, so it needs a file");
  Shape shape = *port.shape;
  std::string missing;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= 0) continue;
    const auto size = sizes.find(size_name(port, axis));
    if (size == sizes.end()) missing += " --dim " + shell_word(size_name(port, axis)) + "=N";
    if (size != sizes.end()) shape[axis] = size->second;
  }
  if (!missing.empty())
    throw UsageError("input '" + port.name + "' has free sizes: give it a file, or" + missing);
  return shape;
}

NamedTensors model_inputs(const Model& model, const Options& options, Inputs wanted,
                          InputFiles& given) {
  NamedTensors inputs;
  Sizes sizes = options.sizes;
  for (const ModelPort& port : model.inputs()) {
    InputFile* const file = file_for(given, port.name, wanted == Inputs::from_files);
    if (file == nullptr) continue;
    const Shape& shape = (inputs[port.name] = file->load(port.dtype)).shape();
    for (std::size_t axis = 0; axis < std::min(shape.size(), port.size_names.size()); ++axis) {
      const std::string name = size_name(port, axis);
      if (sizes.emplace(name, shape[axis]).first->second != shape[axis] &&
          options.sizes.contains(name))
        throw UsageError("--dim " + name + " disagrees with '" + file->path + "', where it is " +
                         std::to_string(shape[axis]));
    }
    given.erase(port.name);
  }
  // Random integers are 0 or 1, which suits ids and masks alike.
  for (const ModelPort& port : model.inputs()) {
    if (!inputs.contains(port.name))
      inputs.emplace(port.name, Tensor::random(port.dtype, bound_shape(port, sizes),
                                               options.seed * 1'000'003 + inputs.size(), 2));
  }
  return inputs;
}

}  // namespace

Workload model_workload(const Backend& backend, const Options& options, Inputs wanted,
                        InputFiles& given) {
  const Clock::time_point start = Clock::now();
  const Model model = load_onnx(backend, options.graph, {options.plan, options.precision});
  NamedTensors inputs = model_inputs(model, options, wanted, given);
  Workload work{backend};
  for (auto& [name, tensor] : inputs) {
    tensor = backend.upload(tensor);
    work.model_inputs.push_back(name);
  }
  if (options.needs_plans) {
    for (const ModelPart& part : model.parts(inputs))
      work.parts.push_back({part.plan, part.inputs, part.is_whole_model});
  }
  work.planning_seconds = seconds_since(start);
  work.run_model = [model, inputs] {
    const NamedTensors results = model.run(inputs);
    Outputs outputs;
    for (const ModelPort& port : model.outputs())
      outputs.emplace_back(port.name, results.at(port.name));
    return outputs;
  };
  return work;
}

}  // namespace kbay::cli
