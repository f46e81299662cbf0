#include <sstream>

#include "commands.hpp"
#include "print.hpp"

namespace kbay::cli {
namespace {

/// Graph text on one line, without the version statement and the comments.
std::string one_line(const std::string& graph) {
  std::string line;
  std::istringstream statements(graph);
  for (std::string statement; std::getline(statements, statement);) {
    if (!statement.starts_with("version ") && !statement.starts_with('#'))
      line += (line.empty() ? "" : "; ") + statement;
  }
  return line;
}

}  // namespace

int list_cache(const Options& options) {
  const CacheListing listing = kbay::list_cache();
  Json races = Json::array();
  for (const CachedRace& race : listing.races) {
    races.push_back({{"device", race.device},
                     {"graph", race.graph},
                     {"engine", race.engine},
                     {"knobs", race.knobs},
                     {"median_us", race.seconds * 1e6}});
    if (options.json) continue;
    std::printf("%s\n  on %s: %s %s", one_line(race.graph).c_str(), race.device.c_str(),
                race.engine.empty() ? "no single engine" : race.engine.c_str(), race.knobs.c_str());
    race.seconds > 0 ? std::printf("in %.3f us\n", race.seconds * 1e6) : std::printf("\n");
  }
  if (options.json) {
    print_json({{"folder", listing.folder},
                {"races", races},
                {"damaged", listing.damaged},
                {"kernel_files", listing.kernel_files},
                {"bytes", listing.bytes}});
  } else {
    std::printf("%s: %zu race(s), %lld damaged, %lld compiled kernel(s), %lld bytes\n",
                listing.folder.empty() ? "no cache folder" : listing.folder.c_str(),
                listing.races.size(), static_cast<long long>(listing.damaged),
                static_cast<long long>(listing.kernel_files),
                static_cast<long long>(listing.bytes));
  }
  return 0;
}

int clear_cache(const Options& options) {
  const CacheListing before = kbay::list_cache();
  kbay::clear_cache();
  if (options.json) print_json({{"folder", before.folder}, {"bytes", before.bytes}});
  std::fprintf(stderr, "kbay: removed %zu race(s) and %lld compiled kernel(s)\n",
               before.races.size(), static_cast<long long>(before.kernel_files));
  return 0;
}

}  // namespace kbay::cli
