"""NumPy as a second opinion on what each op means, independent of the oracle."""

import math

import numpy as np
import pytest

erf = np.vectorize(math.erf)

OPS = {
    "x @ w + b": lambda x, w, b: x @ w + b,
    "transpose(w) @ transpose(x)": lambda x, w, b: w.T @ x.swapaxes(1, 2),
    "gelu(x)": lambda x, w, b: 0.5 * x * (1 + erf(x / 2**0.5)),
    "gelu_tanh(x)": lambda x, w, b: (
        0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))
    ),
    "silu(x) - sigmoid(x)": lambda x, w, b: (x - 1) / (1 + np.exp(-x)),
    "relu(x) + tanh(x) * erf(x)": lambda x, w, b: np.maximum(x, 0) + np.tanh(x) * erf(x),
    "log(abs(x)) + rsqrt(exp(x))": lambda x, w, b: np.log(abs(x)) + np.exp(x) ** -0.5,
    "pow(abs(w), b)": lambda x, w, b: abs(w) ** b,
    "where(w >= b, minimum(w, 1), maximum(b, 0))": lambda x, w, b: np.where(
        w >= b, np.minimum(w, 1), np.maximum(b, 0)
    ),
    "cast(x * 3, i32)": lambda x, w, b: np.trunc(x * 3),
    "sum(x, axes=[0,2], keepdims=true)": lambda x, w, b: x.sum((0, 2), keepdims=True),
    "mean(x, axes=[-2])": lambda x, w, b: x.mean(-2),
    "max(x) - min(x, axes=[0])": lambda x, w, b: x.max() - x.min(0),
    "all(x > -1.5, axes=[1]) != any(x > 1.5, axes=[1])": lambda x, w, b: (
        (x > -1.5).all(1) != (x > 1.5).any(1)
    ),
    "permute(x, axes=[2,0,1])": lambda x, w, b: x.transpose(2, 0, 1),
    "reshape(transpose(x), shape=[6,-1])": lambda x, w, b: x.swapaxes(1, 2).reshape(6, -1),
    "reshape(transpose(x), shape=[3,2,3,2,2])": lambda x, w, b: x.swapaxes(1, 2).reshape(
        3, 2, 3, 2, 2
    ),
    "reshape(slice(x, axis=2, step=2), shape=[9,4])": lambda x, w, b: x[..., ::2].reshape(9, 4),
    "reshape(slice(x, axis=2, stop=4), shape=[6,8])": lambda x, w, b: x[..., :4].reshape(6, 8),
    "reshape(broadcast(b, shape=[4,5]), shape=[2,10])": lambda x, w, b: np.tile(b, (2, 2)),
    "slice(x, axis=-1, start=-5, stop=99, step=3)": lambda x, w, b: x[..., -5:99:3],
    "concat(x, x @ w, axis=-1)": lambda x, w, b: np.concatenate([x, x @ w], -1),
    "pad(w, before=[1,0], after=[0,2])": lambda x, w, b: np.pad(w, [(1, 0), (0, 2)]),
}


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-12), ("f4", 1e-5)])
def test_ops_agree_with_numpy(kbay, backend, dtype, tolerance):
    random = np.random.default_rng(0)
    shapes = {"x": (3, 4, 6), "w": (6, 5), "b": (5,)}
    inputs = {name: random.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
    np.savez("in.npz", **inputs)
    graph = "\n".join(f"y{i} = {text}" for i, text in enumerate(OPS))
    kbay("run", graph, "in.npz", "-o", "out.npz", "--backend", backend)

    outputs = np.load("out.npz")
    for i, (text, formula) in enumerate(OPS.items()):
        expected = formula(*(array.astype("f8") for array in inputs.values()))
        assert outputs[f"y{i}"].shape == expected.shape, text
        np.testing.assert_allclose(outputs[f"y{i}"], expected, tolerance, tolerance, err_msg=text)
