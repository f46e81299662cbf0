#include "conform/draw.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace kbay::conform {
namespace {

constexpr std::int64_t kWidestTile = 64;  // elements: a vector of bytes, or four of floats
constexpr int kPlainestAttempt = 3;
constexpr int kFirstRoundedAttempt = 6;

}  // namespace

Draw::Draw(SizeClass sizes, std::uint64_t seed, int index, int attempt)
    : class_(sizes), index_(index), attempt_(attempt), random_(seed * 1009 + attempt) {}

std::int64_t Draw::record(std::int64_t drawn) {
  if (replays_) drawn = choices_.size() < replayed_.size() ? replayed_[choices_.size()] : 0;
  return choices_.emplace_back(drawn);
}

std::int64_t Draw::below(std::int64_t count) {
  record(attempt_ == kPlainestAttempt ? 0 : any_below(count));
  return choices_.back() = std::min(choices_.back(), count - 1);
}

std::int64_t Draw::minor_size(std::int64_t usual, std::int64_t most) {
  const std::int64_t size =
      class_ == SizeClass::large ? log_uniform(1, static_cast<double>(most)) : 1 + any_below(usual);
  return 1 + record(size - 1);
}

std::int64_t Draw::log_uniform(double least, double most) {
  const double share = static_cast<double>(any_below(1000)) / 999;
  return std::llround(least * std::pow(most / least, share));
}

std::int64_t Draw::ordinary_size(std::size_t place, bool is_alone) {
  const std::int64_t tiles = is_alone ? 33 : 3;
  if (class_ == SizeClass::tiny) return 1 + any_below(any_below(3) == 0 ? 17 : 5);
  if (class_ == SizeClass::large) return log_uniform(2, 70);
  if (class_ == SizeClass::aligned && any_below(5) > 0)
    return (8 << any_below(3)) * (1 + any_below(2 * tiles));
  if (class_ != SizeClass::tails) return log_uniform(2, static_cast<double>(kWidestTile * tiles));
  // Any odd step cycles through all remainders, and each dimension uses a different step.
  const auto step = static_cast<std::int64_t>(1 + 10 * place);
  return 1 + (index_ * step + 3 * (step - 1)) % kWidestTile + kWidestTile * any_below(tiles);
}

// Successive cases make a different subset of the dimensions large.
void Draw::make_large(std::span<std::int64_t> sizes, SizeLimits limits) {
  const unsigned subsets = (1U << sizes.size()) - 1;
  const unsigned large = subsets - index_ % subsets;
  double small_product = 1;
  double largest_small = 1;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if ((large >> i & 1) != 0) continue;
    small_product *= static_cast<double>(sizes[i]);
    largest_small = std::max(largest_small, static_cast<double>(sizes[i]));
  }
  const int count = std::popcount(large);
  const double most =
      std::max(1.0, std::min(std::pow(limits.product / small_product, 1.0 / count),
                             count > 1 ? std::sqrt(limits.pair) : limits.pair / largest_small));
  // The first case for each subset is near the limit, and later ones are spread below it.
  const double least = index_ < static_cast<int>(subsets) ? most * 0.92 : std::pow(most, 0.6);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if ((large >> i & 1) != 0) sizes[i] = log_uniform(std::max(least, 1.0), most);
  }
}

void Draw::fill_sizes(std::span<std::int64_t> sizes, SizeLimits limits) {
  constexpr double kOrdinaryShare = 1.0 / 64;  // as a fraction of the limit on the work
  double product = 1;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] = ordinary_size(i, sizes.size() == 1);
    product *= static_cast<double>(sizes[i]);
  }
  if (class_ == SizeClass::large) make_large(sizes, limits);
  for (std::int64_t& size : sizes) {
    if (class_ != SizeClass::large && product > limits.product * kOrdinaryShare)
      size = 1 + (size - 1) % kWidestTile;
    if (attempt_ >= kFirstRoundedAttempt && any_below(2) == 0) size = (size + 31) / 32 * 32;
    size = 1 + record(size - 1);
  }
}

}  // namespace kbay::conform
