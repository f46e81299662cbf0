// Plans, functions that keep a plan for each signature, and ONNX models.
#include <kbay/onnx.hpp>
#include <unordered_map>

#include "runner.hpp"

namespace kbay::python {
namespace {

using RunnerPointer = std::shared_ptr<Runner>;

/// Every method holds the GIL while it touches the cache, and so needs no lock of its own.
class PlanCache {
 public:
  /// `names` are the graph's inputs for the arrays of a call, in their order.
  PlanCache(DevicePointer device, PlanOptions options, std::vector<std::string> names)
      : device_(std::move(device)), options_(std::move(options)), names_(std::move(names)) {}

  /// `build` gets a dict of TensorSpec by name, and returns the graph. The tensors are put into
  /// the plan's order.
  RunnerPointer runner_for(Arguments& inputs, nb::handle build) {
    std::string key;
    for (const Tensor& tensor : inputs.tensors) {
      const TensorSpec& spec = tensor.spec();
      const std::int64_t head[] = {static_cast<std::int64_t>(spec.dtype), std::ssize(spec.shape),
                                   alignment_of(spec), spec.constant ? 1 : 0,
                                   static_cast<std::int64_t>(spec.format)};
      for (const std::span<const std::int64_t> part :
           {std::span<const std::int64_t>(head), std::span(spec.shape), std::span(spec.strides)})
        key.append(reinterpret_cast<const char*>(part.data()), part.size_bytes());
    }
    auto found = entries_.find(key);
    if (found == entries_.end()) {
      Entry entry = make_entry(inputs.tensors, build);
      if (entries_.size() >= options_.max_cached_plans)
        entries_.erase(std::ranges::min_element(
            entries_, {}, [](const auto& pair) { return pair.second.last_use; }));
      found = entries_.emplace(std::move(key), std::move(entry)).first;
    }
    Entry& entry = found->second;
    entry.last_use = ++uses_;
    std::vector<Tensor> ordered;
    ordered.reserve(entry.places.size());
    for (const std::size_t place : entry.places)
      ordered.push_back(std::move(inputs.tensors[place]));
    inputs.tensors = std::move(ordered);
    return entry.runner;
  }

  [[nodiscard]] const DevicePointer& device() const { return device_; }

 private:
  struct Entry {
    RunnerPointer runner;
    std::vector<std::size_t> places;  ///< of the plan's inputs, among the arrays of a call
    std::uint64_t last_use = 0;
  };

  /// NumPy promises 16 bytes and gives more by chance, which should not make another plan.
  static std::int64_t alignment_of(const TensorSpec& spec) {
    constexpr std::int64_t kVectorBytes = 16;
    return spec.alignment >= kVectorBytes ? kVectorBytes : size_of(spec.dtype);
  }

  [[nodiscard]] Entry make_entry(const std::vector<Tensor>& tensors, nb::handle build) const {
    nb::dict specs;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      TensorSpec spec = tensors[i].spec();
      spec.alignment = alignment_of(spec);
      specs[nb::cast(names_.at(i))] = spec;
    }
    const auto graph = nb::cast<Graph>(build(specs));
    const nb::gil_scoped_release unlocked;
    Entry entry;
    for (const Port& port : graph.inputs()) {
      entry.places.push_back(std::ranges::find(names_, port.name) - names_.begin());
      if (entry.places.back() == names_.size())
        throw Error(ErrorCode::invalid_argument,
                    "no array is given for the input '" + port.name + "'");
    }
    entry.runner = std::make_shared<Runner>(device_, device_->backend.plan(graph, options_));
    return entry;
  }

  DevicePointer device_;
  PlanOptions options_;
  std::vector<std::string> names_;
  std::unordered_map<std::string, Entry> entries_;
  std::uint64_t uses_ = 0;
};

std::vector<Array> run_without_gil(Runner& runner, Arguments& inputs) {
  const nb::gil_scoped_release unlocked;
  return runner.run(inputs);
}

nb::dict by_name(const Runner& runner, std::vector<Array> outputs) {
  nb::dict named;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    named[nb::cast(runner.plan.outputs()[i].name)] = std::move(outputs[i]);
  return named;
}

/// For a call that works on the backend's own stream.
template <class Use>
auto with_tensors(const Runner& runner, nb::handle arrays, Use use) {
  Arguments inputs(runner.device, arrays);
  const nb::gil_scoped_release unlocked;
  if (inputs.stream) runner.device->wait_for(*inputs.stream);
  runner.adapt(inputs);
  return use(inputs.tensors);
}

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

struct LoadedModel {
  DevicePointer device;
  Model model;

  template <class Use>
  auto with_inputs(const nb::dict& arrays, Use use) const {
    const Arguments imported(device, arrays.values());
    NamedTensors inputs;
    for (const nb::handle name : arrays.keys())
      inputs.emplace(nb::cast<std::string>(name), imported.tensors[inputs.size()]);
    const nb::gil_scoped_release unlocked;
    if (imported.stream) device->wait_for(*imported.stream);
    return use(inputs);
  }
  [[nodiscard]] Array array_of(const Tensor& tensor) const {
    return {tensor, tensor.on_host() ? nullptr : device};
  }
};

void bind_reports(nb::module_& module) {
  nb::class_<StepInfo>(module, "Step", "One kernel of a plan.")
      .def_ro("engine", &StepInfo::engine)
      .def_ro("knobs", &StepInfo::knobs, "The engine's tuning parameters.")
      .def_ro("ops", &StepInfo::ops)
      .def("__repr__", [](const StepInfo& self) {
        return nb::str("<{}: {}>").format(self.engine, nb::str(" ").attr("join")(self.ops));
      });
  nb::class_<StepCheck>(module, "StepCheck", "One step, compared with the float64 reference.")
      .def_ro("step", &StepCheck::step)
      .def_ro("line", &StepCheck::line, "In the graph text, or 0.")
      .def_prop_ro("passed", [](const StepCheck& self) { return self.result.passed; })
      .def_prop_ro(
          "error", [](const StepCheck& self) { return self.result.relative_error; },
          "Relative, in the L2 norm.")
      .def_prop_ro(
          "reason", [](const StepCheck& self) { return self.result.reason; }, "Why it failed.");
  nb::class_<Difference>(module, "Difference", "The first step at which two backends differ.")
      .def_ro("index", &Difference::index, "Among the plan's steps.")
      .def_ro("step", &Difference::step)
      .def_ro("reason", &Difference::reason,
              "The worst element, and which side the reference agrees with.")
      .def_ro("graph", &Difference::graph, "Graph text that shows the fault on `inputs`.")
      .def_prop_ro("inputs", [](const Difference& self) {
        std::map<std::string, Array> arrays;
        for (const auto& [name, tensor] : self.inputs) arrays[name] = {tensor};
        return arrays;
      });
  nb::class_<ModelPort>(module, "ModelPort", "An input or output, as an ONNX model declares it.")
      .def_ro("name", &ModelPort::name)
      .def_prop_ro("dtype", [](const ModelPort& self) { return to_string(self.dtype); })
      .def_ro("shape", &ModelPort::shape, "A free size is -1. It is None if even the rank is free.")
      .def_ro("size_names", &ModelPort::size_names)
      .def("__repr__", [](const ModelPort& self) {
        return nb::str("<{}: {}{}>").format(self.name, to_string(self.dtype), self.shape);
      });
}

void bind_model(nb::module_& module) {
  nb::class_<LoadedModel>(module, "Model")
      .def(
          "__init__",
          [](LoadedModel* self, const DevicePointer& device, nb::handle source,
             const PlanOptions& plan, const std::optional<std::string>& precision) {
            const ModelOptions options{
                plan, precision ? std::optional(dtype_named(*precision)) : std::nullopt};
            const bool is_path = nb::isinstance<nb::str>(source);
            const nb::bytes bytes(is_path ? nb::module_::import_("os").attr("fsencode")(source)
                                          : nb::borrow(source));
            const std::span<const std::byte> contents(static_cast<const std::byte*>(bytes.data()),
                                                      bytes.size());
            const std::string path = is_path ? bytes.c_str() : "";
            const nb::gil_scoped_release unlocked;
            new (self) LoadedModel{device, is_path ? load_onnx(device->backend, path, options)
                                                   : load_onnx(device->backend, contents, options)};
          },
          "device"_a, "source"_a, "options"_a, "precision"_a.none())
      .def_prop_ro(
          "inputs", [](const LoadedModel& self) { return self.model.inputs(); },
          nb::rv_policy::copy)
      .def_prop_ro(
          "outputs", [](const LoadedModel& self) { return self.model.outputs(); },
          nb::rv_policy::copy)
      .def("run",
           [](const LoadedModel& self, const nb::dict& arrays) {
             const NamedTensors results = self.with_inputs(
                 arrays, [&](const NamedTensors& inputs) { return self.model.run(inputs); });
             nb::dict named;
             for (const ModelPort& port : self.model.outputs())
               named[nb::cast(port.name)] = self.array_of(results.at(port.name));
             return named;
           })
      .def("parts", [](const LoadedModel& self, const nb::dict& arrays) {
        return self.with_inputs(arrays, [&](const NamedTensors& inputs) {
          std::vector<std::pair<RunnerPointer, std::vector<Array>>> parts;
          for (const ModelPart& part : self.model.parts(inputs)) {
            parts.emplace_back(std::make_shared<Runner>(self.device, part.plan),
                               std::vector<Array>());
            for (const Tensor& tensor : part.inputs)
              parts.back().second.push_back(self.array_of(tensor));
          }
          return parts;
        });
      });
}

}  // namespace

void bind_plans(nb::module_& module) {
  bind_reports(module);
  nb::class_<Runner>(module, "Runner")
      .def_prop_ro("inputs", [](const Runner& self) { return names_of(self.plan.inputs()); })
      .def_prop_ro("steps", [](const Runner& self) { return self.plan.steps(); })
      .def_prop_ro("graph", [](const Runner& self) { return self.plan.graph().to_text(); })
      .def(
          "save", [](const Runner& self, const std::string& path) { self.plan.save(path); },
          WithoutGil())
      .def("run",
           [](Runner& self, nb::handle arrays) {
             Arguments inputs(self.device, arrays);
             return by_name(self, run_without_gil(self, inputs));
           })
      .def("median_seconds",
           [](const Runner& self, nb::handle arrays, double budget) {
             return with_tensors(self, arrays, [&](const std::vector<Tensor>& inputs) {
               return self.plan.median_seconds(inputs, budget);
             });
           })
      .def("check",
           [](const Runner& self, nb::handle arrays, const Device& oracle) {
             return with_tensors(self, arrays, [&](const std::vector<Tensor>& inputs) {
               const CheckReport report =
                   check(self.plan, inputs, self.plan.make_outputs(inputs), oracle.backend);
               std::map<std::string, double> errors;
               for (const Port& port : self.plan.outputs())
                 errors.emplace(port.name, report.output_errors[errors.size()]);
               return std::pair(report.steps, errors);
             });
           })
      .def("diff", [](const Runner& self, nb::handle arrays, const Device& other) {
        return with_tensors(self, arrays, [&](const std::vector<Tensor>& inputs) {
          return diff(self.plan, inputs, other.backend);
        });
      });
  module.def(
      "load_plan",
      [](const DevicePointer& device, const std::string& path, const PlanOptions& options) {
        return std::make_shared<Runner>(device, device->backend.load_plan(path, options));
      },
      WithoutGil());

  nb::class_<PlanCache>(module, "PlanCache")
      .def(nb::init<DevicePointer, PlanOptions, std::vector<std::string>>())
      .def("runner",
           [](PlanCache& self, nb::handle arrays, nb::handle build) {
             Arguments inputs(self.device(), arrays);
             return self.runner_for(inputs, build);
           })
      .def("run",
           [](PlanCache& self, nb::handle arrays, nb::handle build) {
             Arguments inputs(self.device(), arrays);
             const RunnerPointer runner = self.runner_for(inputs, build);
             return by_name(*runner, run_without_gil(*runner, inputs));
           })
      // The results are arrays of the same library as `like`, and on the host if that is.
      .def("run_like",
           [](PlanCache& self, nb::handle arrays, nb::handle build, nb::handle like, bool to_host) {
             const DLPackExchangeAPI* const library = exchange_api_of(like);
             if (library == nullptr)
               throw Error(ErrorCode::unsupported,
                           "this needs DLPack's C exchange API, as in PyTorch 2.10 and later");
             Arguments inputs(self.device(), arrays);
             const RunnerPointer runner = self.runner_for(inputs, build);
             nb::list results;
             for (const Array& output : run_without_gil(*runner, inputs))
               results.append(export_to(
                   *library, to_host && output.device ? output.tensor.to_host() : output.tensor));
             return results;
           });
  bind_model(module);
}

}  // namespace kbay::python
