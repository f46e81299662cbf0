#pragma once

#include "tune/entry.hpp"

namespace kbay::detail {

/// Takes choices from the autotuning cache, and autotunes on a miss.
class Tuner : public Advisor {
 public:
  explicit Tuner(const Planner& planner);

  const Advice& advise(Planner& planner, const Region& neighbourhood, double progress) override;

  PlanOrigin origin;

 private:
  Result race(Planner& planner, const Region& neighbourhood, Entry entry, double progress);

  std::string conditions_;
  std::unordered_map<std::string, Advice> advice_;
  bool warned_ = false;
};

}  // namespace kbay::detail
