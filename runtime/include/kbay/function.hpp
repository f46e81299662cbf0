#pragma once

#include <functional>
#include <kbay/io.hpp>
#include <kbay/plan.hpp>
#include <utility>

namespace kbay {

class Backend;

// Call `capture` and `weight` only inside the body of a compiled function.

/// Makes `tensor` an operand. The compiled function keeps it alive and passes it in every call. A
/// host tensor is uploaded once. `name` appears in errors and in Plan::inputs.
KBAY_API Value capture(const Tensor& tensor, const std::string& name = {});
/// Looks up one of the weights passed to Backend::compile. The result is a constant.
KBAY_API Value weight(const std::string& name);

namespace detail {

using Tracer = std::function<std::vector<Value>(const std::vector<Value>&)>;
class PlanCache;

class KBAY_API FunctionBase {
 public:
  /// Returns the plan for this signature, compiling it if necessary, which warms up the function.
  /// Captured tensors and the weights that the body uses are extra inputs of the plan.
  [[nodiscard]] Plan plan_for(const std::vector<TensorSpec>& arguments) const;
  void warm(const std::vector<TensorSpec>& arguments) const { (void)plan_for(arguments); }

 protected:
  FunctionBase(const Backend& backend, Tracer tracer, const PlanOptions& options);
  FunctionBase(const Backend& backend, Tracer tracer, const PlanOptions& options,
               NamedTensors weights);
  [[nodiscard]] std::vector<Tensor> call(std::span<const Tensor> arguments) const;

 private:
  std::shared_ptr<PlanCache> cache_;
};

KBAY_API void require_argument_count(std::size_t expected, std::size_t given);

template <class R>
std::vector<Value> as_values(R result) {
  if constexpr (std::is_same_v<R, Value>) {
    return {std::move(result)};
  } else {
    return result;
  }
}

template <class R, class... Arguments>
Tracer make_tracer(std::function<R(Arguments...)> body, const char* file, int line) {
  return [body = std::move(body), file, line](const std::vector<Value>& values) {
    const ErrorScope scope("the compiled function", file, line);
    if constexpr (std::is_invocable_v<decltype(body), const std::vector<Value>&>) {
      return as_values(body(values));
    } else {
      require_argument_count(sizeof...(Arguments), values.size());
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return as_values(body(values[I]...));
      }(std::index_sequence_for<Arguments...>{});
    }
  };
}

}  // namespace detail

/// What Backend::compile returns. `Result` is Tensor or std::vector<Tensor>.
/// It builds one plan per signature (dtypes, shapes, strides, alignment, constness) and caches up
/// to PlanOptions::max_cached_plans of them. It is thread-safe, and planning one signature does not
/// block calls with another.
template <class Result>
class Function : public detail::FunctionBase {
 public:
  Result operator()(std::span<const Tensor> arguments) const {
    if constexpr (std::is_same_v<Result, Tensor>) {
      return call(arguments).front();
    } else {
      return call(arguments);
    }
  }

  template <std::same_as<Tensor>... Tensors>
  Result operator()(const Tensor& first, const Tensors&... rest) const {
    const Tensor arguments[] = {first, rest...};
    return (*this)(std::span<const Tensor>(arguments));
  }

 private:
  friend class Backend;
  Function(const Backend& backend, detail::Tracer tracer, const PlanOptions& options,
           NamedTensors weights)
      : FunctionBase(backend, std::move(tracer), options, std::move(weights)) {}
};

}  // namespace kbay
