#pragma once

#include <exception>
#include <mutex>
#include <string>
#include <vector>

#include "base/abi.hpp"

namespace kbay::detail {

/// A C++ wrapper around kbay_job, with exceptions. exchange, agree and share are collective: all
/// ranks must call them.
class Job {
 public:
  explicit Job(const kbay_job& table) : table_(&table) {}

  [[nodiscard]] const kbay_job* table() const { return table_; }
  [[nodiscard]] int rank() const { return table_->rank; }
  [[nodiscard]] int size() const { return table_->ranks; }

  /// All-gathers a string, and returns that of each rank.
  [[nodiscard]] std::vector<std::string> exchange(const std::string& own) const;
  /// Throws on every rank, with the first line that differs, unless all pass the same text. Every
  /// collective action starts with this, which also detects a rank that is in a different action.
  void agree(const std::string& text) const;
  /// If any rank passes a failure, throws on all ranks.
  void share(const std::exception_ptr& failure) const;

  /// A lock to hold while launching a plan's collectives. It throws for a second thread, because
  /// the collectives of two threads could be matched in a different order on each rank.
  static std::unique_lock<std::mutex> lock_collectives();

 private:
  const kbay_job* table_;
};

}  // namespace kbay::detail
