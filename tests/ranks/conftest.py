import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

BUILD = Path(os.environ["KBAY_BUILD"])
WIDTH, WORDS = 16, 50


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    """The command prefix that trains a small GPT-2."""
    folder = tmp_path_factory.mktemp("gpt2")
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (8, WIDTH)}
    layers = {"ln_f": (WIDTH,)}
    for block in ("h.0.", "h.1."):
        layers |= {block + name: (WIDTH,) for name in ("ln_1", "ln_2")}
        parts = {
            "attn.c_attn": (1, 3),
            "attn.c_proj": (1, 1),
            "mlp.c_fc": (1, 4),
            "mlp.c_proj": (4, 1),
        }
        layers |= {block + name: (a * WIDTH, b * WIDTH) for name, (a, b) in parts.items()}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = np.random.default_rng(0)
    weights = {
        name: random.standard_normal(shape, np.float32) / 3 for name, shape in shapes.items()
    }
    save_file(weights, folder / "model.safetensors")
    config = {"vocab_size": WORDS, "n_embd": WIDTH, "n_head": 2, "n_layer": 2, "n_positions": 8}
    (folder / "config.json").write_text(json.dumps(config))
    np.save(folder / "ids.npy", random.integers(0, WORDS, 1000))
    flags = ["--backend", "cpu", "--batch", 3, "--seq", 8, "--lr", 0.003, "--json"]
    return [
        BUILD / "bin/kbay-gpt2",
        "train",
        "--model",
        folder,
        "--tokens",
        folder / "ids.npy",
        *flags,
    ]
