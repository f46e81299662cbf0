"""Times torch.compile with Kernelbay against eager PyTorch and Inductor, on whole models."""

from __future__ import annotations

import argparse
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


def make_step(task: Any, mode: str) -> Callable[[Any], None]:
    """Returns what runs one step of a model, compiled or not. All share the weights and the optimizer."""
    for weight in task.parameters():
        weight.data = (
            weight.data.clone()
        )  # a mapped file may leave it misaligned, which slows everyone
    given = task.inputs(*SHAPES[mode], has_labels=mode == "training")
    task.train(mode == "training")
    optimizer = torch.optim.AdamW(task.parameters(), lr=1e-6, fused=True)

    def step(model: Any) -> None:
        with torch.set_grad_enabled(mode == "training"):
            _, loss = model(**given)
        if loss is not None:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return step


def seconds_of(step: Callable[[Any], None], model: Any) -> float:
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


def in_new_process(name: str, mode: str, first: str, rounds: int, cache: str | None) -> Any:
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
    return json.loads(printed.splitlines()[-1])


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
    print(
        "| Model | Work | Kernelbay, ms | Eager | Inductor | Ratio | First result, s | Inductor's | Ratio |\n"
        + "|---" * 9
        + "|"
    )
    speeds, starts = [], []
    for mode in options.modes:
        for name in options.models:
            cold = in_new_process(name, mode, "kbay", 0, None)["first"]
            found = in_new_process(name, mode, "inductor", options.rounds, options.inductor_cache)
            ours, eager, inductor = (
                1e3 * statistics.median(found[key]) for key in ("kbay", "eager", "inductor")
            )
            speeds.append(min(eager, inductor) / ours)
            starts.append(found["first"] / cold)
            cells = f"{ours:.0f} | {eager:.0f} | {inductor:.0f} | {speeds[-1]:.2f}x | {cold:.1f} | {found['first']:.1f} | {starts[-1]:.1f}x"
            print(f"| {name} | {mode} | {cells} |", flush=True)
    print(
        f"\nGeometric means: {statistics.geometric_mean(speeds):.2f}x, and {statistics.geometric_mean(starts):.1f}x for the first result"
    )


if __name__ == "__main__":
    main()
