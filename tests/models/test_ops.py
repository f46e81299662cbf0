"""Compares the reference backend's ops with PyTorch's ops of the same names."""

import itertools
import re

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


def recurrent(kind, t, reverse=False):
    """PyTorch's layer with the weights of `t`, on sequences of the lengths `t["n"]`."""
    layer = kind(4, 3, dtype=torch.float64)
    rows = len(layer.bias_ih_l0)
    for parameter, name in zip(layer.parameters(), ("wi", "wh", "bi", "bh"), strict=True):
        parameter.copy_(t[name][:rows])
    if reverse:
        return layer(t["seq"].flip(0))[0].flip(0)
    packed = torch.nn.utils.rnn.pack_padded_sequence(t["seq"], t["n"])
    return torch.nn.utils.rnn.pad_packed_sequence(layer(packed)[0])[0]


def vision_and_audio_cases():
    torch.manual_seed(0)
    shapes = {
        "a": (2, 4, 21),
        "x": (2, 4, 9, 8),
        "v": (2, 4, 5, 6, 7),
        "w1": (4, 2, 3),
        "w2": (4, 2, 3, 2),
        "w3": (4, 2, 2, 3, 2),
        "c": (4,),
        "grid": (2, 5, 6, 2),
        "grid3": (2, 2, 3, 4, 3),
        "z": (2, 30, 2),
        "window": (12,),
        "seq": (5, 2, 4),
        "wi": (12, 4),
        "wh": (12, 3),
        "bi": (12,),
        "bh": (12,),
    }
    t = {name: torch.randn(shape, dtype=torch.float64) for name, shape in shapes.items()}
    a, x, v, w1, w2, w3, c, grid, grid3, z, window, *_ = t.values()
    i = t["i"] = torch.tensor([[1, 3], [0, 2], [1, 3]])
    t |= {"n": torch.tensor([5, 2]), "scale": torch.tensor(2**-7, dtype=torch.float64)}
    table = {
        "conv1d(a, w1, 2, 1, 3, 2)": f.conv1d(a, w1, None, 2, 1, 3, 2),
        "conv(a, w1, padding=[3,0], groups=2)": f.conv1d(f.pad(a, (3, 0)), w1, groups=2),
        "conv3d(v, w3, [1,2,1], [1,0,2], 2, 2)": f.conv3d(v, w3, None, (1, 2, 1), (1, 0, 2), 2, 2),
        "conv_transpose1d(a, w1, 3, 1, 2, 2, 2)": f.conv_transpose1d(a, w1, None, 3, 1, 2, 2, 2),
        "conv_transpose2d(x, w2, 2, [1,0])": f.conv_transpose2d(x, w2, None, 2, (1, 0)),
        "conv_transpose3d(v, w3, 2, 1)": f.conv_transpose3d(v, w3, None, 2, 1),
        "max_pool1d(a, 4, 3, 1, 2, true)": f.max_pool1d(a, 4, 3, 1, 2, True),
        "max_pool3d(v, [2,3,2], 2, 1)": f.max_pool3d(v, (2, 3, 2), 2, 1),
        "avg_pool1d(a, 4, 3, 2, ceil_mode=true)": f.avg_pool1d(a, 4, 3, 2, True),
        "avg_pool3d(v, 3, 2, 1, count_include_pad=false)": f.avg_pool3d(v, 3, 2, 1, False, False),
        "instance_norm(v, c, -c)": f.instance_norm(v, weight=c, bias=-c),
        "pad(a, [0,0,2], [0,0,1], value=7)": f.pad(a, (2, 1), value=7),
        "interpolate(x, scale_factor=1.7)": f.interpolate(x, scale_factor=1.7),
        "interpolate(v, [3,9,8], mode='trilinear')": f.interpolate(v, (3, 9, 8), mode="trilinear"),
        "grid_sample(v, grid3)": f.grid_sample(v, grid3, align_corners=False),
        "einsum(x, w2, equation='bchw,ckij->bkjh')": torch.einsum("bchw,ckij->bkjh", x, w2),
        "einsum(a, a, c, equation='...i,...j,k')": torch.einsum("...i,...j,k", a, a, c),
        "einsum(slice(x, 2, 1), equation='abii->ib')": torch.einsum("abii->ib", x[:, :, 1:]),
        "gather_nd(x, i)": x[*i.T],
        "scatter_nd(x, i, gather_nd(x, i), 'add')": x.index_put((*i.T,), x[*i.T], True),
        "dft(z)": torch.view_as_real(torch.fft.fft(torch.view_as_complex(z))),
        "dft(z, size=77, inverse=true)": torch.view_as_real(
            torch.fft.ifft(torch.view_as_complex(z), 77)
        ),
        "dft(unsqueeze(a, 3), onesided=true)": torch.view_as_real(torch.fft.rfft(a)),
        "stft(slice(z, 2, 1), 12, 5, window)": torch.view_as_real(
            torch.stft(z[..., 1], 12, 5, window=window, center=False, return_complex=True).mT
        ),
        "dequantize(quantize(a, scale, 3, i8), scale, 3)": torch.fake_quantize_per_tensor_affine(
            a, 2**-7, 3, -128, 127
        ),
    }
    for mode in ("reflect", "replicate", "circular"):
        table[f"pad(x, [0,0,0,3], [0,0,4,1], mode='{mode}')"] = f.pad(x, (3, 1, 0, 4), mode)
    for mode in ("bilinear", "bicubic"):
        for key in ("align_corners", "antialias"):
            table[f"interpolate(x, [4,13], mode='{mode}', {key}=true)"] = f.interpolate(
                x, (4, 13), mode=mode, **{key: True}
            )
    for mode, outside, corners in itertools.product(
        ("nearest", "bilinear", "bicubic"), ("zeros", "border", "reflection"), (False, True)
    ):
        table[f"grid_sample(x, grid, '{mode}', '{outside}', {str(corners).lower()})"] = (
            f.grid_sample(x, grid, mode, outside, corners)
        )
    for kind, rows, rest in (("RNN", 3, "h"), ("GRU", 9, "h"), ("LSTM", 12, "h, c")):
        weights = ", ".join(f"slice({name}, 0, 0, {rows})" for name in ("wi", "wh", "bi", "bh"))
        for reverse, option in enumerate(("lengths=n", "reverse=true")):
            unused = re.sub(r"\w", rf"\g<0>_{kind}{reverse}", rest)
            table[f", {unused} = {kind.lower()}(seq, {weights}, {option})"] = recurrent(
                getattr(torch.nn, kind), t, reverse
            )
    return t, table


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


@pytest.mark.parametrize("make_cases", [cases, vision_and_audio_cases])
def test_the_reference_backend_agrees_with_pytorch(program, make_cases):
    inputs, table = make_cases()
    np.savez("inputs.npz", **inputs)
    # A call with several results brings the names of the others with it.
    text = "\n".join(
        f"y{index}{call}" if call.startswith(",") else f"y{index} = {call}"
        for index, call in enumerate(table)
    )
    program("kbay", "run", "--backend", "reference", text, "inputs.npz", "-o", "y.npz")
    results = np.load("y.npz")
    for index, (call, exact) in enumerate(table.items()):
        assert results[f"y{index}"] == pytest.approx(exact.numpy(), rel=1e-11, abs=1e-12), call
