#include "errors.hpp"
#include "interpreter.hpp"

namespace kbay {

using namespace onnx;

namespace {

void check_input(const ModelPort& port, const Tensor& tensor, bool has_declared_type) {
  const auto fits = [](std::int64_t declared, std::int64_t size) {
    return declared < 0 || declared == size;
  };
  if ((!has_declared_type || tensor.dtype() == port.dtype) &&
      (!port.shape || std::ranges::equal(*port.shape, tensor.shape(), fits)))
    return;
  std::vector<std::string> sizes = port.size_names;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis].empty())
      sizes[axis] = (*port.shape)[axis] < 0 ? "?" : std::to_string((*port.shape)[axis]);
  }
  refuse("input {} is {}[{}] in the model, and got {}", quote(port.name), to_string(port.dtype),
         port.shape ? fmt::to_string(fmt::join(sizes, ",")) : "...",
         to_string(TensorSpec{tensor.dtype(), tensor.shape()}));
}

Frame frame_of(const Program& program, const NamedTensors& inputs) {
  const auto refuse_name = [&](std::string_view problem, const std::string& name) {
    std::vector<std::string> names;
    for (const ModelPort& port : program.inputs) names.push_back(quote(port.name));
    refuse("{} {}; the model's inputs are: {}", problem, quote(name), fmt::join(names, ", "));
  };
  Frame frame;
  for (std::size_t i = 0; i < program.inputs.size(); ++i) {
    const ModelPort& port = program.inputs[i];
    const auto given = inputs.find(port.name);
    if (given == inputs.end() || !given->second)
      refuse_name("no tensor is given for the input", port.name);
    const ElementType* const type = program.input_types[i];
    check_input(port, given->second, type != nullptr);
    frame[program.main.inputs[i]] = {given->second,
                                     type != nullptr ? type : &element_type(given->second.dtype())};
  }
  if (inputs.size() == frame.size()) return frame;
  for (const auto& [name, tensor] : inputs) {
    if (std::ranges::count(program.inputs, name, &ModelPort::name) == 0)
      refuse_name("there is no input", name);
  }
  return frame;
}

}  // namespace

const std::vector<ModelPort>& Model::inputs() const { return interpreter_->program.inputs; }

const std::vector<ModelPort>& Model::outputs() const {
  return interpreter_->program.main.declared_outputs;
}

NamedTensors Model::run(const NamedTensors& inputs) const {
  const Program& program = interpreter_->program;
  const TypedTensors results = interpreter_->run(program.main, frame_of(program, inputs), nullptr);
  NamedTensors named;
  for (std::size_t i = 0; i < results.size(); ++i) named[outputs()[i].name] = results[i].tensor;
  return named;
}

std::vector<ModelPart> Model::parts(const NamedTensors& inputs) const {
  std::vector<ModelPart> parts;
  interpreter_->run(interpreter_->program.main, frame_of(interpreter_->program, inputs), &parts);
  return parts;
}

Model Interpreter::load(const Source& source, const Backend& backend, const ModelOptions& options) {
  if (options.plan.max_cached_plans == 0) refuse("max_cached_plans has to be at least 1");
  if (options.precision && options.precision != DType::f16 && options.precision != DType::bf16)
    refuse("the precision has to be f16 or bf16, and is {}", to_string(*options.precision));
  Model model;
  model.interpreter_ = std::make_shared<Interpreter>(
      within(
          [&] { return "cannot load " + (source.path.empty() ? "the model" : quote(source.path)); },
          [&] { return read_program(source); }),
      backend, options);
  return model;
}

Model load_onnx(const Backend& backend, const std::string& path, const ModelOptions& options) {
  const MappedFile file(path);
  return Interpreter::load({file.bytes(), &file, path}, backend, options);
}

Model load_onnx(const Backend& backend, std::span<const std::byte> bytes,
                const ModelOptions& options) {
  return Interpreter::load({bytes}, backend, options);
}

}  // namespace kbay
