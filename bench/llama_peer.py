"""llama.cpp's side of llama.py: quantizes a file, times it, or saves its logits."""

from __future__ import annotations

import ctypes
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import llama_cpp as peer
import numpy as np


def peak_bytes() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


class Context:
    """A model with the defaults of llama.cpp's own tools."""

    def __init__(self, path: str, threads: int, positions: int) -> None:
        model = peer.llama_model_load_from_file(path.encode(), peer.llama_model_default_params())
        options = peer.llama_context_default_params()
        options.n_ctx = positions
        options.n_threads = options.n_threads_batch = threads
        self.context = peer.llama_init_from_model(model, options)
        self.vocabulary = peer.llama_vocab_n_tokens(peer.llama_model_get_vocab(model))
        self.batch = peer.llama_batch_init(positions, 0, 1)

    def decode(self, ids: Sequence[int], start: int, all_logits: bool = False) -> None:
        if start == 0:
            peer.llama_memory_clear(peer.llama_get_memory(self.context), False)
        batch = self.batch
        batch.n_tokens = len(ids)
        for i, token in enumerate(ids):
            batch.token[i], batch.pos[i], batch.n_seq_id[i] = token, start + i, 1
            batch.seq_id[i][0] = 0
            batch.logits[i] = all_logits or i + 1 == len(ids)
        if peer.llama_decode(self.context, batch) != 0:
            sys.exit("llama.cpp cannot decode")


def bench(path: str, threads: int, prompt: int, new: int) -> dict[str, float]:
    """Does the work of `kbay-llama bench --rounds 1`. The memory leaves out Python's."""
    before = peak_bytes()
    context = Context(path, threads, prompt + new)
    ids = np.random.default_rng(0).integers(context.vocabulary, size=prompt + new).tolist()
    for count in (min(new, 2), new):
        start = time.perf_counter()
        context.decode(ids[:prompt], 0)
        middle = time.perf_counter()
        for position in range(prompt, prompt + count):
            context.decode(ids[position : position + 1], position)
    return {
        "prompt_tokens_per_second": prompt / (middle - start),
        "new_tokens_per_second": new / (time.perf_counter() - middle),
        "peak_bytes": peak_bytes() - before,
    }


def save_logits(path: str, tokens: str, output: str) -> None:
    ids = np.load(tokens)
    context = Context(path, 2, ids.shape[1])
    rows = []
    for row in ids.tolist():
        context.decode(row, 0, all_logits=True)
        logits = peer.llama_get_logits(context.context)
        rows.append(np.ctypeslib.as_array(logits, (len(row), context.vocabulary)).copy())
    np.save(output, rows)


def main(arguments: list[str]) -> None:
    peer.llama_backend_init()
    match arguments:
        case ["quantize", source, target, kind]:
            options = peer.llama_model_quantize_default_params()
            options.ftype = getattr(peer, f"LLAMA_FTYPE_MOSTLY_{kind}")
            sys.exit(
                peer.llama_model_quantize(source.encode(), target.encode(), ctypes.byref(options))
            )
        case ["bench", path, threads, prompt, new]:
            print(json.dumps(bench(path, int(threads), int(prompt), int(new))))
        case ["logits", path, tokens, output]:
            save_logits(path, tokens, output)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
