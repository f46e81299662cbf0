#include "host/cache.hpp"

#include <mutex>

#include "base/file.hpp"
#include "host/host.hpp"

namespace kbay::detail {

std::string cache_folder(const std::optional<std::string>& given) {
  std::string folder = given.value_or(environment("KBAY_CACHE_DIR"));
  if (folder.empty() && !given) {
    // The XDG specification says to ignore relative paths.
    const std::string base = environment("XDG_CACHE_HOME");
    const std::string home = environment("HOME");
    if (home.starts_with('/')) folder = home + "/.cache/kbay";
    if (base.starts_with('/')) folder = base + "/kbay";
  }
  // Make the path absolute, since the working directory may change or be deleted.
  std::error_code ignored;
  return folder.empty() ? "" : std::filesystem::absolute(folder, ignored).string();
}

std::optional<std::string> Cache::get(const std::string& name) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = entries_.find(name); found != entries_.end()) {
      recency_.splice(recency_.begin(), recency_, found->second);
      return recency_.front().second;
    }
  }
  if (folder_.empty()) return std::nullopt;
  try {
    std::string text = read_whole_file(cat(folder_, "/", name), kLongestText);
    remember(name, text);
    return text;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void Cache::put(const std::string& name, const std::string& text) {
  remember(name, text);
  if (folder_.empty()) return;
  std::error_code problem;
  std::filesystem::create_directories(folder_, problem);
  if (problem) bad_file("cannot make '", folder_, "': ", problem.message());
  replace_file(cat(folder_, "/", name), text);
}

void Cache::remember(const std::string& name, const std::string& text) {
  const std::scoped_lock lock(mutex_);
  if (const auto old = entries_.extract(name)) recency_.erase(old.mapped());
  if (entries_.size() == kMostInMemory) {
    entries_.erase(recency_.back().first);
    recency_.pop_back();
  }
  recency_.emplace_front(name, text);
  entries_[name] = recency_.begin();
}

}  // namespace kbay::detail
