#include "conform/cases.hpp"

#include "conform/pointwise_calls.hpp"

namespace kbay::conform {
namespace {

using Words = std::vector<std::string>;

std::string replaced(std::string text, const std::string& mark, const std::string& word) {
  for (std::size_t at = text.find(mark); at != std::string::npos;
       at = text.find(mark, at + word.size()))
    text.replace(at, mark.size(), word);
  return text;
}

Words operator+(Words a, const Words& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// In a graph template, $T is replaced by each of the dtypes, and $X by each of the words.
struct Table {
  std::vector<Case> rows;
  const Words floats{"f64", "f32", "f16", "bf16"};
  const Words numbers = floats + Words{"i64", "i32", "u8", "i8"};
  const Words all = numbers + Words{"bool"};

  void add(const Words& types, const std::string& graph, const Words& words = {""},
           Data data = Data::normal, bool large = false) {
    for (const std::string& type : types) {
      for (const std::string& word : words)
        rows.push_back({replaced(replaced(graph, "$X", word), "$T", type), data, large});
    }
  }

  void add_with_specials(const Words& types, const std::string& graph, const Words& words = {""}) {
    add(types, graph, words);
    add(types, graph, words, Data::special);
  }

  void add_large(const Words& types, const std::string& graph, const Words& words = {""}) {
    add(types, graph, words, Data::normal, true);
  }

  void add_product(const Words& types, int m, int k, int n, const std::string& tail = "",
                   bool large = false) {
    const auto shape = [](int rows, int cols) {
      return "$T[" + std::to_string(rows) + "," + std::to_string(cols) + "]";
    };
    const std::string a = "a: " + shape(m, k);
    add(types, a + "; b: $X" + shape(k, n) + "; y = a @ b" + tail, {"", "const "}, Data::normal,
        large);
    add(types, a + "; b: $X" + shape(n, k) + "; y = a @ transpose(b)" + tail, {"", "const "},
        Data::normal, large);
  }

  void pointwise() {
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

  void reductions() {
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

  void views() {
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

  void products() {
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
  void aligned_products() {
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
        {"b: $T[17,1]; y = relu(a @ w + b)", "b: $T[3,1,9]; y = a @ w + b",
         "b: $T[]; y = a @ w + b", "y = gelu_tanh(a @ w)", "b: $T[9]; y = relu(a @ w) + b"});
    add_large({"f32"}, "a: f32[70000,1,2]; b: f32[70000,2,2]; y = a @ b");
    add({"f32", "bf16"}, "q: $T[2,9,3,8]; t = permute(q, axes=[0,2,1,3]); y = t @ transpose(t)");
    add_large(
        {"f16"},
        "a: $T[70,600]; b: $T[300,140]; y = slice(a, axis=1, step=2) @ slice(b, axis=1, step=2)");
  }

  // More operands than fit in one kernel's arguments.
  void many_operands() {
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
  void correlated_errors() {
    const std::size_t first = rows.size();
    add(floats, "x: $T[500]; z: $T[500]; d = x / z * z - x; y = $X",
        {"d * d", "(d > 0) * (d > 0)", "sum(d * d)"});
    add({"f32"}, "x: f32[64]; t = cast(tanh(abs(x) + 10), i64); y = t * t + x");
    add({"f32", "f64"},
        "a: $T[16,1]; b: $T[1,65]; y = broadcast(a, [16,$X]) @ broadcast(b, [$X,65])",
        {"33", "512"});
    for (std::size_t i = first; i < rows.size(); ++i) rows[i].ill_conditioned = true;
  }

  void normalization() {
    const Words softmaxes{"softmax", "log_softmax"};
    add_with_specials(floats, "x: $T[3,5,37]; y = $X(x)", softmaxes);
    add({"f32", "bf16"}, "x: $T[3,9,16]; a = $X(x, axis=0); b = $X(x, axis=1); c = $X(x * 40)",
        softmaxes);
    add({"f32"}, "x: f32$X; a = softmax(x); b = log_softmax(x)",
        {"[]", "[1]", "[0,3]", "[3,0]", "[300,8]", "[2,1300]"});
    const std::string norm = "x: $T[2,7,37]; g: $T[37]; b: $T[37]; y = $X";
    add_with_specials(floats, norm, {"layer_norm(x, g, b)", "rms_norm(x, g)"});
    add({"f32", "f16"}, norm,
        {"layer_norm(x, g, eps=0.5)", "layer_norm(x + 100, cast(g, f32), bias=b)",
         "rms_norm(x, cast(g, f32), eps=1)"});
    add({"f32", "bf16"}, "x: $T$X; y = layer_norm(x, g, g); z = rms_norm(x, g)",
        {"[3,4,16]; g: $T[4,16]", "[5,1]; g: $T[1]", "[0,8]; g: $T[8]", "[3,1296]; g: $T[1296]"});
    add(floats, "x: $T[2,5,3,4]; m: $T[5]; v: f32[5]; g: $T[5]; y = batch_norm(x, m, abs(v)$X)",
        {"", ", g, m, eps=0.1"});
    add_with_specials(floats,
                      "x: $T[2,3,37]; i: i64[2,3]; y = cross_entropy(x, i, axis=-1, reduce=false)");
    add({"f32", "f16"}, "x: $T$X)",
        {"[9,40]; i: i32[9]; y = cross_entropy(x, i", "[40]; i: i64[]; y = cross_entropy(x, i",
         "[6,3,5]; i: i64[6,5]; y = cross_entropy(x, i, ignore_index=1"});
    add_large({"f32", "bf16"}, "x: $T[3,20011]; g: $T[20011]; i: i64[3]; y = $X",
              {"softmax(x)", "layer_norm(x, g)", "cross_entropy(x, i)"});
  }

  void indexing() {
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

  void convolutions() {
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
    add_large({"f32"},
              "x: f32[1,272,9,13]; w: const f32[144,272,3,3]; y = conv2d(x, w, padding=1)");
    add_large({"f32"}, "x: f32[1,64,16,16]; w: const f32[64,64,3,3]; y = conv2d(x, w, padding=1)");
    add({"f32"}, "x: f32[3,3,3,3]; y = conv2d(x, x, padding=1) + x");

    const std::string gradients =
        "x: $T[2,8,9,7]; w: $T[$X); dw = conv2d_weight_grad(x, dy, [3,2], ";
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

  void gradients() {
    add_with_specials(
        floats, "d: $T[5,37]; x: $T[5,37]; a = gelu_grad(d, x * 3); b = gelu_tanh_grad(d, x * 3)");
    add({"i64"}, "k: i64[5,1]; y = random_bits(k, iota(37))");
    add({"f32", "bf16"}, "x: $T[3,5,37]; s: i64[]; y = dropout(x, 0.3, s)");
    add(floats, "x: $T[3,7,16]; i: i64[19]; v: $T[3,19,16]; y = index_add(x, i, v, axis=1)");
    add({"f32"}, "x: f32$X",
        {"[2]; i: i64[300]; v: f32[300]; y = index_add(x, i, v)",
         "[5]; i: i64[5]; y = index_add(x, i, x)",
         "[3,2]; i: i64[0]; v: f32[0,2]; y = index_add(x, i, v)",
         "[4,1100]; i: i64[5]; y = grad(sum(pow(embedding(x, i), 2)), x)"});
    add(floats, "d: $T[2,7,37]; x: $T[2,7,37]; g: $T[37]; y, t = $X_norm_grad(d, x, g, 1e-5)",
        {"layer", "rms"});
    add({"f32", "f16"}, "x: $T$X; d = x * x; y, t = layer_norm_grad(d, x + 100, g, 0.1)",
        {"[3,1296]; g: f32[1296]", "[0,8]; g: f32[8]"});
    add({"f16", "bf16"},
        "x: f32[5,40]; g: f32[40]; y = cast(layer_norm(x, g), $T); z = cast(softmax(x, 0), $T)");
    add_with_specials(
        floats, "d: $T[2,3]; x: $T[2,3,37]; i: i64[2,3]; y = cross_entropy_grad(d, x, i, axis=-1)");
    add({"f32"}, "x: f32[6,3,5]; i: i64[6,5]; y = grad(cross_entropy(x, i, ignore_index=1), x)");

    const std::string layer = "x: $T[2,12,16]; w: $T[16,24]; b: $T[24]; u: $T[2,12,24]; ";
    add({"f32", "f16", "bf16"}, layer + "$X",
        {"h = x @ w + b; y = gelu_tanh(h); z = gelu_tanh_grad(x @ w, u); t = sum(z, axes=[0,1])"});
    for (std::size_t i = rows.size() - 3; i < rows.size(); ++i)
      rows[i].outputs = {"h", "y", "z", "t"};
    add({"bf16"}, layer + "y = gelu_tanh_grad(x @ w, u); z = gelu_tanh_grad(u, x @ w)");

    const std::string heads =
        "d: $T[2,4,7,8]; q: $T[2,4,7,16]; k: $T[2,2,11,16]; v: $T[2,2,11,8]; ";
    add({"f32", "bf16"}, heads + "$X)",
        {"a, b, c = attention_grad(d, q, k, v, causal=true, scale=0.5",
         "m: bool[7,11]; a, b, c = attention_grad(d, q, k, v, mask=m",
         "m: $T[4,1,11]; n: i64[2]; a, b, c = attention_grad(d, q, k, v, mask=m, causal=true, "
         "length=n"});
    add(floats,
        "d: $T[1,2,40,8]; q: $T[1,2,40,8]; k: $T[1,2,40,8]; a, b, c = attention_grad(d, q, k, k, "
        "causal=true)");
    add({"f32", "f16"}, "q: $T[1,1,3,$X; a, b, c = attention_grad(q, q, k, k)",
        {"16]; k: $T[1,1,140,16]", "136]; k: $T[1,1,9,136]", "8]; k: $T[1,1,0,8]"});
  }

  void pooling() {
    const std::string image = "x: $T[2,5,9,12]; y = $X";
    add_with_specials(floats, image, {"max_pool2d(x, 3, stride=2, padding=1)"});
    add(floats, image, {"avg_pool2d(x, [3,2], stride=2, padding=1, ceil_mode=true)"});
    add({"f32", "f16"}, image,
        {"max_pool2d(x, 2)", "max_pool2d(x, [2,3], stride=[3,1], dilation=2, ceil_mode=true)",
         "avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=false)",
         "avg_pool2d(x, [9,12])"});
    add_large({"f32"}, "x: f32$X; y = max_pool2d(x, 2, padding=1); z = avg_pool2d(x, 2)",
              {"[1,2,3,2500]", "[1,1100,4,4]"});
    add_large({"f32"}, "x: f32[1,3,20,21]; y = max_pool2d(x, 15, 5, 2); z = avg_pool2d(x, 20)");
  }

  void attention() {
    const std::string heads = "q: $T[2,4,7,16]; k: $T[2,2,11,16]; v: $T[2,2,11,8]; ";
    add(floats, heads + "$X)",
        {"y = attention(q, k, v", "y = attention(q, k, v, causal=true, scale=0.5"});
    add({"f32", "bf16"}, heads + "$X)",
        {"m: bool[7,11]; y = attention(q, k, v, mask=m",
         "m: bool[2,1,7,1]; y = attention(q, k, v, m, causal=true",
         "m: $T[4,1,11]; y = attention(q, k, v, mask=m",
         "n: i64[2]; y = attention(q, k, v, length=n",
         "n: i32[]; y = attention(q, k, v, causal=true, length=n",
         "y = attention(q, q, q, causal=true"});
    add({"f32", "f16"},
        "q: $T[2,2,1,16]; k: $T[2,1,150,16]; n: i64[2]; m: bool[150]; y = attention(q, k, k, $X)",
        {"length=n, causal=true", "mask=m"});
    add({"f32", "f16"}, "q: $T$X; y = attention(q, k, k, causal=true)",
        {"[1,1,3,5]; k: $T[1,1,2,5]", "[1,2,3,8]; k: $T[1,2,0,8]", "[1,1,1,1]; k: $T[1,1,1,1]",
         "[1,1,3,136]; k: $T[1,1,9,136]"});
    add_large({"f32"}, "q: f32[1,1,$X,8]; k: f32[1,1,6200,8]; y = attention(q, k, k, causal=true)",
              {"1", "5"});
    add_large(
        {"f32", "bf16"},
        "x: $T[1,70,2,24]; q = permute(x, [0,2,1,3]); m: f32[70,70]; y = attention(q, q, q$X)",
        {", causal=true", ", m, causal=true"});
  }

  void scans_and_sorts() {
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
  void shorthand() {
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

  // The ops of <kbay/nn.hpp>, which expand into others.
  void vision_and_audio() {
    add({"f32", "bf16"}, "x: $T[2,4,19]; w: const $T[4,2,3]; y = $X",
        {"conv(x, w, stride=2, padding=[2,0], groups=2)",
         "conv_transpose(x, w, stride=3, padding=1, output_padding=1)",
         "max_pool(x, 3, 2, 1) + avg_pool(x, 3, 2, 1)", "instance_norm(x)",
         "pad(x, [0,0,3], [0,1,2], mode='reflect')", "einsum(x, w, equation='bct,cok->bko')"});
    add({"f32"}, "x: f32[1,2,5,6,7]; w: f32[3,2,2,3,2]; y = $X",
        {"conv(x, w, padding=1, dilation=[1,2,1])", "max_pool(x, 2, ceil_mode=true)"});
    add({"f32", "f16"}, "x: $T[2,3,6,7]; g: $T[2,4,5,2]; y = $X",
        {"interpolate(x, scale_factor=2)", "interpolate(x, [9,4], mode='linear')",
         "grid_sample(x, g)"});
    add_with_specials({"f32", "f64", "bf16"}, "x: $T[3,18,19]; i: i64[2,21]; w: $T[2,21]; y = $X",
                      {"weighted_select(x, i, w, 1)", "weighted_select(x, i, w, 2)"});
    add({"f32"}, "x: f32[2,19,30,31]; y = $X",
        {"interpolate(x, [7,40], mode='cubic', antialias=true)",
         "pad(x, [0,0,0,3], [0,0,0,40], mode='circular')", "interpolate(x, [30,70])"});
    add({"f32"}, "x: f32[3,2,5]; w: f32[12,5]; $X",
        {"r: f32[12,3]; y, h, c = lstm(x, w, r)", "r: f32[12,4]; y, h = gru(x, w, r)"});
    add({"f32"}, "x: f32[2,40,1]; y = $X", {"dft(x)", "stft(x, 16, 4)"});
    add({"f32"}, "x: f32[5,5,3]; j: i64[7,2]; i = remainder(j, 5); v: f32[7,3]; y = $X",
        {"gather_nd(x, i)", "scatter_nd(x, i, v, reduce='add')"});
  }

  void group_norms() {
    add_with_specials({"f32", "bf16"}, "x: $T[2,6,5,7]; g: $T[6]; y = $X",
                      {"silu(group_norm(x, 2, g, g))", "normalize_groups(x, 6) + x",
                       "normalize_groups(x, 1, eps=0.5)"});
    add({"f32"}, "x: f32[2,6,5,7]; g: f32[3,1]; r = reshape(x, [2,3,-1]); $X",
        {"y = relu(reshape(instance_norm(r) * g + g, [2,6,5,7]))"});
    add_large(
        {"f32", "f16"}, "x: $T[$X",
        {"1,12,130,110]; y = normalize_groups(x, 1) * 2", "2,40,4100]; y = instance_norm(x)",
         "1,4,90,90]; w: $T[36,4,1,1]; g: $T[36]; y = gelu(group_norm(conv2d(x, w), 4, g, g))"});
  }

  void pooling_gradients() {
    add_with_specials({"f32", "bf16"}, "x: $T[2,19,7,9]; $X",
                      {"d: $T[2,19,4,5]; y = max_pool2d_grad(d, x, 3, 2, 1)",
                       "d: $T[2,19,3,4]; y = max_pool2d_grad(d, x, 2, 3, 1, [1,3], true)",
                       "d: $T[2,19,4,5]; y = avg_pool2d_grad(d, x, [4,3], 2, 1, true, false)",
                       "d: $T[2,19,4,5]; y = avg_pool2d_grad(d, x, [4,3], 2, 1, true)"});
  }

  // The epilogues that an engine may run as one loop.
  void affine_epilogues() {
    add({"f32"}, "x: f32[13,9]; w: f32[9,21]; b: f32[21]; r: f32[13,21]; p = x @ w; $X",
        {"y = minimum(maximum(p + b, -1), 2)", "y = clamp(b * p + r, 0.5, -1)",
         "y = clamp(p, -1, nan)", "y = leaky_relu(p, 0.1)", "y = silu(p * b + b + r)",
         "s = r + (p + b); y = leaky_relu(s); return s, y", "y = relu(p + b); return p, y",
         "s = p + b; y = relu(s); return s, y", "y = where(0 > p, p, p * 3)"});
    add({"f32", "f64"}, "x: $T[2,8,5,40]; w: const $T[$X",
        {"9,8,2,3]; y = relu(conv2d(x, w, [1,2], 1))", "9,8,3,3]; y = conv2d(x, w, 1, 1, [1,2])",
         "6,4,2,3]; y = conv2d(x, w, groups=2)"});
    add({"f32"}, "x: f32[1,43,4,29]; w: const f32[43,1,3,5]; y = $X",
        {"silu(conv2d(x, w, 1, 2, 1, 43))", "conv2d(x, w, 2, 1, 1, 43)"});
  }

  // Graphs that the graph passes rewrite before engines see them.
  void rewrites() {
    add({"f16", "bf16"}, "x: f32$X",
        {"[1,70]; w: const $T[70,33]; y = x @ w",
         "[2,3,300]; w: $T[140,300]; y = relu(x @ transpose(cast(w, f32)))",
         "[2,21,50]; w: const $T[50,37]; b: f32[37]; y = gelu(x @ w + b)",
         "[3,5,9]; w: $T[3,9,4]; y = x @ w", "[40,19]; w: $T[19,3]; y = x @ w"});
    add_large({"bf16"}, "x: f32[$X,1100]; w: const $T[1100,300]; y = x @ w", {"2", "150"});
    add({"f32", "bf16"},
        "x: $T[6,4,24]; w: const $T[24,16]; v: const $T[24,8]; b: $T[2,1,8]; y = $X",
        {"gelu(transpose(x @ w))", "relu(permute(reshape(x @ w, [6,4,2,8]), [0,2,1,3]) + b)",
         "x @ (concat(w, v, axis=1) * 0.5)"});
  }

  // Pointwise ops and reductions along the same axes, which an engine may fuse into one kernel.
  void row_chains() {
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

  void transpositions() {
    add_large({"f64", "f32", "bf16", "u8"}, "x: $T[$X]; y = copy(transpose(x))",
              {"256,128", "201,177", "3,67,130"});
    add_large({"f32", "f16"}, "x: $T[$X",
              {"2,3,70,90]; y = copy(permute(x, [0,2,3,1]))",
               "2,70,90,3]; y = copy(permute(x, [0,3,1,2]))",
               "131,131]; b: $T[131]; y = cast(transpose(x) * b, bf16); z = x + transpose(x)"});
  }

  // Independent steps of the same ops, which an engine may launch together.
  void batches() {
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

  void scatters() {
    add_large({"f32", "i32"}, "x: $T[$X,3]; i: i64[2500]; v: $T[2500,3]; y = index_copy(x, i, v)",
              {"5", "3000"});
    add_large({"f32", "bf16"}, "x: $T[$X,9]; i: i64[2500]; v: $T[2500,9]; y = index_add(x, i, v)",
              {"40", "3000"});
  }

  void attention_in_networks() {
    add({"f32", "bf16"},
        "q: $T[2,4,1,16]; k: $T[2,2,1,16]; v: $T[2,2,1,16]; kc: $T[2,2,70,16]; vc: $T[2,2,70,16]; "
        "i: i64[1]; n: i64[]; a = overwrite(kc, index_copy(kc, i, k, axis=2)); "
        "b = overwrite(vc, index_copy(vc, i, v, axis=2)); y = attention(q, a, b$X)",
        {"", ", causal=true, length=n"});
    add_large({"f32", "bf16"}, "q: $T[1,2,$X); a, b, c = attention_grad(d, q, k, v, causal=true)",
              {"132,24]; d: $T[1,2,132,40]; k: $T[1,1,132,24]; v: $T[1,1,132,40]; "
               "y = attention(q, k, v, causal=true",
               "70,8]; d: $T[1,2,70,8]; k: $T[1,2,150,8]; v: $T[1,2,150,8]; "
               "y = attention(q, k, v, causal=true"});
    // The three gradients are written straight into one tensor.
    add({"f32", "bf16"},
        "x: $T[2,12,48]; d: $T[2,2,12,8]; h = permute(reshape(x, [2,12,6,8]), [0,2,1,3]); "
        "y = attention(slice(h, 1, 0, 2), slice(h, 1, 2, 4), slice(h, 1, 4, 6)); "
        "z = grad(sum(y * d), x); return y, z");
  }

  void unscaling() {
    add_with_specials(floats, "g: $T[7,19]; y, finite = unscale(g, $X)", {"1024", "3", "0.25"});
    add_with_specials({"f32"},
                      "a: f16[33]; b: f32[2,5]; c: bf16[0]; d: f64[]; s: f32[1]; p, q, r, t, "
                      "finite = unscale(a, b, c, d, s)");
    add_large({"f32", "f16"}, "a: $T[300,700]; b: $T[5]; p, q, finite = unscale(a, b, 8)");
  }
};

}  // namespace

std::vector<Case> cases() {
  Table table;
  table.pointwise();
  table.reductions();
  table.views();
  table.products();
  table.aligned_products();
  table.many_operands();
  table.correlated_errors();
  table.unscaling();
  table.normalization();
  table.indexing();
  table.convolutions();
  table.pooling();
  table.attention();
  table.gradients();
  table.scans_and_sorts();
  table.shorthand();
  table.rewrites();
  table.row_chains();
  table.transpositions();
  table.batches();
  table.scatters();
  table.attention_in_networks();
  table.vision_and_audio();
  table.group_norms();
  table.pooling_gradients();
  table.affine_epilogues();
  return table.rows;
}

std::vector<Case> edge_cases() {
  Table table;
  for (const char* shape :
       {"[]", "[1]", "[0]", "[3,0,2]", "[7]", "[64]", "[1025]", "[2,1,2,1,2,3,2,2]", "[70001]"}) {
    const std::string inputs = replaced("a: f32$S; b: f32$S; y = ", "$S", shape);
    for (const detail::PointwiseRow& row : detail::kPointwiseRows) {
      if (row.operands == 1) table.add({""}, inputs + call_of(row));
    }
    table.add({""}, inputs + "$X(a)", {"sum", "mean", "softmax", "log_softmax"});
    table.add({""}, inputs + "$X",
              {"a + b", "a - b", "a * b", "a / b", "a < b", "pow(abs(a), b)", "maximum(a, b)",
               "minimum(a, b)", "cast(a, f16)", "relu(a + b)", "a * b + a"});
  }
  const std::string rows = "a: f32[37,37]; b: f32[37,37]; g: f32[37]; i: i64[37]; y = ";
  // Inputs far from zero, and inputs where one element dominates its row.
  for (const std::string x : {"a - 200", "a + 200", "a * 200"}) {
    table.add(
        {x}, rows + "$X",
        {"softmax($T)", "log_softmax($T)", "cross_entropy($T, i)", "layer_norm($T, g)",
         "max($T, [1])", "min($T, [1])", "sigmoid($T)", "silu($T)", "tanh($T)", "gelu_tanh($T)"});
  }
  table.add_large({""}, rows + "overwrite(a, $X)",
                  {"-a", "relu(a)", "silu(a)", "gelu(a)", "gelu_tanh(a)", "exp(a)", "tanh(a)",
                   "b - a", "a * b + a", "relu(a + b)", "softmax(a)", "log_softmax(a, 0)",
                   "layer_norm(a, g)", "rms_norm(a, g)", "a @ b", "b @ a"});
  return table.rows;
}

}  // namespace kbay::conform
