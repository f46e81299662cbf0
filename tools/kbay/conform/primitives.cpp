// Which primitives a device offers to run. Nothing is built.
#include <algorithm>

#include "base/message.hpp"
#include "conform/kit.hpp"

namespace kbay::conform {
namespace {

using detail::cat;
using Words = std::vector<std::string>;

/// Calls of the primitives, on x, y, the bool tensor c and the indices i.
Words primitives_on(const std::string& type) {
  Words calls{"copy(x)",           "add(x, y)",      "mul(x, y)", "maximum(x, y)",
              "minimum(x, y)",     "where(c, x, y)", "eq(x, y)",  "ne(x, y)",
              "lt(x, y)",          "le(x, y)",       "gt(x, y)",  "ge(x, y)",
              "isfinite(x)",       "max(x)",         "min(x)",    "pad(x, [1,1], [1,1])",
              "index_select(x, i)"};
  const auto add = [&](const Words& more) { calls.insert(calls.end(), more.begin(), more.end()); };
  add(type == "bool" ? Words{"all(x)", "any(x)"}
                     : Words{"sub(x, y)", "neg(x)", "abs(x)", "pow(x, y)", "matmul(x, y)"});
  if (type.find('f') != std::string::npos)
    add({"div(x, y)", "sqrt(x)", "exp(x)", "log(x)", "tanh(x)", "erf(x)", "sum(x)",
         "index_add(x, i, y)"});
  if (type == "i64") add({"sum(x)", "random_bits(x, y)"});
  return calls;
}

bool is_offered(const Backend& backend, const std::string& type, const std::string& call) {
  bool offered = false;
  const auto note = [&](const StepInfo& step) {
    offered = offered || backend.name() == "reference" || !step.engine.starts_with("reference/");
    return false;
  };
  try {
    (void)backend.plan(Graph::parse(cat("x: ", type, "[8,8]; y: ", type,
                                        "[8,8]; c: bool[8,8]; i: i64[8]; ", call)),
                       {.accept = note});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
  }
  return offered;
}

}  // namespace

bool is_required_primitive(std::string_view op) {
  const auto is_call = [&](const std::string& call) { return call.starts_with(cat(op, "(")); };
  return std::ranges::any_of(primitives_on("f32"), is_call) ||
         std::ranges::any_of(primitives_on("i64"), is_call);
}

Coverage coverage_of(const Backend& backend) {
  Coverage coverage;
  for (const std::string type : {"f64", "f32", "f16", "bf16", "i64", "i32", "u8", "i8", "bool"}) {
    const Words calls = primitives_on(type);
    Words missing;
    for (const std::string& call : calls) {
      if (!is_offered(backend, type, call))
        missing.push_back(cat(call.substr(0, call.find('(')), " on ", type));
    }
    if (missing.size() == calls.size()) {
      coverage.declined_types.push_back(type);
    } else {
      coverage.types.insert(type);
      coverage.missing.insert(coverage.missing.end(), missing.begin(), missing.end());
    }
  }
  for (const std::string& from : coverage.types) {
    for (const std::string& to : coverage.types) {
      if (from != to && !is_offered(backend, from, cat("cast(x, ", to, ")")))
        coverage.missing.push_back(cat("cast from ", from, " to ", to));
    }
  }
  return coverage;
}

}  // namespace kbay::conform
