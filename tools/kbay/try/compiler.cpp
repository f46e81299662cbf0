#include "try/compiler.hpp"

#include "base/file.hpp"
#include "commands.hpp"
#include "explore/disassembly.hpp"
#include "program.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

namespace fs = std::filesystem;
using detail::cat;

constexpr std::int64_t kMostSourceBytes = 16 << 20;

struct Language {
  const char* ending;
  const char* variable;  ///< names the compiler, as for CMake
  const char* compiler;
  const char* flags;
};

constexpr const char* kCppFlags = "-x c++ -std=c++20 -O3 -march=native";
constexpr Language kLanguages[] = {
    {".c", "CC", "cc", "-x c -O3 -march=native"},
    {".cpp", "CXX", "c++", kCppFlags},
    {".cc", "CXX", "c++", kCppFlags},
    {".cxx", "CXX", "c++", kCppFlags},
    {".cu", "CUDACXX", "nvcc",
     "-x cu -std=c++20 -O3 -lineinfo -Xptxas=-v -Xcompiler=-fPIC --keep"}};

const Language& language_of(const std::string& path) {
  for (const Language& language : kLanguages) {
    if (has_ending(path, language.ending)) return language;
  }
  throw UsageError("'" + path + "': a kernel's file has to end in .c, .cpp or .cu");
}

/// Finds the function to call among the library's symbols, and notes whether it starts threads.
void read_symbols(CompiledKernel& kernel) {
  const ProgramResult table = run_program({"objdump", "--dynamic-syms", kernel.library});
  if (!table.was_found)
    throw Error(ErrorCode::unavailable, "there is no objdump on PATH: install binutils");
  std::vector<std::string> functions;
  for (const std::string_view row : detail::split(table.output, '\n')) {
    const std::string_view name = row.substr(row.find_last_of(" \t") + 1);
    if (row.find(" g ") != std::string_view::npos &&
        row.find("DF .text") != std::string_view::npos && !name.starts_with('_'))
      functions.emplace_back(name);
    for (const char* const start : {"GOMP_parallel", "__kmpc_fork", "_ZNSt6thread15_M_start_thread",
                                    "pthread_create", "thrd_create"})
      kernel.uses_threads = kernel.uses_threads || name.starts_with(start);
  }
  if (functions.size() == 1 || std::ranges::count(functions, "kernel") > 0) {
    kernel.function = functions.size() == 1 ? functions[0] : "kernel";
  } else if (functions.empty()) {
    kernel.failure =
        "the file has no function of C linkage: it must not be static, and in C++ it needs extern "
        "\"C\"";
  } else {
    kernel.failure = cat("the file has several functions (", detail::join(functions, ", "),
                         "): call one `kernel`, or make the others static");
  }
}

/// Moves the report of ptxas out of the messages, and reads the files that nvcc has kept.
void add_gpu_code(CompiledKernel& kernel, const std::string& folder) {
  std::string others;
  std::string registers;
  for (const std::string_view line : detail::split(kernel.messages, '\n')) {
    const bool is_report = line.starts_with("ptxas info") || line.ends_with("bytes spill loads");
    if (line.find("Compile time") == std::string_view::npos)
      (is_report ? registers : others) += cat(line, "\n");
  }
  kernel.messages = others;
  std::map<std::string, std::string> kept;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& path = entry.path();
    if (!path.filename().string().starts_with("library_dlink")) kept[path.extension()] = path;
  }
  if (kept.contains(".ptx"))
    kernel.code["ptx"] = detail::read_whole_file(kept[".ptx"], 4 * kMostSourceBytes);
  if (kept.contains(".cubin")) {
    const std::string sass =
        disassemble_cubin(detail::read_whole_file(kept[".cubin"], 4 * kMostSourceBytes), true);
    kernel.code["sass"] = sass.empty() ? "// SASS needs NVIDIA's nvdisasm on PATH.\n" : sass;
  }
  kernel.code["registers"] = registers;
}

}  // namespace

bool KernelSource::is_cuda() const { return has_ending(path, ".cu"); }
std::string KernelSource::file_name() const { return fs::path(path).filename(); }

int CompiledKernel::line_at(Address address) const {
  for (const Routine& routine : routines) {
    const auto after = std::ranges::upper_bound(routine.instructions, address - routine.start, {},
                                                &Instruction::offset);
    if (address >= routine.start && address - routine.start <= routine.instructions.back().offset)
      return std::prev(after)->line;
  }
  return 0;
}

std::string CompiledKernel::assembly(const Samples& samples) const {
  int total = 0;
  for (const auto& [address, count] : samples) total += count;
  std::vector<std::string> listings;
  for (const Routine& routine : routines) {
    Samples own;
    for (const auto& [address, count] : samples) {
      if (address >= routine.start && address - routine.start <= routine.instructions.back().offset)
        own[address - routine.start] = count;
    }
    listings.push_back(listing_of(routine, own, total, false));
  }
  return detail::join(listings, "\n");
}

CompiledKernel compile_kernel(const KernelSource& source, const std::string& folder) {
  const Language& language = language_of(source.path);
  std::string text;
  try {
    text = detail::read_whole_file(source.path, kMostSourceBytes);
  } catch (const Error& error) {
    detail::bad_file("cannot read '", source.path, "': ", std::string_view(error.what()));
  }
  if (text.find('\0') != std::string::npos)
    detail::bad_file("'", source.path, "' is not UTF-8 text; it may have been saved as UTF-16");
  CompiledKernel kernel{.library = folder + "/library.so"};
  // Only on demand, because some compilers come without an OpenMP library.
  kernel.uses_openmp = !source.is_cuda() && (text.find("pragma omp") != std::string::npos ||
                                             text.find("<omp.h>") != std::string::npos);

  std::vector<std::string> command;
  const auto add_words = [&](std::string_view words) {
    for (const std::string_view word : detail::split(words, ' ')) command.emplace_back(word);
  };
  add_words(detail::text_or_empty(std::getenv(language.variable)));
  if (command.empty()) command.emplace_back(language.compiler);
  add_words(language.flags);
  if (source.is_cuda())
    command.insert(command.end(), {"--keep-dir", folder, "-arch=" + source.arch});
  if (kernel.uses_openmp) command.emplace_back("-fopenmp");
  command.insert(command.end(), {"-shared", "-o", kernel.library,
                                 source.path.starts_with('-') ? "./" + source.path : source.path});
  // Without tail calls, a crash in memcpy can be traced to its line.
  if (!source.is_cuda())
    add_words("-x none -g -Wall -fPIC -pipe -Wl,-z,defs -fno-optimize-sibling-calls");
  add_words(source.flags);
  command.emplace_back("-lm");

  const ProgramResult result = run_program(command);
  if (!result.was_found)
    detail::fail(ErrorCode::unavailable, "there is no ", command[0],
                 " on PATH: install it, or set ", language.variable);
  kernel.messages = result.output;
  if (!result.succeeded) {
    kernel.failure = "it does not compile";
    for (const std::string_view line : detail::split(result.output, '\n')) {
      if (line.find("error") == std::string_view::npos &&
          line.find("undefined reference") == std::string_view::npos)
        continue;
      kernel.failure += cat(": ", line);
      break;
    }
    return kernel;
  }
  read_symbols(kernel);
  if (source.is_cuda()) {
    add_gpu_code(kernel, folder);
    return kernel;
  }
  kernel.routines = disassemble(
      {"--disassemble", "--section=.text", "--line-numbers", "--inlines", kernel.library},
      source.file_name());
  // What has no line of the file is the C library's start-up code.
  std::erase_if(kernel.routines, [&](const Routine& routine) {
    return routine.instructions.empty() ||
           (routine.name != kernel.function &&
            std::ranges::none_of(routine.instructions, &Instruction::line));
  });
  return kernel;
}

}  // namespace kbay::cli
