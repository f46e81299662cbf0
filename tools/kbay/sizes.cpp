// Named sizes, as --dim and the explorer's page give them.
#include <charconv>

#include "base/message.hpp"
#include "commands.hpp"

namespace kbay::cli {

void add_size(Options& options, const std::string& text) {
  const std::size_t equals = text.rfind('=');
  bool is_valid = equals != 0 && equals != std::string::npos;
  std::vector<std::int64_t> values;
  for (std::size_t comma = equals; is_valid && comma != std::string::npos;) {
    const char* const first = text.data() + comma + 1;
    comma = text.find(',', comma + 1);
    const char* const last = text.data() + std::min(comma, text.size());
    const auto [stop, problem] = std::from_chars(first, last, values.emplace_back());
    is_valid = problem == std::errc() && stop == last && values.back() >= 0;
  }
  if (!is_valid) throw UsageError("--dim: '" + text + "' is not NAME=SIZE, such as M=256");
  const std::string name = text.substr(0, equals);
  if (!options.sizes.emplace(name, values[0]).second)
    throw UsageError("--dim: '" + name + "' is given twice");
  if (values.size() > 1) options.swept_sizes[name] = values;
}

std::vector<std::map<std::string, std::int64_t>> swept_combinations(const Options& options) {
  constexpr std::size_t kMostRuns = 10'000;
  std::vector combinations{options.sizes};
  for (const auto& [name, values] : options.swept_sizes) {
    if (combinations.size() * values.size() > kMostRuns)
      throw UsageError(detail::cat("--dim asks for more than ", kMostRuns, " runs"));
    for (auto sizes : std::exchange(combinations, {})) {
      for (const std::int64_t value : values) {
        sizes[name] = value;
        combinations.push_back(sizes);
      }
    }
  }
  return combinations;
}

}  // namespace kbay::cli
