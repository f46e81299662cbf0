// GPT-2 as a tree of modules, for training. Its parameters have Hugging Face's names.
#pragma once

#include "gpt2/model.hpp"

namespace example::gpt2 {

struct Training {
  double dropout = 0;     ///< after the embeddings and on each residual branch
  bool is_mixed = false;  ///< for autocast; shifts each position's logits by a constant
  bool recompute = false;
};

/// From ids [B,T] to logits.
std::shared_ptr<kbay::nn::Module> language_model(const Config& config,
                                                 const Training& training = {});

kbay::Value next_token_loss(const kbay::Value& logits, const kbay::Value& targets);

/// For TrainerOptions::read_weight. The folder has to hold every weight.
std::function<kbay::Tensor(const std::string&)> weight_reader(const Path& folder);

/// One shard unit per transformer block, gathered in `precision`.
kbay::ShardingOptions block_by_block(kbay::ShardStrategy strategy, kbay::DType precision);

}  // namespace example::gpt2
