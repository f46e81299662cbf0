// The flags and the exit status that the examples share.
#pragma once

#include <CLI/CLI.hpp>
#include <csignal>
#include <kbay/kbay.hpp>

#include "../../tools/kbay/number_flags.hpp"
#include "common/files.hpp"

namespace example {

inline CLI::Range positive() { return {1, INT_MAX, "POSITIVE"}; }

struct Settings {
  std::string model;
  std::string backend_name = "auto";
  std::string precision = "f32";
  int threads = 0;
  bool json = false;
  kbay::PlanOptions plan;

  void add_flags(CLI::App& command,
                 const char* models = "A folder with config.json and model.safetensors") {
    command.add_option("--model", model, models)->required();
    command.add_option("--backend", backend_name, "NAME[:INDEX], or auto");
    command.add_option("--precision", precision, "Of the matrices")
        ->check(CLI::IsMember({"f32", "f16", "bf16"}));
    command.add_option("--threads", threads, "On the CPU")->check(positive());
    command.add_option("--engine", plan.engines, "Use this engine wherever it can run")
        ->allow_extra_args(false);
    command.add_flag("--tune", plan.tune, "Choose engines by checked races");
    command.add_flag("--allow-tf32", plan.allow_tf32, "Let a GPU round f32 to TF32");
    command.add_flag("--flush-subnormals", plan.flush_subnormals,
                     "Let subnormal numbers count as zero");
    command.add_flag("--deterministic", plan.deterministic, "Give the same bits in every run");
  }

  [[nodiscard]] kbay::DType dtype() const {
    if (precision == "f32") return kbay::DType::f32;
    return precision == "f16" ? kbay::DType::f16 : kbay::DType::bf16;
  }

  [[nodiscard]] kbay::Backend backend() const {
    kbay::Backend chosen = kbay::Runtime({.threads = threads}).backend(backend_name);
    announce(chosen);
    return chosen;
  }

  void announce(const kbay::Backend& chosen) const {
    if (backend_name == "auto")
      std::fprintf(stderr, "using %s (%s)\n", chosen.name().c_str(), chosen.description().c_str());
  }
};

/// Serializes JSON, with replacement characters for invalid UTF-8.
inline std::string dumped(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

inline void print(const std::string& text) {
  if (!std::cout.write(text.data(), std::ssize(text)).flush())
    refuse("cannot write to standard output");
}

/// `describe` adds flags and callbacks to the CLI11 app. Parsing the arguments then runs the
/// callbacks.
template <class Describe>
int run_command(const char* name, const char* summary, int argc, char** argv,
                Describe describe) try {
  CLI::App app(summary, name);
  describe(app);
  try {
    std::signal(SIGXFSZ, SIG_IGN);  // exceeding the file size limit becomes an ordinary error
    kbay::cli::refuse_nan_in_flags(app);
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s: error: %s\n", name, error.what());
  return 1;
}

}  // namespace example
