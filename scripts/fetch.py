"""Downloads a Hugging Face model into FOLDER/NAME: its weights and vocabulary, or its ONNX file."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download

FILES = [
    "config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "vocab.json",
    "merges.txt",
    "tokenizer.json",
]
ONNX_FILES = ["model.onnx*", "onnx/model.onnx*"]
# timm's repositories lack ImageNet's class names, and this one has them.
NAMES_IMAGENET = "microsoft/resnet-50"


def add_labels(folder: Path) -> None:
    config = json.loads(Path(hf_hub_download(NAMES_IMAGENET, "config.json")).read_text())
    names = [config["id2label"][str(index)] for index in range(len(config["id2label"]))]
    partial = folder / "labels.json.partial"
    partial.write_text(json.dumps(names))
    partial.replace(folder / "labels.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", metavar="name")
    options = parser.parse_args()
    for name in options.names:
        folder = options.folder / name
        try:
            snapshot_download(name, local_dir=folder, allow_patterns=FILES)
            if not any(folder.glob("model*.safetensors")):
                snapshot_download(name, local_dir=folder, allow_patterns=ONNX_FILES)
            if name.endswith("in1k") and not (folder / "labels.json").exists():
                add_labels(folder)
        except (OSError, ValueError) as error:
            sys.exit(f"cannot fetch {name}: {error}")
        if not any(folder.glob("model*.safetensors")) and not any(folder.glob("**/model.onnx")):
            sys.exit(f"cannot fetch {name}: it has no model.safetensors and no model.onnx")
        print(folder)


if __name__ == "__main__":
    main()
