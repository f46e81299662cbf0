"""Benchmarks single kernels against PyTorch, ONNX Runtime and oneDNN."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from contest import Contest, Entrant, Results
from figures import against, duration, fastest, median, print_head, print_row, ratio, time_of
from jobs import Input, Job, flops, gelu_tanh, matmul, square_matmul

OURS = Entrant("kbay")
PYTORCH = Entrant("pytorch")
ONNX_RUNTIME = Entrant("onnxruntime")
ONEDNN = Entrant("onednn")
MATMUL_PEERS = [PYTORCH, ONNX_RUNTIME, ONEDNN, Entrant("onednn", "sgemm")]
PROGRAMS = {"pytorch": "PyTorch", "onnxruntime": "ONNX Runtime", "onednn": "oneDNN"}
GELU = Job("y = gelu_tanh(x0)", gelu_tanh, (Input((4096, 1024)),), op="gelu_tanh")
GELU_FORMULA = replace(
    GELU, text="y = 0.5 * x0 * (1 + tanh(0.7978845608028654 * (x0 + 0.044715 * x0 * x0 * x0)))"
)


def report(title: str, job: Job, results: Results, ours: Entrant, verdict: str) -> None:
    seconds = median(results[ours])
    if job.op == "matmul":
        rate = f"{flops(job) / seconds / 1e9:.0f} GFLOP/s"
    else:
        rate = f"{2 * results[ours].output.nbytes / seconds / 1e9:.1f} GB/s"
    peers = [time_of(results, program) for program in PROGRAMS]
    print_row(title, duration(seconds), rate, *peers, verdict)


def beside(job: Job, peers: list[Entrant], target: float, contest: Contest, title: str) -> None:
    results = contest.run(job, [OURS, *peers])
    verdict = against(ratio(fastest(results, peers), results[OURS]), target, "the fastest")
    report(title, job, results, OURS, verdict)


def half_matmul(size: int, dtype: str, contest: Contest, title: str) -> None:
    job, ours = square_matmul(size, dtype), Entrant("kbay", dtype)
    # Without f16 or bf16 hardware, the other libraries would take minutes on the larger sizes.
    entrants = [ours, PYTORCH, ONEDNN] if size <= 512 else [ours]
    results = contest.run_each({OURS: square_matmul(size)} | dict.fromkeys(entrants, job))
    report(title, job, results, ours, against(ratio(results[OURS], results[ours]), 0.85, "our f32"))


def tiny_matmul(contest: Contest, title: str) -> None:
    job = square_matmul(8)
    results = contest.run(job, [OURS, PYTORCH, ONNX_RUNTIME, ONEDNN])
    report(title, job, results, OURS, against(ratio(results[ONEDNN], results[OURS]), 8, "oneDNN"))


def fusion(job: Job, contest: Contest, title: str) -> None:
    apart = Entrant("kbay", "op by op")
    results = contest.run_each({OURS: job, apart: GELU_FORMULA})
    difference = np.abs(results[OURS].output - results[apart].output).max()
    baseline = f"op by op, equal within {difference:.1e}"
    verdict = against(ratio(results[apart], results[OURS]), 3, baseline)
    report(title, job, results, OURS, verdict + ("" if difference <= 1e-6 else ", not within 1e-6"))


def rows() -> dict[str, Callable[[Contest, str], None]]:
    table: dict[str, Callable[[Contest, str], None]] = {}
    for size in (64, 128, 256, 512, 1024, 2048):
        table[f"f32 matmul {size}"] = partial(beside, square_matmul(size), MATMUL_PEERS, 0.95)
    for m in (1, 8, 256):
        job = matmul(Input((m, 768)), Input((768, 3072), constant=True))
        table[f"f32 matmul {m}x768x3072, const"] = partial(beside, job, MATMUL_PEERS, 0.95)
    job = matmul(Input((900, 1100)), Input((1100, 700), constant=True))
    table["f32 matmul 900x1100x700, const"] = partial(beside, job, [PYTORCH, ONNX_RUNTIME], 0.97)
    for dtype in ("f16", "bf16"):
        for size in (512, 1024, 2048):
            table[f"{dtype} matmul {size}"] = partial(half_matmul, size, dtype)
    return table | {
        "f32 matmul 8": tiny_matmul,
        "gelu_tanh, 4M": partial(beside, GELU, [PYTORCH, ONNX_RUNTIME, ONEDNN], 1.8),
        "GELU as one op, 4M": partial(fusion, GELU),
        "GELU's nine ops fused, 4M": partial(fusion, GELU_FORMULA),
    }


def table(contest: Contest, only: str) -> None:
    print_head("Work", "Kernelbay", "Rate", *PROGRAMS.values(), "Speed", "Target")
    for title, measure in rows().items():
        if re.search(only, title):
            measure(contest, title)
