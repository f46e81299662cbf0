"""Times torch.compile with Kernelbay against eager PyTorch and Inductor, on whole models."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from torch_models import NAMES, Task

# The batch and the length of a sequence.
SHAPES = {"inference": (1, 128), "training": (4, 64)}


def make_step(task: Task, mode: str) -> Callable[[torch.nn.Module], None]:
    """Returns what runs one step of the model or of a compiled form of it."""
    # A mapped file may leave the weights misaligned, which slows everyone.
    for weight in task.parameters():
        weight.data = weight.data.clone()
    given = task.inputs(*SHAPES[mode], has_labels=mode == "training")
    task.train(mode == "training")
    optimizer = torch.optim.AdamW(task.parameters(), lr=1e-6, fused=True)

    def step(model: torch.nn.Module) -> None:
        with torch.set_grad_enabled(mode == "training"):
            _, loss = model(**given)
        if loss is not None:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return step


def seconds_of(step: Callable[[torch.nn.Module], None], model: torch.nn.Module) -> float:
    start = time.perf_counter()
    step(model)
    return time.perf_counter() - start


def measure(name: str, mode: str, first: str, rounds: int) -> dict[str, Any]:
    """Times the first result of one backend, and then all three in turns."""
    task = Task(name)
    step = make_step(task, mode)
    step(task)
    models = {backend: torch.compile(task, backend=backend) for backend in ("kbay", "inductor")} | {
        "eager": task
    }
    result: dict[str, Any] = {"first": seconds_of(step, models[first])}
    times: dict[str, list[float]] = {backend: [] for backend in models}
    for _ in range(rounds + 1 if rounds else 0):
        for backend, model in models.items():
            time.sleep(0.02)  # the last one's idle threads stop spinning
            times[backend].append(seconds_of(step, model))
    return result | {backend: own[1:] for backend, own in times.items()}


def in_new_process(
    name: str, mode: str, first: str, rounds: int, cache: str | None
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as empty:
        folders = {
            "TORCHINDUCTOR_CACHE_DIR": cache or empty,
            "KBAY_CACHE_DIR": empty,
            "TMPDIR": empty,
        }
        command = [sys.executable, __file__, "--child", json.dumps([name, mode, first, rounds])]
        printed = subprocess.run(
            command, env=os.environ | folders, stdout=subprocess.PIPE, check=True
        ).stdout
    return dict(json.loads(printed.splitlines()[-1]))


def row(work: str, times: list[str], speed: float, peer: str, target: float) -> str:
    verdict = f"{target}x{', missed' if speed < target else ''}"
    return f"| {' | '.join([work, *times, f'{speed:.2f}x {peer}', verdict])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--modes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--inductor-cache",
        help="a folder to keep; if it is not empty, Inductor's first result is not cold",
    )
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(measure(*options.child)))
        return
    speeds: dict[str, list[float]] = {mode: [] for mode in options.modes}
    rows, starts = [], []
    print("| Work | Kernelbay | Eager | Inductor | Speed | Target |\n" + "|---" * 6 + "|")
    for mode, name in itertools.product(options.modes, options.models):
        cold = in_new_process(name, mode, "kbay", 0, None)["first"]
        found = in_new_process(name, mode, "inductor", options.rounds, options.inductor_cache)
        rounds = list(zip(found["kbay"], found["eager"], found["inductor"], strict=True))
        speeds[mode].append(statistics.median(min(peers) / ours for ours, *peers in rounds))
        times = [f"{1e3 * statistics.median(own):.0f} ms" for own in zip(*rounds, strict=True)]
        print(row(f"{name}, {mode}", times, speeds[mode][-1], "the faster", 0.95), flush=True)
        starts.append(found["first"] / cold)
        times = [f"{cold:.1f} s", f"{found['first']:.1f} s"]
        rows.append(row(f"{name}, {mode}", times, starts[-1], "Inductor", 5))
    for mode, own in speeds.items():
        mean = statistics.geometric_mean(own)
        print(row(f"Geometric mean, {mode}", ["-"] * 3, mean, "the faster", 1.2))
    print("\n| First result | Kernelbay | Inductor | Speed | Target |\n" + "|---" * 5 + "|")
    mean = statistics.geometric_mean(starts)
    print(*rows, row("Geometric mean", ["-"] * 2, mean, "Inductor", 5), sep="\n")


if __name__ == "__main__":
    main()
