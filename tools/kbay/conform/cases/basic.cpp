// The cases of pointwise ops, reductions, views and indexing.
#include "conform/cases/table.hpp"
#include "conform/pointwise_calls.hpp"

namespace kbay::conform {

void Table::pointwise() {
  for (const detail::PointwiseRow& row : detail::kPointwiseRows) {
    const int operands = row.rule == detail::DTypeRule::select ? 3 : row.operands;
    std::string inputs;
    for (int i = 0; i < operands; ++i) inputs += std::string(1, "abc"[i]) + ": $T[5,37]; ";
    add_with_specials(dtypes_of(row.rule), inputs + "y = " + call_of(row));
  }
  const std::string binary = "a: $T[5,37]; b: $T[5,37]; y = $X";
  add_with_specials({"i64", "i32", "u8", "i8", "bool"}, binary, {"a / b + sqrt(a)"});
  add_with_specials(numbers, binary, {"pow(a, 2) + pow(b, 3)", "a * 3 - 0.1"});
  add_with_specials({"f32", "bf16", "i32", "i8"}, binary,
                    {"remainder(a, b)", "floor_divide(a, b)"});
  add_with_specials(
      {"f32", "f16"}, binary,
      {"softplus(a, beta=2) * leaky_relu(b)", "sin(a * 100) + cos(a * b)", "fmod(a * 7, b)"});
  add({"i32", "u8"}, binary,
      {"logical_xor(logical_not(a), logical_and(a > 2, b)) * bitwise_not(b)"});
  add_with_specials(all, "x: $T[3,67]; y = cast(x, $X)", all);
  add(all, "a: $T[4,9]; b: $X[9]; y = a + b", all);
  add(floats, "x: f32[7,33]; y = cast(cast(x * 30000, $T), f32) + 1");
  add({"f32", "f16"}, "x: $T$X; y = gelu_tanh(x)",
      {"[]", "[1]", "[0]", "[3,0,2]", "[7]", "[8]", "[9]", "[1023]", "[1025]",
       "[2,1,2,1,2,3,2,2]"});
  add(floats, "x: $T[6,5,40]; w: $T$X; b: $T[40]; y = gelu_tanh(x * w + b); z = gelu(b * x + w)",
      {"[]", "[40]", "[5,1]", "[6,1,40]", "[6,5,40]"});
  add_with_specials(
      floats, "x: $T[9,31]; y = 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)))");
  add({"f32", "bf16"},
      "a: $T[33,3]; b: $T[33,3]; t = a * b; u = t + a; v = copy(t); w = copy(a); z = u > 0");
  add_large({"f32", "bf16"}, "x: $T[301,517]; b: $T[517]; c: $T[517,301]; y = $X",
            {"gelu(x + b)", "x * transpose(c)", "copy(x)"});
}

void Table::reductions() {
  const Words axes{"", ", axes=[0]", ", axes=[-1]", ", axes=[0,2], keepdims=true", ", axes=[1]"};
  for (const std::string op : {"sum", "max", "min", "all", "any"})
    add_with_specials(all, "x: $T[3,5,70]; y = " + op + "(x$X)", axes);
  add_with_specials(floats, "x: $T[3,5,70]; y = mean(x$X)", axes);
  add({"f32"}, "x: f32$X; a = sum(x, axes=[0]); b = mean(x); c = all(x); d = any(x, axes=[-1])",
      {"[0,3]", "[3,0]", "[]", "[1,1]"});
  add(floats,
      "x: $T[19,45]; m = max(x, axes=[1], keepdims=true); e = exp(x - m); y = e / sum(e, "
      "axes=[1], keepdims=true)");
  add(floats, "a: $T[19,45]; b: $T[45]; y = $X",
      {"sum(a * b, axes=[1])", "mean(pow(a - b, 2))", "all(isfinite(a / b))",
       "sum(a > b, axes=[0])"});
  add_large(
      {"f64", "f32", "f16", "i32"}, "x: $T[2100,130]; y = $X",
      {"sum(x)", "sum(abs(x), axes=[0])", "sum(x * x, axes=[1])", "max(x)", "min(x, axes=[0])"});
  add_large({"f32"}, "x: f32[70001,1]; y = sum(broadcast(x, [70001,40]) + 1, axes=[0])");
  add_large({"f32"}, "x: f32$X; a = mean(x, axes=[0]); b = mean(x, axes=[1])",
            {"[100003,3]", "[3,100003]"});
}

void Table::views() {
  add(all, "x: $T[4,6,10]; y = $X",
      {"transpose(x)", "permute(x, axes=[2,0,1])", "reshape(x, shape=[8,-1])",
       "reshape(transpose(x), shape=[-1])",
       "broadcast(slice(x, axis=1, start=2, stop=3), shape=[2,4,5,10])",
       "slice(x, axis=-1, start=1, stop=-1, step=3)", "slice(x, axis=0, start=9)",
       "concat(x, x * x, x, axis=1)", "concat(slice(x, axis=2, stop=0), x, axis=2)",
       "pad(x, before=[0,1,2], after=[1,0,3])", "reshape(x + x, shape=[24,10])", "x"});
  add({"f32"}, "a: f32[2,3]; b: $X[2,4]; y = concat(a, b, axis=-1)", {"f16", "i32", "f64"});
  add_with_specials({"f32"}, "a: f32[40]; b: f32[50]; y = 1 / concat(a, b)");
}

void Table::indexing() {
  add(all, "x: $T[6,7,16]; i: i64[9]; y = index_select(x, i, axis=$X)", {"0", "-1"});
  add(all, "x: $T[3,7,16]; i: i64[9]; v: $T[3,9,16]; y = index_copy(x, i, v, axis=1)");
  add({"f32", "bf16"}, "t: const $T[50,24]; i: $X; y = embedding(t, i)",
      {"i32[2,5]", "u8[]", "i64[0,3]"});
  add({"f32"}, "x: f32[5]; i: i64$X",
      {"[5]; y = index_copy(x, i, x)", "[0]; v: f32[0]; y = index_copy(x, i, v)",
       "[]; y = index_select(x, i) + iota(4)"});
  add({"f32", "i32"}, "x: $T[3,11]; y = unfold(x, axis=1, size=4, step=$X)", {"1", "3"});
  add_large({"f32"},
            "x: f32[40,1500]; i: i64[90]; y = index_select(x, i); z = index_copy(x, i, y * 2)");
}

void Table::scans_and_sorts() {
  add_with_specials(floats + Words{"i64"}, "x: $T[3,9,70]; y = cumsum(x, axis=$X)", {"1", "2"});
  add({"f32"}, "x: f32$X; y = cumsum(x, 0)", {"[1]", "[0,3]", "[33,2]", "[1100]"});
  add_large({"f32", "bf16"}, "x: $T[$X; y = cumsum(x, 1)", {"3,40001]", "2,70,1030]"});
  add_with_specials(all, "x: $T[3,5,70]; y = argsort(x$X)", {"", ", axis=1, descending=true"});
  add_with_specials({"f32", "i64"},
                    "x: $T[4,$X; v, i = topk(x, 3); w, j = topk(x, 1, largest=false)",
                    {"3]", "70]"});
  add({"f32"}, "x: f32$X; v, i = sort(x, axis=0)", {"[1]", "[0,2]", "[9,2]"});
  add_large({"f32", "bf16"}, "x: $T[3,1500]; v, i = $X",
            {"sort(x)", "topk(x, 50)", "topk(x, 700)"});
}

// Shorthand ops, whose expansions no other case covers.
void Table::shorthand() {
  add_with_specials(
      {"f32", "bf16"}, "x: $T[3,5,22]; y = $X",
      {"argmax(x, axis=1)", "argmin(x)", "prod(x, [0,2])", "var(x, [2])", "logsumexp(x, [1])"});
  add({"f32", "i8"}, "x: $T[4,6,7]; $X",
      {"y = flip(x, [0,2]) + tril(x, 1)", "i: i64[3,9,7]; y = gather(x, i, axis=1)",
       "i: i64[3,2,7]; v: $T[3,2,7]; y = scatter(x, i, v, axis=1)",
       "i: i64[4,2]; v: $T[4,6,2]; y = overwrite(x, index_copy(x, i, v, axis=2))"});
  add({"f32", "bf16"}, "x: $T[2,6,5,8]; c: $T[5,4]; s: $T[5,4]; g: $T[6]; y = $X",
      {"rotary(x, c, s)", "rotary(x, c, s, interleaved=true)", "group_norm(x, 3, g, g)"});
}

void Table::transpositions() {
  add_large({"f64", "f32", "bf16", "u8"}, "x: $T[$X]; y = copy(transpose(x))",
            {"256,128", "201,177", "3,67,130"});
  add_large(
      {"f32", "f16"}, "x: $T[$X",
      {"2,3,70,90]; y = copy(permute(x, [0,2,3,1]))", "2,70,90,3]; y = copy(permute(x, [0,3,1,2]))",
       "131,131]; b: $T[131]; y = cast(transpose(x) * b, bf16); z = x + transpose(x)"});
}

void Table::scatters() {
  add_large({"f32", "i32"}, "x: $T[$X,3]; i: i64[2500]; v: $T[2500,3]; y = index_copy(x, i, v)",
            {"5", "3000"});
  add_large({"f32", "bf16"}, "x: $T[$X,9]; i: i64[2500]; v: $T[2500,9]; y = index_add(x, i, v)",
            {"40", "3000"});
}

void Table::unscaling() {
  add_with_specials(floats, "g: $T[7,19]; y, finite = unscale(g, $X)", {"1024", "3", "0.25"});
  add_with_specials({"f32"},
                    "a: f16[33]; b: f32[2,5]; c: bf16[0]; d: f64[]; s: f32[1]; p, q, r, t, "
                    "finite = unscale(a, b, c, d, s)");
  add_large({"f32", "f16"}, "a: $T[300,700]; b: $T[5]; p, q, finite = unscale(a, b, 8)");
}

}  // namespace kbay::conform
