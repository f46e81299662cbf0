"""Formats benchmark results as Markdown table cells."""

from __future__ import annotations

import json
import re
import subprocess
from pathlib import Path

import numpy as np
from contest import Entrant, Result, Results


def median(result: Result) -> float:
    return float(np.median(result.seconds))


def fastest(results: Results, entrants: list[Entrant]) -> Result:
    return min((results[entrant] for entrant in entrants), key=median)


def fastest_of(results: Results, program: str) -> Result | None:
    entrants = [entrant for entrant in results if entrant.program == program]
    return fastest(results, entrants) if entrants else None


def ratio(theirs: Result, ours: Result) -> float:
    """The median of the per-round ratios, so that drift in the machine's speed cancels."""
    return float(np.median(theirs.seconds / ours.seconds))


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 0.9995e-3 else f"{seconds * 1e3:.4g} ms"


def time_of(results: Results, program: str) -> str:
    result = fastest_of(results, program)
    return duration(median(result)) if result else "-"


def against(achieved: float, target: float, baseline: str) -> str:
    return f"{achieved:.2f}x {baseline} | {target}x{'' if achieved >= target else ', missed'}"


def within(achieved: float, limit: float) -> str:
    return f"at most {limit:.3g}x{'' if achieved <= limit else ', missed'}"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def cpu_description(build: Path) -> tuple[str, int]:
    """The cpu backend's description and its thread count."""
    listing = subprocess.check_output([build / "bin/kbay", "backends", "--json"])
    backends = json.loads(listing)["backends"]
    description = next(entry["description"] for entry in backends if entry["name"] == "cpu")
    return description, int(re.findall(r"(\d+) thread", description)[0])
