#include <cfloat>
#include <cmath>
#include <kbay/layers.hpp>

#include "base/layout.hpp"
#include "graph/op.hpp"

namespace kbay::nn {

using namespace detail;

namespace {

const Value& only(const std::vector<Value>& inputs, std::string_view module) {
  if (inputs.size() != 1) refuse(module, " takes one input, and got ", inputs.size());
  return inputs[0];
}

/// Initialization for a fan-in of `terms`, with the variance of PyTorch's default uniform one.
Initial init_for_fan_in(std::int64_t terms) {
  return {0, 1 / std::sqrt(3 * static_cast<double>(std::max<std::int64_t>(terms, 1)))};
}

Shape filters(std::int64_t inputs, std::int64_t outputs, const Shape& kernel, std::int64_t groups) {
  if (kernel.empty() || kernel.size() > 2)
    refuse("Conv2d: the kernel's size has to be one or two numbers");
  if (groups < 1 || inputs % groups != 0 || outputs % groups != 0)
    refuse("Conv2d: ", inputs, " and ", outputs, " channels do not each make ", groups,
           " equal groups");
  return {outputs, inputs / groups, kernel.front(), kernel.back()};
}

Initial for_filters(const Shape& shape) {
  validate_shape(shape);
  return init_for_fan_in(shape[1] * shape[2] * shape[3]);
}

/// Attention with the weight matrix materialized, so that dropout can be applied to it.
Value attend_with_dropout(const Value& q, const Value& k, const Value& v,
                          const AttentionOptions& options, double p, const Value& seed) {
  std::optional<Value> seen = options.mask;
  if (options.causal) {
    const Value places = iota(q, q.shape()[2]);
    seen = (places <= along_axis(places, 0, 2)) * seen.value_or(true);
  }
  const Value scores = matmul(q * (1 / std::sqrt(static_cast<double>(q.shape()[3]))), transpose(k));
  const Value weights =
      seen ? where(*seen, softmax(where(*seen, widened(scores), -FLT_MAX)), 0) : softmax(scores);
  return matmul(cast(dropout(weights, p, seed), v.dtype()), v);
}

}  // namespace

Linear::Linear(std::int64_t inputs, std::int64_t outputs, bool has_bias)
    : weight(add_parameter("weight", {outputs, inputs}, init_for_fan_in(inputs))),
      bias(has_bias ? std::optional(add_parameter("bias", {outputs}, init_for_fan_in(inputs)))
                    : std::nullopt) {}

Value Linear::forward(Trace& trace, const std::vector<Value>& inputs) const {
  const Value& x = only(inputs, "Linear");
  if (x.shape().size() == 1)
    return reshape(forward(trace, {along_axis(x, 1, 2)}), {weight.shape()[0]});
  const Value product = matmul(x, transpose(trace[weight]));
  return bias ? product + trace[*bias] : product;
}

Embedding::Embedding(std::int64_t rows, std::int64_t width, const EmbeddingOptions& options)
    : weight(add_parameter("weight", {rows, width}, options.initial)) {}

Value Embedding::forward(Trace& trace, const std::vector<Value>& inputs) const {
  return embedding(trace[weight], only(inputs, "Embedding"));
}

Conv2d::Conv2d(std::int64_t inputs, std::int64_t outputs, const Shape& kernel_size,
               ConvOptions options, bool has_bias)
    : weight(add_parameter("weight", filters(inputs, outputs, kernel_size, options.groups),
                           for_filters(filters(inputs, outputs, kernel_size, options.groups)))),
      bias(has_bias ? std::optional(add_parameter("bias", {outputs}, for_filters(weight.shape())))
                    : std::nullopt),
      options_(std::move(options)) {}

Value Conv2d::forward(Trace& trace, const std::vector<Value>& inputs) const {
  const Value y = conv2d(only(inputs, "Conv2d"), trace[weight], options_);
  return bias ? y + along_axis(trace[*bias], 0, 3) : y;
}

LayerNorm::LayerNorm(std::int64_t width, double eps, bool has_bias)
    : weight(add_parameter("weight", {width}, {1})),
      bias(has_bias ? std::optional(add_parameter("bias", {width})) : std::nullopt),
      eps_(eps) {}

Value LayerNorm::forward(Trace& trace, const std::vector<Value>& inputs) const {
  return layer_norm(only(inputs, "LayerNorm"), trace[weight],
                    bias ? std::optional(trace[*bias]) : std::nullopt, eps_);
}

RmsNorm::RmsNorm(std::int64_t width, std::optional<double> eps)
    : weight(add_parameter("weight", {width}, {1})), eps_(eps) {}

Value RmsNorm::forward(Trace& trace, const std::vector<Value>& inputs) const {
  return rms_norm(only(inputs, "RmsNorm"), trace[weight], eps_);
}

BatchNorm::BatchNorm(std::int64_t channels, double eps, double momentum)
    : weight(add_parameter("weight", {channels}, {1})),
      bias(add_parameter("bias", {channels})),
      running_mean(add_buffer("running_mean", {channels})),
      running_var(add_buffer("running_var", {channels}, {1})),
      eps_(eps),
      momentum_(momentum) {}

Value BatchNorm::forward(Trace& trace, const std::vector<Value>& inputs) const {
  const Value& x = only(inputs, "BatchNorm");
  const Shape shape = x.shape();
  // In eval mode, or for a bad shape, which batch_norm then reports.
  if (!trace.training() || shape.size() < 2 || Shape{shape[1]} != weight.shape())
    return batch_norm(x, trace[running_mean], trace[running_var], trace[weight], trace[bias], eps_);
  const double count =
      static_cast<double>(element_count(shape)) / std::max(static_cast<double>(shape[1]), 1.0);
  if (count < 2)
    refuse("BatchNorm: training needs two or more values in each channel, and got ", shape);
  Axes others{0};
  for (std::int64_t axis = 2; axis < std::ssize(shape); ++axis) others.push_back(axis);
  const Value centre = mean(widened(x), others);
  const Value variance = mean(pow(widened(x) - along_axis(centre, 1, shape.size()), 2), others);
  const auto follow = [&](const Parameter& running, const Value& latest) {
    trace.update(running, trace[running] * (1 - momentum_) + latest * momentum_);
  };
  follow(running_mean, centre);
  follow(running_var, variance * (count / (count - 1)));
  return batch_norm(x, centre, variance, trace[weight], trace[bias], eps_);
}

SelfAttention::SelfAttention(std::int64_t width, std::int64_t heads,
                             const SelfAttentionOptions& options)
    : in_proj_weight(add_parameter("in_proj_weight", {3 * width, width}, init_for_fan_in(width))),
      in_proj_bias(options.has_bias ? std::optional(add_parameter("in_proj_bias", {3 * width}))
                                    : std::nullopt),
      out_proj(add_module("out_proj", std::make_shared<Linear>(width, width, options.has_bias))),
      heads_(heads),
      options_(options) {
  if (heads < 1 || width % heads != 0)
    refuse("SelfAttention: a width of ", width, " does not make ", heads, " equal heads");
}

Value SelfAttention::forward(Trace& trace, const std::vector<Value>& inputs) const {
  if (inputs.empty() || inputs.size() > 2 || inputs[0].shape().size() != 3 ||
      (inputs.size() == 2 && inputs[1].dtype() != DType::boolean))
    refuse("SelfAttention takes x as [B,T,width], and perhaps a bool mask");
  const Shape x = inputs[0].shape();
  Value all = matmul(inputs[0], transpose(trace[in_proj_weight]));
  if (in_proj_bias) all = all + trace[*in_proj_bias];
  std::vector<Value> parts;
  for (std::int64_t part = 0; part < 3; ++part) {
    const Value own = slice(all, -1, part * x[2], (part + 1) * x[2]);
    parts.push_back(permute(reshape(own, {x[0], x[1], heads_, x[2] / heads_}), {0, 2, 1, 3}));
  }
  AttentionOptions how{.causal = options_.causal};
  if (inputs.size() == 2) how.mask = inputs[1];
  const Value mixed = trace.training() && options_.dropout != 0
                          ? attend_with_dropout(parts[0], parts[1], parts[2], how, options_.dropout,
                                                trace.next_seed())
                          : attention(parts[0], parts[1], parts[2], how);
  return (*out_proj)(trace, reshape(permute(mixed, {0, 2, 1, 3}), x));
}

Value Dropout::forward(Trace& trace, const std::vector<Value>& inputs) const {
  const Value& x = only(inputs, "Dropout");
  return trace.training() && p_ != 0 ? dropout(x, p_, trace.next_seed()) : x;
}

Value Lambda::forward(Trace&, const std::vector<Value>& inputs) const {
  return function_(only(inputs, "Lambda"));
}

Sequential::Sequential(const std::vector<std::shared_ptr<Module>>& stages) {
  for (const std::shared_ptr<Module>& stage : stages) add_module(cat(children().size()), stage);
}

Value Sequential::forward(Trace& trace, const std::vector<Value>& inputs) const {
  std::vector<Value> values = inputs;
  for (const auto& [name, stage] : children()) values = {(*stage)(trace, values)};
  return only(values, "an empty Sequential");
}

}  // namespace kbay::nn
