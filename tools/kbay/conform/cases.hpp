#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kbay::conform {

enum class Data {
  normal,
  special,  ///< with infinities, NaN, zeros, and the largest and smallest values mixed in
  planted,  ///< with an injected NaN or infinity, which must reach only dependent results
};

struct Case {
  std::string graph;
  Data data = Data::normal;
  bool large = false;                  ///< run in only two layouts
  bool ill_conditioned = false;        ///< two correct results may be far apart
  std::vector<std::string> outputs{};  ///< by default, the values that nothing uses
  std::uint64_t seed = 0;              ///< for the random inputs
};

/// The parity table: the fixed test cases that every backend is checked on.
std::vector<Case> cases();
/// Single ops at edge-case sizes. The parity table has these for only one op per built-in engine,
/// whereas a third-party engine may implement any single op.
std::vector<Case> edge_cases();

}  // namespace kbay::conform
