#pragma once

#include "common/network.hpp"
#include "llama/model.hpp"

namespace example::llama {

using Ids = std::vector<std::int64_t>;

/// Plans the passes, which share the weights and the KV cache.
Network plan_passes(const kbay::Backend& backend, Checkpoint checkpoint,
                    const std::vector<Pass>& passes, kbay::DType precision,
                    const kbay::PlanOptions& options);
/// The inputs for `ids` [B,T], where each sequence starts at its own position.
kbay::NamedTensors inputs_at(const Ids& starts, const kbay::Tensor& ids);

/// Continues a batch of sequences, whose lengths may differ.
class Session {
 public:
  struct Sizes {
    std::int64_t batch;
    std::int64_t longest_prompt;
    std::int64_t new_tokens;
  };

  Session(const kbay::Backend& backend, Checkpoint checkpoint, const Sizes& sizes,
          kbay::DType precision, const kbay::PlanOptions& options);

  /// Starts again from prompts, none of them empty, and returns the logits that follow each.
  std::vector<std::vector<float>> read(const std::vector<Ids>& prompts);
  /// Appends one token to each sequence, likewise.
  std::vector<std::vector<float>> append(const Ids& tokens);

 private:
  std::int64_t chunk_;  // the tokens of a prompt that one run reads
  Network network_;
  Ids lengths_;
};

}  // namespace example::llama
