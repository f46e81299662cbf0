"""Kernelbay beside PyTorch on a GPU. docs/performance.md describes the method."""

from __future__ import annotations

import argparse
import os
import re
import sys
import traceback
from pathlib import Path

import gpu_kernels
import gpu_networks
import torch
from gpu_timing import Bench


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression that picks rows")
    parser.add_argument("--networks", action="store_true", help="time those, and not single ops")
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--profile", type=int, default=0, help="list so many slowest kernels")
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    on_gpu = options.backend == "cuda"
    bench = Bench(options.backend, options.rounds, 1 if on_gpu else 16, options.profile)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    # Make PyTorch accumulate in f32, as Kernelbay does.
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    if on_gpu:
        torch.cuda.set_stream(torch.cuda.Stream())
    place = torch.cuda.get_device_name() if on_gpu else "the CPU, with shrunken sizes, as a trial"
    print(f"PyTorch {torch.__version__} on {place}\n")
    print("| Work | Kernelbay | Rate | Speed | Target | Engines |\n|---|---|---|---|---|---|")
    failed = False
    # check_gpu.py continues from its journal after a hang or a crash.
    path = Path(os.environ.get("KBAY_TEST_JOURNAL", os.devnull))
    earlier = path.read_text("utf-8").splitlines()
    with path.open("a", buffering=1, encoding="utf-8") as journal:
        for title, measure in (
            gpu_networks.ROWS if options.networks else gpu_kernels.rows()
        ).items():
            if not re.search(options.only, title) or f"end case {title}" in earlier:
                continue
            print("start case", title, file=journal)
            try:
                print(f"| {title} | {measure(bench)} |", flush=True)
            except RuntimeError:
                print(f"| {title} | failed |", flush=True)
                traceback.print_exc()
                failed = True
                bench.synchronize()  # raises if the device is lost
            print("end case", title, file=journal)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
