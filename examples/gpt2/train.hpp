// Fine-tuning on a stream of tokens.
#pragma once

#include "gpt2/modules.hpp"
#include "text/tokenizer.hpp"

namespace example::gpt2 {

struct Run {
  Path model;
  std::int64_t steps = 0;  ///< total, including steps before a resume
  std::int64_t batch = 0;  ///< over all ranks
  std::int64_t length = 0;
  Training training;
  kbay::TrainerOptions trainer;
  kbay::AdamWOptions optimizer;
  std::string save;
  std::int64_t save_every = 0;
  std::string resume;
  bool shows_units = false;
  int rank = 0;
  int ranks = 1;
};

using Report = std::function<void(std::int64_t step, const kbay::StepMetrics&, double seconds)>;

/// `stream` must be longer than one batch. It restarts when too few tokens are left for another.
void train(const kbay::Backend& backend, const Config& config, const Run& run, const Tokens& stream,
           const Report& report);

}  // namespace example::gpt2
