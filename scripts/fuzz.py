"""Runs libFuzzer on each parser, from seeds made here. Findings go to BUILD/fuzz/PARSER/."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import onnx
from safetensors.numpy import save_file

SOURCE = Path(__file__).resolve().parents[1]
FORMATS = SOURCE / "tests/release/formats"
PARSERS = ("graph", "npy", "safetensors", "gguf", "errata", "plan", "cache", "onnx")
LAYER = "x: f32[2,3]; w: f32[3,2]; y = relu(x @ w)"  # as in tests/fuzz/parsers.cpp


def graph_seeds() -> list[str]:
    """Every string of the tests that looks like graph text."""
    code = "".join(path.read_text() for path in sorted(SOURCE.glob("t*/**/*.cpp")))
    strings = re.findall(r'"((?:[^"\\\n]|\\.)*)"', re.sub(r'"\s*\n\s*"', "", code))
    return [text.replace("\\n", "\n") for text in strings if re.search(r"\w: \w+\[.*=", text)]


def race_seed(build: Path) -> str:
    with tempfile.TemporaryDirectory() as cache:
        command = [str(build / "bin/kbay"), "plan", LAYER, "--backend=cpu", "--threads=1", "--tune"]
        environment = os.environ | {"KBAY_CACHE_DIR": cache}
        subprocess.run(command, env=environment, capture_output=True, check=True)
        entry = json.loads(next(Path(cache).glob("*/*.race")).read_text().split("\n", 1)[1])
    del entry["conditions"]
    return '{"@",' + json.dumps(entry)[1:]


def model_seeds() -> list[bytes]:
    """ONNX's small operator tests, each also with its inputs as initializers."""
    seeds = []
    for path in sorted(SOURCE.glob(".deps/operator-tests/**/model.onnx")):
        model = onnx.load(path)
        seeds.append(model.SerializeToString())
        for place, port in enumerate(model.graph.input):
            if port.type.HasField("tensor_type"):
                tensor = onnx.load_tensor(path.parent / f"test_data_set_0/input_{place}.pb")
                tensor.name = port.name
                model.graph.initializer.append(tensor)
        seeds.append(model.SerializeToString())
    return [seed for seed in seeds if len(seed) <= 4096]


def write_gguf_seed(path: Path, array: np.ndarray) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_custom_alignment(8)
    writer.add_array("lists", [["a", "b"], ["c"]])
    writer.add_float32("number", 0.5)
    writer.add_tensor("plain", array)
    for name in ("Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q6_K"):
        kind = gguf.GGMLQuantizationType[name]
        writer.add_tensor(
            name, np.ones((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_seeds(build: Path, parser: str, corpus: Path) -> None:
    arrays = {
        kind: np.arange(6).astype(kind).reshape(2, 3)
        for kind in ("f4", "f2", "i8", "i2", "u8", "?")
    }
    if parser == "npy":
        for number, array in enumerate(
            [*arrays.values(), arrays["f4"].T, arrays["f4"].astype(">f8")]
        ):
            np.save(corpus / f"seed{number}.npy", array)
    elif parser == "onnx":
        for number, seed in enumerate(model_seeds()):
            (corpus / f"seed{number}").write_bytes(seed)
    elif parser == "gguf":
        write_gguf_seed(corpus / "seed", arrays["f4"])
    elif parser == "safetensors":
        save_file(arrays, corpus / "seed", metadata={"format": "pt"})
    else:
        texts = [path.read_text() for path in FORMATS.glob(f"{parser}_*")]
        texts += graph_seeds() if parser == "graph" else []
        texts += [race_seed(build)] if parser == "cache" else []
        for number, text in enumerate(texts):
            (corpus / f"seed{number}").write_text(text)


def write_dictionary(path: Path) -> None:
    """Writes a libFuzzer dictionary: identifiers from the runtime's strings, and edge integers."""
    files = [*SOURCE.glob("runtime/**/*.cpp"), *SOURCE.glob("frontends/**/*.cpp")]
    code = "".join(file.read_text() for file in sorted(files))
    words = set(re.findall(r'"([A-Za-z_][\w/]{2,24})"', code))
    words |= {str(number) for bits in (31, 32, 62, 63) for number in (2**bits - 1, -(2**bits))}
    path.write_text("".join(f'"{word}"\n' for word in sorted(words)))


def fuzz(build: Path, parser: str, seconds: int) -> bool:
    folder = build / "fuzz" / parser
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    write_seeds(build, parser, folder / "corpus")
    write_dictionary(folder / "words")
    flags = [f"-max_total_time={seconds}", "-max_len=4096", "-timeout=20", "-dict=words"]
    with (folder / "log").open("w") as log:
        result = subprocess.run(
            [str(build / "tests/fuzz-parsers"), *flags, "corpus"],
            cwd=folder,
            env=os.environ | {"KBAY_FUZZ": parser},
            stderr=log,
            check=False,
        )
    last = (folder / "log").read_text(errors="replace").splitlines()[-1]
    print(
        f"{parser}: {last if result.returncode == 0 else f'failed: see {folder}/log'}", flush=True
    )
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARSERS, default=PARSERS)
    parser.add_argument("--seconds", type=int, default=600)
    options = parser.parse_args()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passes = pool.map(
            lambda name: fuzz(options.build.resolve(), name, options.seconds), options.only
        )
        return 0 if all(list(passes)) else 1


if __name__ == "__main__":
    sys.exit(main())
