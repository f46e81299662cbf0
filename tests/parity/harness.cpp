#include "parity/harness.hpp"

#include <dlfcn.h>

#include "support/journal.hpp"

namespace test {
namespace {

const bool sanitized = std::getenv("KBAY_TEST_SANITIZED") != nullptr;

/// The GPU simulator can run a kernel's threads in reverse order, which exposes data races.
void reverse_threads(bool reversed) {
  static auto* const control =
      reinterpret_cast<void (*)(bool)>(dlsym(RTLD_DEFAULT, "kbay_simulator_run_backwards"));
  if (control != nullptr) control(reversed);
}

}  // namespace

std::span<const Layout> layouts_for(const Case& row) {
  // On the GPU simulator each cuDNN plan takes a second, so test two layouts. All the unusual
  // layouts are handled by the same copy.
  static constexpr Layout kTwo[] = {Layout::dense, Layout::padded};
  const auto has = [&](const char* word) { return row.graph.find(word) != std::string::npos; };
  if (sanitized && (has("conv2d") || (has("attention") && has("f16")))) return kTwo;
  return layouts_of(row);
}

void for_each_case(const std::function<void(const Case&)>& body) {
  const std::vector<Case> rows = cases();
  const char* const part = std::getenv("KBAY_TEST_CASES");
  const std::size_t every =
      std::getenv("KBAY_TEST_EVERY") == nullptr ? 1 : std::stoul(std::getenv("KBAY_TEST_EVERY"));
  std::vector<const Case*> chosen;
  Names graphs;
  for (std::size_t i = 0; i < rows.size(); i += every) {
    if (part != nullptr && rows[i].graph.find(part) == std::string::npos) continue;
    chosen.push_back(&rows[i]);
    graphs.push_back(rows[i].graph);
  }
  run_items(graphs, [&](std::size_t i) { body(*chosen[i]); });
}

bool runs_every_case() {
  return std::getenv("KBAY_TEST_CASES") == nullptr && std::getenv("KBAY_TEST_EVERY") == nullptr &&
         !is_resumed();
}

void Tally::add(const Names& engines) {
  const std::scoped_lock lock(mutex_);
  for (const std::string& engine : engines) ++steps_[engine];
}

Names Tally::engines() const {
  Names names;
  for (const auto& [engine, count] : steps_) names.push_back(engine);
  return names;
}

Outcome run_case(const Backend& backend, const Case& row, Layout layout,
                 const PlanOptions& options) {
  const auto before_run = [](bool is_checked) { reverse_threads(!is_checked); };
  Outcome outcome = run_trial({.backend = backend,
                               .oracle = oracle(),
                               .options = options,
                               .sanitized = sanitized,
                               .before_run = before_run},
                              row, layout);
  if (!outcome.failure.empty()) {
    outcome.failure = backend.name() + ", " + name_of(layout) +
                      (row.data == Data::special ? ", special values" : "") + ": '" + row.graph +
                      "': " + outcome.failure;
    exit_if_device_is_lost(outcome.failure);
  }
  return outcome;
}

}  // namespace test
