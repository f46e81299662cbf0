"""Inference and training beside PyTorch and ONNX Runtime on the CPU, with random weights.

docs/performance.md describes the method.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from contest import Entrant, Result, Results, ask, resident
from figures import against, cpu_description, duration, fastest, median, ratio, time_of
from jobs import Array
from peers.network_peers import stacked_blocks
from safetensors.torch import save_file

OURS = Entrant("kbay", "f32")
HALVES = [Entrant("kbay", "f16"), Entrant("kbay", "bf16")]
PYTORCH = Entrant("pytorch")
ONNX_RUNTIME = Entrant("onnxruntime")
TOLERANCES = {"f16": 5e-3, "bf16": 4e-2}  # after twelve layers; f32 uses 1e-4
PROMPT, DECODED = 64, 16
# A child inherits its parent's peak RSS, so a small helper process has to be the parent.
PEAK = """import resource, subprocess, sys
subprocess.check_call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""


@dataclass
class Networks:
    build: Path
    scratch: Path
    threads: int
    rounds: int
    # Each worker's peak RSS in the last comparison, above that with only its libraries loaded.
    peaks: dict[Entrant, int] = field(default_factory=dict)

    @cached_property
    def gpt2(self) -> Path:
        transformers.GPT2LMHeadModel(transformers.GPT2Config()).save_pretrained(
            self.scratch / "gpt2"
        )
        return self.scratch / "gpt2"

    @cached_property
    def resnet(self) -> Path:
        folder = self.scratch / "resnet"
        folder.mkdir()
        model = timm.create_model("resnet50", zero_init_last=False)
        save_file(model.state_dict(), folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps({"architecture": "resnet50"}))
        return folder

    def blocks(self, count: int, width: int) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        save_file(stacked_blocks(count, width).state_dict(), folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps({"blocks": count, "width": width}))
        return folder

    def start(self, entrant: Entrant) -> subprocess.Popen[str]:
        peers = [sys.executable, str(Path(__file__).parent / "peers/network_peers.py")]
        command = [str(self.build / "bench/bench-networks")] if entrant.program == "kbay" else peers
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def race(self, work: str, folder: Path, x: Array, entrants: list[Entrant]) -> Results:
        """Times the entrants, after checking each result against the first entrant's."""
        np.save(folder / "input.npy", x)
        job = {"work": work, "folder": str(folder), "threads": self.threads, "prompt": PROMPT}
        with ExitStack() as stack:
            processes, outputs, idle = {}, {}, {}
            for entrant in entrants:
                processes[entrant] = stack.enter_context(self.start(entrant))
                stack.callback(processes[entrant].kill)
                ask(processes[entrant], {})
                idle[entrant] = resident(processes[entrant], "VmRSS")
                ask(processes[entrant], job | vars(entrant))
                outputs[entrant] = np.load(folder / "output.npy")
                exact = outputs[entrants[0]]
                error = np.linalg.norm(outputs[entrant] - exact) / np.linalg.norm(exact)
                if not error <= TOLERANCES.get(entrant.variant, 1e-4):
                    raise RuntimeError(f"{entrant} on {work}: the relative error is {error}")

            times: dict[Entrant, list[float]] = {entrant: [] for entrant in entrants}
            for turn in range(self.rounds):
                for entrant in entrants[:: 1 if turn % 2 else -1]:
                    ask(processes[entrant], {})  # warm up the caches after the other workers
                    times[entrant].append(ask(processes[entrant], {})["seconds"])
            self.peaks = {key: resident(processes[key], "VmHWM") - idle[key] for key in entrants}
        each = DECODED if work == "decode" else 1
        return {key: Result(np.array(times[key]) / each, outputs[key]) for key in entrants}


def tokens(*shape: int) -> Array:
    return np.random.default_rng(0).integers(0, 50257, shape)


def report(title: str, results: Results, ours: Entrant, verdict: str) -> None:
    cells = [title, duration(median(results[ours]))]
    cells += [time_of(results, program) for program in ("pytorch", "onnxruntime")]
    print(f"| {' | '.join(cells)} | {verdict} |", flush=True)


def forward(networks: Networks, title: str) -> None:
    results = networks.race("forward", networks.gpt2, tokens(4, 64), [PYTORCH, ONNX_RUNTIME, OURS])
    for peer, name, target in ((PYTORCH, "PyTorch", 1.3), (ONNX_RUNTIME, "ONNX Runtime", 1.0)):
        report(title, results, OURS, against(ratio(results[peer], results[OURS]), target, name))


def decode(networks: Networks, title: str) -> None:
    results = networks.race(
        "decode", networks.gpt2, tokens(1, PROMPT + DECODED), [PYTORCH, OURS, *HALVES]
    )
    verdict = against(ratio(results[PYTORCH], results[OURS]), 1.5, "PyTorch")
    report(f"{title}, f32", results, OURS, verdict)
    for half in HALVES:
        verdict = against(ratio(results[OURS], results[half]), 1.6, "our f32")
        report(f"{title}, {half.variant}", {half: results[half]}, half, verdict)


def resnet(batch: int, networks: Networks, title: str) -> None:
    peers = [Entrant("pytorch", "channels last"), Entrant("pytorch", "optimized"), ONNX_RUNTIME]
    images = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
    results = networks.race("resnet", networks.resnet, images, [*peers, OURS])
    verdict = against(ratio(fastest(results, peers), results[OURS]), 1.0, "the fastest")
    report(title, results, OURS, verdict)


def report_peak(title: str, ours: int, other: int, name: str, most: float) -> None:
    peer = f"{other / 1e6:.0f} MB" if name == "PyTorch" else "-"
    verdict = (
        f"{ours / other:.2f}x {name} | at most {most}x{'' if ours <= most * other else ', missed'}"
    )
    print(f"| {title} | {ours / 1e6:.0f} MB | {peer} | - | {verdict} |", flush=True)


def gpt2_step(batch: int, length: int, networks: Networks, title: str) -> None:
    peers = {
        Entrant("pytorch", "defaults"): ("eager", 1.3),
        PYTORCH: ("eager with fused AdamW", 1.3),
        Entrant("pytorch", "compiled"): ("torch.compile with fused AdamW", 1.2),
    }
    results = networks.race("train", networks.gpt2, tokens(batch, length + 1), [*peers, OURS])
    for peer, (name, target) in peers.items():
        verdict = against(ratio(results[peer], results[OURS]), target, name)
        report(title, {key: results[key] for key in (peer, OURS)}, OURS, verdict)
    least = min(networks.peaks[peer] for peer in peers)
    report_peak(f"{title}, peak memory", networks.peaks[OURS], least, "PyTorch", 1.0)


def block_step(networks: Networks, title: str) -> None:
    x = np.random.default_rng(0).standard_normal((16, 64, 256), np.float32)
    results = networks.race("blocks", networks.blocks(1, 256), x, [PYTORCH, OURS, *HALVES])
    report(
        f"{title}, f32",
        results,
        OURS,
        against(ratio(results[PYTORCH], results[OURS]), 1.0, "eager"),
    )
    for half in HALVES:
        verdict = against(ratio(results[OURS], results[half]), 0.8, "our f32")
        report(f"{title}, {half.variant}", {half: results[half]}, half, verdict)


def activations(networks: Networks, title: str) -> None:
    x = np.random.default_rng(0).standard_normal((64, 256, 256), np.float32)
    once = Networks(networks.build, networks.scratch, networks.threads, rounds=1)
    once.race("blocks", once.blocks(4, 256), x, [OURS, *HALVES])
    for half in HALVES:
        report_peak(f"{title}, {half.variant}", once.peaks[half], once.peaks[OURS], "our f32", 0.65)


def memory(networks: Networks, title: str) -> None:
    """Reports the peak RSS of a whole run of kbay-gpt2."""
    np.save(networks.gpt2 / "input.npy", tokens(1, 16))
    command = [
        networks.build / "bin/kbay-gpt2",
        "logits",
        "--backend",
        "cpu",
        "--model",
        networks.gpt2,
    ]
    files = ["--tokens", networks.gpt2 / "input.npy", "-o", networks.gpt2 / "output.npy"]
    peak = int(
        subprocess.check_output([sys.executable, "-S", "-c", PEAK, *map(str, command + files)])
    )
    share = peak / (networks.gpt2 / "model.safetensors").stat().st_size
    verdict = f"{share:.2f}x the weights | 1.4x{'' if share <= 1.4 else ', missed'}"
    print(f"| {title} | {peak / 1e6:.0f} MB | - | - | {verdict} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--only", default="", help="a regular expression that picks rows")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    rows: dict[str, Callable[[Networks, str], None]] = {
        "GPT-2 forward, 4x64": forward,
        "GPT-2 decoding a token": decode,
        "ResNet-50, batch 1": partial(resnet, 1),
        "ResNet-50, batch 8": partial(resnet, 8),
        "GPT-2 peak memory, 1x16": memory,
        "GPT-2 f32 step, 2x256": partial(gpt2_step, 2, 256),
        "The block's step, 16x64x256": block_step,
        "Peak memory of a step of 4 blocks, 64x256x256": activations,
    }
    print(
        "| Work | Kernelbay | PyTorch | ONNX Runtime | Speed | Target |\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        networks = Networks(
            options.build, Path(scratch), cpu_description(options.build)[1], options.rounds
        )
        for title, measure in rows.items():
            if re.search(options.only, title):
                measure(networks, title)


if __name__ == "__main__":
    main()
