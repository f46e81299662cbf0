"""Benchmarks memory-bound ops against the bandwidth of a copy."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
from contest import Contest, Entrant
from figures import against, duration, fastest, median, print_head, print_row, ratio
from jobs import DTYPES, Array, Input, Job, gelu_tanh, layer_norm, softmax
from kernels import OURS

COPIES = [Entrant("machine", variant) for variant in ("memcpy", "loop", "stream")]
COLS = 4096
BEYOND_CACHE = 16384  # rows: 256 MiB of f32
COPY = Job("", np.asarray, (Input((BEYOND_CACHE, COLS)),))


def cross_entropy(logits: Array, ids: Array) -> Array:
    return np.asarray(np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(ids)), ids])


def windows(x: Array) -> Array:
    """The four taps of 2x2 pooling."""
    return np.stack([x[..., down::2, across::2] for down in (0, 1) for across in (0, 1)])


def jobs(rows: int) -> dict[str, Job]:
    x, row = Input((rows, COLS)), Input((COLS,))
    f16, bf16 = Input(x.shape, "f16"), Input(x.shape, "bf16")
    images, channel = Input((rows // 64, 64, 64, 64)), Input((64,))

    def job(text: str, formula: Callable[..., Array], *inputs: Input, result: str = "f32") -> Job:
        return Job(text if "; " in text else f"y = {text}", formula, inputs or (x,), result)

    def batch_norm(x: Array, mean: Array, deviation: Array) -> Array:
        variance = np.abs(deviation)[:, None, None] + 1
        return np.asarray((x - mean[:, None, None]) / np.sqrt(variance + 1e-5))

    return {
        "copy": job("copy(x0)", np.asarray),
        "relu": job("relu(x0)", lambda x: np.maximum(x, 0)),
        "x + y": job("x0 + x1", np.add, x, x),
        "x * 2 + 1": job("x0 * 2 + 1", lambda x: x * 2 + 1),
        "x > 0": job("x0 > 0", lambda x: x > 0, result="bool"),
        "where": job("where(x0, x1, x2)", np.where, Input(x.shape, "bool"), x, x),
        "exp": job("exp(x0)", np.exp),
        "tanh": job("tanh(x0)", np.tanh),
        "silu": job("silu(x0)", lambda x: x / (1 + np.exp(-x))),
        "gelu_tanh(x * w + b)": job(
            "gelu_tanh(x0 * x1 + x2)", lambda x, w, b: gelu_tanh(x * w + b), x, row, row
        ),
        "unscale": job("y, finite = unscale(x0, 1024); return y, finite", lambda x: x / 1024),
        "cast to f16": job("cast(x0, f16)", np.asarray, result="f16"),
        "cast to bf16": job("cast(x0, bf16)", np.asarray, result="bf16"),
        "cast from f16": job("cast(x0, f32)", np.asarray, f16),
        "x + y in f16": job("x0 + x1", np.add, f16, f16, result="f16"),
        "x + y in bf16": job("x0 + x1", np.add, bf16, bf16, result="bf16"),
        "sum": job("sum(x0 * x0)", lambda x: np.square(x).sum(dtype="d")),
        "sum of each row": job("sum(x0, axes=[1])", lambda x: x.sum(1, "d")),
        "sum of each column": job("sum(x0, axes=[0])", lambda x: x.sum(0, "d")),
        "max of each row": job("max(x0, axes=[1])", lambda x: x.max(1)),
        "matrix times vector": job("x0 @ x1", np.matmul, x, Input((COLS, 1))),
        "vector times matrix": job("x0 @ x1", np.matmul, Input((1, rows)), x),
        "transpose": job("transpose(x0)", np.transpose),
        "permute, by heads": job(
            "permute(x0, [0,2,1,3])", lambda x: x.transpose(0, 2, 1, 3), images
        ),
        "concat": job("concat(x0, x1, axis=1)", lambda x, y: np.hstack([x, y]), x, x),
        "pad": job("pad(x0, before=[1,1], after=[1,1])", lambda x: np.pad(x, 1)),
        "embedding": job(
            "embedding(x0, x1)", lambda x, ids: x[ids], x, Input((rows,), "i64", limit=rows)
        ),
        "softmax": job("softmax(x0)", softmax),
        "softmax in f16": job("softmax(x0)", softmax, f16, result="f16"),
        "layer_norm": job("layer_norm(x0, x1, bias=x2)", layer_norm, x, row, row),
        "rms_norm": job(
            "rms_norm(x0, x1, eps=0)",
            lambda x, scale: x / np.sqrt(np.square(x).mean(-1, keepdims=True)) * scale,
            x,
            row,
        ),
        "batch_norm": job("batch_norm(x0, x1, abs(x2) + 1)", batch_norm, images, channel, channel),
        "cross_entropy": job(
            "cross_entropy(x0, x1, reduce=false)",
            cross_entropy,
            x,
            Input((rows,), "i64", limit=COLS),
        ),
        "max_pool2d": job("max_pool2d(x0, kernel_size=2)", lambda x: windows(x).max(0), images),
        "avg_pool2d, channels last": job(
            "y = permute(avg_pool2d(permute(x0, [0,3,1,2]), kernel_size=2), [0,2,3,1]); return y",
            lambda x: windows(x.transpose(0, 3, 1, 2)).mean(0).transpose(0, 2, 3, 1),
            images,
        ),
    }


def input_bytes(job: Job) -> int:
    return sum(int(np.prod(x.shape)) * np.dtype(DTYPES[x.dtype]).itemsize for x in job.inputs)


def table(contest: Contest, only: str) -> None:
    print_head("Op", "Time", "Rate", "Speed", "Target")
    bare_read = Job("", lambda x: x[0], COPY.inputs)
    entries = {"A bare loop that only reads": (Entrant("machine", "read"), bare_read)}
    entries |= {title: (OURS, job) for title, job in jobs(BEYOND_CACHE).items()}
    for title, (entrant, job) in entries.items():
        if not re.search(only, title):
            continue
        results = contest.run_each({entrant: job} | dict.fromkeys(COPIES, COPY))
        moved = input_bytes(job) + results[entrant].output.nbytes
        speed = ratio(fastest(results, COPIES), results[entrant]) * moved / (2 * input_bytes(COPY))
        seconds = median(results[entrant])
        rate = f"{moved / seconds / 1e9:.1f} GB/s"
        verdict = against(speed, 0.85, "a copy") if entrant == OURS else f"{speed:.2f}x a copy | -"
        print_row(title, duration(seconds), rate, verdict)
