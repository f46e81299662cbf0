// The examples in the page's menu.

const GRAPHS = {
  "Linear and GELU": "# A layer, and its norm\nx: f16[256,768]\nw: const f16[768,768]\nb: const f16[768]\ng: const f16[768]\n\nh = gelu_tanh(x @ w + b)\ny = layer_norm(x + h, g)\n",
  "Matmul": "a: f32[512,512]\nb: f32[512,512]\n\ny = a @ b\n",
  "Softmax by hand": "x: f32[1024,1024]\n\ne = exp(x - max(x, axes=[1], keepdims=true))\ny = e / sum(e, axes=[1], keepdims=true)\n",
  "Attention": "q: bf16[1,12,256,64]\nk: bf16[1,12,256,64]\nv: bf16[1,12,256,64]\n\ny = attention(q, k, v, causal=true)\n",
  "Convolution": "x: f32[1,64,56,56]\nw: const f32[64,64,3,3]\nb: const f32[64,1,1]\n\ny = relu(conv2d(x, w, padding=1) + b)\n",
  "Transformer block": `x: f32[1,128,256]
g1: const f32[256]; g2: const f32[256]
wq: const f32[256,256]; wk: const f32[256,256]
wv: const f32[256,256]; wo: const f32[256,256]
w1: const f32[256,1024]; w2: const f32[1024,256]

n = layer_norm(x, g1)
q = permute(reshape(n @ wq, [1,128,4,64]), [0,2,1,3])
k = permute(reshape(n @ wk, [1,128,4,64]), [0,2,1,3])
v = permute(reshape(n @ wv, [1,128,4,64]), [0,2,1,3])
# A pass turns this into fused attention.
a = softmax(q @ transpose(k) / 8) @ v
h = x + reshape(permute(a, [0,2,1,3]), [1,128,256]) @ wo
y = h + gelu_tanh(layer_norm(h, g2) @ w1) @ w2
`,
  "A training step": "x: f32[256,256]\nw: f32[256,256]\n\nloss = mse_loss(gelu_tanh(x @ w / 16), x)\nw2 = overwrite(w, w - 0.01 * grad(loss, w))\nreturn loss\n",
};

// By name, the fields of the page that each example sets. `kernels` is null without --allow-kernels.
function examples(kernels) {
  const matmul = { graph: "x: f32[M,K]\nw: f32[K,N]\ny = x @ w\n", sizes: "M=256 K=512 N=512" };
  return new Map([
    ...Object.entries(GRAPHS).map(([name, graph]) => [name, { graph, sizes: "" }]),
    ...Object.entries(kernels ?? {}).map(([name, kernel], i) => {
      const language = kernel.includes("__global__") ? "cu" : "c";
      return [`Matmul kernel${language === "c" ? ` ${i + 1}:` : ""} ${name}`, { ...matmul, kernel, language }];
    }),
  ]);
}
