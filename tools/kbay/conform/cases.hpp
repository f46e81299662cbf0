#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kbay::conform {

enum class Data {
  normal,
  special,  ///< with infinities, NaN, zeros, and the largest and smallest values mixed in
  planted,  ///< with a NaN or an infinity, which has to reach just the results that depend on it
};

struct Case {
  std::string graph;
  Data data = Data::normal;
  bool large = false;                  ///< in two layouts only
  bool ill_conditioned = false;        ///< two correct results may be far apart
  std::vector<std::string> outputs{};  ///< by default, the names that nothing uses
  std::uint64_t seed = 0;              ///< of its data
};

/// The parity table.
std::vector<Case> cases();
/// Single ops at the sizes where kernels go wrong. The table has these for only one op of each
/// shipped engine, and a third party's may run any one op alone.
std::vector<Case> edge_cases();

}  // namespace kbay::conform
