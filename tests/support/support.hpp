#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <kbay/kbay.hpp>
#include <sstream>

#include "plugins/sim_control.hpp"

template <class T>
struct doctest::StringMaker<std::vector<T>> {
  static String convert(const std::vector<T>& values) {
    std::ostringstream text;
    for (const auto& value : values) text << value << ' ';
    return ("[ " + text.str() + "]").c_str();
  }
};

/// Checks that the expression throws a kbay::Error whose message contains `part`.
#define CHECK_FAILS(expression, part) \
  CHECK_THROWS_WITH_AS((void)(expression), doctest::Contains(part), kbay::Error)

namespace test {

using namespace kbay;
using Floats = std::vector<float>;
using Integers = std::vector<std::int64_t>;
using Names = std::vector<std::string>;

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

std::string plugin_path(const std::string& folder);
/// The shared runtime. It has the "sim" device, and three threads on every machine.
const Runtime& runtime();
Backend cpu();
Backend oracle();
Backend sim();
void* extension_of(const std::string& plugin, const char* name);
sim::Control& sim_control();
/// Every usable backend, or with KBAY_TEST_BACKEND=NAME only that one, or with -NAME all but that.
std::vector<Backend> backends();

/// A runtime that captures its log.
struct Logged {
  explicit Logged(RuntimeOptions options = {});
  [[nodiscard]] bool said(const std::string& part) const {
    return text->find(part) != std::string::npos;
  }

  [[nodiscard]] std::size_t count(const std::string& part) const;

  std::shared_ptr<std::string> text = std::make_shared<std::string>();
  Runtime runtime;
};

Tensor floats(const Floats& values, const Shape& shape);
inline Tensor floats(const Floats& values) { return floats(values, {std::ssize(values)}); }
inline Floats values(const Tensor& tensor) { return tensor.to_vector<float>(); }
/// The maximum absolute difference, or infinity if either has a NaN.
float max_abs_diff(const Floats& a, const Floats& b);

/// Uploads the inputs, and returns the outputs.
std::vector<Tensor> run(const Backend& backend, const std::string& text, const NamedTensors& inputs,
                        const PlanOptions& options = {});
std::vector<Tensor> run(const Plan& plan, const std::vector<Tensor>& inputs);
/// Random values for each of the plan's inputs, which must be dense.
std::vector<Tensor> random_inputs_for(const Backend& backend, const Plan& plan);
Names engines_of(const Plan& plan);
/// The message of the kbay::Error that `action` throws, or "".
std::string error_of(const std::function<void()>& action);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] std::string path(const std::string& name = "") const {
    return (path_ / name).string();
  }
  /// Returns the file's path.
  std::string write(const std::string& name, const std::string& contents) const;

 private:
  std::filesystem::path path_;
};

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> original_;
};

}  // namespace test
