"""Benchmarks f32 matmul on random shapes."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
from contest import Contest
from figures import against, duration, fastest, fastest_of, median, print_head, print_row, ratio
from jobs import Input, Job, matmul
from kernels import MATMUL_PEERS, OURS, PROGRAMS

COUNT = 40
LARGEST = 4096
# Batches are limited to these sizes, so that a call takes well under a second.
MOST_ELEMENTS = 2**25
MOST_MULTIPLY_ADDS = 2**32


def drawn(seed: int) -> dict[str, Job]:
    """Random matmuls. Of every four, one is batched, and one has a, b or both transposed."""
    random = np.random.default_rng(seed)
    jobs = {}
    for index in range(COUNT):
        count, m, k, n = (int(size) for size in (LARGEST + 1) ** random.random(4))
        room = min(MOST_ELEMENTS // (m * k + k * n + m * n), MOST_MULTIPLY_ADDS // (m * k * n))
        batch = (max(2, min(count, room)),) if index % 4 == 1 else ()
        transposed = ("a", "b", "ab")[index // 4 % 3] if index % 4 == 3 else ""
        title = f"{batch[0]} of " if batch else ""
        title += f"{m}x{k}x{n}" + (f", {' and '.join(transposed)} transposed" if transposed else "")
        jobs[title] = matmul(
            Input((*batch, m, k), transposed="a" in transposed),
            Input((*batch, k, n), transposed="b" in transposed),
        )
    return jobs


def table(contest: Contest, only: str, seed: int) -> None:
    contest = replace(contest, turn_seconds=contest.turn_seconds / 3)
    print_head("m x k x n", "Kernelbay", *PROGRAMS.values(), "Speed", "Target")
    speeds = []
    for title, job in drawn(seed).items():
        if not re.search(only, title):
            continue
        results = contest.run(job, [OURS, *MATMUL_PEERS])
        peers = [peer for program in PROGRAMS if (peer := fastest_of(results, program))]
        speeds.append([ratio(peer, results[OURS]) for peer in peers])
        speed = ratio(fastest(results, MATMUL_PEERS), results[OURS])
        times = [duration(median(result)) for result in (results[OURS], *peers)]
        print_row(title, *times, against(speed, 0.95, "the fastest"))
    if speeds:
        print_head("Work", "Speed", "Target")
        for name, mean in zip(PROGRAMS.values(), np.exp(np.log(speeds).mean(0)), strict=True):
            print_row(f"Geometric mean of {len(speeds)} shapes", against(mean, 1.15, name))
