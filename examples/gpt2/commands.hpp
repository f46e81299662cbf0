// What each command of kbay-gpt2 does, once its flags are read.
#pragma once

#include "gpt2/train.hpp"
#include "text/generation.hpp"

namespace example::gpt2 {

struct Options : TextSettings {
  std::string prompt;
  std::string text_file;
  std::string shard;
  bool offload = false;
  bool accumulate_locally = false;
  double timeout_seconds = 600;
  Run run;
};

void generate(const Options& options);
void logits(const Options& options);
void fine_tune(const Options& options);

}  // namespace example::gpt2
