"""Compares the reference backend's ops with PyTorch's ops of the same names."""

import numpy as np
import pytest
import torch
from torch.nn import functional as f
from torch.nn import grad

CONV = {"stride": (2, 1), "padding": (1, 2), "dilation": (2, 1), "groups": 2}
CONV_TEXT = "stride=[2,1], padding=[1,2], dilation=[2,1], groups=2"


def attention(q, k, mask, scale=None):
    return f.scaled_dot_product_attention(q, k, k * 2, mask, scale=scale, enable_gqa=True)


def rotated(x, angles):
    first, second = x.chunk(2, -1)
    turned = torch.complex(first, second) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1)


def cases():
    torch.manual_seed(0)
    shapes = {
        "x": (2, 6, 9, 8),
        "w": (4, 3, 3, 2),
        "dy": (2, 4, 4, 11),
        "c": (6,),
        "g": (9, 8),
        "k": (2, 2, 12, 8),
        "m": (6, 1, 12),
    }
    t = {name: torch.randn(shape, dtype=torch.float64) for name, shape in shapes.items()}
    x, w, dy, c, g, k, m = t.values()
    i = t["i"] = torch.randint(6, (2, 9, 8))
    n = t["n"] = torch.tensor([5, 2])
    keys, queries = torch.arange(12), torch.arange(9)[:, None]
    lengths = n.reshape(2, 1, 1, 1)
    return t, {
        "softmax(x, axis=1)": x.softmax(1),
        "log_softmax(x)": x.log_softmax(-1),
        "layer_norm(x, g, g * g)": f.layer_norm(x, (9, 8), g, g * g),
        "rms_norm(x * 1e-8, g)": f.rms_norm(x * 1e-8, (9, 8), g),
        "batch_norm(x, c, abs(c), -c, c)": f.batch_norm(x, c, c.abs(), -c, c),
        "cross_entropy(x, i, ignore_index=2)": f.cross_entropy(x, i, ignore_index=2),
        "cross_entropy(x, i, reduce=false)": f.cross_entropy(x, i, reduction="none"),
        f"conv2d(x, w, {CONV_TEXT})": f.conv2d(x, w, **CONV),
        f"conv2d_input_grad(dy, w, [9,8], {CONV_TEXT})": grad.conv2d_input(x.shape, w, dy, **CONV),
        f"conv2d_weight_grad(x, dy, [3,2], {CONV_TEXT})": grad.conv2d_weight(
            x, w.shape, dy, **CONV
        ),
        "max_pool2d(x, [3,2], 2, 1, 2, true)": f.max_pool2d(x, (3, 2), 2, 1, 2, True),
        "max_pool2d(x, 2, 3, 1, ceil_mode=true)": f.max_pool2d(x, 2, 3, 1, ceil_mode=True),
        "avg_pool2d(x, 3, 2, 1, true)": f.avg_pool2d(x, 3, 2, 1, True),
        "avg_pool2d(x, [4,3], 2, 1, true, false)": f.avg_pool2d(x, (4, 3), 2, 1, True, False),
        "attention(x, k, k * 2, m, scale=0.3)": attention(x, k, m, 0.3),
        "attention(x, k, k * 2, mask=m > 0)": attention(x, k, m > 0),
        "attention(x, k, k * 2, causal=true)": attention(x, k, keys <= queries + 3),
        "attention(x, k, k * 2, length=n)": attention(x, k, keys < lengths),
        "attention(x, k, k * 2, length=n, causal=true)": attention(
            x, k, keys <= queries + lengths - 9
        ),
        "embedding(g, i)": f.embedding(i, g),
        "index_select(x, n, axis=2)": x.index_select(2, n),
        "index_copy(g, n, slice(g, 1, 6), axis=1)": g.index_copy(1, n, g[:, 6:]),
        "unfold(x, 2, 4, 3)": x.unfold(2, 4, 3),
        "softplus(x * 9, 2, 5) + leaky_relu(x, 0.2)": f.softplus(x * 9, 2, 5)
        + f.leaky_relu(x, 0.2),
        "group_norm(x, 3, c, -c)": f.group_norm(x, 3, c, -c),
        "gather(x, unsqueeze(i, 0), axis=1)": x.gather(1, i[None]),
        "scatter(x, argsort(x, count=3), x * 2, axis=3)": x.scatter(3, x.argsort()[..., :3], x * 2),
        "scatter_add(x, unsqueeze(i, 1), x, axis=1)": x.scatter_add(1, i[:, None], x),
        "argsort(i, 1, true)": i.argsort(stable=True, dim=1, descending=True),
        "argmax(i, axis=2, keepdim=true)": i.argmax(2, keepdim=True),
        "trunc_divide(i - 3, -2)": torch.div(i - 3, -2, rounding_mode="trunc"),
        "arange(9, -3, -4) * squeeze(ones([1,3,1]), 0)": torch.arange(9, -3, -4) * torch.ones(3, 1),
        "rotary(x, cos(slice(g, 1, 4)), sin(slice(g, 1, 4)))": rotated(x, g[:, 4:]),
    }


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_max_and_min_gradients_match_pytorch_with_nan_and_inf(program, backend):
    random = np.random.default_rng(0)
    pool = np.float32([np.nan, np.inf, -np.inf, -np.inf, -np.inf, 0, 1, 1, 2])
    x = torch.tensor(random.choice(pool, (2, 9, 5, 4)), requires_grad=True)
    np.save("x.npy", x.detach())
    with torch.enable_grad():
        table = {
            "max(x)": x.max(),
            "min(x)": x.min(),
            "max_pool2d(x, 2)": f.max_pool2d(x, 2),
            "max_pool2d(x, 3, 2, 1, ceil_mode=true)": f.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        }
        for call, result in table.items():
            text = f"g = grad(sum({call}), x)"
            program("kbay", "run", "--backend", backend, text, "x.npy", "-o", "g.npy")
            assert np.load("g.npy") == pytest.approx(
                torch.autograd.grad(result.sum(), x)[0].numpy()
            ), call


def test_the_reference_backend_agrees_with_pytorch(program):
    inputs, table = cases()
    np.savez("inputs.npz", **inputs)
    text = "\n".join(f"y{index} = {call}" for index, call in enumerate(table))
    program("kbay", "run", "--backend", "reference", text, "inputs.npz", "-o", "y.npz")
    results = np.load("y.npz")
    for index, (call, exact) in enumerate(table.items()):
        assert results[f"y{index}"] == pytest.approx(exact.numpy(), rel=1e-11, abs=1e-12), call
