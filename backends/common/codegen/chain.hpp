#pragma once

#include <optional>

#include "loops.hpp"

namespace kbay::codegen {

/// Strided memory that a sweep reads or writes.
struct Operand {
  Binding place;
  kbay_dtype dtype = 0;
  Index alignment = 0;  ///< bytes, at the place
};

/// Pointwise ops between loads and stores. Values are numbered as they are made, and so are
/// operands.
class Chain {
 public:
  /// With more, a kernel would run out of registers.
  static constexpr std::size_t kMaxOperands = 24;

  int read(const Operand& operand);
  int literal(kbay_dtype dtype, std::uint64_t bits);
  /// `dtype` is the result's.
  int apply(std::string_view op, kbay_dtype dtype, const std::vector<int>& inputs);
  void write(int value, const Operand& operand);

  [[nodiscard]] const std::vector<Operand>& operands() const { return operands_; }
  /// Never empty, since C has no empty arrays.
  [[nodiscard]] std::vector<std::uint64_t> literals() const;
  /// The elements that a thread takes at a time.
  [[nodiscard]] Index width() const;
  /// Names the kernel in a profile.
  [[nodiscard]] std::string label() const { return label_; }
  /// The function `visit`, which runs the chain on one slot, and gives back the lanes of `kept`.
  [[nodiscard]] std::string visitor(std::optional<int> kept) const;

 private:
  int define(kbay_dtype dtype, const std::string& expression);
  /// Declares a new operand's words, and returns the arguments that load or store them.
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
