// Header-only, since the examples' command lines use it too.
#pragma once

#include <CLI/CLI.hpp>
#include <cmath>

namespace kbay::cli {

/// CLI11's ranges let NaN through, so every flag that takes a float gets a check for it.
inline void refuse_nan_in_flags(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    if (!option->get_type_name().starts_with("FLOAT")) continue;
    option->check([](const std::string& text) {
      return std::isnan(std::strtod(text.c_str(), nullptr)) ? "it has to be a number" : "";
    });
  }
  for (CLI::App* inner : command.get_subcommands({})) refuse_nan_in_flags(*inner);
}

}  // namespace kbay::cli
