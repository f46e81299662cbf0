// The cases of steps that are fused, rewritten or batched.
#include "conform/cases/table.hpp"

namespace kbay::conform {

// More operands than fit in one kernel's arguments.
void Table::many_operands() {
  std::string inputs;
  std::string total = "x0";
  std::string gradients;
  std::string results;
  for (int i = 0; i < 130; ++i) {
    const std::string name = "x" + std::to_string(i);
    inputs += name + ": $T[" + std::to_string(i < 40 ? 37 : i * 31) + "]; ";
    if (i > 0 && i < 40) total += " + " + name;
    gradients += name + ", ";
    results += "y" + name + ", ";
    if (i == 39) add({"f64", "bf16"}, inputs + "y = $X", {total, "max(" + total + ")"});
  }
  add_large({"f16"}, inputs + results + "finite = unscale(" + gradients + "4)");
}

// Correct results with correlated rounding errors, which the check must accept.
void Table::correlated_errors() {
  const std::size_t first = rows.size();
  add(floats, "x: $T[500]; z: $T[500]; d = x / z * z - x; y = $X",
      {"d * d", "(d > 0) * (d > 0)", "sum(d * d)"});
  add({"f32"}, "x: f32[64]; t = cast(tanh(abs(x) + 10), i64); y = t * t + x");
  add({"f32", "f64"}, "a: $T[16,1]; b: $T[1,65]; y = broadcast(a, [16,$X]) @ broadcast(b, [$X,65])",
      {"33", "512"});
  for (std::size_t i = first; i < rows.size(); ++i) rows[i].ill_conditioned = true;
}

// Graphs that the graph passes rewrite before engines see them.
void Table::rewrites() {
  add({"f16", "bf16"}, "x: f32$X",
      {"[1,70]; w: const $T[70,33]; y = x @ w",
       "[2,3,300]; w: $T[140,300]; y = relu(x @ transpose(cast(w, f32)))",
       "[2,21,50]; w: const $T[50,37]; b: f32[37]; y = gelu(x @ w + b)",
       "[3,5,9]; w: $T[3,9,4]; y = x @ w", "[40,19]; w: $T[19,3]; y = x @ w"});
  add_large({"bf16"}, "x: f32[$X,1100]; w: const $T[1100,300]; y = x @ w", {"2", "150"});
  add({"f32", "bf16"}, "x: $T[6,4,24]; w: const $T[24,16]; v: const $T[24,8]; b: $T[2,1,8]; y = $X",
      {"gelu(transpose(x @ w))", "relu(permute(reshape(x @ w, [6,4,2,8]), [0,2,1,3]) + b)",
       "x @ (concat(w, v, axis=1) * 0.5)"});
}

// Pointwise ops and reductions along the same axes, which an engine may fuse into one kernel.
void Table::row_chains() {
  const std::string operands = "x: $T[9,77]; r: $T[9,77]; g: $T[77]; c: $T[9,1]; $X";
  add_with_specials({"f32", "bf16"}, operands,
                    {"s = x + r; y = layer_norm(s, g, g)", "y = rms_norm(x * c, g) * r + g",
                     "y = x - max(x, 1, true) + min(r * g, 1, true)"});
  add({"f64", "f32", "f16"}, operands,
      {"m = mean(x, 1, true); d = abs(x - m); y = tanh(x - mean(d, 1, true))",
       "y = softmax(x * 0.5 + g) * r; z = sum(y, 1)", "y = log_softmax(x + c, 0) - r",
       "y = where(any(x > 2, 1, true), x, r); z = all(y < 3, 1)"});
  add({"f32"}, "x: f32[5,1]; g: f32[1]; $X",
      {"m = mean(x, 1, true); y = exp(x - m * 2); z = max(y, 1) + 1",
       "y = layer_norm(x + 1, g, g) + softmax(x) * x"});
  add({"i32", "u8"}, operands, {"y = x - min(x, 1, true); z = sum(y * g, 1)"});
  add({"f32", "bf16"}, "x: $T[2,6,5,8]; g: $T[6,1,1]; $X",
      {"y = silu(x - mean(x, [2,3], true)) * g", "y = x / (max(abs(x), [1], true) + 1)",
       "y = x * sum(x, [0,2], true)"});
  const std::string norm_gradients =
      "x: $T$X; d = x * x; y, t = layer_norm_grad(d, x, g, 1e-5); gw = sum(t, 0); gb = sum(d, "
      "0); "
      "return y, gw, gb";
  add({"f32", "bf16"}, norm_gradients, {"[70,37]; g: $T[37]", "[300,8]; g: f32[8]"});
  add_large({"f32", "f16"}, norm_gradients,
            {"[130,768]; g: f32[768]", "[37,2049]; g: $T[2049]", "[5,8191]; g: f32[8191]"});
  add_large({"f32", "bf16"}, "x: $T[$X; y = softmax(x + g); z = rms_norm(x, g); s = sum(x, 1)",
            {"67,1001]; g: $T[1001]", "9,4099]; g: $T[4099]", "3,33001]; g: $T[33001]"});
  add_large({"f32", "bf16"}, "x: $T[$X]; a = sum(x, 0); b = max(x, 1)",
            {"6001,3", "4100,16", "1000,77", "70,1001"});
}

// Independent steps of the same ops, which an engine may launch together.
void Table::batches() {
  const auto repeated = [](const std::string& statements) {
    std::string text;
    for (const char* size : {"1", "37", "64", "2049", "5000"})
      text += replaced(statements, "#", size) + "; ";
    return text;
  };
  add({"f32", "bf16"}, "r: $T[]; $X",
      {repeated("w#: $T[#]; g#: $T[#]; y# = overwrite(w#, w# - r * g#)"),
       repeated("g#: $T[3,#]; y# = sum(g# * g#)"),
       repeated("t#: $T[7,#]; i#: i64[3]; y# = index_select(t#, i#)")});
}

}  // namespace kbay::conform
