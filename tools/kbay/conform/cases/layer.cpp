// The cases of norms, pooling, attention and gradients.
#include "conform/cases/table.hpp"

namespace kbay::conform {

void Table::normalization() {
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

void Table::gradients() {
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

  const std::string heads = "d: $T[2,4,7,8]; q: $T[2,4,7,16]; k: $T[2,2,11,16]; v: $T[2,2,11,8]; ";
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

void Table::pooling() {
  const std::string image = "x: $T[2,5,9,12]; y = $X";
  add_with_specials(floats, image, {"max_pool2d(x, 3, stride=2, padding=1)"});
  add(floats, image, {"avg_pool2d(x, [3,2], stride=2, padding=1, ceil_mode=true)"});
  add({"f32", "f16"}, image,
      {"max_pool2d(x, 2)", "max_pool2d(x, [2,3], stride=[3,1], dilation=2, ceil_mode=true)",
       "avg_pool2d(x, 3, stride=1, padding=1, count_include_pad=false)", "avg_pool2d(x, [9,12])"});
  add_large({"f32"}, "x: f32$X; y = max_pool2d(x, 2, padding=1); z = avg_pool2d(x, 2)",
            {"[1,2,3,2500]", "[1,1100,4,4]"});
  add_large({"f32"}, "x: f32[1,3,20,21]; y = max_pool2d(x, 15, 5, 2); z = avg_pool2d(x, 20)");
}

void Table::attention() {
  const std::string heads = "q: $T[2,4,7,16]; k: $T[2,2,11,16]; v: $T[2,2,11,8]; ";
  add(floats, heads + "$X)",
      {"y = attention(q, k, v", "y = attention(q, k, v, causal=true, scale=0.5"});
  add({"f32", "bf16"}, heads + "$X)",
      {"m: bool[7,11]; y = attention(q, k, v, mask=m",
       "m: bool[2,1,7,1]; y = attention(q, k, v, m, causal=true",
       "m: $T[4,1,11]; y = attention(q, k, v, mask=m", "n: i64[2]; y = attention(q, k, v, length=n",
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
  add_large({"f32", "bf16"},
            "x: $T[1,70,2,24]; q = permute(x, [0,2,1,3]); m: f32[70,70]; y = attention(q, q, q$X)",
            {", causal=true", ", m, causal=true"});
}

// The ops of <kbay/nn.hpp>, which expand into others.
void Table::vision_and_audio() {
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

void Table::group_norms() {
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

void Table::pooling_gradients() {
  add_with_specials({"f32", "bf16"}, "x: $T[2,19,7,9]; $X",
                    {"d: $T[2,19,4,5]; y = max_pool2d_grad(d, x, 3, 2, 1)",
                     "d: $T[2,19,3,4]; y = max_pool2d_grad(d, x, 2, 3, 1, [1,3], true)",
                     "d: $T[2,19,4,5]; y = avg_pool2d_grad(d, x, [4,3], 2, 1, true, false)",
                     "d: $T[2,19,4,5]; y = avg_pool2d_grad(d, x, [4,3], 2, 1, true)"});
}

void Table::attention_in_networks() {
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

}  // namespace kbay::conform
