"""Kernelbay beside its peers on the CPU. docs/performance.md describes the method."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

import kernels
import memory
import numpy as np
import shapes
import strain
from contest import Contest, Entrant
from figures import cpu_description, fastest, median
from jobs import Input, Job

FLOPS_PER_THREAD = 1.92e9  # per call; must match peers/machine.cpp


def describe_machine(contest: Contest, description: str) -> None:
    fma = Entrant("machine", "fma")
    peak = median(contest.run(Job("", np.asarray, (Input((32, 32)),)), [fma])[fma])
    copy = fastest(contest.run(memory.COPY, memory.COPIES), memory.COPIES)
    print(
        f"cpu: {description}. FMA peak {FLOPS_PER_THREAD * contest.threads / peak / 1e9:.0f} "
        f"GFLOP/s. Copy rate {2 * copy.output.nbytes / median(copy) / 1e9:.1f} GB/s."
    )


def main() -> None:
    tables: dict[str, Callable[[], None]] = {
        "machine": lambda: describe_machine(contest, description),
        "kernels": lambda: kernels.table(contest, options.only),
        "shapes": lambda: shapes.table(contest, options.only, options.seed),
        "memory": lambda: memory.table(contest, options.only),
        "busy": lambda: strain.busy(contest, options.only),
        "growth": lambda: strain.growth(contest, options.only),
        "start": lambda: strain.start(contest, options.python),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("python", type=Path, help="an interpreter that has PyTorch")
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--only", default="", help="a regular expression that picks rows")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--seed", type=int, default=0, help="of the shapes")
    options = parser.parse_args()

    description, threads = cpu_description(options.build)
    contest = Contest(options.build, threads, options.rounds)
    for name in options.tables:
        tables[name]()


if __name__ == "__main__":
    main()
