// The cases of matrix products and convolutions.
#include "conform/cases/table.hpp"

namespace kbay::conform {

void Table::products() {
  const int shapes[][3] = {{1, 1, 1},   {8, 8, 8},     {1, 70, 33}, {33, 70, 1}, {2, 0, 3},
                           {0, 4, 3},   {3, 300, 140}, {5, 9, 16},  {7, 33, 65}, {13, 5, 17},
                           {40, 19, 3}, {29, 260, 47}, {1, 5000, 1}};
  for (const auto& [m, k, n] : shapes) add_product(floats, m, k, n);
  add_product({"i64", "i32", "u8", "i8"}, 7, 33, 270);
  add_product({"f32", "bf16"}, 150, 530, 300, "", true);
  add_product({"f32", "f16"}, 1, 530, 2200, " + 1", true);
  add_product({"f32"}, 11, 700, 1100, "", true);
  add_product({"f32"}, 8, 1024, 130, "", true);
  add_product({"f32"}, 31, 1024, 130, "", true);
  add_product({"f32", "f16"}, 1100, 40, 70, " * 2", true);
  add(numbers, "$X; y = a @ b",
      {"a: $T[3,4]; b: $T[2,4,5]", "a: $T[2,3,7,20]; b: const $T[20,19]",
       "a: $T[2,1,7,20]; b: $T[3,20,19]", "a: $T[5,1,20]; b: const $T[5,20,19]",
       "a: $T[5,1,20]; b: $T[20,19]", "a: $T[3,30,20]; b: $T[20,1]"});
  add(floats, "x: $T[2,21,50]; w: const $T[50,37]; b: $T[37]; r: $T[2,21,37]; y = $X",
      {"x @ w + b", "relu(x @ w + b)", "gelu(x @ w + b)", "gelu_tanh(x @ w + b)",
       "r + silu(x @ w) * 0.5", "cast(x @ w, f16)", "x @ w > r", "x @ w + exp(b)",
       "sum(x @ w, axes=[2])", "transpose(x @ w) @ r", "x @ w; z = relu(y); v = copy(y)"});
  add({"f32"}, "a: f32[20,20]; w: const f32[20,20]; y = $X",
      {"a @ a", "a @ w + w", "w @ w", "w @ a @ w", "a @ slice(w, axis=1, start=3)"});
  add({"f32", "f16"}, "a: $T[6,4]; b: $T[4,19]; y = a @ b", {""}, Data::special);
}

// Rows are multiples of 16 bytes, which the vendor libraries' fusion engines require.
void Table::aligned_products() {
  const std::string operands =
      "x: $T[2,24,32]; w: const $T[32,40]; b: $T[40]; c: $T[24,1]; r: $T[2,24,40]; ";
  add({"f32", "f16", "bf16"}, operands + "y = $X",
      {"x @ w", "gelu_tanh(x @ w + b)", "r + silu(x @ w) * 0.125",
       "sum(cast(x @ w, f32), axes=[2])"});
  add({"bf16"}, operands + "y = $X",
      {"gelu(x @ w) / (abs(r) + 1) - c", "b - erf(x @ w)", "x @ w; z = sigmoid(y) * y - y",
       "maximum(r, minimum(-(x @ w), b))", "log(sigmoid(x @ w) + 1) + erf(r)",
       "exp(erf(x @ w)) * rsqrt(sqrt(abs(x @ w) + 1))",
       "relu(x @ w); z = cast(y * y, f16); v = copy(y)", "cast(cast(x @ w, f16), f32) + 1",
       "sum(cast(x @ w, f32) * r, axes=[1], keepdims=true)", "sum(cast(x @ w, f32), axes=[1,2])",
       "transpose(x) @ r + b", "x @ transpose(x) * 0.25"});
  add({"f32", "f16"}, "a: $T[3,17,16]; w: $T[16,9]; $X",
      {"b: $T[17,1]; y = relu(a @ w + b)", "b: $T[3,1,9]; y = a @ w + b", "b: $T[]; y = a @ w + b",
       "y = gelu_tanh(a @ w)", "b: $T[9]; y = relu(a @ w) + b"});
  add_large({"f32"}, "a: f32[70000,1,2]; b: f32[70000,2,2]; y = a @ b");
  add({"f32", "bf16"}, "q: $T[2,9,3,8]; t = permute(q, axes=[0,2,1,3]); y = t @ transpose(t)");
  add_large(
      {"f16"},
      "a: $T[70,600]; b: $T[300,140]; y = slice(a, axis=1, step=2) @ slice(b, axis=1, step=2)");
}

void Table::convolutions() {
  const std::string operands = "x: $T[2,6,9,11]; w: $T[10,6,3,2]; v: const $T[10,3,2,3]; ";
  add(floats, operands + "y = $X",
      {"conv2d(x, w)", "conv2d(x, v, stride=[2,1], padding=[1,2], dilation=[2,1], groups=2)"});
  add({"f32", "bf16"}, "x: $T[2,8,7,6]; w: const $T$X)",
      {"[16,8,1,1]; y = conv2d(x, w", "[16,8,1,1]; y = conv2d(x, w, stride=2, padding=1",
       "[8,1,3,3]; y = conv2d(x, w, padding=1, groups=8", "[16,4,1,1]; y = conv2d(x, w, groups=2",
       "[1,8,7,6]; y = conv2d(x, w", "[3,8,2,2]; y = conv2d(x, w, padding=4, dilation=3",
       "[16,8,3,3]; y = conv2d(x, w, stride=5"});
  add({"f32"}, "x: f32$X; y = conv2d(x, w, padding=1)",
      {"[0,2,4,4]; w: f32[3,2,2,2]", "[1,0,4,4]; w: f32[3,0,2,2]", "[1,1,1,1]; w: f32[1,1,3,3]",
       "[1,3,5,1]; w: f32[4,3,3,1]"});
  const std::string block =
      "x: $T[2,8,6,5]; w: const $T[8,8,3,3]; b: $T[8]; c = conv2d(x, w, padding=1) + reshape(b, "
      "[8,1,1]); y = $X";
  add({"f32", "f16", "bf16"}, block,
      {"relu(c)", "relu(conv2d(relu(c), w, padding=1) + reshape(b, [8,1,1]) + c)"});
  add({"f32", "bf16"}, block,
      {"gelu(c + x)", "max_pool2d(silu(c), 2)", "relu(batch_norm(c, b, abs(b), b, b))"});
  add({"f32"}, "x: f32[2,32,5,8]; w: const f32[48,32,3,3]; b: f32[48,1,1]; y = $X",
      {"conv2d(x, w)", "relu(conv2d(x, w, padding=[1,2]) + b) * 2"});
  add_large({"f32"}, "x: f32[1,272,9,13]; w: const f32[144,272,3,3]; y = conv2d(x, w, padding=1)");
  add_large({"f32"}, "x: f32[1,64,16,16]; w: const f32[64,64,3,3]; y = conv2d(x, w, padding=1)");
  add({"f32"}, "x: f32[3,3,3,3]; y = conv2d(x, x, padding=1) + x");

  const std::string gradients = "x: $T[2,8,9,7]; w: $T[$X); dw = conv2d_weight_grad(x, dy, [3,2], ";
  for (const auto& [shapes, options] :
       {std::pair("16,8,3,2]; dy: $T[2,16,7,6]", "stride=1"),
        {"16,8,3,2]; dy: $T[2,16,5,3]", "stride=[2,3], padding=1"},
        {"6,4,3,2]; dy: $T[2,6,7,6]", "stride=2, padding=[4,3], dilation=2, groups=2"}}) {
    add(floats,
        replaced(gradients, "$X",
                 std::string(shapes) + "; dx = conv2d_input_grad(dy, w, [9,7], " + options) +
            options + ")");
  }
  add({"f32"},
      "dy: f32[1,8,4,4]; w: const f32[8,8,1,1]; dx = conv2d_input_grad(dy, w, 8, stride=2)");
  add({"f32"}, "dy: f32[1,4,2,1]; w: f32[4,3,4,4]; dx = conv2d_input_grad(dy, w, $X)",
      {"[9,5], stride=4", "[11,8], stride=[1,1000], dilation=[3,2]"});
  add_large({"f32", "f64"},
            "x: $T[2,20,5,6]; w: $T[20,2,3,3]; dy: $T[2,20,5,6]; y = $X, padding=1, groups=10)",
            {"conv2d(x, w", "conv2d_input_grad(dy, w, [5,6]", "conv2d_weight_grad(x, dy, 3"});
  // A long reduction with few outputs, so that engines split it (split-K).
  add_large({"f32", "bf16"},
            "x: $T[4,1,30,40]; dy: $T[4,24,29,39]; dw = conv2d_weight_grad(x, dy, 2)");
  // Channel counts that are multiples of the block size, as some libraries require.
  add_large({"f32", "bf16"},
            "x: $T[2,32,7,6]; w: $T[32,32,3,3]; v: const $T[32,1,3,3]; dy: $T[2,32,4,3]; y = $X, "
            "stride=2, padding=1)",
            {"conv2d(x, w", "conv2d(x, v, groups=32", "conv2d_input_grad(dy, w, [7,6]",
             "conv2d_weight_grad(x, dy, 3"});
  add({"f32"}, "x: f32[0,2,4,4]; dy: f32[0,3,3,3]; dw = conv2d_weight_grad(x, dy, 2)");
  add_large({"f32"}, "x: f32$X)",
            {"[1,3,40,45]; w: const f32[24,3,7,7]; y = conv2d(x, w, stride=2, padding=3",
             "[3,70,9,10]; w: const f32[37,70,3,3]; y = relu(conv2d(x, w, padding=1)"});
}

void Table::quantized_weights() {
  add({"q8_0", "q4_0", "q5_0", "q4_k", "q6_k", "nbits4", "nbits8"}, "w: $T[37,512]; $X",
      {"x: f32[1,512]; y = x @ transpose(w)",
       "x: f32[2,3,512]; b: f32[37]; y = silu(x @ transpose(w) + b)",
       "i: i64[5]; y = embedding(w, i)"});
  add_with_specials({"q4_0"}, "x: f32[35,96]; $X",
                    {"w: $T[70,96]; y = x @ transpose(w)", "w: $T[0,96]; y = x @ transpose(w)"});
  add({"q8_0"}, "$X",
      {"x: f32[3,0]; w: $T[5,0]; y = x @ transpose(w)", "w: $T[2,3,64]; y = cast(w, f16)"});
}

void Table::int8_products() {
  add({"u8", "i8"}, "a: $T[2,19,68]; z: $T[]; $X",
      {"b: const i8[68,76]; y = (cast(a, i32) - cast(z, i32)) @ cast(b, i32)",
       "b: $T[68,5]; p: $T[5]; y = (cast(a, i32) - cast(z, i32)) @ (cast(b, i32) - cast(p, i32))",
       "b: const $T[8,68]; s: f32[8,1]; t: f32[]; y = relu(dequantize(a, t, z) @ "
       "transpose(dequantize(b, s)))"});
  add({"i8"}, "$X; y = int8_matmul(a, b)",
      {"a: $T[1,3]; b: $T[3,1]", "a: $T[3,0]; b: $T[0,4]", "a: $T[1,8]; b: $T[8,4]"});
}

// The epilogues that an engine may run as one loop.
void Table::affine_epilogues() {
  add({"f32"}, "x: f32[13,9]; w: f32[9,21]; b: f32[21]; r: f32[13,21]; p = x @ w; $X",
      {"y = minimum(maximum(p + b, -1), 2)", "y = clamp(b * p + r, 0.5, -1)",
       "y = clamp(p, -1, nan)", "y = leaky_relu(p, 0.1)", "y = silu(p * b + b + r)",
       "s = r + (p + b); y = leaky_relu(s); return s, y", "y = relu(p + b); return p, y",
       "s = p + b; y = relu(s); return s, y", "y = where(0 > p, p, p * 3)"});
  add({"bf16", "f16"},
      "x: $T[16,32]; w: $T[32,119]; b: $T[119]; c: $T[16,1]; r: $T[16,119]; f: f32[119]; p = x @ "
      "w; $X",
      {"y = clamp(p + b + r, -1, 2)", "y = silu(p * c + b)", "y = cast(p * 0.3 + c, f32) + f",
       "s = p + b; y = gelu(s); return s, y", "y = cast(leaky_relu(p + r), f32)",
       "u = relu(cast(p, f32) * f + f); y = cast(u, f16); return u, y"});
  add({"f32", "f64"}, "x: $T[2,8,5,40]; w: const $T[$X",
      {"9,8,2,3]; y = relu(conv2d(x, w, [1,2], 1))", "9,8,3,3]; y = conv2d(x, w, 1, 1, [1,2])",
       "6,4,2,3]; y = conv2d(x, w, groups=2)"});
  add({"f32"}, "x: f32[1,43,4,29]; w: const f32[43,1,3,5]; y = $X",
      {"silu(conv2d(x, w, 1, 2, 1, 43))", "conv2d(x, w, 2, 1, 1, 43)"});
}

}  // namespace kbay::conform
