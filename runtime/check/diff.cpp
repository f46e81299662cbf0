#include <kbay/diff.hpp>

#include "base/access.hpp"
#include "base/layout.hpp"
#include "check/stepper.hpp"
#include "plan/standalone.hpp"

namespace kbay {

using namespace detail;

namespace {

/// Views a region's input in the shape that the Standalone graph expects, without broadcast axes.
Tensor compact(const Tensor& whole, const Port& port) {
  return whole.view(port.spec.shape, port.spec.shape.empty() ? Strides() : whole.strides());
}

HostTensors run_alone(const Region& region, const HostTensors& inputs, const Backend& backend,
                      const PlanOptions& options) {
  const Standalone alone(region);
  const Plan plan = backend.plan(alone.graph, options);
  std::vector<Tensor> bound;
  for (const Port& port : plan.inputs())
    bound.push_back(backend.upload(compact(inputs[alone.inputs[bound.size()]], port), port.spec));
  const std::vector<Tensor> results = plan.make_outputs(bound);
  Context context(plan);
  plan.run(context, bound, results);
  context.synchronize();
  HostTensors outputs(region.tensors.size());
  for (std::size_t i = 0; i < results.size(); ++i) outputs[alone.outputs[i]] = results[i].to_host();
  return outputs;
}

/// On one backend, the options that leave only the stock engines: those of the shipped plugins,
/// other than the step's own. Returns nullopt if the step's engine is a stock one that nobody
/// named.
std::optional<PlanOptions> stock_engines_for(const PlanData& plan, const StepInfo& step) {
  PlanOptions options{.exclude = {step.engine}};
  const std::string plugin_name = step.engine.substr(0, step.engine.find('/'));
  bool is_compared = std::ranges::any_of(plan.options.engines, [&](const std::string& selector) {
    return selector == plugin_name || selector.substr(0, selector.find(':')) == step.engine;
  });
  for (const Plugin& plugin : plan.backend->plugins) {
    if (plugin.shipped || plugin.device_api) continue;
    options.exclude.push_back(plugin.status.name);
    is_compared = is_compared || plugin.status.name == plugin_name;
  }
  return is_compared ? std::optional(options) : std::nullopt;
}

/// Compares one step between two backends, or between two engines of one.
class BackendPair {
 public:
  BackendPair(const PlanData& plan, const Step& step, const Backend& other,
              PlanOptions other_options, const Backend& reference)
      : ours_(Access::make<Backend>(plan.backend)),
        other_(other),
        other_options_(std::move(other_options)),
        step_(step),
        oracle_(reference, DeclaredRounding(step.info, plan.options)) {}

  std::optional<Difference> compare_on(const StepData& data) const {
    const Region& region = step_.region;
    const HostTensors others = run_alone(region, data.inputs, other_, other_options_);
    const std::optional<StepChecker> checker = checker_for(region, data, others);
    const Verdict verdict = checker ? checker->judge(data.outputs, others) : Verdict();
    if (verdict.passed()) return std::nullopt;

    const Element worst{verdict.tensor, verdict.comparison.worst};
    const auto value_in = [&](const HostTensors& outputs) {
      const Tensor& tensor = outputs[worst.tensor];
      std::int64_t offset = 0;
      for (std::size_t axis = 0; axis < worst.position.size(); ++axis)
        offset += worst.position[axis] * tensor.strides()[axis];
      return tensor.view({}, {}, offset).to_vector<double>()[0];
    };
    Difference found{.step = step_.info,
                     .line = region.nodes[0].line,
                     .worst = worst.position,
                     .value = value_in(data.outputs),
                     .other_value = value_in(others)};
    const bool is_one_backend = !other_options_.exclude.empty();
    const std::string our_name = is_one_backend ? step_.info.engine : ours_.name();
    const std::string other_name = is_one_backend ? "stock " + other_.name() : other_.name();
    const auto opinion = [&](const std::string& name, const HostTensors& outputs) {
      const Verdict own = checker->judge(outputs);
      return cat("\n  against the oracle, ", name,
                 own.passed() ? " is right" : " is wrong: ", own.comparison.reason);
    };
    found.reason =
        cat(step_.info.engine, " on ", ours_.name(), " differs from ", other_name, " in ",
            region.describe(0),
            region.nodes.size() > 1 ? cat(", fused as ", join(step_.info.ops, " ")) : "", "\n  at ",
            worst.position, " it gives ", found.value, ", and ", other_name, " gives ",
            found.other_value, opinion(our_name, data.outputs), opinion(other_name, others));
    add_reproducer(found, data.inputs, worst);
    return found;
  }

 private:
  /// Returns nullopt if the two results are identical.
  [[nodiscard]] std::optional<StepChecker> checker_for(const Region& region, const StepData& data,
                                                       const HostTensors& others) const {
    const std::vector<Element> fault_sources = furthest_apart(region, data.outputs, others);
    if (fault_sources.empty()) return std::nullopt;
    Sample sample(region);
    sample.subsample(fault_sources);
    return StepChecker(oracle_, region, sample, data.inputs);
  }

  /// Shrinks the step to a sample of its inputs. They become contiguous, but keep their broadcast
  /// axes.
  [[nodiscard]] std::pair<Region, HostTensors> cut_down(const Sample& sample,
                                                        const HostTensors& inputs) const {
    Region region = step_.region;
    HostTensors taken(inputs.size());
    for (int id = 0; id < std::ssize(inputs); ++id) {
      TensorSpec& spec = region.tensors[id].spec;
      Shape distinct = spec.shape = sample.shape(id);
      for (std::size_t axis = 0; axis < distinct.size(); ++axis)
        distinct[axis] = spec.strides[axis] == 0 ? 1 : distinct[axis];
      const Strides dense = dense_strides(distinct);
      for (std::size_t axis = 0; axis < distinct.size(); ++axis)
        spec.strides[axis] = spec.strides[axis] == 0 ? 0 : dense[axis];
      if (inputs[id]) taken[id] = sample.take(id, inputs[id]);
    }
    return {region, taken};
  }

  [[nodiscard]] bool still_differ(const Region& region, const HostTensors& inputs) const try {
    const StepInfo& info = step_.info;
    const PlanOptions same{.allow_tf32 = info.tf32,
                           .engines = {cat(info.engine, ":", info.knobs)},
                           .allow_int8 = info.int8};
    const StepData data{inputs, run_alone(region, inputs, ours_, same)};
    const HostTensors others = run_alone(region, inputs, other_, other_options_);
    const std::optional<StepChecker> checker = checker_for(region, data, others);
    return checker && !checker->judge(data.outputs, others).passed();
  } catch (const Error&) {
    return false;  // the engine does not support this shape
  }

  void add_reproducer(Difference& found, const HostTensors& inputs, const Element& worst) const {
    std::pair smallest(step_.region, inputs);
    Sample sample(step_.region);
    for (int dimension = 0; dimension < sample.dimensions(); ++dimension) {
      for (Sample smaller = sample; smaller.halve(dimension, worst); sample = smaller) {
        std::pair cut = cut_down(smaller, inputs);
        if (!still_differ(cut.first, cut.second)) break;
        smallest = std::move(cut);
      }
    }
    const Standalone alone(smallest.first);
    found.graph = alone.graph.to_text();
    for (const Port& port : alone.graph.inputs()) {
      const Tensor values =
          compact(smallest.second[alone.inputs[found.inputs.size()]], port).to_host();
      found.inputs[port.name] = values;
    }
  }

  Backend ours_;
  const Backend& other_;
  PlanOptions other_options_;
  const Step& step_;
  Oracle oracle_;
};

}  // namespace

std::optional<Difference> diff(const Plan& plan, std::span<const Tensor> inputs,
                               const Backend& other) {
  const PlanData& data = *Access::data(plan);
  const auto other_options = [&](const Step& step) {
    return data.device == Access::data(other)->device ? stock_engines_for(data, step.info)
                                                      : PlanOptions();
  };
  if (!data.steps.empty() && std::ranges::none_of(data.steps, [&](const Step& step) {
        return other_options(step).has_value();
      }))
    refuse("diff: both sides are the backend ", other.name(),
           ", and a stock engine cannot be compared with itself; name an engine or a plugin to "
           "compare with the stock ones");
  // Throws unless the values are readable, since each step's inputs are downloaded.
  for (const Tensor& input : inputs) data_of(input);
  const Backend reference = data.backend->oracle();
  const std::vector<Tensor> outputs = plan.make_outputs(inputs);
  Context context(plan);
  Execution& execution = *Access::data(context);
  execution.keep_derived_values();
  execution.bind(inputs, outputs);
  for (std::size_t index = 0; index < data.steps.size(); ++index) {
    const Step& step = data.steps[index];
    const StepData results = run_step(execution, step);
    const std::optional<PlanOptions> options = other_options(step);
    if (!options) continue;
    if (std::optional<Difference> found =
            BackendPair(data, step, other, *options, reference).compare_on(results)) {
      found->index = index;
      return found;
    }
  }
  return std::nullopt;
}

}  // namespace kbay
