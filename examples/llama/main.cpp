// kbay-llama: text generation, logits and speed of a Llama or a Qwen2, from a Hugging Face folder
// or a GGUF file.
#include <chrono>

#include "llama/gguf.hpp"
#include "llama/session.hpp"
#include "text/generation.hpp"

namespace example::llama {
namespace {

struct Options : TextSettings {
  std::vector<std::string> prompts;
  Session::Sizes timed{.batch = 1, .longest_prompt = 512, .new_tokens = 128};
  int rounds = 3;
};

void generate(const Options& options) {
  Checkpoint checkpoint = load_checkpoint(options.model);
  const Config config = checkpoint.config;
  const Tokenizer tokenizer = is_gguf(options.model)
                                  ? Tokenizer::from_json(gguf_tokenizer(options.model))
                                  : Tokenizer(options.model);
  const Ids end_tokens = end_tokens_of(options.model, config.end_tokens);
  std::vector<Ids> prompts;
  std::vector<Continuation> made;
  std::int64_t longest = 0;
  for (const std::string& text : options.prompts) {
    Ids& prompt = prompts.emplace_back(tokenizer.encode(text));
    if (prompt.empty()) prompt = {config.start_token};
    check_tokens(config, prompt, std::ssize(prompt));
    longest = std::max(longest, std::ssize(prompt));
    made.emplace_back(text, prompt, !options.json && options.prompts.size() == 1);
  }
  const std::int64_t count = std::min(options.max_tokens, config.positions - longest + 1);

  Session session(options.backend(), std::move(checkpoint),
                  {std::ssize(prompts), longest, count - 1}, options.dtype(), options.plan);
  std::vector<Sampler> samplers(prompts.size(), Sampler(options.sampling));
  const auto have_ended = [&] { return std::ranges::all_of(made, &Continuation::has_ended); };
  Ids latest(prompts.size());
  for (std::int64_t step = 0; step < count && !have_ended(); ++step) {
    const std::vector<std::vector<float>> logits =
        step == 0 ? session.read(prompts) : session.append(latest);
    for (std::size_t row = 0; row < made.size(); ++row) {
      if (!made[row].has_ended())
        made[row].add(latest[row] = samplers[row].pick(logits[row]), tokenizer, end_tokens);
    }
  }
  for (const Continuation& each : made) each.finish(options.json);
  if (count < options.max_tokens && !have_ended())
    std::cerr << "stopped at the model's limit of " << config.positions << " positions\n";
}

void logits(const Options& options) {
  Checkpoint checkpoint = load_checkpoint(options.model);
  const kbay::Tensor ids = read_token_rows(options.tokens_file);
  const kbay::Shape& shape = ids.shape();
  check_tokens(checkpoint.config, ids.to_vector<std::int64_t>(), shape[1]);
  Network network = plan_passes(options.backend(), std::move(checkpoint), {{shape[0], shape[1]}},
                                options.dtype(), options.plan);
  kbay::save_tensor(options.output_file, network.run(0, inputs_at(Ids(shape[0], 0), ids)));
}

/// Times random tokens. The first round only warms up, and the median of the others counts.
void bench(const Options& options) {
  Checkpoint checkpoint = load_checkpoint(options.model);
  const Session::Sizes sizes = options.timed;
  check_tokens(checkpoint.config, {}, sizes.longest_prompt + sizes.new_tokens);
  auto draw = [vocabulary = checkpoint.config.vocabulary, seed = 0U](std::int64_t count) mutable {
    return kbay::Tensor::random(kbay::DType::i64, {count}, ++seed, vocabulary)
        .to_vector<std::int64_t>();
  };
  Session session(options.backend(), std::move(checkpoint), sizes, options.dtype(), options.plan);
  std::vector<double> rates[2];
  const auto time = [&](std::vector<double>& list, std::int64_t tokens, const auto& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    list.push_back(static_cast<double>(sizes.batch * tokens) /
                   std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  };
  for (int round = 0; round <= options.rounds; ++round) {
    std::vector<Ids> prompts;
    while (std::ssize(prompts) < sizes.batch) prompts.push_back(draw(sizes.longest_prompt));
    time(rates[0], sizes.longest_prompt, [&] { session.read(prompts); });
    const std::int64_t count =
        round == 0 ? std::min<std::int64_t>(sizes.new_tokens, 2) : sizes.new_tokens;
    time(rates[1], count, [&] {
      for (std::int64_t step = 0; step < count; ++step) session.append(draw(sizes.batch));
    });
  }
  const auto median = [](std::vector<double>& list) {
    std::sort(list.begin() + 1, list.end());
    return list[(list.size() + 1) / 2];
  };
  const std::int64_t peak = resident_bytes("VmHWM:");
  const Json report = {{"prompt_tokens_per_second", median(rates[0])},
                       {"new_tokens_per_second", median(rates[1])},
                       {"peak_bytes", peak}};
  char text[128];
  std::snprintf(text, sizeof text,
                "prompt: %.1f tokens/s\nnew tokens: %.1f tokens/s\npeak memory: %ld MB\n",
                median(rates[0]), median(rates[1]), peak / 1'000'000);
  print(options.json ? dumped(report) + "\n" : text);
}

void describe(CLI::App& app, Options& options) {
  app.require_subcommand(1);
  const auto add = [&](const char* name, const char* summary,
                       void (*run)(const Options&)) -> CLI::App& {
    CLI::App& command =
        *app.add_subcommand(name, summary)->callback([&options, run] { run(options); });
    options.add_flags(command, "A Hugging Face folder, or a .gguf file");
    command.add_flag("--allow-int8", options.plan.allow_int8,
                     "Let activations be rounded to 8 bits for quantized weights");
    return command;
  };
  CLI::App& text = add("generate", "Continue prompts", generate);
  // Not bound to the vector, because CLI11 would then read "[a, b]" as two prompts.
  text.add_option_function<std::string>(
          "--prompt", [&](const std::string& prompt) { options.prompts.push_back(prompt); },
          "The text to continue; repeat it for a batch")
      ->required()
      ->trigger_on_parse();
  options.add_sampling_flags(text);
  options.add_logits_flags(
      add("logits", "Write the logits [B,T,vocabulary] of some tokens", logits));

  CLI::App& timing = add("bench", "Time reading a prompt, and then decoding", bench);
  timing.add_option("--prompt-tokens", options.timed.longest_prompt)
      ->check(positive())
      ->capture_default_str();
  timing.add_option("--new-tokens", options.timed.new_tokens)
      ->check(CLI::Range(0, INT_MAX))
      ->capture_default_str();
  timing.add_option("--batch", options.timed.batch)
      ->check(CLI::Range(1, 4096))
      ->capture_default_str();
  timing.add_option("--rounds", options.rounds)->check(positive())->capture_default_str();
  timing.add_flag("--json", options.json, "Print one JSON object");
}

}  // namespace
}  // namespace example::llama

int main(int argc, char** argv) {
  using namespace example;
  llama::Options options;
  return run_command("kbay-llama", "Llama and Qwen2 on any Kernelbay backend", argc, argv,
                     [&](CLI::App& app) { llama::describe(app, options); });
}
