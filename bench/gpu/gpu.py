"""Kernelbay beside PyTorch on a GPU. docs/performance.md describes the method."""

from __future__ import annotations

import argparse
import re
import sys
import traceback
from collections.abc import Callable
from functools import partial, reduce

import gpu_networks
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


def rows() -> dict[str, Callable[[Bench], str]]:
    """The benchmarks by title. Those that wait for torch.compile come last."""
    table: dict[str, Callable[[Bench], str]] = {}
    for size in (1024, 2048, 4096, 8192):
        table[f"bf16 matmul {size}"] = partial(matmul, size)
    for dtype in (torch.float32, torch.bfloat16):
        table[f"{NAMES[dtype]} gelu_tanh(x * w + b), 256M"] = partial(affine_gelu, dtype)
    for dtype in (torch.float32, torch.float16):
        table[f"{NAMES[dtype]} unscale, 100 tensors, 200M"] = partial(unscale, dtype)
    for source, target in ((torch.float32, torch.bfloat16), (torch.bfloat16, torch.float32)):
        table[f"cast {NAMES[source]} to {NAMES[target]}, 256M"] = partial(cast, source, target)
    table["20 bf16 matmuls of 64 in a chain"] = chain
    for sizes in ((8192, 768, 3072), (4096, 4096, 16384)):
        table["bf16 linear + bias + GELU, " + "x".join(map(str, sizes))] = partial(linear, sizes)
    return table


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression that picks rows")
    parser.add_argument("--networks", action="store_true", help="time those, and not single ops")
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    on_gpu = options.backend == "cuda"
    bench = Bench(options.backend, options.rounds, shrink=1 if on_gpu else 16)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    # Make PyTorch accumulate in f32, as Kernelbay does.
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    if on_gpu:
        torch.cuda.set_stream(torch.cuda.Stream())
    place = torch.cuda.get_device_name() if on_gpu else "the CPU, with shrunken sizes, as a trial"
    print(f"PyTorch {torch.__version__} on {place}\n")
    print("| Work | Kernelbay | Rate | Speed | Target | Engines |\n|---|---|---|---|---|---|")
    failed = False
    for title, measure in (gpu_networks.ROWS if options.networks else rows()).items():
        if not re.search(options.only, title):
            continue
        try:
            print(f"| {title} | {measure(bench)} |", flush=True)
        except RuntimeError:
            print(f"| {title} | failed |", flush=True)
            traceback.print_exc()
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
