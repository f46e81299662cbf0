"""Times implementations in alternating rounds, after checking each one's result."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jobs import DTYPES, Array, Job, write_onnx

TOLERANCES = {"f32": 1e-5, "f16": 1e-3, "bf16": 8e-3, "bool": 0}
SPIN = "import os\nos.sched_setaffinity(0, [max(os.sched_getaffinity(0))])\nwhile True: pass"


@dataclass(frozen=True)
class Entrant:
    program: str
    variant: str = ""
    crowded: bool = False  # while it is timed, another process keeps one core busy


@dataclass(frozen=True)
class Result:
    seconds: Array  # one time per round
    output: Array
    peak_bytes: int = 0  # peak RSS above that of the idle process
    planning_seconds: float = 0


Results = dict[Entrant, Result]


def ask(process: subprocess.Popen[str], request: dict[str, Any]) -> dict[str, Any]:
    """Sends one request. Workers are paused between requests, so that idle threads cannot spin."""
    assert process.stdin
    assert process.stdout
    process.send_signal(signal.SIGCONT)
    print(json.dumps(request), file=process.stdin, flush=True)
    reply: dict[str, Any] = json.loads(process.stdout.readline())
    process.send_signal(signal.SIGSTOP)
    return reply


def resident(process: subprocess.Popen[str], key: str) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(rf"{key}:\s*(\d+) kB", status)[0]) * 1024


class Material:
    """A job's input files and its expected result."""

    def __init__(self, job: Job, folder: Path) -> None:
        self.job, self.folder = job, folder
        random = np.random.default_rng(0)
        inputs = [operand.noise(random) for operand in job.inputs]
        for index, operand in enumerate(job.inputs):
            operand.stored(inputs[index]).tofile(folder / f"input{index}")
        self.exact = job.expected(inputs).astype(np.float32, copy=False)
        if job.op:
            write_onnx(job, inputs, self.exact.shape, folder / "model.onnx")

    def request(self) -> dict[str, Any]:
        return {
            "op": self.job.op,
            "text": self.job.text,
            "inputs": [vars(operand) for operand in self.job.inputs],
            "output": {"shape": self.exact.shape, "dtype": self.job.result},
            "folder": str(self.folder),
        }

    def checked_output(self, entrant: Entrant) -> Array:
        output = np.fromfile(self.folder / "output", DTYPES[self.job.result])
        if entrant.variant not in ("fma", "read"):  # these only measure hardware limits
            wrong = output.astype(np.float32, copy=False) - self.exact.ravel()
            error = np.linalg.norm(wrong) / np.linalg.norm(self.exact)
            if not error <= TOLERANCES[self.job.result]:
                raise RuntimeError(
                    f"{entrant} on {self.job.text:.80}: the relative error is {error}"
                )
        return output


@dataclass(frozen=True)
class Contest:
    build: Path
    threads: int
    rounds: int
    turn_seconds: float = 0.06
    statistic: str = "median"  # or "mean", over the calls in one round

    def run(self, job: Job, entrants: list[Entrant]) -> Results:
        return self.run_each(dict.fromkeys(entrants, job))

    def run_each(self, jobs: dict[Entrant, Job]) -> Results:
        """Times each entrant on its job, skipping libraries that lack an f16 or bf16 kernel."""
        with ExitStack() as stack:
            materials = {
                job: Material(job, Path(stack.enter_context(tempfile.TemporaryDirectory())))
                for job in set(jobs.values())
            }
            processes, facts = {}, {}
            for entrant, job in jobs.items():
                process = self.start(stack, [self.build / f"peers/bench-{entrant.program}"])
                ask(process, {})
                idle = resident(process, "VmRSS")
                request = {"variant": entrant.variant, "threads": self.threads}
                reply = ask(process, materials[job].request() | request)
                if "error" not in reply:
                    processes[entrant] = process
                    output = materials[job].checked_output(entrant)
                    facts[entrant] = (output, resident(process, "VmHWM") - idle, reply["planning"])
                elif job.result == "f32" or entrant.program == "kbay":
                    raise RuntimeError(f"{entrant} on {job.text}: {reply['error']}")
            times = self.take_turns(stack, processes)
            return {key: Result(np.array(times[key]), *facts[key]) for key in processes}

    def take_turns(
        self, stack: ExitStack, processes: dict[Entrant, subprocess.Popen[str]]
    ) -> dict[Entrant, list[float]]:
        crowded = any(entrant.crowded for entrant in processes)
        crowd = self.start(stack, [sys.executable, "-c", SPIN]) if crowded else None
        times: dict[Entrant, list[float]] = {entrant: [] for entrant in processes}
        for turn in range(self.rounds):
            for entrant in list(processes)[:: -1 if turn % 2 else 1]:
                if crowd:
                    crowd.send_signal(signal.SIGCONT if entrant.crowded else signal.SIGSTOP)
                reply = ask(processes[entrant], {"seconds": self.turn_seconds})
                times[entrant].append(reply[self.statistic])
        return times

    def start(self, stack: ExitStack, command: list[str | Path]) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": str(self.threads)},
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        return process
