#include "text/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

namespace example {

std::int64_t Sampler::pick(const std::vector<float>& logits) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    throw std::runtime_error(
        "the logits are not finite: check the weights, or use a wider --precision");
  if (sampling_.temperature == 0) return std::ranges::max_element(logits) - logits.begin();

  if (!(sampling_.temperature > 0)) throw std::runtime_error("the temperature is not a number");

  std::vector<std::int64_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const std::int64_t kept = std::min(sampling_.top_k, std::ssize(tokens));
  std::ranges::partial_sort(tokens, tokens.begin() + kept, std::greater(),
                            [&](std::int64_t token) { return logits[token]; });
  std::vector<double> weights(kept);
  for (std::int64_t i = 0; i < kept; ++i)
    weights[i] = std::exp((logits[tokens[i]] - logits[tokens[0]]) / sampling_.temperature);
  return tokens[std::discrete_distribution<std::size_t>(weights.begin(), weights.end())(random_)];
}

}  // namespace example
