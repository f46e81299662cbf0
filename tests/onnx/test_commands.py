"""The `kbay` command and the C++ API, on models."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import decoder, layer, layer_result, model, positives

BUILD = Path(os.environ["KBAY_BUILD"])
IDS = np.array([[0, 4, 2], [1, 1, 3]])
SIZES = ("--dim", "batch=2", "--dim", "length=30")


@pytest.fixture(autouse=True)
def files(kbay):
    for name, proto in {
        "layer": layer(),
        "wide": layer(256),
        "positives": positives(),
        "decoder": decoder(),
    }.items():
        onnx.save(proto, f"{name}.onnx")
    np.savez("in.npz", ids=IDS)
    np.save("x.npy", np.float32([1, -2, 3]))


def test_the_cpp_api():
    subprocess.run([BUILD / "tests/onnx-tests"], check=True)


@pytest.mark.parametrize("flags", [[], ["--check"], ["--tune", "--race-seconds", "0"]])
def test_run(kbay, flags):
    kbay("run", "layer.onnx", "in.npz", "-o", "y.npy", *flags)
    np.testing.assert_allclose(np.load("y.npy"), layer_result(IDS), 1e-5, 1e-6)


def test_every_plan_of_a_model_is_checked_compared_and_timed(kbay):
    report = json.loads(kbay("run", "positives.onnx", "x.npy", "--check", "--json").stdout)
    assert [output["values"] for output in report["outputs"]] == [4, [[0, 2]]]
    timed = json.loads(kbay("bench", "positives.onnx", "x.npy", "--seconds", "0", "--json").stdout)
    assert timed["parts"] == 2
    assert timed["median_us"] > 0
    compared = json.loads(
        kbay("diff", "positives.onnx", "x.npy", "--against", "reference", "--json").stdout
    )
    assert compared["step_count"] == len(report["check"]["steps"]) == len(timed["steps"])


def test_arithmetic_on_shapes_leaves_no_step(kbay):
    steps = json.loads(kbay("plan", "layer.onnx", *SIZES, "--json").stdout)["steps"]
    assert [step["ops"] for step in steps if "where" not in step["ops"]] == [
        ["index_select"],
        ["matmul", "relu"],
    ]
    assert len(steps) == 3


def test_free_sizes_come_from_files_or_flags(kbay):
    assert "--dim batch=N --dim length=N" in kbay("bench", "layer.onnx", status=2).stderr
    assert (
        "disagrees with 'in.npz'" in kbay("bench", "layer.onnx", "in.npz", *SIZES, status=2).stderr
    )
    assert "input 'ids' has no file" in kbay("run", "layer.onnx", status=1).stderr
    swept = kbay(
        "bench", "layer.onnx", "--dim", "batch=1,2", "--dim", "length=3", "--seconds", "0", "--json"
    )
    assert len(json.loads(swept.stdout)["runs"]) == 2
    np.save("ids.npy", np.float32([1]))
    assert (
        "is i64[batch,length] in the model, and got f32[1]"
        in kbay("run", "layer.onnx", "ids.npy", status=1).stderr
    )


def test_a_saved_plan_runs_with_its_weights(kbay):
    kbay("plan", "layer.onnx", "--dim", "batch=2", "--dim", "length=3", "-o", "p.json")
    kbay("run", "p.json", "p.weights.safetensors", "in.npz", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), layer_result(IDS), 1e-5, 1e-6)


def test_a_plan_that_holds_for_some_values_only_is_not_saved(kbay):
    onnx.save(
        model("g (float[3] x, int64[2] shape) => (y) { y = Expand(x, shape) }"), "expand.onnx"
    )
    np.save("shape.npy", [2, 3])
    for arguments in (["positives.onnx"], ["expand.onnx", "shape.npy"]):
        assert (
            "depend on data" in kbay("plan", *arguments, "x.npy", "-o", "p.json", status=1).stderr
        )
    assert not Path("p.json").exists()


@pytest.mark.parametrize(("precision", "unit"), [("f16", 2**-11), ("bf16", 2**-8)])
def test_precision(kbay, precision, unit):
    kbay("run", "wide.onnx", "in.npz", "--precision", precision, "-o", "y.npy")
    y, exact = np.load("y.npy"), layer_result(IDS, 256)
    assert y.dtype == np.float32
    assert unit / 10 < np.linalg.norm(y - exact) / np.linalg.norm(exact) < 2 * unit
    kbay("plan", "wide.onnx", "in.npz", "--precision", precision, "-o", "p.json")
    assert f"w: const {precision}[256,256]" in Path("p.json").read_text()
    assert (
        "autocast" in kbay("plan", "x: f32[1]; y = -x", "--precision", precision, status=2).stderr
    )


def test_explore_roofline_and_advise(kbay):
    assert (
        "cpu/gemm"
        in kbay("explore", "layer.onnx", *SIZES, "--backend", "cpu", "--seconds", "0").stdout
    )
    assert "layer.onnx" in kbay("roofline", "layer.onnx", *SIZES, "--seconds", "0").stdout
    assert (
        "The slowest steps"
        in kbay("advise", "layer.onnx", "in.npz", "--seconds", "0", "--race-seconds", "0").stdout
    )


@pytest.mark.skipif(not (BUILD / "lib/kbay/kbay-cuda.so").exists(), reason="no CUDA plugin")
@pytest.mark.parametrize(
    "arguments", [["layer.onnx", *SIZES], ["positives.onnx", "x.npy"], ["x: f32[9]; y = -x"]]
)
def test_planning_for_a_gpu_that_is_not_there(kbay, arguments):
    report = json.loads(kbay("plan", *arguments, "--arch", "sm_90", "--json").stdout)
    assert all(step["engine"].startswith("cuda/") for step in report["steps"])
    assert report["launches"] >= len(report["steps"]) > 0
    assert report["estimated_bytes"] > 0
    assert report["estimated_least_us"] > 0
