#include "conform/trial.hpp"

#include <barrier>
#include <cfloat>
#include <cmath>
#include <future>
#include <random>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "check/guarded_tensor.hpp"
#include "conform/guard_pages.hpp"
#include "graph/graph_data.hpp"
#include "tensor/random.hpp"

namespace kbay::conform {
namespace {

Strides strides_for(const Shape& shape, Layout layout, bool input) {
  const std::size_t rank = shape.size();
  Strides strides(rank);
  std::int64_t stride = layout == Layout::padded && rank == 1 ? 2 : 1;
  for (std::size_t i = 0; i < rank; ++i) {
    const std::size_t axis = layout == Layout::reversed_axes ? i : rank - 1 - i;
    strides[axis] = layout == Layout::backwards ? -stride : stride;
    stride = stride * std::max<std::int64_t>(shape[axis], 1) + (layout == Layout::padded ? 3 : 0);
  }
  if (layout == Layout::repeated && input && rank > 0) strides[0] = 0;
  return strides;
}

/// Injects one NaN or infinity, preferably at the end of an axis, where a kernel may read on into
/// the next row.
Tensor with_special_element(const Tensor& input, std::mt19937_64& random) {
  const double special = std::array{double{NAN}, double{NAN}, HUGE_VAL, -HUGE_VAL}[random() % 4];
  std::uint64_t place = 0;
  for (const std::uint64_t size : input.shape()) {
    const std::array places{std::uint64_t{0}, size - 1, random() % size, random() % size};
    place = place * size + places[random() % places.size()];
  }
  std::vector<double> values = input.to_vector<double>();
  values[place] = special;
  return Tensor::from(values, input.shape()).to_host(input.dtype());
}

/// Fills one row with NaN: an interior one if possible, so that it has neighbours on both sides.
Tensor with_nan_row(const Tensor& input, std::mt19937_64& random) {
  const std::uint64_t length = input.shape().back();
  const std::uint64_t rows = input.size() / length;
  const std::uint64_t row = rows > 2 ? 1 + random() % (rows - 2) : rows - 1;
  std::vector<double> values = input.to_vector<double>();
  std::fill_n(&values[row * length], length, NAN);
  return Tensor::from(values, input.shape()).to_host(input.dtype());
}

/// The graph with its inputs and outputs in `layout`.
Graph laid_out(const Graph& plain, Layout layout) {
  if (layout == Layout::dense) return plain;
  const detail::GraphData& data = *detail::Access::data(plain);
  std::map<std::string, TensorSpec> known;
  for (auto [port, value] : data.inputs) {
    port.spec.strides = strides_for(port.spec.shape, layout, !data.overwritten.contains(value));
    if (layout == Layout::padded || layout == Layout::unaligned)
      port.spec.alignment = size_of(port.spec.dtype);
    known[port.name] = port.spec;
  }
  std::string text = plain.to_text();
  text.resize(text.rfind("\nreturn"));
  const char* separator = "\nreturn ";
  for (const Port& port : plain.outputs()) {
    text += std::exchange(separator, ", ") + detail::spelling_of(port.name) + " strides [";
    for (const std::int64_t stride : strides_for(port.spec.shape, layout, false))
      text += std::to_string(stride) + ",";
    text += ']';
  }
  return Graph::parse(plain.outputs().empty() ? text + separator : text, known);
}

using detail::GuardedTensor;

/// How the tensors of one run are placed in memory, and what fills the bytes around them.
struct MemorySetup {
  Backend backend;
  Edge edge;  ///< on the host, the end of each tensor that touches a guard page
  char fill;
  bool sanitized;

  /// Without `contents`, the tensor is filled with the same byte as its guards.
  [[nodiscard]] GuardedTensor place(const std::string& name, const TensorSpec& spec,
                                    const Tensor& contents = {}) const {
    const auto between_pages = [&](const detail::Extent& extent) {
      const auto held =
          std::make_shared<GuardedPages>(name, extent.bytes(), -extent.begin, spec.alignment, edge);
      const std::span<char> pages = held->pages();
      return detail::HostBlock{
          {held, pages.data()}, std::ssize(pages), held->buffer() - pages.data() - extent.begin};
    };
    GuardedTensor guarded(backend, spec, {fill, !sanitized, between_pages});
    contents ? guarded.set_elements(contents) : guarded.restore();
    return guarded;
  }
};

std::vector<Tensor> tensors_of(const std::vector<GuardedTensor>& guarded) {
  std::vector<Tensor> tensors;
  for (const GuardedTensor& one : guarded) tensors.push_back(one.tensor);
  return tensors;
}

/// All the memory of one run.
struct Bindings {
  MemorySetup around;
  std::vector<GuardedTensor> inputs{};
  std::vector<GuardedTensor> outputs{};

  [[nodiscard]] std::string results() const {
    std::string all;
    for (const GuardedTensor& output : outputs) all += output.element_bytes();
    return all;
  }
};

class Attempt {
 public:
  Attempt(const Trial& trial, const Case& row, Layout layout, Outcome& outcome)
      : trial_(trial),
        row_(row),
        outcome_(outcome),
        plan_(outcome.plan.emplace(
            trial.backend.plan(laid_out(graph_of(row), layout), trial.options))) {}

  std::string first_fault() {
    bool deterministic = true;
    for (const StepInfo& step : plan_.steps()) {
      outcome_.engines.push_back(step.engine);
      deterministic = deterministic && step.deterministic;
    }

    const std::vector<Tensor> data = inputs(row_.seed);
    if (row_.data == Data::planted) return fault_with_planted(data);
    const Bindings checked = bind(data, Edge::start, '\xff');
    if (std::string fault = judge(checked, data); !fault.empty()) return fault;
    if (std::string fault = stray_write(checked); !fault.empty()) return fault;
    // Fill with large numbers this time: they expose reads of stale memory that NaN may not, as in
    // a maximum.
    const Bindings own = bind(data, Edge::end, '\x55');
    if (trial_.before_run) trial_.before_run(false);
    if (!run(own)) return "the workspace was overrun";
    if (std::string fault = stray_write(own); !fault.empty()) return fault;
    if (deterministic && own.results() != checked.results())
      return "two runs differ, and no offer notes that they may; they had other bytes in the "
             "workspace and around the tensors";
    outcome_.outputs = tensors_of(own.outputs);
    const Graph graph = plan_.graph();
    const bool has_state = !detail::Access::data(graph)->overwritten.empty();
    return trial_.concurrent && deterministic && !has_state && !holds_concurrently(own)
               ? "a run differs while another thread runs the same plan"
               : "";
  }

 private:
  [[nodiscard]] std::vector<Tensor> inputs(std::uint64_t seed) const {
    std::vector<Tensor> all;
    for (const Port& port : plan_.inputs())
      all.push_back(data_for(port, row_.data, seed + all.size()));
    return all;
  }

  /// Injects special values into each of the first few floating-point inputs in turn.
  std::string fault_with_planted(const std::vector<Tensor>& clean) {
    constexpr int kMostTurns = 4;
    std::mt19937_64 random(row_.seed);
    for (std::size_t i = 0, turns = 0; i < clean.size() && turns < kMostTurns; ++i) {
      if (!detail::is_float(clean[i].dtype()) || clean[i].size() == 0) continue;
      ++turns;
      for (const auto plant : {with_special_element, with_nan_row}) {
        if (plant == with_nan_row && clean[i].shape().size() < 2) continue;
        std::vector<Tensor> data = clean;
        data[i] = plant(clean[i], random);
        if (std::string fault = judge(bind(data, Edge::end, '\x55'), data); !fault.empty())
          return fault;
      }
    }
    return "";
  }

  [[nodiscard]] Bindings bind(const std::vector<Tensor>& data, Edge edge, char fill) const {
    Bindings bound{{trial_.backend, edge, fill, trial_.sanitized}};
    for (const Port& port : plan_.inputs())
      bound.inputs.push_back(
          bound.around.place("input '" + port.name + "'", port.spec, data[bound.inputs.size()]));
    for (const Port& port : plan_.outputs())
      bound.outputs.push_back(port.overwrites >= 0
                                  ? bound.inputs[port.overwrites]
                                  : bound.around.place("output '" + port.name + "'", port.spec));
    return bound;
  }

  [[nodiscard]] std::string stray_write(const Bindings& bound) const {
    const Graph graph = plan_.graph();
    const detail::GraphData& data = *detail::Access::data(graph);
    for (std::size_t i = 0; i < bound.inputs.size(); ++i) {
      if (!data.overwritten.contains(data.inputs[i].value) && !bound.inputs[i].is_untouched())
        return "an input was written";
    }
    return std::ranges::all_of(bound.outputs, &GuardedTensor::guards_intact)
               ? ""
               : "an output's guards were written";
  }

  std::string judge(const Bindings& bound, const std::vector<Tensor>& data) {
    if (trial_.before_run) trial_.before_run(true);
    if (trial_.against) {
      const Bindings spare = bind(data, Edge::start, '\xff');  // a copy: runs modify state
      const std::optional<Difference> found =
          diff(plan_, tensors_of(spare.inputs), *trial_.against);
      (void)run(bound);
      return found ? found->reason : "";
    }
    const CheckReport report =
        check(plan_, tensors_of(bound.inputs), tensors_of(bound.outputs), trial_.oracle);
    outcome_.errors = report.output_errors;
    for (const StepCheck& step : report.steps) {
      if (!step.result.passed) return step.step.engine + ": " + step.result.reason;
    }
    return "";
  }

  /// Runs the plan, and returns whether the workspace's guards are intact.
  [[nodiscard]] bool run(const Bindings& bound) const {
    const GuardedTensor workspace = bound.around.place(
        "the workspace", {DType::i64, {(plan_.workspace_bytes() + 7) / 8}, {1}, 256});
    Context context(plan_, {.workspace = workspace.tensor});
    plan_.run(context, tensors_of(bound.inputs), tensors_of(bound.outputs));
    context.synchronize();
    return workspace.guards_intact();
  }

  // The two threads use different data, or accidentally shared scratch memory would go unnoticed.
  [[nodiscard]] bool holds_concurrently(const Bindings& first) const {
    constexpr int kRounds = 4;
    const Bindings second = bind(inputs(row_.seed + 1000), Edge::start, first.around.fill);
    (void)run(second);
    std::barrier together(2);
    const auto repeats = [&](const Bindings& bound) {
      const std::shared_ptr<void> leave(nullptr, [&](void*) { together.arrive_and_drop(); });
      const std::string alone = bound.results();
      Context context(plan_);
      for (int round = 0; round < kRounds; ++round) {
        together.arrive_and_wait();
        for (int i = 0; i <= round; ++i)
          plan_.run(context, tensors_of(bound.inputs), tensors_of(bound.outputs));
        context.synchronize();
        if (bound.results() != alone) return false;
      }
      return true;
    };
    std::future<bool> other = std::async(std::launch::async, repeats, std::cref(second));
    const bool holds = repeats(first);
    return other.get() && holds;
  }

  const Trial& trial_;
  const Case& row_;
  Outcome& outcome_;
  const Plan& plan_;
};

}  // namespace

Tensor data_for(const Port& port, Data data, std::uint64_t seed) {
  const TensorSpec& spec = port.spec;
  Tensor noise = detail::random_for(port, seed);
  if (data != Data::special || port.index_limit > 0 || port.format != BlockFormat::none)
    return noise;
  constexpr double kSpecials[] = {HUGE_VAL, -HUGE_VAL, NAN,  0.0,   -0.0,    1,       -1,   20,
                                  -20,      88.5,      -100, 300,   -300,    65504,   1e20, -1e20,
                                  3e9,      -3e9,      1e-7, 1e-40, FLT_MAX, -FLT_MAX};
  std::vector<double> values = noise.to_vector<double>();
  std::mt19937_64 random(seed);
  for (double& value : values) {
    if (random() % (spec.shape.size() > 2 ? 40 : 3) == 0)
      value = kSpecials[random() % std::size(kSpecials)];
  }
  return Tensor::from(values, spec.shape).to_host(spec.dtype);
}

const char* name_of(Layout layout) {
  constexpr const char* kNames[] = {"dense",     "reversed", "padded",
                                    "backwards", "repeated", "unaligned"};
  return kNames[static_cast<int>(layout)];
}

Graph graph_of(const Case& row) {
  std::string returned;
  for (const std::string& name : row.outputs)
    returned += (returned.empty() ? "; return " : ", ") + name;
  return Graph::parse(row.graph + returned);
}

Outcome run_trial(const Trial& trial, const Case& row, Layout layout) {
  Outcome outcome;
  try {
    outcome.failure = Attempt(trial, row, layout, outcome).first_fault();
  } catch (const Error& error) {
    outcome.failure = error.what();
    outcome.code = error.code();
  }
  return outcome;
}

}  // namespace kbay::conform
