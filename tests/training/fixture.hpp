#pragma once

#include <cmath>

#include "support/support.hpp"

namespace test {

using std::make_shared;

inline std::shared_ptr<nn::Sequential> perceptron(double dropout = 0) {
  return nn::sequential(make_shared<nn::Linear>(4, 16), make_shared<nn::Lambda>(gelu_tanh),
                        make_shared<nn::Dropout>(dropout), make_shared<nn::Linear>(16, 4));
}

inline std::vector<Tensor> batch(std::uint64_t seed, std::int64_t rows = 8) {
  const Tensor x = Tensor::random(DType::f32, {rows, 4}, seed);
  return {x, x};
}

/// Multiplies its input by a single weight, which starts at 1.
struct Gain : nn::Module {
  const nn::Parameter weight = add_parameter("weight", {1}, {1});

  Value forward(nn::Trace& trace, const std::vector<Value>& inputs) const override {
    return trace[weight] * inputs[0];
  }
};

inline Floats all_weights(const MixedPrecisionTrainer& trainer) {
  Floats all;
  for (const auto& [name, tensor] : trainer.weights()) {
    const Floats own = values(tensor);
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

}  // namespace test
