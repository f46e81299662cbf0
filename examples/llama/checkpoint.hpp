// A Llama or a Qwen2 as it is stored: in a Hugging Face folder, or in a GGUF file.
#pragma once

#include <kbay/kbay.hpp>

#include "common/files.hpp"

namespace example::llama {

struct Config {
  /// From config.json.
  explicit Config(const Json& json);

  std::int64_t vocabulary;
  std::int64_t positions;
  std::int64_t layers;
  std::int64_t heads;
  std::int64_t key_heads;  ///< each serves several heads of the queries
  std::int64_t head_width;
  double eps;
  std::int64_t start_token = 0;  ///< it stands for an empty prompt
  std::vector<std::int64_t> end_tokens;
  /// RoPE's angle for each position, in each pair of a head's elements, with any scaling applied.
  std::vector<float> frequencies;
  double rope_gain = 1;
  bool interleaves_pairs = false;
};

struct Checkpoint {
  Config config;
  kbay::NamedTensors weights;  ///< memory-mapped, with Hugging Face's names
};

Checkpoint load_checkpoint(const Path& path);
void require_known_architecture(const std::string& name);

}  // namespace example::llama
