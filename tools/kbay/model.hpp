#pragma once

#include "input_files.hpp"
#include "workload.hpp"

namespace kbay::cli {

/// Loads the ONNX model that `options.graph` names, and removes the files that it uses from
/// `given`. To find the parts, the model is run once.
Workload model_workload(const Backend& backend, const Options& options, Inputs wanted,
                        InputFiles& given);

}  // namespace kbay::cli
