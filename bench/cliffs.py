"""Times some layers beside PyTorch, and then sweeps the ops and their gradients for the slowest.

docs/performance.md describes the method.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from cliff_cases import CASES, LAYERS, Case, Operand
from figures import against, cpu_description, duration, print_head, print_row
from safetensors.torch import save_file

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i64": torch.int64,
    "i32": torch.int32,
    "u8": torch.uint8,
    "i8": torch.int8,
    "bool": torch.bool,
}
TARGET = 0.5
SHORTEST = 20e-6  # PyTorch's time, below which a case is left out
TURN = 0.01


@dataclass(frozen=True)
class Timing:
    title: str
    ours: float
    theirs: float

    @property
    def speed(self) -> float:
        return self.theirs / self.ours


def random_tensor(operand: Operand, dtype: str) -> torch.Tensor:
    order = operand.order or tuple(range(len(operand.shape)))
    values = torch.empty([operand.shape[axis] for axis in order], dtype=torch.float64)
    values = values.normal_() if operand.low is None else values.uniform_(operand.low, operand.high)
    stored = values.to(DTYPES["i64" if operand.is_index else dtype])
    return stored.permute(*np.argsort(order).tolist())


def declaration(name: str, tensor: torch.Tensor, case: Case) -> str:
    dtype = next(key for key, value in DTYPES.items() if value == tensor.dtype)
    const = "const " if name in case.operands and case.operands[name].is_constant else ""
    return f"{name}: {const}{dtype}{list(tensor.shape)} strides {list(tensor.stride())}"


def median_time(call: Callable[[], object]) -> float:
    call()
    times: list[float] = []
    while sum(times) < TURN or len(times) < 3:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def title_of(case: Case, dtype: str, gradient: bool) -> str:
    operands = [
        f"{list(operand.shape)}{' permuted' if operand.order else ''}".replace(", ", ",")
        for operand in case.operands.values()
    ]
    return f"`{case.text}`{' with its gradient' if gradient else ''}, {dtype} {', '.join(operands)}"


def measure(case: Case, dtype: str, gradient: bool, build: Path, rounds: int) -> Timing:
    file = build / "bench/cliff-inputs.safetensors"
    tensors = {name: random_tensor(operand, dtype) for name, operand in case.operands.items()}
    operands = list(tensors.values())
    sources = {name: x for name, x in tensors.items() if gradient and x.is_floating_point()}
    for source in sources.values():
        source.requires_grad_()
    result = case.function(*operands)
    lines = [f"r{''.join(f', unused{i}' for i in range(1, case.results))} = {case.text}"]
    if gradient:
        tensors["dr"] = torch.randn_like(result)
        names = ", ".join(f"d{name}" for name in sources)
        lines.append(f"{names} = grad(sum(r * dr), {', '.join(sources)})")

    def theirs() -> list[torch.Tensor]:
        y = case.function(*operands)
        return [
            y,
            *(torch.autograd.grad(y, list(sources.values()), tensors["dr"]) if gradient else ()),
        ]

    # Our results get the layouts of PyTorch's, unless those are broadcast.
    outputs = [
        name + ("" if 0 in x.stride() else f" strides {list(x.stride())}")
        for name, x in zip(["r", *(f"d{name}" for name in sources)], theirs(), strict=True)
    ]
    declarations = [declaration(*entry, case) for entry in tensors.items()]
    text = "\n".join([*declarations, *lines, f"return {', '.join(outputs)}"])
    save_file({name: x.detach().contiguous() for name, x in tensors.items()}, file)
    command = [build / "bin/kbay", "bench", text, file, "--backend", "cpu", "--json"]
    title = title_of(case, dtype, gradient)
    timings: list[Timing] = []
    # A case that is near the target or below it gets more rounds.
    while len(timings) < rounds or (len(timings) < 5 and timings[0].speed < 1.5 * TARGET):
        seconds = median_time(theirs)
        printed = subprocess.check_output([*map(str, command), "--seconds", str(TURN)])
        timings.append(Timing(title, json.loads(printed)["median_us"] / 1e6, seconds))
    file.unlink()
    return sorted(timings, key=lambda timing: timing.speed)[len(timings) // 2]


def report(title: str, timing: Timing, target: float) -> None:
    verdict = against(timing.speed, target, "PyTorch")
    print_row(title, duration(timing.ours), duration(timing.theirs), verdict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--only", default="", help="a regular expression that picks cases")
    parser.add_argument("--worst", type=int, default=20, help="how many cases to list")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(cpu_description(options.build)[1])
    print_head("Layer", "Kernelbay", "PyTorch", "Speed", "Target")
    for title, (case, target) in LAYERS.items():
        if re.search(options.only, title):
            report(title, measure(case, case.dtypes[0], False, options.build, 7), target)
    timings = [
        measure(case, dtype, gradient, options.build, 1)
        for case in CASES
        for dtype in case.dtypes
        for gradient in (False, True)[: 1 + case.has_gradient]
        if re.search(options.only, title_of(case, dtype, gradient))
    ]
    if not timings:
        return
    timings = sorted((t for t in timings if t.theirs > SHORTEST), key=lambda timing: timing.speed)
    print_head("Work", "Kernelbay", "PyTorch", "Speed", "Target")
    for timing in timings[: options.worst]:
        report(timing.title, timing, TARGET)
    speeds = np.array([timing.speed for timing in timings])
    mean = np.exp(np.log(speeds).mean())
    print(f"\nOf {len(speeds)} cases, {(speeds < TARGET).sum()} are under {TARGET}x,", end=" ")
    print(f"and {(speeds < 1).sum()} under 1x. The geometric mean is {mean:.2f}x.")


if __name__ == "__main__":
    main()
