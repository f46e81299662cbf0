#pragma once

#include <kbay/graph.hpp>

namespace kbay::onnx {

/// A function of one tensor and up to two numbers. It is an op, and recurrent layers can name it.
struct Activation {
  std::string_view name;
  std::vector<std::pair<std::string_view, double>> parameters;  ///< with their defaults
  Value (*apply)(const Value& x, double first, double second);
};

const std::vector<Activation>& activations();

}  // namespace kbay::onnx
