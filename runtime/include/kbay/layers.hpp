// Standard layers. Their parameters have the same names and shapes as in PyTorch.
#pragma once

#include <functional>
#include <kbay/module.hpp>

namespace kbay::nn {

/// A linear layer, applied to the last axis.
class KBAY_API Linear : public Module {
 public:
  Linear(std::int64_t inputs, std::int64_t outputs, bool has_bias = true);
  const Parameter weight;  ///< [outputs, inputs]
  const std::optional<Parameter> bias;

 protected:
  Value forward(Trace& trace, const std::vector<Value>& inputs) const override;
};

struct EmbeddingOptions {
  Initial initial{0, 1};
};

class KBAY_API Embedding : public Module {
 public:
  Embedding(std::int64_t rows, std::int64_t width, const EmbeddingOptions& options = {});
  const Parameter weight;

 protected:
  Value forward(Trace& trace, const std::vector<Value>& inputs) const override;
};

class KBAY_API Conv2d : public Module {
 public:
  Conv2d(std::int64_t inputs, std::int64_t outputs, const Shape& kernel_size,
         ConvOptions options = {}, bool has_bias = true);
  const Parameter weight;
  const std::optional<Parameter> bias;

 protected:
  Value forward(Trace& trace, const std::vector<Value>& inputs) const override;

 private:
  ConvOptions options_;
};

class KBAY_API LayerNorm : public Module {
 public:
  explicit LayerNorm(std::int64_t width, double eps = 1e-5, bool has_bias = true);
  const Parameter weight;
  const std::optional<Parameter> bias;

 protected:
  Value forward(Trace& trace, const std::vector<Value>& inputs) const override;

 private:
  double eps_;
};

class KBAY_API RmsNorm : public Module {
 public:
  explicit RmsNorm(std::int64_t width, std::optional<double> eps = {});
  const Parameter weight;

 protected:
  Value forward(Trace& trace, const std::vector<Value>& inputs) const override;

 private:
  std::optional<double> eps_;
};

/// Batch normalization, with the channels on axis 1.
class KBAY_API BatchNorm : public Module {
 public:
  explicit BatchNorm(std::int64_t channels, double eps = 1e-5, double momentum = 0.1);
  [[nodiscard]] bool keeps_precision() const override { return true; }
  const Parameter weight;
  const Parameter bias;
  const Parameter running_mean;
  const Parameter running_var;

 protected:
  Value forward(Trace& trace, const std::vector<Value>& inputs) const override;

 private:
  double eps_;
  double momentum_;
};

struct SelfAttentionOptions {
  bool causal = false;
  /// Dropout probability for the attention weights. If nonzero, the full attention matrix is
  /// materialized.
  double dropout = 0;
  bool has_bias = true;
};

/// Takes x as [B,T,width], and optionally a bool mask like that of `attention`.
class KBAY_API SelfAttention : public Module {
 public:
  SelfAttention(std::int64_t width, std::int64_t heads, const SelfAttentionOptions& options = {});
  const Parameter in_proj_weight;
  const std::optional<Parameter> in_proj_bias;
  const std::shared_ptr<Linear> out_proj;

 protected:
  Value forward(Trace& trace, const std::vector<Value>& inputs) const override;

 private:
  std::int64_t heads_;
  SelfAttentionOptions options_;
};

class KBAY_API Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5) : p_(p) {}

 protected:
  Value forward(Trace& trace, const std::vector<Value>& inputs) const override;

 private:
  double p_;
};

/// Wraps a function without parameters, such as kbay::gelu, as a module.
class KBAY_API Lambda : public Module {
 public:
  explicit Lambda(std::function<Value(const Value&)> function) : function_(std::move(function)) {}

 protected:
  Value forward(Trace& trace, const std::vector<Value>& inputs) const override;

 private:
  std::function<Value(const Value&)> function_;
};

/// Runs its children in order. They are named 0, 1 and so on, and the first takes all the inputs.
class KBAY_API Sequential : public Module {
 public:
  explicit Sequential(const std::vector<std::shared_ptr<Module>>& stages);

 protected:
  Value forward(Trace& trace, const std::vector<Value>& inputs) const override;
};

template <class... Stages>
std::shared_ptr<Sequential> sequential(std::shared_ptr<Stages>... stages) {
  return std::make_shared<Sequential>(std::vector<std::shared_ptr<Module>>{std::move(stages)...});
}

}  // namespace kbay::nn
