"""ONNX models beside ONNX Runtime and OpenVINO on the CPU.

The models are those of tests/models/onnx_models.py. docs/performance.md describes the method.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_models
from contest import Entrant, Result, Results, ask, resident
from figures import (
    against,
    cpu_description,
    duration,
    fastest,
    median,
    print_head,
    print_row,
    ratio,
    within,
)
from huggingface_hub import hf_hub_download
from jobs import Array
from safetensors.numpy import load_file, save_file

OURS, BY_HAND = Entrant("kbay", "f32"), Entrant("kbay", "by hand")
ONNX_RUNTIME = Entrant("onnxruntime", "f32")
Feed = dict[str, Array]
# From the names in transformers' BERT to those in bert.hpp.
RENAMED = {
    r"embeddings\.word_embeddings": "tokens",
    r"embeddings\.token_type_embeddings": "types",
    r"embeddings\.position_embeddings": "positions",
    r"embeddings\.LayerNorm": "norm",
    r"encoder\.layer\.": "",
    r"attention\.self\.(.)\w+": r"\1",
    r"attention\.output\.dense": "out",
    r"attention\.output\.LayerNorm": "norm1",
    r"intermediate\.dense": "up",
    r"output\.dense": "down",
    r"output\.LayerNorm": "norm2",
}


class WrongResultError(RuntimeError):
    def __init__(self, entrant: Entrant, model: Path, error: float) -> None:
        super().__init__(f"{entrant} on {model}: the relative error is {error}")
        self.entrant = entrant


@dataclass
class Workers:
    build: Path
    scratch: Path
    threads: int
    rounds: int

    @contextmanager
    def started(self, entrant: Entrant) -> Iterator[subprocess.Popen[str]]:
        peer = [sys.executable, str(Path(__file__).parent / "peers/model_peers.py")]
        ours = [str(self.build / "bench/bench-models")]
        command = ours if entrant.program == "kbay" else [*peer, entrant.program]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
            try:
                ask(process, {})
                yield process
            finally:
                process.kill()

    def inputs(self, feed: Feed) -> dict[str, Any]:
        np.savez(self.scratch / "inputs.npz", allow_pickle=False, **feed)
        return {"inputs": str(self.scratch / "inputs.npz")}

    def job(self, entrant: Entrant, model: Path) -> dict[str, Any]:
        return {"model": str(model), "threads": self.threads, "variant": entrant.variant}

    def compare(self, models: dict[Entrant, Path], feed: Feed, bound: float = 1e-4) -> Results:
        """Times the entrants, after checking each result against the first entrant's."""
        output = self.scratch / "output.npy"
        files = self.inputs(feed) | {"output": str(output)}
        with ExitStack() as stack:
            processes, outputs = {}, {}
            for entrant, model in models.items():
                processes[entrant] = stack.enter_context(self.started(entrant))
                ask(processes[entrant], self.job(entrant, model) | files)
                outputs[entrant] = np.load(output)
                exact = next(iter(outputs.values()))
                error = np.linalg.norm(outputs[entrant] - exact) / np.linalg.norm(exact)
                if not error <= (0.2 if entrant.variant == "bf16" else bound):
                    raise WrongResultError(entrant, model, float(error))
            times: dict[Entrant, list[float]] = {entrant: [] for entrant in models}
            for turn in range(self.rounds):
                for entrant in list(models)[:: 1 if turn % 2 else -1]:
                    # The first call warms up the caches after the other workers.
                    calls = round(0.1 / ask(processes[entrant], {})["seconds"])
                    seconds = [ask(processes[entrant], {})["seconds"] for _ in range(calls or 1)]
                    times[entrant].append(float(np.median(seconds)))
        return {entrant: Result(np.array(times[entrant]), outputs[entrant]) for entrant in models}


def sentences(batch: int, length: int) -> Feed:
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def weights_by_hand(folder: Path) -> Path:
    weights = load_file(
        hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    )
    for pattern, name in RENAMED.items():
        weights = {re.sub(pattern, name, key): tensor for key, tensor in weights.items()}
    save_file(weights, folder / "minilm.safetensors")
    return folder / "minilm.safetensors"


def import_cost(workers: Workers, minilm: Path) -> None:
    models = {BY_HAND: weights_by_hand(workers.scratch), OURS: minilm}
    for batch, length in ((1, 16), (1, 128), (8, 128)):
        results = workers.compare(models, sentences(batch, length))
        share = ratio(results[OURS], results[BY_HAND])
        print_row(
            f"Imported, {batch}x{length}",
            duration(median(results[OURS])),
            f"{share:.2f}x the time of the network written by hand",
            within(share, 1.05),
        )


def deterministic_cost(workers: Workers, minilm: Path) -> None:
    fixed = Entrant("kbay", "deterministic")
    for length in (1, 128):
        results = workers.compare(dict.fromkeys([OURS, fixed], minilm), sentences(1, length))
        share = f"{ratio(results[fixed], results[OURS]):.2f}x the time of the default plan"
        print_row(f"`--deterministic`, 1x{length}", duration(median(results[fixed])), share, "-")


def quantized_speed(workers: Workers) -> None:
    path = Path(onnx_models.minilm("model_quantized.onnx").path)
    for batch, length in ((1, 32), (8, 128)):
        # Each layer rounds to 8 bits, which magnifies the smallest difference.
        results = workers.compare(
            dict.fromkeys([ONNX_RUNTIME, OURS], path), sentences(batch, length), 0.2
        )
        verdict = against(ratio(results[ONNX_RUNTIME], results[OURS]), 1.2, "ONNX Runtime")
        print_row(f"Quantized, {batch}x{length}", duration(median(results[OURS])), verdict)


def first_result(workers: Workers, minilm: Path) -> None:
    inputs = workers.inputs(sentences(1, 16))
    times: dict[Entrant, list[float]] = {OURS: [], ONNX_RUNTIME: []}
    for _ in range(workers.rounds):
        for entrant, seconds in times.items():
            with workers.started(entrant) as process:
                seconds.append(ask(process, workers.job(entrant, minilm) | inputs)["seconds"])
    ours, theirs = (Result(np.array(seconds), np.empty(0)) for seconds in times.values())
    verdict = against(ratio(theirs, ours), 1.0, "ONNX Runtime")
    print_row("Loading and a first result, 1x16", duration(median(ours)), verdict)


def memory(workers: Workers, minilm: Path) -> None:
    with workers.started(OURS) as process:
        idle = resident(process, "VmRSS")
        workspace = 0
        for index in range(100):
            request = workers.inputs(sentences(1 + index % 4, 8 + index)) | {"workspace": True}
            reply = ask(process, request | ({} if index else workers.job(OURS, minilm)))
            workspace = max(workspace, reply["workspace"])
        held = resident(process, "VmRSS") - idle - workspace
    share = held / minilm.stat().st_size
    print_row(
        "Memory after 100 shapes, beside the workspace",
        f"{held / 1e6:.0f} MB",
        f"{share:.2f}x the weights",
        within(share, 1.5),
    )


def speeds(workers: Workers, precision: str, only: str) -> None:
    ours, openvino = Entrant("kbay", precision), Entrant("openvino", precision)
    peers = [ONNX_RUNTIME, openvino] if precision == "f32" else [openvino]
    baseline, least, mean = ("the faster", 1.0, 1.25) if peers[1:] else ("OpenVINO", 1.0, 1.1)
    print_head(f"Model, {precision}", "Kernelbay", "ONNX Runtime", "OpenVINO", "Speed", "Target")
    ratios = []
    for title, make in onnx_models.TIMED.items():
        if not re.search(only, title):
            continue
        path, feed = make()
        try:
            results = workers.compare(dict.fromkeys([ONNX_RUNTIME, openvino, ours], path), feed)
        except WrongResultError as error:
            if error.entrant != openvino:
                raise
            print_row(title, "-", "-", "-", "not timed: OpenVINO's result differs | -")
            continue
        ratios.append(ratio(fastest(results, peers), results[ours]))
        times = [duration(median(results[key])) for key in (ours, ONNX_RUNTIME, openvino)]
        print_row(title, *times, against(ratios[-1], least, baseline))
    achieved = float(np.exp(np.mean(np.log(ratios))))
    print_row("Geometric mean", "-", "-", "-", against(achieved, mean, baseline))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    has_bf16_units = re.search("avx512_bf16|amx_bf16", Path("/proc/cpuinfo").read_text())
    tables = ["f32", "bf16", "minilm", "int8"]
    usual = [table for table in tables if table != "bf16" or has_bf16_units]
    parser.add_argument("--tables", nargs="+", choices=tables, default=usual)
    parser.add_argument("--only", default="", help="a regular expression that picks models")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        threads = cpu_description(options.build)[1]
        workers = Workers(options.build, Path(scratch), threads, options.rounds)
        for table in options.tables:
            if table in ("f32", "bf16"):
                speeds(workers, table, options.only)
                continue
            print_head("MiniLM", "Kernelbay", "Measured", "Target")
            if table == "int8":
                quantized_speed(workers)
                continue
            for measure in (import_cost, deterministic_cost, first_result, memory):
                measure(workers, Path(onnx_models.minilm().path))


if __name__ == "__main__":
    main()
