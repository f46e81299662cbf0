"""Times torch.compile with Kernelbay against eager PyTorch and Inductor, on whole models.

docs/performance.md describes the method.
"""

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
from contextlib import ExitStack

import torch
from contest import ask
from torch._inductor import config
from torch_models import NAMES, Task

# The batch and the length of a sequence.
SHAPES = {"inference": (1, 128), "training": (4, 64)}
BACKENDS = {"kbay": "kbay", "inductor": "inductor", "frozen": "inductor"}


def make_step(task: Task, mode: str) -> Callable[[torch.nn.Module], torch.Tensor]:
    """Returns what runs one step of the model or of a compiled form of it, and gives the logits."""
    # A mapped file may leave the weights misaligned, which slows everyone.
    for weight in task.parameters():
        weight.data = weight.data.clone()
    given = task.inputs(*SHAPES[mode], has_labels=mode == "training")
    task.train(mode == "training")
    optimizer = torch.optim.AdamW(task.parameters(), lr=1e-6, fused=True)

    def step(model: torch.nn.Module) -> torch.Tensor:
        with torch.set_grad_enabled(mode == "training"):
            logits, loss = model(**given)
        if loss is not None:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return logits

    return step


def serve(name: str, mode: str, entrant: str) -> None:
    """Times one step for each line of input."""
    torch.manual_seed(0)
    task = Task(name)
    step = make_step(task, mode)
    expected = step(task)
    # This packs the weights. As an option of torch.compile, it comes too late to do so.
    config.freezing = entrant == "frozen"
    model = task if entrant == "eager" else torch.compile(task, backend=BACKENDS[entrant])
    for _ in sys.stdin:
        start = time.perf_counter()
        logits = step(model)
        seconds = time.perf_counter() - start
        # In training, dropout makes them differ.
        if mode == "inference" and not (logits - expected).norm() <= 1e-4 * expected.norm():
            sys.exit(f"{entrant} differs from eager on {name}")
        print(json.dumps({"seconds": seconds}), flush=True)


def race(name: str, mode: str, rounds: int) -> tuple[dict[str, float], dict[str, list[float]]]:
    """Returns each entrant's time to its first result, and its time in each round."""
    entrants = ["kbay", "eager", "inductor", *["frozen"] * (mode == "inference")]
    with ExitStack() as stack:
        processes, first = {}, {}
        for entrant in entrants:
            empty = stack.enter_context(tempfile.TemporaryDirectory())
            folders = dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "KBAY_CACHE_DIR", "TMPDIR"], empty)
            processes[entrant] = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, __file__, "--serve", name, mode, entrant],
                    env=os.environ | folders,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            stack.callback(processes[entrant].kill)
            first[entrant] = ask(processes[entrant], {})["seconds"]
        times: dict[str, list[float]] = {entrant: [] for entrant in entrants}
        for turn in range(rounds):
            for entrant in entrants[:: 1 if turn % 2 else -1]:
                ask(processes[entrant], {})  # warms the caches after the other entrants
                times[entrant].append(ask(processes[entrant], {})["seconds"])
    return first, times


def row(work: str, times: list[str], speed: float, peer: str, target: float) -> str:
    verdict = f"{target}x{', missed' if speed < target else ''}"
    return f"| {' | '.join([work, *times, f'{speed:.2f}x {peer}', verdict])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--modes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(*options.serve)
        return
    speeds: dict[str, list[float]] = {mode: [] for mode in options.modes}
    rows, starts = [], []
    print("| Work | Kernelbay | Eager | Inductor | Speed | Target |\n" + "|---" * 6 + "|")
    for mode, name in itertools.product(options.modes, options.models):
        first, times = race(name, mode, options.rounds)
        ours, eager, *inductors = times.values()
        inductor = min(inductors, key=statistics.median)
        rounds = zip(ours, eager, inductor, strict=True)
        speeds[mode].append(statistics.median(min(peers) / own for own, *peers in rounds))
        cells = [f"{1e3 * statistics.median(own):.0f} ms" for own in (ours, eager, inductor)]
        print(row(f"{name}, {mode}", cells, speeds[mode][-1], "the faster", 0.95), flush=True)
        starts.append(first["inductor"] / first["kbay"])
        cells = [f"{first[entrant]:.1f} s" for entrant in ("kbay", "inductor")]
        rows.append(row(f"{name}, {mode}", cells, starts[-1], "Inductor", 5))
    for mode, own in speeds.items():
        mean = statistics.geometric_mean(own)
        print(row(f"Geometric mean, {mode}", ["-"] * 3, mean, "the faster", 1.2))
    print("\n| First result | Kernelbay | Inductor | Speed | Target |\n" + "|---" * 5 + "|")
    mean = statistics.geometric_mean(starts)
    print(*rows, row("Geometric mean", ["-"] * 2, mean, "Inductor", 5), sep="\n")


if __name__ == "__main__":
    main()
