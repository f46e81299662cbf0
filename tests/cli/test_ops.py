"""Compares ops with NumPy, as a check that is independent of the reference backend."""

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

SAME_NAMES = "sin cos tan sinh cosh expm1 floor ceil trunc round sign isnan isinf".split()  # noqa: SIM905
OPS |= {
    f"{name}(x * 3)": lambda x, w, b, name=name: getattr(np, name)(x * 3) for name in SAME_NAMES
}
OPS |= {
    "asin(x / 4) + acos(x / 5) * atanh(x / 6)": lambda x, w, b: (
        np.arcsin(x / 4) + np.arccos(x / 5) * np.arctanh(x / 6)
    ),
    "atan(x) + asinh(x) * acosh(x + 9)": lambda x, w, b: (
        np.arctan(x) + np.arcsinh(x) * np.arccosh(x + 9)
    ),
    "atan2(w, b) + log1p(abs(w))": lambda x, w, b: np.arctan2(w, b) + np.log1p(abs(w)),
    "clamp(w, -0.5, b)": lambda x, w, b: np.clip(w, -0.5, b),
    "fmod(w, b) + 9 * remainder(w, b)": lambda x, w, b: np.fmod(w, b) + 9 * (w % b),
    "floor_divide(w, b)": lambda x, w, b: w // b,
    "argmax(x, axis=1)": lambda x, w, b: x.argmax(1),
    "argmin(x)": lambda x, w, b: x.argmin(),
    "prod(x, axis=[1,2], keepdim=true)": lambda x, w, b: x.prod((1, 2), keepdims=True),
    "var(x, axis=0) + logsumexp(x, axis=0)": lambda x, w, b: (
        x.var(0, ddof=1) + np.log(np.exp(x).sum(0))
    ),
    "cumsum(flip(x, [0,2]), axis=-2)": lambda x, w, b: x[::-1, :, ::-1].cumsum(-2),
    "argsort(x, axis=1)": lambda x, w, b: x.argsort(1),
    "gather(x, argsort(x), axis=2)": lambda x, w, b: np.sort(x),
    "tril(x, 1) - 2 * triu(x, -1)": lambda x, w, b: np.tril(x, 1) - 2 * np.triu(x, -1),
    "arange(1, 2, 0.125) + full([2,1], 3) + zeros([1])": lambda x, w, b: (
        np.arange(1, 2, 0.125) + np.full((2, 1), 3)
    ),
    "x @ (w @ b)": lambda x, w, b: x @ (w @ b),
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


@pytest.mark.parametrize("dtype", ["i8", "u8", "i32", "i64"])
def test_integer_ops_agree_with_numpy(kbay, dtype):
    kind = np.dtype(f"{dtype[0]}{int(dtype[1:]) // 8}")
    limits = np.iinfo(kind)
    numbers = [
        n for n in (limits.min, -7, -2, -1, 0, 1, 2, 7, 9, 33, 64, limits.max) if n >= limits.min
    ]
    a, b = np.array(numbers, kind)[:, None], np.array(numbers, kind)
    np.savez("in.npz", a=a, b=b)
    with np.errstate(all="ignore"):
        table = {
            "floor_divide(a, b)": a // b,
            "remainder(a, b)": a % b,
            "fmod(a, b)": np.fmod(a, b),
            "bitwise_xor(bitwise_and(a, b), bitwise_not(a))": (a & b) ^ ~a,
            "bitwise_or(a, b)": a | b,
            "bitwise_left_shift(a, b)": a << b,
            "bitwise_right_shift(a, b)": a >> b,
            "abs(a) * sign(b)": abs(a) * np.sign(b),
            "logical_or(logical_xor(a, b), logical_not(a))": np.logical_xor(a, b) | (a == 0),
        }
    lines = [f"a: {dtype}[N,1]; b: {dtype}[N]", *(f"y{i} = {text}" for i, text in enumerate(table))]
    kbay("run", "\n".join(lines), "in.npz", "-o", "out.npz", "--backend", "cpu", "--check")
    for i, (text, expected) in enumerate(table.items()):
        np.testing.assert_array_equal(np.load("out.npz")[f"y{i}"], expected, text, strict=True)


def test_a_tensor_may_have_the_name_of_a_builtin_function(kbay):
    np.savez("in.npz", sin=np.float32([1]), i8=np.float32([2]))
    kbay("run", "cos = sin + i8; floor = sin(cos) * 0 + cos", "in.npz", "-o", "out.npy")
    assert np.load("out.npy").tolist() == [3]
