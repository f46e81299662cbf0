#include <cmath>
#include <kbay/trainer.hpp>
#include <random>

#include "base/access.hpp"
#include "base/digest.hpp"
#include "base/dtype.hpp"
#include "io/formats.hpp"
#include "tensor/tensor_data.hpp"
#include "train/checkpoint.hpp"
#include "train/passes.hpp"
#include "train/scale_rule.hpp"
#include "train/step.hpp"

namespace kbay {

using namespace detail;

struct detail::StepReport {
  Tensor on_device;
  float floor;
  std::shared_ptr<Device> device;
  std::shared_ptr<MinScaleWarning> warning;
  std::vector<float> metrics{};

  float read(Metric metric) {
    if (metrics.empty()) {
      metrics = on_device.to_vector<float>();
      warning->notice(read(Metric::overflows_at_floor) > 0, floor, device->host());
    }
    return metrics[static_cast<std::size_t>(metric)];
  }
};

namespace {

TrainerConfig completed(TrainerConfig recipe, const Backend& backend) {
  const std::optional<Job>& job = Access::data(backend)->job;
  const bool is_joint = job && recipe.options.sharding;
  recipe.complete(is_joint ? job->rank() : 0, is_joint ? job->size() : 1);
  return recipe;
}

}  // namespace

class detail::Trainer {
 public:
  Trainer(const Backend& backend, TrainerConfig recipe)
      : backend_(backend),
        recipe_(completed(std::move(recipe), backend)),
        state_(backend, recipe_) {
    agree(recipe_.description());
    set_learning_rate(options_.learning_rate);
    start_weights(std::move(recipe_.options.weights),
                  std::exchange(recipe_.options.read_weight, {}));
    state_.set(state::kSeed, static_cast<std::int64_t>(options_.seed));
    state_.set(state::kScale, options_.loss_scaling->initial_scale);
  }

  StepMetrics train_step(const std::vector<Tensor>& batch) {
    std::vector<TensorSpec> specs;
    for (const Tensor& tensor : batch) specs.push_back(tensor.spec());
    make_low_copies(specs);
    const bool updates = pending_ + 1 == options_.accumulation_steps;
    const std::shared_ptr<Device>& device = Access::data(backend_)->device;
    Tensor metrics;
    try {
      metrics = function_(with_state(updates ? Task::update : Task::accumulate, batch));
    } catch (const Error& error) {
      if (error.code() == ErrorCode::data_fault) read_counts();  // the step has run
      throw;
    }
    ++steps_;
    pending_ = updates ? 0 : pending_ + 1;
    const auto report = std::make_shared<StepReport>(
        StepReport{metrics, options_.loss_scaling->min_scale, device, warning_});
    if (device->is_host()) report->read(Metric::loss);
    return Access::make<StepMetrics>(report);
  }

  Plan plan_for(const std::vector<TensorSpec>& batch) {
    make_low_copies(batch);
    return function_.plan_for(with_state_specs(batch));
  }

  Tensor predict(const std::vector<Tensor>& inputs) {
    return function_(with_state(Task::predict, inputs));
  }

  void set_learning_rate(double rate) {
    if (!(rate >= 0) || std::isinf(static_cast<float>(rate)))
      refuse("the learning rate has to be finite and not negative, and is ", rate);
    agree(cat("the learning rate ", rate));
    state_.set(state::kRate, static_cast<float>(rate));
  }

  [[nodiscard]] std::int64_t steps() const { return steps_; }
  [[nodiscard]] std::vector<ShardUnit> units() const { return recipe_.units(); }

  [[nodiscard]] NamedTensors weights(const GatherOptions& how) const {
    agree("the gathering of the weights");
    NamedTensors all;
    state_.gather([](const std::string& name) { return name.starts_with(state::kWeight); },
                  [&](const std::string& name, const Tensor& whole) {
                    if (how.rank0_only && recipe_.partition.rank > 0) return;
                    all[state_.entries().at(name).weight->name] =
                        how.on_host ? dense_on_host(whole) : whole;
                  });
    return all;
  }

  void with_weights(const GatherOptions& how, const std::function<void(NamedTensors&)>& use) {
    if (how.write_back && how.rank0_only)
      refuse("write_back needs the weights on every rank, and not rank0_only");
    NamedTensors all = weights(how);
    use(all);
    if (!how.write_back) return;
    require_known(all);
    for (const Weight& weight : recipe_.partition.weights) {
      if (all.contains(weight.name)) require_fit(weight, all[weight.name]);
    }
    std::string digests;
    for (const auto& [name, values] : all) digests += fingerprint(name, values);
    agree(digests);
    for (const auto& [name, values] : all) state_.set(state::kWeight + name, values);
  }

  void save(const std::string& path, const NamedTensors& extras) const {
    write_checkpoint(path, state_, extras);
  }

  NamedTensors load(const std::string& path) {
    NamedTensors extras = read_checkpoint(path, options_, state_);
    read_counts();
    return extras;
  }

 private:
  // The tasks are different signatures of one compiled function, so that they share its workspace.
  // The shape of an empty first argument selects the task.
  enum class Task { update, accumulate, predict };
  static Shape mark_of(Task task) { return {0, static_cast<std::int64_t>(task)}; }

  void agree(const std::string& text) const {
    if (state_.job()) state_.job()->agree(text);
  }

  /// A line with a hash of the values, which the ranks compare.
  [[nodiscard]] std::string fingerprint(const std::string& name, const Tensor& values) const {
    return state_.job() ? cat("values of ", name, " with the hash ",
                              digest(bytes_of(dense_on_host(values))), "\n")
                        : "";
  }

  static void require_fit(const Weight& weight, const Tensor& values) {
    if (values.shape() != weight.parameter.shape() || !is_float(values.dtype()))
      refuse("the weight ", quote(weight.name), " is ", values.spec(),
             ", and the model calls for floats of shape ", weight.parameter.shape());
  }

  void require_known(const NamedTensors& weights) const {
    for (const auto& [name, values] : weights) {
      if (!state_.entries().contains(state::kWeight + name))
        refuse("the model has no parameter ", quote(name));
    }
  }

  void read_counts() {
    steps_ = state_.entries().at(state::kSteps).held.to_vector<std::int64_t>()[0];
    pending_ = state_.entries().at(state::kPending).held.to_vector<std::int64_t>()[0];
  }

  // Loads the weights one at a time, so that they are never all in memory twice.
  void start_weights(NamedTensors given, const std::function<Tensor(const std::string&)>& read) {
    require_known(given);
    std::mt19937_64 seeds(options_.seed);
    std::string digests;
    for (const Weight& weight : recipe_.partition.weights) {
      const std::uint64_t seed = seeds();
      const auto entry = given.extract(weight.name);
      Tensor values = entry ? entry.mapped() : read ? read(weight.name) : Tensor();
      if (!values) values = weight.parameter.initial(seed);
      require_fit(weight, values);
      state_.set(state::kWeight + weight.name, values);
      digests += fingerprint(weight.name, values);
    }
    agree(digests);
  }

  // Traces the forward pass to find out which weights are read in low precision.
  void make_low_copies(const std::vector<TensorSpec>& batch) {
    if (has_low_copies_ || options_.precision == DType::f32 || options_.sharding) return;
    Graph graph;
    std::vector<Value> arguments;
    for (const TensorSpec& spec : with_state_specs(batch))
      arguments.push_back(graph.input(cat("argument", arguments.size()), spec));
    const auto [named, rest] = split(arguments);
    Passes passes(recipe_, named);
    passes.forward(rest);
    for (const std::string& name : passes.lowered) state_.add_low_copy(name);
    has_low_copies_ = true;
  }

  [[nodiscard]] std::vector<Tensor> with_state(Task task, const std::vector<Tensor>& batch) {
    std::vector<Tensor> all{empty_.view(mark_of(task))};
    for (const auto& [name, entry] : state_.entries()) all.push_back(entry.held);
    for (Tensor& tensor : state_.place(batch)) all.push_back(std::move(tensor));
    return all;
  }

  [[nodiscard]] std::vector<TensorSpec> with_state_specs(
      const std::vector<TensorSpec>& batch) const {
    std::vector<TensorSpec> all{{DType::u8, mark_of(Task::update)}};
    for (const auto& [name, entry] : state_.entries()) all.push_back(entry.held.spec());
    all.insert(all.end(), batch.begin(), batch.end());
    return all;
  }

  [[nodiscard]] std::pair<NamedValues, std::vector<Value>> split(
      const std::vector<Value>& arguments) const {
    NamedValues named;
    auto next = arguments.begin() + 1;
    for (const auto& [name, entry] : state_.entries()) named.emplace(name, *next++);
    return {std::move(named), std::vector(next, arguments.end())};
  }

  [[nodiscard]] Value trace(const std::vector<Value>& arguments) const {
    const auto task = static_cast<Task>(arguments[0].shape()[1]);
    const auto [named, rest] = split(arguments);
    return task == Task::predict ? write_prediction(recipe_, named, rest)
                                 : write_step(recipe_, named, rest, task == Task::update);
  }

  static PlanOptions for_training(PlanOptions options) {
    options.exact_specials = true;
    return options;
  }

  Backend backend_;
  TrainerConfig recipe_;
  const TrainerOptions& options_ = recipe_.options;
  TrainerState state_;
  Tensor empty_ = backend_.empty(DType::u8, {0});
  Function<Tensor> function_ =
      backend_.compile([this](const std::vector<Value>& arguments) { return trace(arguments); },
                       for_training(options_.plan));
  std::shared_ptr<MinScaleWarning> warning_ = std::make_shared<MinScaleWarning>();
  std::int64_t steps_ = 0;
  std::int64_t pending_ = 0;  // steps since the last update
  bool has_low_copies_ = false;
};

float StepMetrics::loss() const { return data_->read(Metric::loss); }
float StepMetrics::loss_scale() const { return data_->read(Metric::scale); }
bool StepMetrics::gradients_valid() const { return data_->read(Metric::finite) != 0; }
float StepMetrics::gradient_norm() const { return data_->read(Metric::norm); }

MixedPrecisionTrainer::MixedPrecisionTrainer(const Backend& backend,
                                             std::shared_ptr<const nn::Module> model, Loss loss,
                                             std::shared_ptr<const Optimizer> optimizer,
                                             TrainerOptions options)
    : data_(new Trainer(
          backend, {std::move(model), std::move(loss), std::move(optimizer), std::move(options)})) {
}

MixedPrecisionTrainer::MixedPrecisionTrainer(MixedPrecisionTrainer&&) noexcept = default;
MixedPrecisionTrainer& MixedPrecisionTrainer::operator=(MixedPrecisionTrainer&&) noexcept = default;
MixedPrecisionTrainer::~MixedPrecisionTrainer() = default;

StepMetrics MixedPrecisionTrainer::train_step(const std::vector<Tensor>& batch) {
  return data_->train_step(batch);
}

Plan MixedPrecisionTrainer::plan_for(const std::vector<TensorSpec>& batch) {
  return data_->plan_for(batch);
}

Tensor MixedPrecisionTrainer::predict(const std::vector<Tensor>& inputs) {
  return data_->predict(inputs);
}

void MixedPrecisionTrainer::set_learning_rate(double rate) { data_->set_learning_rate(rate); }
std::int64_t MixedPrecisionTrainer::steps() const { return data_->steps(); }
NamedTensors MixedPrecisionTrainer::weights() const { return data_->weights({.on_host = true}); }
void MixedPrecisionTrainer::with_weights(const GatherOptions& options,
                                         const std::function<void(NamedTensors&)>& use) {
  data_->with_weights(options, use);
}
std::vector<ShardUnit> MixedPrecisionTrainer::units() const { return data_->units(); }

void MixedPrecisionTrainer::save(const std::string& path, const NamedTensors& extras) const {
  data_->save(path, extras);
}

NamedTensors MixedPrecisionTrainer::load(const std::string& path) { return data_->load(path); }

}  // namespace kbay
