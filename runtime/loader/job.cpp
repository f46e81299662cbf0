#include "loader/job.hpp"

#include "base/digest.hpp"
#include "base/message.hpp"

namespace kbay::detail {
namespace {

/// All-gathers `own`, which must have the same length on every rank.
std::string joined(const kbay_job& job, std::string_view own) {
  std::string all(own.size() * job.ranks, '\0');
  PluginError error;
  error.check(job.exchange(job.context, own.data(), all.data(), std::ssize(own), error.get()),
              cat("rank ", job.rank));
  return all;
}

[[noreturn]] void report_difference(const std::vector<std::string>& texts) {
  const auto other =
      std::ranges::find_if(texts, [&](const auto& text) { return text != texts[0]; });
  std::vector<std::string_view> first = split(texts[0], '\n');
  std::vector<std::string_view> second = split(*other, '\n');
  first.emplace_back("nothing more");
  second.emplace_back("nothing more");
  const auto [one, two] =
      std::mismatch(first.begin(), first.end() - 1, second.begin(), second.end() - 1);
  refuse("the ranks differ: where rank 0 has\n  ", *one, "\nrank ", other - texts.begin(),
         " has\n  ", *two);
}

}  // namespace

std::vector<std::string> Job::exchange(const std::string& own) const {
  const std::size_t length = own.size();
  std::vector<std::size_t> lengths(size());
  joined(*table_, {reinterpret_cast<const char*>(&length), sizeof length})
      .copy(reinterpret_cast<char*>(lengths.data()), lengths.size() * sizeof length);
  const std::size_t longest = std::ranges::max(lengths);
  const std::string all = joined(*table_, own + std::string(longest - length, '\0'));
  std::vector<std::string> texts;
  for (const std::size_t each : lengths) texts.push_back(all.substr(texts.size() * longest, each));
  return texts;
}

std::unique_lock<std::mutex> Job::lock_collectives() {
  static std::mutex running;
  std::unique_lock lock(running, std::try_to_lock);
  if (!lock) refuse("another thread is running collectives, and only one at a time may");
  return lock;
}

void Job::agree(const std::string& text) const {
  const std::string all = joined(*table_, digest(text));
  const std::size_t each = all.size() / size();
  if (all.substr(each) != all.substr(0, all.size() - each)) report_difference(exchange(text));
}

void Job::share(const std::exception_ptr& failure) const {
  std::string report;  // one byte of error code, then the message
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const Error& error) {
    report = cat(static_cast<char>(error.code()), error.what());
  } catch (const std::exception& error) {
    report = cat(static_cast<char>(ErrorCode::invalid_argument), error.what());
  }
  agree("a wait for the others' outcome");
  const std::vector<std::string> reports = exchange(report);
  if (failure) std::rethrow_exception(failure);
  for (std::size_t other = 0; other < reports.size(); ++other) {
    if (!reports[other].empty())
      fail(static_cast<ErrorCode>(reports[other][0]), "rank ", other, ": ",
           reports[other].substr(1));
  }
}

}  // namespace kbay::detail
