#include "gpt2/commands.hpp"

#include "common/network.hpp"
#include "gpt2/model.hpp"
#include "gpt2/progress.hpp"

namespace example::gpt2 {
namespace {

using kbay::Tensor;

Config read_config(const Path& folder) {
  return read_json(folder / "config.json", [](const Json& json) { return Config(json); });
}

/// Drops a byte order mark, and converts CRLF and CR to LF.
std::string read_text(const Path& path) {
  const std::string bytes = read_file(path);
  std::string text;
  for (std::size_t i = bytes.starts_with("\uFEFF") ? 3 : 0; i < bytes.size(); ++i) {
    if (bytes[i] != '\r' || bytes[i + 1] != '\n') text += bytes[i] == '\r' ? '\n' : bytes[i];
  }
  if (text.find('\0') != std::string::npos || as_utf8(text) != text)
    refuse("'" + path.string() + "' is not UTF-8 text: save it as that");
  return text;
}

Tokens read_stream(const Options& options) {
  if (!options.text_file.empty())
    return Tokenizer(options.model).encode(read_text(options.text_file));
  const Tensor file = kbay::load_tensor(options.tokens_file);
  if (!holds_integers(file))
    refuse("'" + options.tokens_file + "' has to hold integers, and holds " +
           to_string(file.spec()));
  return file.to_vector<std::int64_t>();
}

/// With --shard, this also connects to the other ranks.
kbay::Backend backend_for(const Options& options, Run& run) {
  if (options.shard.empty()) return options.backend();
  using enum kbay::ShardStrategy;
  kbay::ShardingOptions& sharding =
      run.trainer.sharding.emplace(block_by_block(options.shard == "full"   ? full
                                                  : options.shard == "none" ? none
                                                                            : grad_op,
                                                  options.dtype()));
  sharding.offload = options.offload;
  sharding.accumulate_locally = options.accumulate_locally;

  const kbay::Ranks ranks({{.threads = options.threads}, options.timeout_seconds});
  run.rank = ranks.rank();
  run.ranks = ranks.size();
  kbay::Backend backend = ranks.backend(options.backend_name);
  if (run.rank == 0) options.announce(backend);
  return backend;
}

}  // namespace

void generate(const Options& options) {
  const Config config = read_config(options.model);
  const Tokenizer tokenizer(options.model);
  Tokens prompt = tokenizer.encode(options.prompt);
  const Tokens end_tokens = end_tokens_of(options.model, config.end_tokens);
  if (prompt.empty()) prompt = {config.end_tokens.empty() ? 0 : config.end_tokens[0]};
  const std::int64_t given = std::ssize(prompt);
  check_tokens(config, prompt, given);
  const std::int64_t count = std::min(options.max_tokens, config.positions - given + 1);

  // Two plans share the weights and the KV cache: one for prefill and one for decoding.
  const std::int64_t capacity = given + count - 1;
  Network network(options.backend(),
                  {build(config, {1, given, capacity}, options.dtype()),
                   build(config, {1, 1, capacity}, options.dtype())},
                  load_weights(options.model), options.plan);

  Sampler sampler(options.sampling);
  Continuation made(options.prompt, prompt, !options.json);
  for (std::int64_t step = 0; step < count && !made.has_ended(); ++step) {
    const Tensor logits =
        step == 0 ? network.run(0, inputs_at(0, Tensor::from(prompt, {1, given})))
                  : network.run(
                        1, inputs_at(given + step - 1, Tensor::from(Tokens{made.last()}, {1, 1})));
    made.add(sampler.pick(logits.to_vector<float>()), tokenizer, end_tokens);
  }
  made.finish(options.json);
  if (count < options.max_tokens && !made.has_ended())
    std::cerr << "stopped at the model's limit of " << config.positions << " positions\n";
}

void logits(const Options& options) {
  const Config config = read_config(options.model);
  const Tensor ids = read_token_rows(options.tokens_file);
  const kbay::Shape& shape = ids.shape();
  check_tokens(config, ids.to_vector<std::int64_t>(), shape[1]);

  Network network(options.backend(), {build(config, {shape[0], shape[1]}, options.dtype())},
                  load_weights(options.model), options.plan);
  kbay::save_tensor(options.output_file, network.run(0, inputs_at(0, ids)));
}

void fine_tune(const Options& options) {
  const Config config = read_config(options.model);
  const Tokens stream = read_stream(options);
  Run run = options.run;
  check_tokens(config, stream, run.length);
  if (std::ssize(stream) <= run.batch * run.length)
    refuse("a step needs " + std::to_string(run.batch * run.length + 1) +
           " tokens, and there are " + std::to_string(stream.size()));
  run.model = options.model;
  run.trainer.precision = options.dtype();
  run.training.is_mixed = options.dtype() != kbay::DType::f32;
  run.trainer.plan = options.plan;
  const kbay::Backend backend = backend_for(options, run);
  train(backend, config, run, stream,
        [&](std::int64_t step, const kbay::StepMetrics& metrics, double seconds) {
          if (!options.json) return show_progress(step + 1, run.steps, metrics, seconds);
          print(dumped({{"step", step},
                        {"loss", metrics.loss()},
                        {"loss_scale", metrics.loss_scale()},
                        {"overflow", metrics.overflow()},
                        {"gradients_valid", metrics.gradients_valid()},
                        {"ms", seconds * 1e3}}) +
                "\n");
        });
}

}  // namespace example::gpt2
