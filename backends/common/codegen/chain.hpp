#pragma once

#include <optional>

#include "loops.hpp"

namespace kbay::codegen {

/// A strided tensor that a generated kernel reads or writes.
struct Operand {
  Binding place;
  kbay_dtype dtype = 0;
  Index alignment = 0;  ///< of the address `place`, in bytes
};

/// Builds the code for a fused chain of pointwise ops, with its loads and stores. Values and
/// operands are each numbered in the order of their creation.
class Chain {
 public:
  /// With more operands, a kernel would run out of registers.
  static constexpr std::size_t kMaxOperands = 24;

  int read(const Operand& operand);
  int literal(kbay_dtype dtype, std::uint64_t bits);
  /// Appends an op whose result has `dtype`, and returns the number of the new value.
  int apply(std::string_view op, kbay_dtype dtype, const std::vector<int>& inputs);
  void write(int value, const Operand& operand);

  [[nodiscard]] const std::vector<Operand>& operands() const { return operands_; }
  /// The literals' bit patterns. Never empty, since C has no zero-length arrays.
  [[nodiscard]] std::vector<std::uint64_t> literals() const;
  /// The vector width: how many elements a thread processes at a time.
  [[nodiscard]] Index width() const;
  /// The suffix for the kernel's name, which shows the fused ops in a profiler.
  [[nodiscard]] std::string label() const { return label_; }
  /// The source of the device function `visit`, which runs the chain on one slot (see
  /// kernels/row.inc). If `kept` is given, `visit` also outputs that value, for a reduction.
  [[nodiscard]] std::string visitor(std::optional<int> kept) const;

 private:
  int define(kbay_dtype dtype, const std::string& expression);
  /// Declares the registers for a new operand, and returns the arguments for load_lanes or
  /// store_lanes.
  std::string access(const Operand& operand);

  std::vector<kbay_dtype> values_;
  std::vector<Operand> operands_;
  std::vector<std::uint64_t> literals_;
  std::string label_;
  std::string loads_;
  std::string body_;
  std::string stores_;
};

}  // namespace kbay::codegen
