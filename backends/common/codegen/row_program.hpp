// A computation on each row of a tensor: pointwise ops, reductions along the row, and sums down the
// columns. Its kernel makes one pass over a row for each reduction that depends on another.
#pragma once

#include <kbay/sdk/graph.hpp>

#include "chain.hpp"

namespace kbay::codegen {

struct RowOperand : Operand {
  std::vector<Index> strides;  ///< along each axis of the rows' tensor
  bool is_scalar = false;      ///< it has one element for each row
  bool is_output = false;
};

/// Values are numbered in the order of their creation. The code that they hold refers to value n as
/// `name(n)`, and may use `a.length` and `fault`.
class RowProgram {
 public:
  static constexpr std::size_t kMostColumnSums = 4;

  struct Value {
    std::string type;
    std::string expression;  ///< empty for a reduction
    std::vector<int> inputs{};
    bool is_scalar = true;  ///< it is the same for a whole row
    int pass = 0;           ///< the first in which it is known
    int operand = -1;       ///< if it is loaded
  };
  /// `combine` is a format with two operands.
  struct Reduction {
    int result;
    int input;
    std::string identity;
    std::string combine;
  };
  struct Store {
    int value;
    std::size_t operand;
  };

  /// A row runs along `axes` of `shape`. Softmax and the norms compute in `real`.
  RowProgram(std::vector<Index> shape, std::vector<Index> axes, kbay_dtype real)
      : shape_(std::move(shape)), axes_(std::move(axes)), real_(real) {}

  static std::string name(int value) { return "v" + std::to_string(value); }
  [[nodiscard]] kbay_dtype real() const { return real_; }
  [[nodiscard]] Index length() const;

  int read(RowOperand operand);
  int literal(kbay_dtype dtype, std::uint64_t bits);
  /// Each element's place in its row, as an Index.
  int column();
  int compute(kbay_dtype dtype, std::string expression, std::vector<int> inputs);
  int reduce(kbay_dtype dtype, int value, std::string identity, std::string combine);
  /// A struct Softmax (see kernels/row_math.inc).
  int softmax_statistics(int value);
  void write(int value, RowOperand operand);
  void write_column_sum(int value, RowOperand operand);

  /// The elements of a row that each thread may hold, the usual number first. Empty if the kernel
  /// cannot be made: with too many operands, or with a row whose axes are not evenly spaced.
  [[nodiscard]] std::vector<Index> choices_of_held() const;
  /// The bytes of the operands that are not contiguous along the row.
  [[nodiscard]] double strided_bytes() const;
  [[nodiscard]] bool has_column_sums() const { return !column_sums_.empty(); }
  [[nodiscard]] Program lower(const std::string& kernel_name, Index held) const;

 private:
  struct Split {
    Index threads;  ///< for each row
    Index slots;    ///< the vectors that each of them holds
  };

  int add(Value value);
  /// The loops along a row, or else across the rows, with a stride for each operand.
  [[nodiscard]] Loops loops(bool along_row) const;
  [[nodiscard]] Index widest() const;
  [[nodiscard]] Index width() const;
  [[nodiscard]] bool has_aligned_rows(std::size_t operand) const;
  /// Whether the kernel is specialized (see kernels/row_access.inc).
  [[nodiscard]] bool is_regular() const;
  [[nodiscard]] Split split(Index held) const;
  [[nodiscard]] std::string pass_text(int pass, std::vector<bool>& is_loaded) const;
  /// The inputs in `is_loaded` are read before the first pass.
  [[nodiscard]] std::string kernel_text(std::vector<bool> is_loaded) const;
  [[nodiscard]] Launch finish_column_sums(Index parts) const;

  std::vector<Index> shape_;
  std::vector<Index> axes_;
  kbay_dtype real_;
  std::vector<Value> values_;
  std::vector<RowOperand> operands_;
  std::vector<std::uint64_t> literals_{0};
  std::vector<Reduction> reductions_;
  std::vector<Store> stores_;
  std::vector<std::pair<int, RowOperand>> column_sums_;
};

}  // namespace kbay::codegen
