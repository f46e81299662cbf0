#pragma once

#include "explore/cost.hpp"
#include "print.hpp"

namespace kbay::cli {

constexpr const char* kBusyWarning = "the machine is busy, so times and roofs are unreliable";

/// The least time that a device's limits allow for some work.
struct Roof {
  double seconds = 0;   ///< 0 if the amount of work is not known
  std::string bound{};  ///< "arithmetic", "L1", "L2", "L3", "cache" or "memory"
};

/// A device's peak rates, each measured when it is first needed.
class Roofs {
 public:
  /// From here up, data counts as coming from memory.
  static constexpr std::int64_t kMemoryBytes = 128 << 20;

  /// `measured` is the `known` of earlier Roofs for the same device and threads, or empty.
  Roofs(Backend backend, const PlanOptions& options, Json measured = Json::object());

  double flops_per_second(DType dtype);
  /// For work on this many bytes in all. Less data may stay in a faster cache.
  double bytes_per_second(double bytes);
  /// The level of the memory hierarchy that holds this many bytes.
  [[nodiscard]] std::string level_of(double bytes) const;

  Roof over(const detail::Work& work);
  /// Work that beats its roof shows that the roof was measured during a disturbance, so it is then
  /// measured again. Rates may rise: recheck with all of a report's times before calling `over`.
  void recheck(const detail::Work& work, double measured_seconds);
  [[nodiscard]] bool is_busy() const;

  /// `flops_per_second` by dtype, and `bytes_per_second` by size.
  Json known;

 private:
  double rate(const char* kind, const std::string& key, const std::function<double()>& measure);

  Backend backend_;
  int threads_;
  bool allows_tf32_;
  bool measures_again_ = false;
};

/// `roofline` (the share of the roof, or null) and `bound`.
Json place_on(const Roof& roof, double seconds);

/// Random inputs for a plan whose inputs are contiguous. Weights are scaled by their fan-in, so
/// that a deep network neither overflows nor sinks into slow subnormal numbers.
std::vector<Tensor> random_inputs_for(const Backend& backend, const Plan& plan);

}  // namespace kbay::cli
