#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace example {

struct Sampling {
  double temperature = 0;  ///< 0 always takes the likeliest token
  std::int64_t top_k = 50;
  std::uint64_t seed = 0;
};

class Sampler {
 public:
  explicit Sampler(const Sampling& sampling) : sampling_(sampling), random_(sampling.seed) {}

  std::int64_t pick(const std::vector<float>& logits);

 private:
  Sampling sampling_;
  std::mt19937_64 random_;
};

}  // namespace example
