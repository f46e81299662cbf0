"""Times one job on several contestants in turn, after checking what each computes."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
DTYPES: dict[str, Any] = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
TOLERANCES = {"f32": 1e-5, "f16": 1e-3, "bf16": 8e-3}


@dataclass(frozen=True)
class Job:
    op: str
    inputs: tuple[Shape, ...]
    constant: bool = False


@dataclass(frozen=True)
class Entrant:
    program: str
    variant: str = ""
    dtype: str = "f32"


@dataclass(frozen=True)
class Result:
    seconds: Array  # one for each round
    output: Array


def expected(job: Job, inputs: list[Array]) -> Array:
    x = [array.astype(np.float32) for array in inputs]
    if job.op == "matmul":
        return np.asarray(x[0] @ x[1])
    if job.op == "unscale":
        return x[0] / 1024
    t = x[0] * x[1] + x[2] if job.op == "affine_gelu" else x[0]
    return np.asarray(0.5 * t * (1 + np.tanh(0.7978845608028654 * (t + 0.044715 * t * t * t))))


def write_onnx(job: Job, inputs: list[Array], output: Shape, path: Path) -> None:
    node = onnx.helper.make_node
    nodes = {
        "matmul": [node("MatMul", ["x0", "x1"], ["y"])],
        "gelu_tanh": [node("Gelu", ["x0"], ["y"], approximate="tanh")],
        "affine_gelu": [
            node("Mul", ["x0", "x1"], ["p"]),
            node("Add", ["p", "x2"], ["s"]),
            node("Gelu", ["s"], ["y"], approximate="tanh"),
        ],
    }[job.op]

    def port(name: str, shape: Shape) -> onnx.ValueInfoProto:
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    free = 1 if job.constant else len(inputs)
    ports = [port(f"x{i}", shape) for i, shape in enumerate(job.inputs[:free])]
    weights = [onnx.numpy_helper.from_array(inputs[i], f"x{i}") for i in range(free, len(inputs))]
    graph = onnx.helper.make_graph(nodes, "job", ports, [port("y", output)], weights)
    opsets = [onnx.helper.make_opsetid("", 20)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9), path)


def ask(process: subprocess.Popen[str], request: dict[str, Any]) -> dict[str, Any]:
    """A contestant is stopped between turns, so that its idle threads cannot spin."""
    assert process.stdin
    assert process.stdout
    process.send_signal(signal.SIGCONT)
    print(json.dumps(request), file=process.stdin, flush=True)
    reply: dict[str, Any] = json.loads(process.stdout.readline())
    process.send_signal(signal.SIGSTOP)
    return reply


@dataclass(frozen=True)
class Contest:
    programs: Path
    threads: int
    rounds: int
    turn_seconds: float = 0.06

    def run(self, job: Job, entrants: list[Entrant]) -> dict[Entrant, Result]:
        """A peer that cannot do the job is left out."""
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            random = np.random.default_rng(0)
            noise = [random.standard_normal(shape, np.float32) for shape in job.inputs]
            processes, outputs = {}, {}
            for entrant in entrants:
                process = stack.enter_context(self.start(entrant))
                stack.callback(process.kill)
                output = self.prepare(process, job, entrant, noise, folder)
                if output is not None:
                    processes[entrant], outputs[entrant] = process, output

            times: dict[Entrant, list[float]] = {entrant: [] for entrant in processes}
            for turn in range(self.rounds):
                for entrant in list(processes)[:: 1 if turn % 2 else -1]:
                    # A call that takes seconds is far from any contest, and is timed twice.
                    slow = turn >= 2 and times[entrant][-1] > 0.5
                    if not slow:
                        reply = ask(processes[entrant], {"seconds": self.turn_seconds})
                        times[entrant].append(reply["seconds"])
            return {key: Result(np.array(times[key]), outputs[key]) for key in processes}

    def start(self, entrant: Entrant) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.programs / f"bench-{entrant.program}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": str(self.threads)},
        )

    def prepare(
        self,
        process: subprocess.Popen[str],
        job: Job,
        entrant: Entrant,
        noise: list[Array],
        folder: Path,
    ) -> Array | None:
        inputs = [array.astype(DTYPES[entrant.dtype], copy=False) for array in noise]
        shape = (job.inputs[0][0], job.inputs[1][1]) if job.op == "matmul" else job.inputs[0]
        for index, array in enumerate(inputs):
            array.tofile(folder / f"input{index}")
        if entrant.program == "onnxruntime":
            write_onnx(job, inputs, shape, folder / "model.onnx")
        request = {"output": shape, "folder": str(folder), "threads": self.threads}
        reply = ask(process, vars(job) | vars(entrant) | request)
        if "error" in reply:
            if entrant.dtype == "f32" or entrant.program == "kbay":
                raise RuntimeError(f"{entrant} on {job}: {reply['error']}")
            return None

        output = np.fromfile(folder / "output", DTYPES[entrant.dtype]).reshape(shape)
        if entrant.program != "machine":
            exact = expected(job, inputs)
            error = np.linalg.norm(output.astype(np.float32) - exact) / np.linalg.norm(exact)
            if not error <= TOLERANCES[entrant.dtype]:
                raise RuntimeError(f"{entrant} on {job}: the relative error is {error}")
        return output
