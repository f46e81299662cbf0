// Interleaved timing within one process.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

namespace bench {

using Times = std::vector<double>;
constexpr int kRounds = 25;

inline double quantile(Times values, double share) {
  std::ranges::sort(values);
  return values[std::lround(share * static_cast<double>(values.size() - 1))];
}

inline Times ratios(Times a, const Times& b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] /= b[i];
  return a;
}

/// Each contestant's time in each round. The order is reversed in every other round.
inline std::vector<Times> take_turns(std::size_t contestants,
                                     const std::function<double(std::size_t)>& measure) {
  std::vector<Times> times(contestants);
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t turn = 0; turn < contestants; ++turn) {
      const std::size_t who = round % 2 == 0 ? turn : contestants - 1 - turn;
      times[who].push_back(measure(who));
    }
  }
  return times;
}

}  // namespace bench
