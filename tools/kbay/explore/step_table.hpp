// The profile of a plan: each step's time, its work, and its place on the roofline.
#pragma once

#include "explore/roofs.hpp"

namespace kbay::cli {

/// For each step in the plan's order: `engine`, `knobs`, `ops`, `lines`, `median_us`, `flops`,
/// `bytes`, `dtype`, `roofline` and `bound`.
Json profile_steps(const Plan& plan, std::span<const Tensor> inputs, double seconds, Roofs& roofs);
/// Sets each timed step's `roofline` and `bound` by the roofs as they are now.
void place_steps(Json& steps, const Plan& plan, Roofs& roofs);

/// The numbers of the profiled steps, from 0, with the slowest first.
std::vector<std::size_t> slowest_first(const Json& steps);
std::string step_table(const Json& steps, std::size_t most_rows = SIZE_MAX);

}  // namespace kbay::cli
