"""The sweep of cliffs.py: each op in graph text and in PyTorch, with its operands."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import functional as f

Shape = tuple[int, ...]
IMAGE, MATRIX, TALL = (8, 21, 64, 64), (512, 1024), (65536, 6)
FLOATS = ("f32", "bf16", "f64")


@dataclass(frozen=True)
class Operand:
    shape: Shape
    order: tuple[int, ...] = ()  # the axes from the outermost in memory, if not in their own order
    low: float | None = None  # the range of uniform values; by default they are normal
    high: float = 0
    is_index: bool = False
    is_constant: bool = False


@dataclass(frozen=True)
class Case:
    text: str  # an expression in x, and perhaps y, z and i
    function: Callable[..., Any]
    operands: dict[str, Operand]
    dtypes: tuple[str, ...] = FLOATS
    has_gradient: bool = field(default=True, kw_only=True)
    results: int = field(default=1, kw_only=True)  # of which the first is used


def layouts(shape: Shape) -> list[Operand]:
    other = (0, 2, 3, 1) if len(shape) == 4 else tuple(reversed(range(len(shape))))
    return [Operand(shape), Operand(shape, other)]


def indices(limit: int, *shape: int) -> Operand:
    return Operand(shape, low=0, high=limit, is_index=True)


def pointwise() -> Iterator[Case]:
    x, unit, positive = Operand(MATRIX), Operand(MATRIX, (), -0.9, 0.9), Operand(MATRIX, (), 1.1, 4)
    domains = {
        x: "abs exp expm1 erf sin cos tan atan sinh cosh tanh asinh sigmoid relu",
        unit: "asin acos atanh",
        positive: "log log1p sqrt rsqrt acosh",
    }
    for operand, names in domains.items():
        yield from (Case(f"{n}(x)", getattr(torch, n), {"x": operand}) for n in names.split())
    for name in ("gelu", "silu", "softplus", "leaky_relu"):
        yield Case(f"{name}(x)", getattr(f, name), {"x": x})
    yield Case("gelu_tanh(x)", lambda x: f.gelu(x, approximate="tanh"), {"x": x})
    yield Case("pow(x, 2)", lambda x: x**2, {"x": x})
    yield Case("clamp(x, -1, 1)", lambda x: x.clamp(-1, 1), {"x": x})
    yield Case("where(x > 0, x, y)", lambda x, y: torch.where(x > 0, x, y), {"x": x, "y": x})
    for name in ("pow", "atan2", "fmod", "remainder", "maximum", "minimum"):
        yield Case(f"{name}(x, y)", getattr(torch, name), {"x": positive, "y": positive})
    for name in ("floor", "ceil", "round", "trunc", "sign", "isfinite", "isnan"):
        yield Case(f"{name}(x)", getattr(torch, name), {"x": x}, has_gradient=False)
    whole = {"x": Operand(MATRIX, (), 1, 100), "y": Operand(MATRIX, (), 1, 7)}
    for name in "add mul remainder floor_divide bitwise_and bitwise_left_shift lt".split():  # noqa: SIM905
        call = getattr(torch, name)
        yield Case(f"{name}(x, y)", call, whole, ("i64", "i32", "u8"), has_gradient=False)
    for a in (*layouts(IMAGE), Operand(TALL)):
        others = [*layouts(a.shape)]
        others += [Operand((a.shape[1], *[1] * (len(a.shape) - 2))), Operand((*a.shape[:-1], 1))]
        yield from (Case("x * y", torch.mul, {"x": a, "y": b}, ("f32", "bf16")) for b in others)
    for name, dtype in {"f16": torch.float16, "i32": torch.int32, "bool": torch.bool}.items():
        yield Case(f"cast(x, {name})", lambda x, to=dtype: x.to(to), {"x": x}, has_gradient=False)


def along_axes() -> Iterator[Case]:
    with_gradient: dict[str, Callable[..., Any]] = {
        "sum": torch.sum,
        "mean": torch.mean,
        "max": torch.amax,
        "prod": torch.prod,
        "var": torch.var,
        "logsumexp": torch.logsumexp,
        "softmax": torch.softmax,
        "log_softmax": torch.log_softmax,
        "cumsum": torch.cumsum,
        "flip": lambda x, axis: x.flip(axis),
    }
    places = [(Operand(MATRIX), 0), (Operand(MATRIX), 1), (Operand(TALL), 0), (Operand(TALL), 1)]
    for x, axis in [*places, *((image, 1) for image in layouts(IMAGE))]:
        dtypes = FLOATS if x.shape == MATRIX else ("f32",)
        for name, call in with_gradient.items():
            operand = Operand(x.shape, x.order, 0.99, 1.01) if name == "prod" else x
            text = f"{name}(x, axis={axis})"
            yield Case(text, lambda x, f=call, a=axis: f(x, a), {"x": operand}, dtypes)
        others: dict[str, Callable[..., Any]] = {
            f"argmax(x, axis={axis})": lambda x, a=axis: x.argmax(a),
            f"argsort(x, axis={axis})": lambda x, a=axis: x.argsort(dim=a, stable=True),
            f"argsort(x, axis={axis}, descending=true, count=3)": lambda x, a=axis: x.topk(3, a)[1],
            f"any(x > 2, axis={axis})": lambda x, a=axis: (x > 2).any(a),
        }
        yield from (
            Case(*other, {"x": x}, ("f32",), has_gradient=False) for other in others.items()
        )
        size = x.shape[axis]
        cuts: dict[str, Callable[..., Any]] = {
            f"copy(slice(x, axis={axis}, step=2))": lambda x, a=axis: x[
                (*[slice(None)] * a, slice(None, None, 2))
            ].clone(),
            f"concat(x, x, axis={axis})": lambda x, a=axis: torch.cat([x, x], a),
        }
        yield from (Case(*cut, {"x": x}, ("f32", "bf16")) for cut in cuts.items())
        half = tuple(size // 2 if i == axis else n for i, n in enumerate(x.shape))
        picks = indices(size, size // 2)
        select = f"index_select(x, i, axis={axis})"
        yield Case(select, lambda x, i, a=axis: x.index_select(a, i), {"x": x, "i": picks}, dtypes)
        operands = {"x": x, "i": picks, "y": Operand(half, x.order)}
        add = f"index_add(x, i, y, axis={axis})"
        yield Case(add, lambda x, i, y, a=axis: x.index_add(a, i, y), operands, ("f32",))
        operands = {"x": x, "i": indices(size, *half)}
        gather = f"gather(x, i, axis={axis})"
        yield Case(gather, lambda x, i, a=axis: x.gather(a, i), operands, ("f32",))
    scalars = {"x": Operand((1000,)), "i": indices(1000, 500000)}
    yield Case("index_select(x, i)", lambda x, i: x.index_select(0, i), scalars)
    operands = scalars | {"y": Operand((500000,))}
    yield Case("index_add(x, i, y)", lambda x, i, y: x.index_add(0, i, y), operands)


def rows() -> Iterator[Case]:
    for shape in (MATRIX, (16384, 32), (8, 65536)):
        operands = {"x": Operand(shape), "y": Operand(shape[1:])}
        yield Case("layer_norm(x, y)", lambda x, y: f.layer_norm(x, y.shape, y), operands)
        yield Case("rms_norm(x, y, 1e-5)", lambda x, y: f.rms_norm(x, y.shape, y, 1e-5), operands)
    for x in (Operand(MATRIX), Operand(TALL), *layouts(IMAGE)):
        operands = {"x": x, "i": indices(x.shape[1], x.shape[0], *x.shape[2:])}
        yield Case("cross_entropy(x, i)", f.cross_entropy, operands)
    operands = {"x": Operand((30000, 256)), "i": indices(30000, 8, 256)}
    yield Case("embedding(x, i)", lambda x, i: f.embedding(i, x), operands)
    for sizes_of_heads in ((2, 8, 256, 64), (64, 4, 16, 32)):
        heads = dict.fromkeys("xyz", Operand(sizes_of_heads))
        attend = f.scaled_dot_product_attention
        yield Case("attention(x, y, z)", lambda x, y, z, call=attend: call(x, y, z), heads)
    sizes = [(256, 256, 256), (1, 1024, 1024), (2048, 512, 1), (4, 65536, 4), (1024, 4, 512)]
    for m, k, n in sizes:
        for a, b in itertools.product(layouts((m, k)), layouts((k, n))):
            yield Case("x @ y", torch.matmul, {"x": a, "y": b}, ("f32", "f64"))
    yield Case("x @ y", torch.matmul, dict.fromkeys("xy", Operand((4096, 8, 8))), ("f32",))
    yield Case("tril(x)", torch.tril, {"x": Operand(MATRIX)})


def images() -> Iterator[Case]:
    unary: dict[str, Callable[..., Any]] = {
        "max_pool2d(x, 3, 2, 1)": lambda x: f.max_pool2d(x, 3, 2, 1),
        "max_pool2d(x, 2)": lambda x: f.max_pool2d(x, 2),
        "avg_pool2d(x, 3, 1, 1)": lambda x: f.avg_pool2d(x, 3, 1, 1),
        "avg_pool2d(x, 2)": lambda x: f.avg_pool2d(x, 2),
        "group_norm(x, 8)": lambda x: f.group_norm(x, 8),
        "instance_norm(x)": f.instance_norm,
        "pad(x, [0,0,2,2], [0,0,2,2])": lambda x: f.pad(x, [2] * 4),
        "pad(x, [0,0,2,2], [0,0,2,2], mode='reflect')": lambda x: f.pad(x, [2] * 4, "reflect"),
        "interpolate(x, scale_factor=2)": lambda x: f.interpolate(x, scale_factor=2),
        "interpolate(x, [80,80], mode='linear')": lambda x: f.interpolate(x, 80, mode="bilinear"),
    }
    for x in layouts((4, 64, 56, 56)):
        yield from (Case(*entry, {"x": x}, ("f32", "bf16")) for entry in unary.items())
        for size, stride, groups in ((1, 1, 1), (3, 1, 1), (3, 2, 1), (3, 1, 64), (3, 1, 4)):
            operands = {"x": x, "y": Operand((64, 64 // groups, size, size), x.order)}
            options = (stride, size // 2, 1, groups)
            text = f"conv2d(x, y, {', '.join(map(str, options))})"
            yield Case(text, lambda x, y, o=options: f.conv2d(x, y, None, *o), operands, ("f32",))
        operands = {"x": x, "y": Operand((64, 32, 2, 2))}
        text = "conv_transpose(x, y, 2)"
        yield Case(text, lambda x, y: f.conv_transpose2d(x, y, None, 2), operands, ("f32",))
    operands = {"x": Operand((2, 64, 4000)), "y": Operand((64, 64, 5))}
    yield Case("conv(x, y)", f.conv1d, operands, ("f32",))
    operands = {"x": Operand((1, 16, 16, 32, 32)), "y": Operand((16, 16, 3, 3, 3))}
    yield Case("conv(x, y)", f.conv3d, operands, ("f32",))
    operands = {"x": Operand((2, 16, 64, 64)), "y": Operand((2, 64, 64, 2), (), -1, 1)}
    sample = f.grid_sample
    yield Case("grid_sample(x, y)", lambda x, y: sample(x, y, align_corners=False), operands)


def recurrent(cell: Callable[..., Any], states: int) -> Callable[..., Any]:
    def run(x: torch.Tensor, *weights: torch.Tensor) -> object:
        start = x.new_zeros(1, x.shape[1], weights[1].shape[1])
        state = start if states == 1 else (start, start)
        return cell(x, state, weights, False, 1, 0.0, weights[0].requires_grad, False, False)[0]

    return run


def composites() -> Iterator[Case]:
    x, f32 = Operand(MATRIX), ("f32",)
    for name, cell, gates, states in (
        ("rnn", torch.rnn_tanh, 1, 1),
        ("gru", torch.gru, 3, 1),
        ("lstm", torch.lstm, 4, 2),
    ):
        for batch in (1, 16):
            weights = dict.fromkeys("yz", Operand((gates * 128, 128), (), -0.1, 0.1))
            operands = {"x": Operand((32, batch, 128))} | weights
            yield Case(
                f"{name}(x, y, z)", recurrent(cell, states), operands, f32, results=1 + states
            )
    for length in (64, 400, 4096):
        yield Case(
            "dft(x)",
            lambda x: torch.view_as_real(torch.fft.fft(torch.view_as_complex(x))),
            {"x": Operand((65536 // length, length, 2))},
            f32,
        )
    yield Case(
        "stft(x, 400, 160)",
        lambda x: torch.view_as_real(
            torch.stft(
                x[..., 0], 400, 160, window=x.new_ones(400), center=False, return_complex=True
            ).mT
        ),
        {"x": Operand((1, 48000, 1))},
        f32,
    )
    heads = dict.fromkeys("xy", Operand((4, 128, 8, 64)))
    equation = "bqhd,bkhd->bhqk"
    yield Case(
        f"einsum(x, y, equation='{equation}')",
        lambda x, y: torch.einsum(equation, x, y),
        heads,
        f32,
    )
    operands = {"x": Operand((4, 8, 256, 64))} | dict.fromkeys("yz", Operand((256, 32)))
    yield Case(
        "rotary(x, y, z)",
        lambda x, y, z: torch.cat(
            [x[..., :32] * y - x[..., 32:] * z, x[..., 32:] * y + x[..., :32] * z], -1
        ),
        operands,
    )
    statistics = dict.fromkeys("yz", Operand(IMAGE[1:2], (), 0.5, 2))
    for image in layouts(IMAGE):
        yield Case(
            "batch_norm(x, y, z)", f.batch_norm, {"x": image} | statistics, has_gradient=False
        )
    yield Case("mse_loss(x, y)", f.mse_loss, {"x": x, "y": x}, ("f32", "f64"))
    yield Case("sort(x)", lambda x: x.sort(stable=True)[0], {"x": x}, f32, results=2)
    yield Case("topk(x, 8)", lambda x: x.topk(8)[0], {"x": x}, f32, results=2)
    yield Case("copy(unfold(x, 1, 8, 4))", lambda x: x.unfold(1, 8, 4).contiguous(), {"x": x}, f32)
    yield Case("copy(transpose(x))", lambda x: x.T.contiguous(), {"x": x})
    operands = {"x": x, "i": indices(512, 256, 1024), "y": Operand((256, 1024))}
    for axis, name in itertools.product((0, 1), ("scatter", "scatter_add")):
        yield Case(
            f"{name}(x, i, y, axis={axis})",
            lambda x, i, y, n=name, a=axis: getattr(x, n)(a, i, y),
            operands,
            f32,
        )
    operands = {"x": x, "i": indices(512, 256), "y": Operand((256, 1024))}
    yield Case("index_copy(x, i, y)", lambda x, i, y: x.index_copy(0, i, y), operands, f32)
    operands = {"x": Operand((128, 128, 32)), "i": indices(128, 8192, 2)}
    yield Case("gather_nd(x, i)", lambda x, i: x[i[:, 0], i[:, 1]], operands, f32)
    yield Case(
        "scatter_nd(x, i, y, reduce='add')",
        lambda x, i, y: x.index_put((i[:, 0], i[:, 1]), y, True),
        operands | {"y": Operand((8192, 32))},
        f32,
    )
    yield Case(
        "quantize(x, 0.05, 3, dtype=i8)",
        lambda x: (x / 0.05).round().add(3).clamp(-128, 127).to(torch.int8),
        {"x": x},
        f32,
        has_gradient=False,
    )


CASES = [*pointwise(), *along_axes(), *rows(), *images(), *composites()]


def group_norm_and_silu() -> Case:
    rows = "reshape(x, [2,32,-1])"
    deviations = f"({rows} - mean({rows}, 2, true))"
    unit = f"{deviations} / sqrt(mean(pow({deviations}, 2), 2, true) + 1e-5)"
    text = f"silu(reshape({unit}, [2,320,64,64]) * reshape(y, [-1,1,1]) + reshape(z, [-1,1,1]))"
    operands = {"x": Operand((2, 320, 64, 64)), "y": Operand((320,)), "z": Operand((320,))}
    return Case(text, lambda x, y, z: f.silu(f.group_norm(x, 32, y, z)), operands, ("f32",))


def convolution(shape: Shape, groups: int, dtype: str) -> Case:
    """A 3x3 filter with a bias and ReLU6, channels last."""
    last = (0, 2, 3, 1)
    operands = {
        "x": Operand(shape, last),
        "y": Operand((shape[1], shape[1] // groups, 3, 3), last, is_constant=True),
        "z": Operand((shape[1],)),
    }
    text = f"clamp(conv2d(x, y, 1, 1, 1, {groups}) + reshape(z, [-1,1,1]), 0, 6)"
    return Case(
        text, lambda x, y, z: f.conv2d(x, y, z, 1, 1, 1, groups).clamp_(0, 6), operands, (dtype,)
    )


def attention(shape: Shape, causal: bool) -> Case:
    return Case(
        f"attention(x, y, z, causal={str(causal).lower()})",
        lambda x, y, z: f.scaled_dot_product_attention(x, y, z, is_causal=causal),
        dict.fromkeys("xyz", Operand(shape)),
        ("bf16",),
    )


# Layers with targets of their own, by title.
LAYERS = {
    "Depthwise 3x3 with ReLU6, 8x144x56x56": (convolution((8, 144, 56, 56), 144, "f32"), 1.3),
    "Group norm and SiLU written out, 2x320x64x64": (group_norm_and_silu(), 1.5),
    "bf16 attention, 1x12x1024x64, causal": (attention((1, 12, 1024, 64), True), 1.2),
    "bf16 attention, 1x8x2048x128": (attention((1, 8, 2048, 128), False), 1.2),
    "bf16 3x3 convolution with ReLU6, 8x128x28x28": (convolution((8, 128, 28, 28), 1, "bf16"), 1.0),
    "bf16 matmul 1024": (
        Case("x @ y", torch.matmul, dict.fromkeys("xy", Operand((1024, 1024))), ("bf16",)),
        1.0,
    ),
}
