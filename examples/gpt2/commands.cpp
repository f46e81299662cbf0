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

void check_tokens(const Config& config, const Tokens& ids, std::int64_t length) {
  if (length > config.positions)
    refuse(std::to_string(length) + " tokens are past the model's limit of " +
           std::to_string(config.positions));
  for (const std::int64_t id : ids) {
    if (id < 0 || id >= config.vocabulary)
      refuse("the token " + std::to_string(id) + " is out of range for a vocabulary of " +
             std::to_string(config.vocabulary));
  }
}

std::string as_utf8(const std::string& bytes) { return Json::parse(dumped(bytes)); }

bool holds_integers(const Tensor& file) {
  return file.dtype() == kbay::DType::i64 || file.dtype() == kbay::DType::i32 ||
         file.dtype() == kbay::DType::u8;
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
  Tokens made;
  const auto has_ended = [&] { return std::ranges::count(config.end_tokens, made.back()) > 0; };
  std::string unprinted;
  if (!options.json) print(options.prompt);
  for (std::int64_t step = 0; step < count; ++step) {
    const Tensor logits =
        step == 0 ? network.run(0, inputs_at(0, Tensor::from(prompt, {1, given})))
                  : network.run(
                        1, inputs_at(given + step - 1, Tensor::from(Tokens{made.back()}, {1, 1})));
    made.push_back(sampler.pick(logits.to_vector<float>()));
    if (has_ended()) break;
    unprinted += tokenizer.bytes_of(made.back());
    // A UTF-8 character may span several tokens, so print only complete ones.
    if (!options.json && !as_utf8(unprinted).ends_with("\uFFFD"))
      print(as_utf8(std::exchange(unprinted, {})));
  }
  print((options.json ? dumped({{"prompt_tokens", prompt}, {"tokens", made}, {"text", unprinted}})
                      : as_utf8(unprinted)) +
        "\n");
  if (count < options.max_tokens && !has_ended())
    std::cerr << "stopped at the model's limit of " << config.positions << " positions\n";
}

void logits(const Options& options) {
  const Config config = read_config(options.model);
  const Tensor file = kbay::load_tensor(options.tokens_file);
  const kbay::Shape& shape = file.shape();
  if (!holds_integers(file) || shape.size() != 2 || file.size() == 0)
    refuse("'" + options.tokens_file + "' has to hold some integers as [B,T], and holds " +
           to_string(file.spec()));
  const Tokens ids = file.to_vector<std::int64_t>();
  check_tokens(config, ids, shape[1]);

  Network network(options.backend(), {build(config, {shape[0], shape[1]}, options.dtype())},
                  load_weights(options.model), options.plan);
  kbay::save_tensor(options.output_file, network.run(0, inputs_at(0, Tensor::from(ids, shape))));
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
