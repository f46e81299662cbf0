"""Runs one stage of check_gpu.py, and continues it in a new process after a hang or a crash."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

KEPT_CHARACTERS = 30_000  # from each end of a stage's output


@dataclass(frozen=True)
class Stage:
    name: str
    command: list[str]
    seconds: int  # time budget, plus whatever earlier stages left unused
    variables: dict[str, str] = field(default_factory=dict)
    lacks: str = ""
    patience: float | None = None  # if it keeps a journal: the seconds of silence that mean a hang
    grace: int = 0  # what it may take from later stages, if it reports only at its end


class Journal:
    """The file KBAY_TEST_JOURNAL. A program writes `start NAME` and `end NAME`, where a name begins
    with `test` or `case`, and it skips the cases that have ended."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()

    def lines(self) -> list[str]:
        return self.path.read_text("utf-8", "replace").splitlines()

    def in_flight(self, since: int) -> list[str]:
        """The unfinished cases after line `since`, or else the unfinished test."""
        names: dict[str, None] = {}
        for line in self.lines()[since:]:
            event, _, name = line.partition(" ")
            if event == "start":
                names[name] = None
            else:
                names.pop(name, None)
        return [name for name in names if name.startswith("case")] or list(names)

    def count_ended(self, kind: str) -> int:
        return sum(line.startswith(f"end {kind}") for line in self.lines())

    def end(self, name: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"end {name}\n")


def watch(
    process: subprocess.Popen[bytes], journal: Journal, patience: float | None, deadline: float
) -> str:
    """Waits for the process, and returns what went wrong."""
    size, grew = 0, time.monotonic()
    while True:
        try:
            return f"status {process.returncode}" if process.wait(0.1) else ""
        except subprocess.TimeoutExpired:
            now = time.monotonic()
        if size != (size := journal.path.stat().st_size):
            grew = now
        if now > deadline:
            return "out of time"
        if patience is not None and now - grew > patience:
            return "a hang"


def attempt(
    stage: Stage, variables: dict[str, str], journal: Journal, log: IO[str], deadline: float
) -> str:
    """Runs one process, and returns what went wrong."""
    tests = journal.count_ended("test")
    if stage.patience is not None:
        variables = variables | {"KBAY_TEST_JOURNAL": str(journal.path)}
    try:
        process = subprocess.Popen(
            stage.command + ([f"--first={tests + 1}"] if tests else []),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=variables | stage.variables,
            start_new_session=True,
        )
    except OSError as error:
        return str(error)
    try:
        return watch(process, journal, stage.patience, deadline)
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)


def run(stage: Stage, variables: dict[str, str], deadline: float) -> tuple[str, str]:
    """Returns the stage's verdict and its output."""
    if stage.lacks:
        return f"skipped: {stage.lacks}", ""
    problems: list[str] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as log,
    ):
        journal = Journal(Path(folder) / "journal")
        while True:
            since = len(journal.lines())
            problem = attempt(stage, variables, journal, log, deadline)
            names = journal.in_flight(since)
            if not names:
                problems += filter(None, [problem])
                break
            print(f"\n[{problem}; in flight:]", *names, "", sep="\n", file=log, flush=True)
            if problem == "out of time":
                problems.append(f"{problem} in {' and '.join(names)}")
                break
            # Of several, the next process runs each alone.
            if len(names) == 1:
                journal.end(names[0])
            problems.append(f"{problem} in {names[0] if len(names) == 1 else 'several cases'}")
        ended = journal.count_ended("case")
        log.seek(0)
        output = log.read()
    if len(output) > 2 * KEPT_CHARACTERS:
        output = f"{output[:KEPT_CHARACTERS]}\n[...]\n{output[-KEPT_CHARACTERS:]}"
    verdict = f"failed: {'; '.join(problems)}" if problems else "passed"
    return verdict + (f", {ended} cases run" if ended else ""), output
