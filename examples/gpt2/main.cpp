// kbay-gpt2: text generation, logits and fine-tuning, from a Hugging Face folder.
#include "gpt2/commands.hpp"

namespace example::gpt2 {
namespace {

void describe_training(CLI::App& command, Options& options) {
  Run& run = options.run;
  options.add_flags(command);
  CLI::App& data = *command.add_option_group("data")->require_option(1);
  data.add_option("--text", options.text_file, "A UTF-8 file");
  data.add_option("--tokens", options.tokens_file, "A .npy file of ids, read as one stream");
  command.add_option("--steps", run.steps, "From the start of training")
      ->required()
      ->check(positive());
  command.add_option("--batch", run.batch, "Sequences in a step, over all ranks")
      ->required()
      ->check(positive());
  command.add_option("--seq", run.length, "Tokens in a sequence")->required()->check(positive());
  command.add_option("--lr", run.trainer.learning_rate, "The learning rate")
      ->required()
      ->check(CLI::NonNegativeNumber);
  command.add_option("--weight-decay", run.optimizer.weight_decay)
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  command.add_option("--clip", run.trainer.max_gradient_norm, "The largest norm of the gradients")
      ->check(CLI::PositiveNumber);
  command
      .add_option("--accumulate", run.trainer.accumulation_steps, "Update once in so many steps")
      ->check(positive());
  command.add_option("--dropout", run.training.dropout, "On the embeddings and the residuals")
      ->check(CLI::Range(0.0, 1.0));
  command.add_option("--seed", run.trainer.seed, "Of dropout");
  command.add_flag("--recompute", run.training.recompute,
                   "Keep only each block's input, to save memory");
  CLI::Option* const shard =
      command.add_option("--shard", options.shard, "Divide the work among mpirun's ranks")
          ->check(CLI::IsMember({"full", "grad-op", "none"}));
  command.add_flag("--offload", options.offload, "Keep the shards in the host's memory")
      ->needs(shard);
  command
      .add_flag("--accumulate-locally", options.accumulate_locally,
                "Send gradients only in the steps that update")
      ->needs(shard);
  command.add_option("--timeout", options.timeout_seconds, "Seconds to wait for a silent rank")
      ->check(CLI::PositiveNumber)
      ->capture_default_str()
      ->needs(shard);
  command.add_flag("--show-units", run.shows_units, "Print the units and their memory");
  CLI::Option* const save =
      command.add_option("--save", run.save, "The folder for the model and a checkpoint");
  command.add_option("--save-every", run.save_every, "Also save once in so many steps")
      ->check(positive())
      ->needs(save);
  command.add_option("--resume", run.resume, "A folder that --save wrote");
  command.add_flag("--json", options.json, "Print a line for each step");
  command.callback([&] { fine_tune(options); });
}

void describe(CLI::App& app, Options& options) {
  app.require_subcommand(1);
  CLI::App& text = *app.add_subcommand("generate", "Continue a prompt");
  options.add_flags(text);
  text.add_option("--prompt", options.prompt, "The text to continue")->required();
  options.add_sampling_flags(text);
  text.callback([&] { generate(options); });

  CLI::App& scores =
      *app.add_subcommand("logits", "Write the logits [B,T,vocabulary] of some tokens");
  options.add_flags(scores);
  options.add_logits_flags(scores);
  scores.callback([&] { logits(options); });

  describe_training(*app.add_subcommand("train", "Fine-tune with AdamW"), options);
}

}  // namespace
}  // namespace example::gpt2

int main(int argc, char** argv) {
  using namespace example;
  gpt2::Options options;
  return run_command("kbay-gpt2", "GPT-2 on any Kernelbay backend", argc, argv,
                     [&](CLI::App& app) { gpt2::describe(app, options); });
}
