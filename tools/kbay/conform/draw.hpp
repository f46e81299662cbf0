// The random source of a sweep's shapes and attributes. It records each choice as a number, with 0
// for the simplest, so that a failing case can be shrunk by replaying smaller numbers.
#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace kbay::conform {

using Choices = std::vector<std::int64_t>;

enum class SizeClass {
  tails,    ///< over 64 cases, each size takes every remainder modulo 64
  tiny,     ///< smaller than a vector, a filter or a stride
  medium,   ///< up to a few tiles
  aligned,  ///< mostly whole vectors and tiles, as in real networks
  large,    ///< large enough for cache blocking and multithreading
};

/// Bounds on the sizes that are drawn together.
struct SizeLimits {
  double pair = 1.3e6;   ///< limits the product of any two sizes (a tensor's elements)
  double product = 3e8;  ///< limits the product of all sizes (the work)
};

class Draw {
 public:
  /// `index` counts the cases of one class. If an engine declines a case, further `attempt`s use
  /// other attributes, and finally sizes rounded up to whole tiles.
  Draw(SizeClass sizes, std::uint64_t seed, int index, int attempt);
  explicit Draw(Choices recorded) : replayed_(std::move(recorded)), replays_(true) {}

  [[nodiscard]] const Choices& choices() const { return choices_; }

  /// A number in [0, count).
  std::int64_t below(std::int64_t count);
  std::int64_t from_one_to(std::int64_t most) { return 1 + below(most); }
  bool flag() { return below(2) == 1; }
  /// False in a case's first attempt.
  bool flag_on_retry() { return record(attempt_ > 0 ? any_below(2) : 0) != 0; }
  std::string one_of(std::initializer_list<const char*> words) {
    return words.begin()[below(std::ssize(words))];
  }

  /// A secondary size, such as the batch: up to `usual`, or in a large case up to `most`.
  std::int64_t minor_size(std::int64_t usual, std::int64_t most);
  template <std::size_t Count>
  std::array<std::int64_t, Count> sizes(SizeLimits limits = {}) {
    std::array<std::int64_t, Count> drawn{};
    fill_sizes(drawn, limits);
    return drawn;
  }
  void fill_sizes(std::span<std::int64_t> sizes, SizeLimits limits);

 private:
  std::int64_t record(std::int64_t drawn);
  std::int64_t any_below(std::int64_t count) {
    return static_cast<std::int64_t>(random_() % static_cast<std::uint64_t>(count));
  }
  std::int64_t log_uniform(double least, double most);
  std::int64_t ordinary_size(std::size_t place, bool is_alone);
  void make_large(std::span<std::int64_t> sizes, SizeLimits limits);

  Choices replayed_;
  bool replays_ = false;
  Choices choices_;
  SizeClass class_ = SizeClass::tiny;
  int index_ = 0;
  int attempt_ = 0;
  // The standard fixes this engine's output, so a seed means the same everywhere.
  std::mt19937_64 random_{0};  // NOLINT(bugprone-random-generator-seed)
};

}  // namespace kbay::conform
