"""Benchmarks single ops and short chains against PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from itertools import product

import torch
from gpu_timing import NAMES, Bench, Call, require_close


def gelu(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.gelu(x, approximate="tanh")


def matmul(size: int, bench: Bench) -> str:
    size //= bench.shrink
    a, b, ours_out, theirs_out = (bench.noise(torch.bfloat16, size, size) for _ in range(4))
    with bench.ours("y = x0 @ x1", [a, b], [ours_out]) as ours:
        require_close(ours_out, a.float() @ b.float())
        calls: dict[str, Call] = {"ours": ours, "PyTorch": partial(torch.mm, a, b, out=theirs_out)}
        return bench.row(calls, 2 * size**3, "TFLOP/s", 0.98)


def linear(sizes: tuple[int, int, int], bench: Bench) -> str:
    m, k, n = (size // bench.shrink for size in sizes)
    x, w = bench.noise(torch.bfloat16, m, k), bench.noise(torch.bfloat16, n, k, scale=k**-0.5)
    b, y = bench.noise(torch.bfloat16, n), bench.noise(torch.bfloat16, m, n)

    def layer(*operands: torch.Tensor) -> torch.Tensor:
        return gelu(torch.nn.functional.linear(*operands))

    with bench.ours("y = gelu_tanh(x0 @ transpose(x1) + x2)", [x, w, b], [y]) as ours:
        require_close(y, layer(x.float(), w.float(), b.float()))
        compiled = partial(torch.compile(layer, dynamic=False), x, w, b)
        calls: dict[str, Call] = {
            "ours": ours,
            "eager": partial(layer, x, w, b),
            "torch.compile": compiled,
        }
        return bench.row(calls, 2 * m * k * n, "TFLOP/s", 1.0)


def affine_gelu(dtype: torch.dtype, bench: Bench) -> str:
    x, y = (bench.noise(dtype, 65536 // bench.shrink**2, 4096) for _ in range(2))
    w, b = (bench.noise(dtype, 4096) for _ in range(2))
    with bench.ours("y = gelu_tanh(x0 * x1 + x2)", [x, w, b], [y]) as ours:
        require_close(y, gelu(x.float() * w.float() + b.float()))
        return bench.beside_copy(ours, [x, y])


def cast(source: torch.dtype, target: torch.dtype, bench: Bench) -> str:
    x, y = (bench.noise(dtype, 2**28 // bench.shrink**2) for dtype in (source, target))
    with bench.ours(f"y = cast(x0, {NAMES[target]})", [x], [y]) as ours:
        require_close(y, x.float())
        return bench.beside_copy(ours, [x, y])


def unscale(dtype: torch.dtype, bench: Bench) -> str:
    """Unscales 100 gradients whose sizes alternate like those of weights and biases."""
    counts = [(2**22 if i % 2 else 2**11) // bench.shrink**2 for i in range(100)]
    scaled, results = ([bench.noise(dtype, count) for count in counts] for _ in range(2))
    finite = torch.zeros((), dtype=torch.bool, device=bench.backend)
    names = ", ".join(f"x{i}" for i in range(len(counts)))
    statement = f"{names.replace('x', 'y')}, finite = unscale({names}, 8)"
    with bench.ours(statement, scaled, [*results, finite]) as ours:
        require_close(torch.cat(results) * finite, torch.cat(scaled).float() / 8)
        return bench.beside_copy(ours, scaled + results)


def chain(bench: Bench) -> str:
    size, length = 64, 20
    x, y = (bench.noise(torch.bfloat16, size, size) for _ in range(2))
    factors = [x] + [bench.noise(torch.bfloat16, size, size, scale=1 / 8) for _ in range(length)]
    with bench.ours("y = " + " @ ".join(f"x{i}" for i in range(length + 1)), factors, [y]) as ours:
        require_close(y, reduce(torch.mm, (factor.float() for factor in factors)), length)
        calls: dict[str, Call] = {"ours": ours, "eager": partial(reduce, torch.mm, factors)}
        return bench.row(calls, length * 2 * size**3, "TFLOP/s", 3)


def beside_eager(
    statement: str,
    inputs: list[torch.Tensor],
    function: Callable[..., torch.Tensor],
    bench: Bench,
    flops: float = 0,
) -> str:
    """`function` is the statement in PyTorch. With no FLOPs, the rate is that of the bytes."""
    y = torch.empty_like(function(*inputs), memory_format=torch.contiguous_format)
    with bench.ours(statement, inputs, [y]) as ours:
        exact = function(*(x.float() if x.is_floating_point() else x for x in inputs))
        require_close(y, exact, roundings=2)
        calls: dict[str, Call] = {"ours": ours, "eager": partial(function, *inputs)}
        moved = sum(x.nbytes for x in [*inputs, y])
        return bench.row(calls, flops or moved, "TFLOP/s" if flops else "TB/s", 1.0)


def over_rows(op: str, length: int, bench: Bench) -> str:
    x = bench.noise(torch.bfloat16, 2**27 // length // bench.shrink**2, length)
    if op == "softmax":
        return beside_eager("y = softmax(x0)", [x], lambda x: x.softmax(-1), bench)
    return beside_eager(
        "y = layer_norm(x0, x1, x2)",
        [x, *(bench.noise(torch.bfloat16, length) for _ in range(2))],
        lambda x, w, b: torch.nn.functional.layer_norm(x, [length], w, b),
        bench,
    )


def transposition(dtype: torch.dtype, side: int, bench: Bench) -> str:
    x = bench.noise(dtype, side // bench.shrink, side // bench.shrink)
    return beside_eager("y = transpose(x0)", [x], lambda x: x.T.contiguous(), bench)


def attention(dtype: torch.dtype, tokens: int, key_heads: int, bench: Bench) -> str:
    tokens //= bench.shrink
    q, k, v = (bench.noise(dtype, 4, heads, tokens, 64) for heads in (12, key_heads, key_heads))
    theirs = partial(
        torch.nn.functional.scaled_dot_product_attention, is_causal=True, enable_gqa=key_heads < 12
    )
    statement = "y = attention(x0, x1, x2, causal=true)"
    return beside_eager(statement, [q, k, v], theirs, bench, flops=2 * q.numel() * tokens)


def index_add(bench: Bench) -> str:
    count = 2**19 // bench.shrink**2
    table, values = (bench.noise(torch.float32, rows, 64) for rows in (count // 8, count))
    ids = torch.randint(len(table), [count], device=bench.backend)
    statement = "y = index_add(x0, x1, x2)"
    return beside_eager(
        statement, [table, ids, values], lambda x, i, v: x.index_add(0, i, v), bench
    )


def update(bench: Bench) -> str:
    """One step of gradient descent on 60 tensors, in place."""
    counts = [(2**21 if i % 2 else 2**11) // bench.shrink**2 for i in range(60)]
    weights, gradients = ([bench.noise(torch.float32, n) for n in counts] for _ in range(2))
    theirs = partial(torch._foreach_add_, [w.clone() for w in weights], gradients, alpha=-0.01)
    expected = torch.cat(weights) - 3 * 0.01 * torch.cat(gradients)  # it runs three times at first
    statements = "\n".join(f"overwrite(x{i}, x{i} - 0.01 * x{i + 60})" for i in range(60))
    with bench.ours(statements, weights + gradients, []) as ours:
        require_close(torch.cat(weights), expected)
        return bench.row({"ours": ours, "eager": theirs}, 12 * sum(counts), "TB/s", 1.0)


def rows() -> dict[str, Callable[[Bench], str]]:
    """The benchmarks by title. Those that wait for torch.compile come last."""
    table: dict[str, Callable[[Bench], str]] = {}
    for size in (1024, 2048, 4095, 4096, 8192):
        table[f"bf16 matmul {size}"] = partial(matmul, size)
    for dtype in (torch.float32, torch.bfloat16):
        table[f"{NAMES[dtype]} gelu_tanh(x * w + b), 256M"] = partial(affine_gelu, dtype)
    for dtype in (torch.float32, torch.float16):
        table[f"{NAMES[dtype]} unscale, 100 tensors, 200M"] = partial(unscale, dtype)
    for source, target in ((torch.float32, torch.bfloat16), (torch.bfloat16, torch.float32)):
        table[f"cast {NAMES[source]} to {NAMES[target]}, 256M"] = partial(cast, source, target)
    for op, length in product(("softmax", "layer_norm"), (768, 4096, 50257)):
        table[f"bf16 {op}, rows of {length}, 128M"] = partial(over_rows, op, length)
    for dtype, side in ((torch.float32, 8192), (torch.bfloat16, 8191)):
        table[f"{NAMES[dtype]} transposition {side}"] = partial(transposition, dtype, side)
    for dtype, tokens, key_heads in (
        (torch.bfloat16, 1024, 12),
        (torch.bfloat16, 960, 4),
        (torch.float32, 1024, 12),
    ):
        title = f"{NAMES[dtype]} causal attention, 4x12x{tokens}x64, {key_heads} key heads"
        table[title] = partial(attention, dtype, tokens, key_heads)
    table["f32 index_add, 512K rows of 64"] = index_add
    table["f32 update of 60 tensors, 60M"] = update
    table["20 bf16 matmuls of 64 in a chain"] = chain
    for sizes in ((8192, 768, 3072), (4096, 4096, 16384)):
        table["bf16 linear + bias + GELU, " + "x".join(map(str, sizes))] = partial(linear, sizes)
    return table
