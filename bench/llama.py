"""kbay-llama beside llama.cpp on the same quantized files. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import gguf_files
import numpy as np
import tokenizers
from figures import against, cpu_description, print_head, print_row, within

ROOT = Path(__file__).resolve().parents[1]
SMOL = ROOT / "models/HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS, NEW_TOKENS = 512, 64


@dataclass(frozen=True)
class Programs:
    build: Path
    python: str  # which has llama.cpp

    def ours(self, *arguments: object) -> bytes:
        command = [self.build / "bin/kbay-llama", *arguments, "--backend", "cpu"]
        return subprocess.check_output(list(map(str, command)))

    def theirs(self, *arguments: object) -> bytes:
        command = [self.python, ROOT / "bench/llama_peer.py", *arguments]
        return subprocess.check_output(list(map(str, command)), stderr=subprocess.DEVNULL)


def write_random_model(path: Path) -> None:
    """TinyLlama's sizes, 1.1B weights, in f16."""
    width, inner, layers, vocabulary = 2048, 5632, 22, 32000
    writer = gguf_files.start(
        path,
        {
            "model_type": "llama",
            "max_position_embeddings": 2048,
            "hidden_size": width,
            "intermediate_size": inner,
            "num_hidden_layers": layers,
            "num_attention_heads": 32,
            "num_key_value_heads": 4,
            "rms_norm_eps": 1e-5,
            "rope_theta": 1e4,
        },
    )
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(vocabulary)
    block = {
        "attn_norm": [width],
        "ffn_norm": [width],
        "attn_q": [width, width],
        "attn_k": [256, width],
        "attn_v": [256, width],
        "attn_output": [width, width],
        "ffn_gate": [inner, width],
        "ffn_up": [inner, width],
        "ffn_down": [width, inner],
    }
    shapes = {
        "token_embd": [vocabulary, width],
        "output": [vocabulary, width],
        "output_norm": [width],
    }
    shapes |= {
        f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()
    }
    random = np.random.default_rng(0)
    pool = (0.02 * random.standard_normal(2 * vocabulary * width, np.float32)).astype(np.float16)
    for name, shape in shapes.items():
        values = pool[random.integers(len(pool) // 2) :][: np.prod(shape)].reshape(shape)
        writer.add_tensor(
            f"{name}.weight", values if len(shape) == 2 else np.ones(shape, np.float32)
        )
    gguf_files.finish(writer)


def quantized(programs: Programs, model: str, kind: str) -> Path:
    source = programs.build / f"bench/{model}-F16.gguf"
    path = source.with_name(f"{model}-{kind}.gguf")
    partial = path.with_suffix(".partial")
    if not source.exists():
        gguf_files.convert(SMOL, partial, "F16") if model == "SmolLM2" else write_random_model(
            partial
        )
        partial.replace(source)
    if not path.exists():
        programs.theirs("quantize", source, partial, kind)
        partial.replace(path)
    return path


def print_speeds(programs: Programs, title: str, path: Path, rounds: int) -> None:
    sizes = ["--prompt-tokens", PROMPT_TOKENS, "--new-tokens", NEW_TOKENS, "--rounds", 1]
    threads = cpu_description(programs.build)[1]
    turns = [
        (
            json.loads(programs.ours("bench", "--model", path, "--allow-int8", "--json", *sizes)),
            json.loads(programs.theirs("bench", path, threads, PROMPT_TOKENS, NEW_TOKENS)),
        )
        for _ in range(rounds)
    ]
    for work, key, target in (
        ("decoding", "new_tokens_per_second", 1.15),
        ("prompt", "prompt_tokens_per_second", 1.5),
        ("peak memory", "peak_bytes", 1.1),
    ):
        both = np.array([[turn[key] for turn in pair] for pair in turns])
        ratio = float(np.median(both[:, 0] / both[:, 1]))
        if key == "peak_bytes":
            cells = [f"{x / 1e6:.0f} MB" for x in np.median(both, 0)]
            verdict = f"{ratio:.2f}x llama.cpp | {within(ratio, target)}"
        else:
            cells = [f"{x:.1f} tokens/s" for x in np.median(both, 0)]
            verdict = against(ratio, target, "llama.cpp")
        print_row(f"{title}, {work}", *cells, verdict)


def print_perplexity(programs: Programs, kind: str) -> None:
    """On the start of Python's own reference text, which is English prose."""
    text = " ".join("".join(topics.values())[:40000].split())
    ids = tokenizers.Tokenizer.from_file(str(SMOL / "tokenizer.json")).encode(text).ids
    rows = np.array(ids[:2048]).reshape(4, 512)
    tokens, output = (programs.build / f"bench/{name}.npy" for name in ("ids", "logits"))
    np.save(tokens, rows)

    def perplexity() -> float:
        logits = np.load(output)[:, :-1]
        output.unlink()
        logits -= logits.max(-1, keepdims=True)
        own = np.take_along_axis(logits, rows[:, 1:, None], -1)[..., 0]
        return float(np.exp(np.mean(np.log(np.exp(logits).sum(-1)) - own)))

    path = quantized(programs, "SmolLM2", kind)
    found = []
    for flags in ([], ["--allow-int8"]):
        programs.ours("logits", "--model", path, "--tokens", tokens, "-o", output, *flags)
        found.append(perplexity())
    programs.theirs("logits", path, tokens, output)
    found.append(perplexity())
    print_row(kind, *(f"{x:.3f}" for x in found), f"{found[1] / found[2] - 1:+.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("python", help="the Python that has llama-cpp-python")
    parser.add_argument("--only", default="", help="a regular expression that picks rows")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    programs = Programs(options.build, options.python)
    print_head("Work", "Kernelbay", "llama.cpp", "Speed", "Target")
    for model in ("SmolLM2", "1B"):
        for kind in ("Q8_0", "Q4_0"):
            if re.search(options.only, title := f"{model} {kind}"):
                print_speeds(programs, title, quantized(programs, model, kind), options.rounds)
    if re.search(options.only, "perplexity"):
        print_head(
            "SmolLM2's perplexity", "Kernelbay", "With `--allow-int8`", "llama.cpp", "Difference"
        )
        for kind in ("Q8_0", "Q4_0", "Q4_K_M"):
            print_perplexity(programs, kind)


if __name__ == "__main__":
    main()
