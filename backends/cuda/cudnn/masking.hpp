// Our own kernels around cuDNN's attention. They turn a mask into its bias, validate the lengths,
// and zero the results of queries whose scores are all -inf.
#pragma once

#include <codegen/loops.hpp>
#include <ops/sequence.hpp>
#include <optional>

namespace kbay::cuda::cudnn {

/// The bias and the lengths lie at the start of the step's workspace.
class Masking {
 public:
  /// A dense log-sum-exp for each query.
  struct Statistics {
    codegen::Binding place;
    float if_empty;  ///< written for a query whose result is zeroed
  };

  Masking(const sdk::Graph& graph, const sdk::Attention& op);

  /// The reason why cuDNN cannot take this mask, or null.
  [[nodiscard]] const char* unsupported_reason() const;
  [[nodiscard]] bool is_causal_from_first() const { return op_.causal && is_square(); }
  [[nodiscard]] bool is_causal_from_last() const { return op_.causal && !is_square(); }

  [[nodiscard]] const kbay_tensor& bias() const { return bias_; }
  [[nodiscard]] codegen::Binding query_counts() const { return {.offset = bias_bytes_}; }
  [[nodiscard]] codegen::Binding key_counts() const {
    return {.offset = bias_bytes_ + counts_bytes_};
  }
  [[nodiscard]] codegen::Index workspace_bytes() const { return bias_bytes_ + 2 * counts_bytes_; }

  [[nodiscard]] codegen::Program before() const;
  [[nodiscard]] codegen::Program after(codegen::Binding result, const kbay_tensor& layout,
                                       const std::optional<Statistics>& statistics) const;

 private:
  [[nodiscard]] bool is_square() const { return queries_ == keys_ && op_.length == sdk::kAbsent; }
  [[nodiscard]] std::uint64_t minus_infinity() const {
    return q_.dtype == KBAY_F16 ? 0xfc00 : 0xff80;
  }
  [[nodiscard]] codegen::Launch make_bias() const;
  [[nodiscard]] codegen::Launch guard(const codegen::Loops& rows, bool is_after,
                                      const std::optional<Statistics>& statistics) const;

  sdk::Graph graph_;
  sdk::Attention op_;
  const kbay_tensor& q_;
  codegen::Index queries_;
  codegen::Index keys_;
  kbay_tensor bias_{};
  codegen::Index bias_bytes_ = 0;
  codegen::Index counts_bytes_ = 0;  // size of each of the query-length and key-length buffers
};

}  // namespace kbay::cuda::cudnn
