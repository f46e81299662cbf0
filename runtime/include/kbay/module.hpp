// A model as a tree of named modules. It declares the weights and the forward pass, but holds no
// tensor data. docs/training.md is the guide.
#pragma once

#include <kbay/io.hpp>
#include <kbay/ops.hpp>

namespace kbay {

namespace detail {
struct ParameterData;
struct TraceData;
}  // namespace detail

namespace nn {

/// The normal distribution that a parameter is initialized from.
struct Initial {
  double mean = 0;
  double deviation = 0;
};

/// An f32 weight. Copies of this handle refer to the same parameter.
class KBAY_API Parameter {
 public:
  [[nodiscard]] const Shape& shape() const;
  /// False for a frozen parameter and for a buffer.
  [[nodiscard]] bool trainable() const;
  void freeze(bool frozen = true) const;
  /// Weight tying: makes this the same parameter as `other`, which must have the same shape.
  void tie(const Parameter& other) const;
  /// The initial values, as a host tensor.
  [[nodiscard]] Tensor initial(std::uint64_t seed) const;

 private:
  friend struct detail::Access;
  Parameter() = default;
  std::shared_ptr<detail::ParameterData> data_;
};

class Trace;

class KBAY_API Module {
 public:
  template <class T>
  using Named = std::vector<std::pair<std::string, T>>;

  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  /// Adds the module's ops to the graph.
  Value operator()(Trace& trace, const std::vector<Value>& inputs) const;
  Value operator()(Trace& trace, const Value& x) const { return (*this)(trace, std::vector{x}); }

  [[nodiscard]] const Named<std::shared_ptr<Module>>& children() const { return children_; }
  /// All parameters and buffers of the module tree, with names such as "0.bias". A tied or shared
  /// parameter is listed once, under its first name.
  [[nodiscard]] Named<Parameter> parameters() const;
  void freeze(bool frozen = true) const;
  /// Activation checkpointing: the backward pass recomputes this module's activations instead of
  /// saving them.
  void set_recomputed(bool recomputed = true) { recomputed_ = recomputed; }
  /// Override this to return true to exclude the module and its children from autocast.
  [[nodiscard]] virtual bool keeps_precision() const { return false; }

 protected:
  virtual Value forward(Trace& trace, const std::vector<Value>& inputs) const = 0;

  // Names may contain letters, digits and '_'.
  Parameter add_parameter(const std::string& name, const Shape& shape, Initial initial = {});
  /// State that gets no gradient, and that `forward` changes with Trace::update.
  Parameter add_buffer(const std::string& name, const Shape& shape, Initial initial = {});
  template <class Child>
  std::shared_ptr<Child> add_module(const std::string& name, std::shared_ptr<Child> child) {
    add_child(name, child);
    return child;
  }

 private:
  void add_child(const std::string& name, std::shared_ptr<Module> child);
  void require_free(const std::string& name) const;

  Named<Parameter> own_;
  Named<std::shared_ptr<Module>> children_;
  bool recomputed_ = false;
};

struct TraceOptions {
  bool training = true;  ///< If false, dropout is off and batch norm uses its running statistics.
  /// A scalar integer that changes in every step. Dropout requires it.
  std::optional<Value> seed{};
};

/// The state of tracing one forward pass of a model into a graph.
class KBAY_API Trace {
 public:
  /// `weights` are in the order of model.parameters().
  Trace(const Module& model, const std::vector<Value>& weights, const TraceOptions& options = {});
  Trace(Trace&&) noexcept;
  Trace& operator=(Trace&&) noexcept;
  ~Trace();

  /// The parameter's latest value.
  [[nodiscard]] Value operator[](const Parameter& parameter) const;
  [[nodiscard]] bool training() const;
  /// Returns a different seed on each call.
  [[nodiscard]] Value next_seed();
  /// Records a buffer's new value. The code that runs the step is responsible for storing it.
  void update(const Parameter& buffer, const Value& value);

 private:
  friend struct detail::Access;
  std::unique_ptr<detail::TraceData> data_;
};

}  // namespace nn
}  // namespace kbay
