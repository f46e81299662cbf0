import json
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import timm
import torch
from common import MODELS, relative_error
from PIL import Image, ImageOps, PngImagePlugin
from safetensors.torch import load_file

PHOTOGRAPHS = Path(skimage.data.__file__).parent
SMALL = MODELS / "timm/resnet18.a1_in1k"


def load(folder):
    model = timm.create_model(folder.name)
    model.load_state_dict(load_file(folder / "model.safetensors"))
    return model.eval()


def prepared(model, paths):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return torch.stack(
        [transform(ImageOps.exif_transpose(Image.open(path)).convert("RGB")) for path in paths]
    )


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_logits_and_top_five_match_timm(program, name):
    folder = MODELS / "timm" / name
    model = load(folder)
    paths = [
        PHOTOGRAPHS / name for name in ("chelsea.png", "coffee.png", "rocket.jpg", "astronaut.png")
    ]
    images = prepared(model, paths)
    exact = model(images)

    np.save("images.npy", images)
    for flags, limit in (([], 1e-4), (["--precision", "f16"], 5e-3)):
        program("kbay-resnet", "--model", folder, "images.npy", "-o", "y.npy", *flags)
        assert relative_error("y.npy", exact) < limit

    results = json.loads(program("kbay-resnet", "--model", folder, *paths, "--json").stdout)[
        "images"
    ]
    found = [[entry["index"] for entry in result["classes"]] for result in results]
    assert found == exact.topk(5).indices.tolist()
    assert "cat" in results[0]["classes"][0]["label"]
    assert results[0]["classes"][0]["probability"] == pytest.approx(
        float(exact[0].softmax(0).max()), abs=1e-3
    )


def test_image_modes_and_exif_orientations_match_pillow(program):
    cat = Image.open(PHOTOGRAPHS / "chelsea.png")
    kinds = {
        "grey.png": cat.convert("L"),
        "palette.png": cat.convert("P"),
        "alpha.PNG": Image.merge("RGBA", [*cat.split(), cat.convert("L")]),
        "grey.jpg": cat.convert("L"),
        "inks.jpeg": cat.convert("CMYK"),
        "tall.png": cat.resize((90, 700)),
        "dot.png": cat.resize((1, 1)),
    }
    for name, image in kinds.items():
        image.save(name, progressive=True)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        cat.save(f"turned{orientation}.jpg", exif=exif)
    Path("stray.jpg").write_bytes(
        Path("grey.jpg").read_bytes().replace(b"\xff\xdb", b"xx\xff\xdb", 1)
    )
    linear = PngImagePlugin.PngInfo()
    linear.add(b"gAMA", (100_000).to_bytes(4))
    cat.save("gamma.png", pnginfo=linear, icc_profile=None)
    paths = [*kinds, "stray.jpg", "gamma.png", *sorted(Path().glob("turned*"))]
    program("kbay-resnet", "--model", SMALL, *paths, "-o", "y.npy")
    model = load(SMALL)
    exact = model(prepared(model, paths)).numpy()
    errors = np.linalg.norm(np.load("y.npy") - exact, axis=1) / np.linalg.norm(exact, axis=1)
    assert errors.max() < 1e-3, errors


def test_an_unreadable_image_is_an_error_that_names_the_file(program):
    for name in ("chelsea.png", "rocket.jpg"):
        Path(name).write_bytes((PHOTOGRAPHS / name).read_bytes()[:5000])
    Path("empty.png").touch()
    for name in ("chelsea.png", "rocket.jpg", "empty.png", "missing.jpg"):
        result = program("kbay-resnet", "--model", SMALL, name, status=1)
        assert (result.stdout, f"cannot read '{name}'" in result.stderr) == ("", True)
