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
  /// Whether operand `index` is an input.
  [[nodiscard]] bool reads(std::size_t index) const { return reads_[index]; }
  /// The registers that hold one slot of every input.
  [[nodiscard]] Index input_words() const;
  /// The source of the struct Words, which holds the inputs of one slot (see kernels/slots.inc),
  /// and of the device functions `load_slot`, which fills it, and `finish_slot`, which computes and
  /// stores. With `kept`, the latter also outputs that value, for a reduction. `load_slot` leaves
  /// out the operands in `staged`.
  [[nodiscard]] std::string functions(std::optional<int> kept,
                                      const std::vector<std::size_t>& staged = {}) const;

 private:
  int define(kbay_dtype dtype, const std::string& expression);

  std::vector<kbay_dtype> values_;
  std::vector<Operand> operands_;
  std::vector<std::uint64_t> literals_;
  std::string label_;
  std::vector<bool> reads_;
  std::string body_;
};

/// The macros that name a kernel and its `count` buffers, p0, p1 and so on.
std::string entry_macros(const std::string& name, std::size_t count);

}  // namespace kbay::codegen
