"""GPT-2's step on two ranks, beside one process and PyTorch on gloo; and the memory of a rank.

docs/performance.md describes the method.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import torch
import transformers

Replies = list[dict[str, float]]
TITLES = {
    "full": "Kernelbay, `full`",
    "grad-op": "Kernelbay, `grad-op`",
    "none": "Kernelbay, `none`",
    "fsdp": "PyTorch's FSDP",
    "ddp": "PyTorch's DDP",
}
PEERS = ("fsdp", "ddp")


@contextmanager
def contestant(
    options: argparse.Namespace, folder: Path, mode: str, ranks: int
) -> Iterator[Callable[[], Replies]]:
    """Yields a function that runs one step. Between steps, each rank blocks on its own pipe."""
    peer = [sys.executable, Path(__file__).parent / "peers/sharding_peers.py"]
    command = [*(peer if mode in PEERS else [options.build / "bench/bench-sharding"]), folder, mode]
    if mode != "single":
        flags = ["--allow-run-as-root", "--oversubscribe", "--mca", "btl_tcp_if_include", "lo"]
        command = [options.mpirun, *flags, "-n", str(ranks), *command]
    with ExitStack() as stack:
        pipes = [folder / f"{mode}.{rank}" for rank in range(ranks)]
        for pipe in pipes:
            os.mkfifo(pipe)
            stack.callback(pipe.unlink)
        job = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        # Opened for reading too, so that opening does not block if a worker dies early.
        turns = [stack.enter_context(pipe.open("r+b", buffering=0)) for pipe in pipes]

        def step() -> Replies:
            assert job.stdout
            for turn in turns:
                turn.write(b"\n")
            return [json.loads(job.stdout.readline()) for _ in turns]

        yield step


def write_tokens(folder: Path, rows: int, length: int) -> None:
    np.save(folder / "input.npy", np.random.default_rng(0).integers(0, 50257, (rows, length + 1)))


def speed(options: argparse.Namespace, folder: Path, mode: str) -> None:
    """Times one mode against a single process. Running all modes at once would take 30 GB."""
    write_tokens(folder, 8, 128)
    with (
        contestant(options, folder, "single", 1) as single,
        contestant(options, folder, mode, 2) as pair,
    ):
        times: dict[Callable[[], Replies], list[float]] = {single: [], pair: []}
        for turn in range(options.rounds + 1):
            losses = []
            for step in list(times)[:: 1 if turn % 2 else -1]:
                replies = step()
                times[step].append(max(reply["seconds"] for reply in replies))
                losses.append(np.mean([reply["loss"] for reply in replies]))
            if turn < 2 and not np.ptp(losses) <= 1e-4:
                raise RuntimeError(f"{mode}: the losses differ after {turn} update(s): {losses}")
    one, two = (np.array(seconds[1:]) for seconds in times.values())
    share = np.median(two / one)
    target = "-" if mode in PEERS else f"at most 1.25x{'' if share <= 1.25 else ', missed'}"
    cells = f"{np.median(two):.2f} s | {np.median(one):.2f} s | {share:.2f}x | {target}"
    print(f"| {TITLES[mode]} | {cells} |", flush=True)


def memory(options: argparse.Namespace, folder: Path, model: torch.nn.Module) -> None:
    """Measures peak memory per rank, with two tokens each so that activations are negligible."""
    whole, block = (
        4 * sum(p.numel() for p in m.parameters()) for m in (model, model.transformer.h[0])
    )
    root = whole - len(model.transformer.h) * block
    print(
        "\n| Ranks, `full` | Peak of one | 1.15x its share, the root and a block |\n|---|---|---|"
    )
    for ranks in (2, 3, 4):
        write_tokens(folder, ranks, 2)
        with contestant(options, folder, "full", ranks) as step:
            peak = max(reply["peak"] for reply in step() + step())
        bound = 1.15 * 4 * whole / ranks + root + block
        verdict = f"{bound / 1e6:.0f} MB{'' if peak <= bound else ', missed'}"
        print(f"| {ranks} | {peak / 1e6:.0f} MB | {verdict} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("mpirun")
    parser.add_argument("--modes", nargs="*", choices=TITLES, default=list(TITLES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        print("| GPT-2 f32 step, 8x128 | Two ranks | Our one process | Time | Target |")
        print("|---|---|---|---|---|")
        for mode in options.modes:
            speed(options, Path(scratch), mode)
        memory(options, Path(scratch), model)


if __name__ == "__main__":
    main()
