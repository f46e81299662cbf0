#include <CLI/CLI.hpp>
#include <csignal>
#include <cstring>

#include "commands.hpp"
#include "number_flags.hpp"
#include "workload.hpp"

namespace {

using kbay::cli::Options;

constexpr int kFailure = 1;
constexpr int kWrongCommandLine = 2;

void add_runtime_flags(CLI::App& app, Options& options) {
  app.add_option("--threads", options.threads,
                 "Threads on the host; by default, all that are allowed")
      ->check(CLI::Range(1, 1024));
  app.add_option("--errata", options.errata,
                 "A JSON file of rules that block engines; may be repeated")
      ->allow_extra_args(false);
  app.add_flag("--json", options.json, "Print one JSON object");
}

void add_common_flags(CLI::App& app, Options& options) {
  add_runtime_flags(app, options);
  app.add_option("--backend", options.backend,
                 "NAME[:INDEX]; auto is CUDA where usable, else the CPU")
      ->capture_default_str();
  app.add_option("--fallback", options.fallback,
                 "Run an op that the backend lacks on this one, such as cpu");
  app.add_option_function<std::string>(
         "--precision",
         [&options](const std::string& name) {
           options.precision = name == "f16" ? kbay::DType::f16 : kbay::DType::bf16;
         },
         "Run an f32 ONNX model under autocast, with its weights stored in this dtype")
      ->check(CLI::IsMember({"f16", "bf16"}));
  app.add_flag("--deterministic", options.plan.deterministic,
               "Only engines that give the same bits in every run");
  app.add_flag("--allow-tf32", options.plan.allow_tf32, "Let f32 be computed as TF32");
  app.add_flag("--allow-int8", options.plan.allow_int8,
               "Let activations be rounded to 8 bits before a quantized product");
  app.add_flag("--flush-subnormals", options.plan.flush_subnormals,
               "Let subnormal inputs and results count as zero");
  app.add_flag("--exact-specials", options.plan.exact_specials,
               "Only engines that keep NaN and the infinities");
  app.add_option("--engine", options.plan.engines,
                 "Use this engine or plugin wherever it can; may be repeated")
      ->allow_extra_args(false);
  app.add_option("--exclude", options.plan.exclude,
                 "Never use this engine or plugin; may be repeated")
      ->allow_extra_args(false);
  app.add_option("--max-workspace", options.plan.max_workspace_bytes,
                 "The most scratch memory for one step's engine, such as 4MiB")
      ->transform(CLI::AsSizeValue(true))
      ->check(CLI::NonNegativeNumber);
  app.add_flag("--tune", options.plan.tune,
               "Choose engines by a checked race, and cache the winners");
  app.add_option("--race-seconds", options.plan.race_seconds, "The budget for timing one race")
      ->check(CLI::Range(0.0, 3600.0))
      ->capture_default_str();
  app.add_flag("--no-fuse{false}", options.plan.fuse, "Give each op a step of its own");
  app.add_option("--skip-pass", options.plan.skip_passes,
                 "Do not run this graph pass, or 'all'; may be repeated")
      ->allow_extra_args(false);
  app.add_option_function<std::vector<std::string>>(
         "--dim",
         [&options](const std::vector<std::string>& given) {
           for (const std::string& text : given) add_size(options, text);
         },
         "NAME=SIZE binds a named size; bench and try also sweep NAME=64,256; may be repeated")
      ->allow_extra_args(false);
  app.add_option("--seed", options.seed, "Seed of the random values for inputs that have no file")
      ->check(CLI::NonNegativeNumber);
}

CLI::App& add_graph_command(CLI::App& app, const char* name, const char* description,
                            Options& options) {
  CLI::App& command = *app.add_subcommand(name, description);
  command
      .add_option("GRAPH", options.graph,
                  "An .onnx model, a .kb file, a saved plan (.json), or the graph text itself")
      ->required();
  command.add_option(
      "INPUTS", options.inputs,
      "NAME=FILE.npy, FILE.npz, FILE.gguf, FILE.safetensors, or the .json index of its shards");
  add_common_flags(command, options);
  return command;
}

CLI::App& add_conform_command(CLI::App& app, Options& options) {
  CLI::App& command =
      *app.add_subcommand("conform", "Test a plugin or a backend against the oracle");
  command.add_option("TARGET", options.target, "A plugin's .so file, or a backend")->required();
  command.add_option("GRAPH,--graph", options.inputs,
                     "Test these graphs, and sweep their sizes, in place of the usual cases");
  command.add_option("--seconds", options.sweep_seconds, "Sweep shapes for so long")
      ->check(CLI::Range(0.0, 1e7));
  command
      .add_option("--rounds", options.rounds,
                  "Sweep so many rounds; by default one, or as much of it as 30 s allow")
      ->check(CLI::Range(0, 1'000'000));
  command.add_option("--seed", options.seed, "Seed of the sweep")->check(CLI::NonNegativeNumber);
  command.add_option("--against", options.against,
                     "Compare with this backend, and not with the oracle");
  command.add_option("--only", options.only, "Only the cases whose name or graph holds this text");
  command.add_option("--case", options.only_case, "Only the case of this name");
  command.add_option("--every", options.every, "Only every Nth case of the table and of the sweep")
      ->check(CLI::Range(1, 1'000'000));
  command.add_option("--jobs", options.jobs, "Processes that run cases")->check(CLI::Range(1, 256));
  command.add_option("--timeout", options.timeout, "Seconds after which a case has hung")
      ->check(CLI::Range(0.01, 86400.0))
      ->capture_default_str();
  command.add_flag("--keep-going", options.keep_going, "Do not stop after 20 failures or 2 hangs");
  command.add_option("--junit", options.junit, "Write a JUnit report to this file");
  command.add_option("--matrix", options.matrix,
                     "Write the support matrix to this file, as Markdown");
  add_runtime_flags(command, options);
  return command;
}

void add_seconds(CLI::App& command, Options& options, double fallback, const char* meaning) {
  command.add_option("--seconds", options.seconds, meaning)->check(CLI::Range(0.0, 3600.0));
  command.preparse_callback([&options, fallback](std::size_t) { options.seconds = fallback; });
}

CLI::App& add_explore_command(CLI::App& app, Options& options) {
  CLI::App& command = *app.add_subcommand(
      "explore", "Show what each backend makes of a graph: plans, code and times");
  command.add_option("GRAPH", options.graph,
                     "An .onnx model, a .kb file, or the graph text itself");
  command.add_option("--arch", options.arch, "Also plan for a GPU that is not here, such as sm_90");
  CLI::Option* const serve =
      command.add_flag("--serve", options.serve, "Serve a page with an editor, on loopback");
  command.add_option("--port", options.port, "By default, any that is free")
      ->check(CLI::Range(0, 65535))
      ->needs(serve);
  command
      .add_flag("--allow-kernels", options.allows_kernels,
                "Let the page compile and run kernels that are typed into it")
      ->needs(serve);
  command.add_option("--html", options.output, "Write the page to this file")->excludes(serve);
  command
      .add_option("--timeout", options.timeout,
                  "Seconds for one engine, or for a request to the server")
      ->check(CLI::Range(0.01, 86400.0))
      ->capture_default_str();
  command.add_flag("--stream", options.stream)->group("");
  add_seconds(command, options, 0.1, "How long to time the engines of each step");
  add_common_flags(command, options);
  return command;
}

CLI::App& add_try_command(CLI::App& app, Options& options) {
  CLI::App& command = *app.add_subcommand(
      "try", "Compile a kernel of your own, check it, and time it beside the installed engines");
  command
      .add_option("KERNEL", options.kernel, "A .c, .cpp or .cu file with one function of C linkage")
      ->required();
  command
      .add_option("GRAPH", options.graph, "What it computes: a .kb file, or the graph text itself")
      ->required();
  CLI::Option* const watch =
      command.add_flag("--watch", options.watches, "Repeat whenever a file is saved");
  command.add_flag("--asm", options.shows_code,
                   "Also print the assembly, with each instruction's share of the time");
  command.add_option("--cflags", options.compiler_flags,
                     "Further flags for the compiler, separated by spaces");
  command.add_option("--arch", options.arch, "Compile a .cu file for this GPU, and do not run it");
  command
      .add_option("--emit-plugin", options.plugin_folder,
                  "If it passes, write a plugin's project into this new folder")
      ->excludes(watch);
  command.add_option("-o,--output", options.output, "Write the plot of a sweep to this SVG file");
  command
      .add_option("--timeout", options.call_timeout,
                  "Seconds after which one call has hung; by default they grow with the work")
      ->check(CLI::Range(0.01, 86400.0));
  add_seconds(command, options, 0.25, "How long to time the kernel and the engines");
  add_common_flags(command, options);
  return command;
}

/// The file after --profile is optional, so a graph or an input must not be taken for it.
std::vector<std::string> arguments_for_parser(const std::vector<std::string>& given) {
  std::vector<std::string> arguments = given;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i] != "--profile") continue;
    const std::string next = i + 1 < given.size() ? given[i + 1] : "-";
    const auto ends_next = [&](const char* ending) { return kbay::cli::has_ending(next, ending); };
    const bool is_graph_text =
        next.find(':') != std::string::npos && next.find('[') != std::string::npos;
    if (next.starts_with('-') || is_graph_text ||
        std::ranges::any_of(
            std::array{".kb", ".onnx", ".npy", ".npz", ".safetensors", ".gguf", ".index.json"},
            ends_next))
      arguments[i] = "--profile-table";
  }
  std::ranges::reverse(arguments);  // as CLI11 takes them
  return arguments;
}

int dispatch(int argc, char** argv) {
  Options options;
  options.command_line.assign(argv + 1, argv + argc);
  CLI::App app("Kernelbay runs graphs of tensor ops on a backend that is picked at run time.",
               "kbay");
  app.set_version_flag("--version", "kbay " + kbay::version());
  app.require_subcommand(0, 1);
  add_common_flags(app, options);

  CLI::App& backends =
      *app.add_subcommand("backends", "List the backends, and why any is unavailable");
  add_common_flags(backends, options);

  CLI::App& run = add_graph_command(app, "run", "Run a graph on tensors from files", options);
  run.add_option("-o,--output", options.output,
                 ".npy for one output; .npz or .safetensors for any number");
  run.add_flag("--random", options.random,
               "Give random values to declared inputs that have no file");
  CLI::Option* check =
      run.add_flag("--check", options.check, "Check every step against the float64 oracle");
  run.add_option("--max-error", options.max_error,
                 "Also fail if an output's end-to-end relative error is above this")
      ->needs(check)
      ->check(CLI::NonNegativeNumber);

  CLI::App& bench =
      add_graph_command(app, "bench", "Time a graph, and show the engine of each step", options);
  bench.add_option("--seconds", options.seconds, "How long to measure")
      ->check(CLI::Range(0.0, 3600.0))
      ->capture_default_str();

  bench
      .add_option("--profile", options.profile,
                  "Print a table of the steps by time; with a file, also write a Chrome trace")
      ->type_name("[FILE]");
  bench.add_flag("--profile-table", options.profiles)->group("");

  CLI::App& plan =
      add_graph_command(app, "plan", "Plan a graph without running it, and save the plan", options);
  plan.add_option("--arch", options.arch, "Plan for a GPU that is not here, such as sm_90")
      ->excludes("--backend");
  plan.add_option("-o,--output", options.output, "A .json file, which can then stand for GRAPH");

  CLI::App& diff = add_graph_command(
      app, "diff", "Find the first step at which two backends, or two engines, differ", options);
  diff.add_option("--against", options.against,
                  "The other backend; or the same one, for its stock engines")
      ->required();
  diff.add_option("-o,--output", options.output,
                  "A new folder for the reproducer; by default kbay-reproducer");

  CLI::App& cache = *app.add_subcommand("cache", "List or clear cached races and compiled kernels")
                         ->require_subcommand(1);
  CLI::App& list = *cache.add_subcommand("list", "List them");
  CLI::App& clear = *cache.add_subcommand("clear", "Remove them");
  for (CLI::App* command : {&cache, &list, &clear}) add_common_flags(*command, options);

  CLI::App& explore = add_explore_command(app, options);
  CLI::App& roofline =
      *app.add_subcommand("roofline", "Plot graphs against the device's measured limits");
  roofline.add_option("GRAPH", options.inputs, "By default add, multiply, GELU and matmul");
  roofline.add_option("-o,--output", options.output,
                      "The SVG to write; by default kbay-roofline.svg");
  add_seconds(roofline, options, 0.2, "How long to time each graph");
  add_common_flags(roofline, options);
  CLI::App& advise = add_graph_command(
      app, "advise", "Measure what fusion, tuning and the rest gain on a graph", options);
  advise.add_option("--aim", options.aim, "What to rank them for")
      ->check(CLI::IsMember({"latency", "throughput", "memory"}))
      ->capture_default_str();
  add_seconds(advise, options, 1, "How long to time all the variants");

  CLI::App& trial = add_try_command(app, options);
  CLI::App& conform = add_conform_command(app, options);
  CLI::App& fresh =
      *app.add_subcommand("new-plugin", "Write a plugin's CMake project into a new folder");
  fresh.add_option("NAME", options.target, "Of the plugin, and of its folder")->required();
  fresh.add_flag("--device", options.device, "Start a whole device, and not a kernel for cpu");

  // Set last, or every subcommand would inherit it.
  app.footer(
      "Example:\n  kbay run 'y = gelu_tanh(x @ w + b)' x=x.npy weights.safetensors -o y.npy "
      "--check");
  try {
    kbay::cli::refuse_nan_in_flags(app);
    app.parse(arguments_for_parser(options.command_line));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongCommandLine;
  }
  options.profiles = options.profiles || !options.profile.empty();
  if (!options.swept_sizes.empty() && !bench.parsed() && !trial.parsed())
    throw kbay::cli::UsageError("--dim: only bench and try take several values for a size");
  if (trial.parsed()) return kbay::cli::try_kernel(options);
  if (backends.parsed()) return kbay::cli::list_backends(options);
  if (run.parsed()) return kbay::cli::run(options);
  if (bench.parsed()) return kbay::cli::bench(options);
  if (plan.parsed()) return kbay::cli::plan(options);
  if (diff.parsed()) return kbay::cli::diff(options);
  if (explore.parsed()) return kbay::cli::explore(options);
  if (roofline.parsed()) return kbay::cli::roofline(options);
  if (advise.parsed()) return kbay::cli::advise(options);
  if (conform.parsed()) return kbay::cli::run_conformance(options);
  if (fresh.parsed()) return kbay::cli::new_plugin(options);
  if (list.parsed()) return kbay::cli::list_cache(options);
  if (clear.parsed()) return kbay::cli::clear_cache(options);
  std::fputs(app.help().c_str(), stderr);
  return kWrongCommandLine;
}

int complain(const char* message, int status) {
  std::fprintf(stderr, "kbay: %s\n", message);
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // so that a write past the limit fails, and is cleaned up
  try {
    const int status = dispatch(argc, argv);
    return std::fflush(stdout) == 0 && std::ferror(stdout) == 0
               ? status
               : complain("cannot write to standard output", kFailure);
  } catch (const kbay::cli::UsageError& error) {
    return complain(error.what(), kWrongCommandLine);
  } catch (const std::bad_alloc&) {
    return complain("out of memory", kFailure);
  } catch (const std::exception& error) {
    return complain(error.what(), kFailure);
  }
}
