#include "gpt2/train.hpp"

#include <chrono>

#include "gpt2/saved_model.hpp"

namespace example::gpt2 {

using namespace kbay;

namespace {

constexpr const char* kCheckpoint = "checkpoint.safetensors";

// The checkpoint holds the weights too, so a kill between writing the two files loses nothing.
void save(MixedPrecisionTrainer& trainer, std::int64_t position, const Run& run,
          std::optional<SavedModel>& saved) {
  const Path folder = saved ? saved->destination() : Path(run.save);  // only rank 0 writes
  trainer.save(folder / kCheckpoint, {{"position", Tensor::from<std::int64_t>({position}, {})}});
  trainer.with_weights({.on_host = true, .rank0_only = true}, [&](const NamedTensors& own) {
    NamedTensors weights;
    for (const auto& [name, tensor] : own)
      weights[name.starts_with("lm_head.") ? name : "transformer." + name] = tensor;
    if (!weights.empty()) save_tensors(folder / "model.safetensors", weights);
  });
  if (saved) saved->commit();
}

/// This rank's rows of the batch. The trainer averages the ranks' losses, so each is weighted by
/// its number of rows. A rank with no rows still runs one, with a weight of 0.
struct Share {
  explicit Share(const Run& run)
      : first(run.batch * run.rank / run.ranks),
        rows(run.batch * (run.rank + 1) / run.ranks - first),
        weight(static_cast<double>(rows * run.ranks) / static_cast<double>(run.batch)) {
    rows = std::max<std::int64_t>(rows, 1);
  }

  std::int64_t first;
  std::int64_t rows;
  double weight;
};

std::int64_t resume(MixedPrecisionTrainer& trainer, const Path& folder) {
  const NamedTensors extras = trainer.load(folder / kCheckpoint);
  const auto found = extras.find("position");
  if (found == extras.end() || found->second.size() != 1 ||
      found->second.to_vector<std::int64_t>()[0] < 0)
    refuse("'" + (folder / kCheckpoint).string() + "' holds no position in the data");
  return found->second.to_vector<std::int64_t>()[0];
}

}  // namespace

void train(const Backend& backend, const Config& config, const Run& run, const Tokens& stream,
           const Report& report) {
  const std::shared_ptr<nn::Module> model = language_model(config, run.training);
  TrainerOptions options = run.trainer;
  if (run.resume.empty()) options.read_weight = weight_reader(run.model);
  const Share share(run);
  const auto loss = [&](const Value& logits, const Value& targets) {
    return next_token_loss(logits, targets) * share.weight;
  };
  MixedPrecisionTrainer trainer(backend, model, loss, std::make_shared<AdamW>(run.optimizer),
                                std::move(options));
  std::int64_t position = run.resume.empty() ? 0 : resume(trainer, run.resume);
  trainer.set_learning_rate(run.trainer.learning_rate);
  if (run.rank == 0 && run.shows_units) std::fputs(to_string(trainer.units()).c_str(), stderr);
  std::optional<SavedModel> saved;
  if (run.rank == 0 && !run.save.empty()) saved.emplace(run.model, run.save);

  const std::int64_t count = run.batch * run.length;
  const auto tokens_at = [&](std::int64_t first) {
    const auto own = stream.begin() + first + share.first * run.length;
    return Tensor::from(Tokens(own, own + share.rows * run.length), {share.rows, run.length});
  };
  for (std::int64_t step = trainer.steps(); step < run.steps; ++step) {
    if (position >= std::ssize(stream) - count) position = 0;
    const auto start = std::chrono::steady_clock::now();
    const StepMetrics metrics = trainer.train_step({tokens_at(position), tokens_at(position + 1)});
    (void)metrics.loss();  // waits for the device
    if (run.rank == 0)
      report(step, metrics,
             std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    position += count;
    if (run.save_every > 0 && (step + 1) % run.save_every == 0 && step + 1 < run.steps)
      save(trainer, position, run, saved);
  }
  if (!run.save.empty()) save(trainer, position, run, saved);
}

}  // namespace example::gpt2
