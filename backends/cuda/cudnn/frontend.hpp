// Wraps all use of cudnn-frontend, whose headers are too slow to compile more than once.
#pragma once

#include <kbay/sdk/engine.hpp>
#include <ops/knobs.hpp>

#include "fusion.hpp"

namespace kbay::cuda::cudnn {

/// cuDNN's serialized device properties, with which its heuristics can run without the GPU.
std::string describe_device(int gpu);

struct Configuration {
  std::string knobs;  ///< "engine=7,k24=3": cuDNN's numbers for the engine and for its knobs
  bool nondeterministic = false;
  std::int64_t workspace_bytes = 0;
};

/// The top few heuristic configurations, followed by some fallbacks. Throws if there are none.
std::vector<Configuration> configurations(const Fusion& fusion, const char* device_description);

std::unique_ptr<sdk::Kernel> make_kernel(const Fusion& fusion, const kbay_step& step);

}  // namespace kbay::cuda::cudnn
