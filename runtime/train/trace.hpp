// Internals of modules and traces that the trainer needs.
#pragma once

#include <kbay/module.hpp>

namespace kbay::detail {

/// The matmul dtype of each listed module. Unlisted modules inherit it from their parent.
using Precisions = std::map<const nn::Module*, DType>;

struct TraceData {
  nn::TraceOptions options;
  std::shared_ptr<GraphData> graph{};
  std::map<const ParameterData*, Value> values{};
  std::int64_t seeds = 0;
  Precisions precisions{};
  std::map<const nn::Module*, std::string> paths{};  ///< such as "blocks.0.attention", for errors
};

/// Equal for parameters that are tied.
const ParameterData* identity_of(const nn::Parameter& parameter);
bool is_buffer(const nn::Parameter& parameter);

}  // namespace kbay::detail
