#pragma once

#include "print.hpp"

namespace kbay::cli {

using Sizes = std::map<std::string, std::int64_t>;

/// The graph that a kernel computes, at any values of its named sizes.
class KernelGraph {
 public:
  /// Throws if the text is not valid at `sizes`, or if no plain function could compute it.
  KernelGraph(std::string text, const Sizes& sizes);

  [[nodiscard]] Graph at(const Sizes& sizes) const;
  /// In the order in which the kernel takes them.
  [[nodiscard]] const std::vector<std::string>& size_names() const { return size_names_; }
  /// "M=64 K=17"
  [[nodiscard]] std::string describe(const Sizes& sizes) const;
  /// The declaration in C that the kernel has to match.
  [[nodiscard]] std::string signature(const std::string& function, bool takes_stream) const;

  /// Small sizes that expose mistakes in tails and blocks: first round ones, and then each named
  /// size changed in turn. `is_affordable` limits them.
  [[nodiscard]] std::vector<Sizes> awkward_sizes(
      const std::function<bool(const Graph&)>& is_affordable) const;

  static constexpr std::size_t kMostArguments = 24;

 private:
  std::string text_;
  Sizes given_;
  std::vector<std::string> size_names_;
};

}  // namespace kbay::cli
