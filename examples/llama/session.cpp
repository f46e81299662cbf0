#include "llama/session.hpp"

namespace example::llama {

using namespace kbay;

namespace {

enum { kPrompt, kToken };

/// Equal chunks of at most 512 tokens, which bounds the memory of a long prompt.
std::int64_t chunk_for(std::int64_t tokens) {
  const std::int64_t chunks = (tokens + 511) / 512;
  return (tokens + chunks - 1) / chunks;
}

std::vector<Pass> passes_for(const Session::Sizes& sizes, std::int64_t chunk) {
  const std::int64_t padded = (sizes.longest_prompt + chunk - 1) / chunk * chunk;
  const std::int64_t capacity = std::max(padded, sizes.longest_prompt + sizes.new_tokens);
  return {{sizes.batch, chunk, capacity}, {sizes.batch, 1, capacity}};
}

std::vector<std::vector<float>> rows_of(const Tensor& logits) {
  const Tensor host = logits.on_host() ? logits : logits.to_host();
  const std::int64_t length = host.shape().back();
  std::vector<std::vector<float>> rows;
  for (const auto* row = static_cast<const float*>(host.data()); std::ssize(rows) < host.shape()[0];
       row += length)
    rows.emplace_back(row, row + length);
  return rows;
}

}  // namespace

Network plan_passes(const Backend& backend, Checkpoint checkpoint, const std::vector<Pass>& passes,
                    DType precision, const PlanOptions& options) {
  const std::vector<float>& frequencies = checkpoint.config.frequencies;
  checkpoint.weights["frequencies"] = Tensor::from(frequencies, {std::ssize(frequencies)});
  const Storage storage{precision, backend.empty(DType::u8, {0}).on_host()};
  std::vector<Graph> graphs;
  for (const Pass& pass : passes) graphs.push_back(build(checkpoint, pass, storage));
  return {backend, graphs, std::move(checkpoint.weights), options};
}

NamedTensors inputs_at(const Ids& starts, const Tensor& ids) {
  Ids positions;
  for (const std::int64_t start : starts) {
    for (std::int64_t token = 0; token < ids.shape()[1]; ++token)
      positions.push_back(start + token);
  }
  return {{"ids", ids}, {"positions", Tensor::from(positions, ids.shape())}};
}

Session::Session(const Backend& backend, Checkpoint checkpoint, const Sizes& sizes, DType precision,
                 const PlanOptions& options)
    : chunk_(chunk_for(sizes.longest_prompt)),
      network_(plan_passes(backend, std::move(checkpoint), passes_for(sizes, chunk_), precision,
                           options)) {}

// A short prompt is padded at its end. No real token sees the padding, and new ones overwrite it.
std::vector<std::vector<float>> Session::read(const std::vector<Ids>& prompts) {
  const std::int64_t batch = std::ssize(prompts);
  lengths_.clear();
  for (const Ids& prompt : prompts) lengths_.push_back(std::ssize(prompt));
  std::vector<std::vector<float>> logits(batch);
  for (std::int64_t start = 0; start < std::ranges::max(lengths_); start += chunk_) {
    Ids ids;
    Ids last;
    for (const Ids& prompt : prompts) {
      for (std::int64_t at = start; at < start + chunk_; ++at)
        ids.push_back(at < std::ssize(prompt) ? prompt[at] : 0);
      last.push_back(std::clamp<std::int64_t>(std::ssize(prompt) - 1 - start, 0, chunk_ - 1));
    }
    NamedTensors inputs = inputs_at(Ids(batch, start), Tensor::from(ids, {batch, chunk_}));
    inputs["last"] = Tensor::from(last, {batch});
    std::vector<std::vector<float>> found = rows_of(network_.run(kPrompt, inputs));
    for (std::int64_t row = 0; row < batch; ++row) {
      if (start < lengths_[row]) logits[row] = std::move(found[row]);
    }
  }
  return logits;
}

std::vector<std::vector<float>> Session::append(const Ids& tokens) {
  const Tensor logits =
      network_.run(kToken, inputs_at(lengths_, Tensor::from(tokens, {std::ssize(tokens), 1})));
  for (std::int64_t& length : lengths_) ++length;
  return rows_of(logits);
}

}  // namespace example::llama
