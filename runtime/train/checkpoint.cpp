#include "train/checkpoint.hpp"

#include "io/safetensors.hpp"

namespace kbay::detail {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr const char* kVersionName = "kbay_checkpoint_version";
constexpr std::string_view kExtra = "extras/";

/// Runs rank-local work. After a failure the rank still takes part in the collectives, and then all
/// ranks fail together.
class LocalWork {
 public:
  LocalWork(const TrainerState& state, std::string context, const char* action)
      : job_(state.job()), context_(std::move(context)) {
    if (job_) job_->agree(action);
  }

  void attempt(const std::function<void()>& work) {
    try {
      if (!failure_) within(context_, work);
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  }

  void conclude() const {
    if (job_) job_->share(failure_);
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const std::optional<Job>& job_;
  std::string context_;
  std::exception_ptr failure_;
};

template <class T>
T number_of(const Tensor& scalar) {
  return scalar.to_vector<T>()[0];
}

/// Reads the part of each tensor that this rank needs. The file must match the trainer's state.
NamedTensors read_state(const SafetensorsReader& file, const TrainerState& state) {
  if (!file.holds(kVersionName) || file.read(kVersionName).size() != 1)
    bad_file("it is not a checkpoint");
  if (const auto found = number_of<std::int64_t>(file.read(kVersionName)); found != kVersion)
    fail(ErrorCode::unsupported, "it has version ", found, ", and this release reads version ",
         kVersion);

  NamedTensors wanted;
  for (const std::string& name : file.names()) {
    if (name == kVersionName || name.starts_with(kExtra)) continue;
    const auto own = state.entries().find(name);
    if (own == state.entries().end() && name.starts_with(state::kAccumulated))
      bad_file(
          "it has accumulated gradients, and needs the accumulation_steps that it was saved with");
    if (own == state.entries().end() || name.starts_with(state::kLow))
      bad_file("this trainer has no place for ", quote(name));
    if (file.spec(name) != own->second.whole)
      bad_file(quote(name), " is ", file.spec(name), " there, and ", own->second.whole, " here");
    const auto [first, count] = state.wanted_of(name);
    wanted[name] = file.read(name, first, count);
  }
  for (const auto& [name, entry] : state.entries()) {
    if (!wanted.contains(name) && !name.starts_with(state::kLow) &&
        !name.starts_with(state::kAccumulated))
      bad_file("it has no ", quote(name));
  }
  return wanted;
}

void fit_counts(NamedTensors& saved, const TrainerOptions& options, const TrainerState& state) {
  const auto count = [&](const char* name) { return number_of<std::int64_t>(saved.at(name)); };
  const auto scale = number_of<float>(saved.at(state::kScale));
  const std::int64_t pending = count(state::kPending);
  if (!(scale > 0) || std::min({pending, count(state::kSteps), count(state::kUpdates),
                                count(state::kCleanSteps)}) < 0)
    bad_file("its scale or a count is out of range");
  const auto is_missing = [&](const auto& entry) {
    return entry.first.starts_with(state::kAccumulated) && !saved.contains(entry.first);
  };
  if (pending >= options.accumulation_steps ||
      (pending > 0 && std::ranges::any_of(state.entries(), is_missing)))
    bad_file("its ", pending, " accumulated step(s) do not fit this trainer's ",
             options.accumulation_steps);
  // Clamp the scale to this trainer's range, unless there are accumulated gradients that were
  // scaled by it. In that case the next scale update clamps it.
  if (pending == 0)
    saved[state::kScale] = Tensor::from<float>(
        {std::clamp(scale, options.loss_scaling->min_scale, options.loss_scaling->max_scale)}, {});
}

}  // namespace

void write_checkpoint(const std::string& path, const TrainerState& state,
                      const NamedTensors& extras) {
  LocalWork work(state, cat("cannot write ", quote(path)), "the saving of a checkpoint");
  // This read throws any pending data fault on this rank, so that a bad step cannot overwrite a
  // good checkpoint.
  bool has_sums = false;
  work.attempt(
      [&] { has_sums = number_of<std::int64_t>(state.entries().at(state::kPending).held) > 0; });
  work.conclude();
  const auto is_stored = [&](const std::string& name) {
    return !name.starts_with(state::kLow) && (has_sums || !name.starts_with(state::kAccumulated));
  };
  std::optional<AtomicFile> file;
  std::optional<SafetensorsWriter> writer;
  work.attempt([&] {
    if (state.job() && state.job()->rank() > 0) return;
    if (!path.ends_with(".safetensors")) bad_file("a checkpoint's name has to end in .safetensors");
    NamedTensors given{{kVersionName, Tensor::from<std::int64_t>({kVersion}, {})}};
    for (const auto& [name, tensor] : extras) given[cat(kExtra, name)] = tensor;
    std::map<std::string, TensorSpec> specs;
    for (const auto& [name, tensor] : given) specs[name] = tensor.spec();
    for (const auto& [name, entry] : state.entries()) {
      if (is_stored(name)) specs[name] = entry.whole;
    }
    writer.emplace(file.emplace(path), specs);
    for (const auto& [name, tensor] : given) writer->write(name, tensor);
  });
  state.gather(is_stored, [&](const std::string& name, const Tensor& whole) {
    if (writer) work.attempt([&] { writer->write(name, whole); });
  });
  if (writer) work.attempt([&] { file->commit(); });
  work.conclude();
}

NamedTensors read_checkpoint(const std::string& path, const TrainerOptions& options,
                             TrainerState& state) {
  LocalWork work(state, cat("cannot resume from ", quote(path)), "the loading of a checkpoint");
  NamedTensors wanted;
  NamedTensors extras;
  work.attempt([&] {
    const InputFile input(path);
    const SafetensorsReader file(input);
    wanted = read_state(file, state);
    fit_counts(wanted, options, state);
    for (const std::string& name : file.names()) {
      if (name.starts_with(kExtra)) extras[name.substr(kExtra.size())] = file.read(name);
    }
  });
  work.conclude();
  if (state.job())
    state.job()->agree(
        cat("a checkpoint of step ", number_of<std::int64_t>(wanted.at(state::kSteps))));
  for (const auto& [name, values] : wanted) state.set_wanted(name, values);
  return extras;
}

}  // namespace kbay::detail
