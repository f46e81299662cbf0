// Human-readable listings of a program.
#pragma once

#include <algorithm>

#include "program.hpp"

namespace kbay::codegen {

/// The sources of the kernels that are launched, without duplicates.
inline std::vector<Source> launched_sources(const Program& program) {
  std::vector<Source> sources;
  for (const Launch& launch : program.launches) {
    if (launch.blocks > 0 && std::ranges::count(sources, launch.source.text, &Source::text) == 0)
      sources.push_back(launch.source);
  }
  return sources;
}

inline std::string launches_as_text(const Program& program) {
  std::string text;
  for (const Launch& launch : program.launches) {
    if (launch.blocks > 0)
      text += launch.source.name + ": " + std::to_string(launch.blocks) + " block(s) of " +
              std::to_string(kThreads) + " threads\n";
  }
  return text;
}

}  // namespace kbay::codegen
