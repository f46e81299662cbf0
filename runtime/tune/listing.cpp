#include <kbay/cache.hpp>

#include "base/file.hpp"
#include "tune/entry.hpp"

namespace kbay {

using namespace detail;
namespace fs = std::filesystem;

namespace {

/// Tolerates files that another process removes during the scan.
std::vector<fs::path> files_under(const fs::path& folder, std::int64_t& bytes) {
  std::vector<fs::path> files;
  std::error_code problem;
  for (fs::recursive_directory_iterator entry(folder, problem), end; !problem && entry != end;
       entry.increment(problem)) {
    std::error_code gone;
    const std::uintmax_t size = entry->file_size(gone);
    if (gone) continue;
    files.push_back(entry->path());
    bytes += static_cast<std::int64_t>(size);
  }
  if (problem == std::errc::permission_denied)
    bad_file("cannot read '", folder.string(), "': ", problem.message());
  return files;
}

std::optional<Entry> read_entry(const fs::path& path) try {
  return Entry::from_text(read_whole_file(path, Cache::kLongestText));
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

CacheListing list_cache(const std::optional<std::string>& folder) {
  CacheListing listing{cache_folder(folder)};
  if (listing.folder.empty()) return listing;
  listing.kernel_files =
      std::ssize(files_under(fs::path(listing.folder) / kKernelsFolder, listing.bytes));
  for (const fs::path& path : files_under(fs::path(listing.folder) / kRacesFolder, listing.bytes)) {
    if (path.extension() != ".race") continue;
    if (const std::optional<Entry> entry = read_entry(path)) {
      const Choice winner = entry->result.ranking.empty() ? Choice() : entry->result.ranking[0];
      listing.races.push_back(
          {entry->device, entry->graph, winner.engine, winner.knobs, entry->result.seconds});
    } else {
      ++listing.damaged;
    }
  }
  std::ranges::sort(listing.races, {},
                    [](const CachedRace& race) { return std::tie(race.device, race.graph); });
  return listing;
}

void clear_cache(const std::optional<std::string>& folder) {
  const std::string root = cache_folder(folder);
  if (root.empty()) return;
  for (const char* name : {kRacesFolder, kKernelsFolder}) {
    std::error_code problem;
    fs::remove_all(fs::path(root) / name, problem);
    // The first two errors mean that another process is using the folder concurrently.
    if (problem && problem != std::errc::directory_not_empty &&
        problem != std::errc::no_such_file_or_directory && problem != std::errc::not_a_directory)
      bad_file("cannot clear '", root, "/", name, "': ", problem.message());
  }
}

}  // namespace kbay
