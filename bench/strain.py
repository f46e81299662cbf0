"""Benchmarks Kernelbay on a busy machine, at ten times the size, and from a cold start."""

from __future__ import annotations

import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import memory
import numpy as np
from contest import Contest, Entrant, Result
from figures import duration, median, print_head, print_row, ratio, within
from jobs import Array, Input, Job, gelu_tanh, matmul, softmax, square_matmul
from kernels import OURS
from numpy.lib.stride_tricks import sliding_window_view


def attention(batch: int) -> Job:
    def formula(q: Array, k: Array, v: Array) -> Array:
        return np.asarray(softmax(q @ k.swapaxes(-1, -2) / 8) @ v)

    return Job("y = attention(x0, x1, x2)", formula, (Input((batch, 12, 256, 64)),) * 3)


def convolution(batch: int) -> Job:
    def formula(x: Array, w: Array) -> Array:
        patches = sliding_window_view(x, (3, 3), (2, 3))
        return np.asarray(np.einsum("nchwij,ocij->nohw", patches, w, optimize=True))

    return Job("y = conv2d(x0, x1)", formula, (Input((batch, 64, 58, 58)), Input((64, 64, 3, 3))))


def chain(nodes: int) -> Job:
    """A chain of five-op blocks, whose values neither vanish nor grow."""

    def formula(x: Array, w: Array) -> Array:
        for _ in range(nodes // 5):
            x = w + 0.01 * gelu_tanh(x @ w) * 0.5
        return x

    names = ["x0", *(f"h{block}" for block in range(nodes // 5))]
    lines = [f"{y} = x1 + 0.01 * gelu_tanh({x} @ x1) * 0.5" for x, y in pairwise(names)]
    return Job("\n".join(lines), formula, (Input((64, 64)),) * 2)


def busy(contest: Contest, only: str) -> None:
    # Stalls are rare and long, so a median would hide them.
    contest = replace(contest, statistic="mean", turn_seconds=0.15, rounds=contest.rounds // 5 + 1)
    crowded = Entrant("kbay", crowded=True)
    jobs = {f"f32 matmul {size}": square_matmul(size) for size in (64, 128, 256, 1024)}
    jobs |= {"attention": attention(1), "conv2d": convolution(1), "1,000 small ops": chain(1000)}
    for rows, size in ((64, "256K"), (2048, "8M")):
        ops = memory.jobs(rows)
        for name in ("x + y", "sum", "transpose", "embedding", "softmax", "max_pool2d"):
            jobs[f"{name}, {size}"] = ops[name]
    print_head("Work", "Quiet", "With one core busy", "Time", "Target")
    for title, job in jobs.items():
        if re.search(only, title):
            results = contest.run(job, [OURS, crowded])
            slowdown = ratio(results[crowded], results[OURS])
            times = [duration(median(result)) for result in results.values()]
            print_row(title, *times, f"{slowdown:.2f}x", within(slowdown, 3))


def growth(contest: Contest, only: str) -> None:
    def op(name: str) -> Callable[[int], Job]:
        return lambda times: memory.jobs(4096 * times)[name]

    larger = Entrant("kbay", "ten times")
    sized: dict[str, Callable[[int], Job]] = {
        "f32 matmul 1024, in rows": lambda n: matmul(Input((1024 * n, 1024)), Input((1024, 1024))),
        "f32 matmul 1024, in depth": lambda n: matmul(
            Input((1024, 1024 * n)), Input((1024 * n, 1024))
        ),
        "attention, in batch": lambda n: attention(2 * n),
        "conv2d, in batch": lambda n: convolution(4 * n),
        **{f"{name}, 16M": op(name) for name in ("x + y", "sum", "transpose", "layer_norm")},
        "A graph of 1,000 ops": lambda n: chain(1000 * n),
    }
    print_head("Work", "Time", "At ten times the work", "Time", "Planning", "Peak memory")
    for title, make in sized.items():
        if re.search(only, title):
            usual, large = contest.run_each({OURS: make(1), larger: make(10)}).values()
            factors = (
                ratio(large, usual),
                large.planning_seconds / usual.planning_seconds,
                large.peak_bytes / usual.peak_bytes,
            )
            times = duration(median(usual)), duration(median(large))
            print_row(title, *times, *(f"{factor:.1f}x" for factor in factors))


def start(contest: Contest, python: Path) -> None:
    """Compares startup time with `import torch` in the interpreter `python`."""
    graph = "x: f32[64,64]; w: f32[64,64]; y = gelu_tanh(x @ w)"
    commands: list[list[str | Path]] = [
        [contest.build / "bin/kbay", "run", graph, "--random", "--backend", "cpu"],
        [python, "-c", "import torch"],
    ]

    def seconds(command: list[str | Path]) -> float:
        begun = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - begun

    # The first round only warms the page cache.
    rounds = [[seconds(command) for command in commands] for _ in range(contest.rounds // 3 + 2)]
    ours, theirs = (Result(times[1:], np.empty(0)) for times in np.transpose(rounds))
    share = ratio(ours, theirs)
    print_head("Work", "Kernelbay", "`import torch`", "Time", "Target")
    times = duration(median(ours)), duration(median(theirs))
    print_row("From start to first result and exit", *times, f"{share:.3f}x", within(share, 0.05))
