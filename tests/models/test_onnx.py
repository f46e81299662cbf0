"""Whole ONNX models, against ONNX Runtime."""

import json
import os
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import onnx_models
import pytest
from common import onnx_runtime_results, relative_distance
from onnxruntime.transformers import optimizer

BUILD = Path(os.environ["KBAY_BUILD"]).resolve()
SIMULATOR = BUILD / "tests/cuda/simulator/libcuda-simulator.so"
needs_cuda = pytest.mark.skipif(not SIMULATOR.exists(), reason="the CUDA plugin is not built")


def compare(program, subject, *flags, bound=1e-4, **variables):
    for feed in subject.feeds:
        np.savez("in.npz", **feed)
        command = ["run", subject.path, "in.npz", *flags, "-o", "out.npz"]
        program("kbay", *command, env=os.environ | variables)
        ours = np.load("out.npz")
        for name, expected in onnx_runtime_results(subject.path, feed).items():
            assert relative_distance(ours[name], expected) < bound, name


def planned_engines(program, subject, *flags):
    """The plugins that serve the model's steps, over all its sets of inputs."""
    plugins = set()
    for feed in subject.feeds:
        np.savez("in.npz", **feed)
        report = json.loads(
            program("kbay", "plan", subject.path, "in.npz", *flags, "--json").stdout
        )
        plugins |= {step["engine"].split("/")[0] for step in report["steps"]}
    return plugins


def slow(*values, **options):
    return pytest.param(*values, marks=pytest.mark.slow, **options)


@pytest.fixture(
    params=[
        pytest.param(onnx_models.minilm, id="minilm"),
        slow(onnx_models.piper, id="piper"),
        *(slow(lambda make=make: make(False), id=make.__name__) for make in onnx_models.EXPORTED),
    ]
)
def subject(request):
    return request.param()


def test_a_model_matches_with_no_reference_engine(program, subject):
    compare(program, subject, "--backend", "cpu")
    assert planned_engines(program, subject, "--backend", "cpu") <= {"cpu", "onednn"}


@needs_cuda
def test_a_model_plans_for_sm_90(program, subject):
    assert planned_engines(program, subject, "--arch", "sm_90") <= {"cuda", "cublaslt", "cudnn"}


@pytest.mark.slow
@needs_cuda
@pytest.mark.parametrize("make", onnx_models.EXPORTED)
def test_a_small_version_matches_on_the_gpu_simulator(program, make):
    asan = subprocess.check_output(["c++", "-print-file-name=libasan.so"], text=True).strip()
    variables = {
        "LD_PRELOAD": f"{asan}:{SIMULATOR}",
        "ASAN_OPTIONS": "detect_leaks=0",
        "KBAY_SIMULATOR_FOLDER": str(BUILD / "tests/onnx/simulator"),
    }
    compare(program, make(True), "--backend", "cuda", **variables)


@pytest.mark.slow
def test_minilm_matches_on_the_opencl_sample(program):
    variables = {"KBAY_PLUGIN_PATH": str(BUILD / "samples"), "POCL_CACHE_DIR": "pocl-cache"}
    compare(program, onnx_models.minilm(), "--backend", "opencl", **variables)


@pytest.mark.parametrize(("precision", "bound"), [("f16", 5e-3), ("bf16", 4e-2)])
def test_minilm_in_half_precision(program, precision, bound):
    compare(program, onnx_models.minilm(), "--backend=cpu", "--precision", precision, bound=bound)


def test_quantized_minilm_is_as_close_to_f32_as_on_onnx_runtime(program):
    """A last bit can move an activation to another 8-bit level, so two runtimes differ as well."""
    quantized = onnx_models.minilm("model_quantized.onnx")
    feed = quantized.feeds[-1]
    np.savez("in.npz", **feed)
    program("kbay", "run", quantized.path, "in.npz", "--backend", "cpu", "-o", "y.npy")
    (exact,) = onnx_runtime_results(onnx_models.minilm().path, feed).values()
    (theirs,) = onnx_runtime_results(quantized.path, feed).values()
    assert relative_distance(np.load("y.npy"), exact) < 1.1 * relative_distance(theirs, exact)


def test_minilm_after_onnx_runtimes_transformer_optimizer(program):
    subject = onnx_models.minilm()
    fused = optimizer.optimize_model(subject.path, "bert", 12, 384, opt_level=0)
    counts = fused.get_fused_operator_statistics()
    assert (counts["Attention"], counts["SkipLayerNormalization"]) == (6, 12)
    fused.save_model_to_file("fused.onnx")
    compare(program, onnx_models.Subject("fused.onnx", subject.feeds), "--backend", "cpu")


def test_the_embedding_service():
    path = onnx_models.minilm().path
    command = [BUILD / "bin/kbay-embed", path, "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def post(body):
                request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
                with opener.open(request, timeout=60) as reply:
                    return json.load(reply)

            for body in (b"\xff", b'{"tokens": [[]]}', b'{"tokens": [[101, 999999]]}'):
                with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
                    post(body)
                assert json.load(refusal.value)["error"]
            sentences = [[101, 7592, 102], [101, 2088, 2003, 2502, 102]]
            vectors = post(json.dumps({"tokens": sentences}).encode())["embeddings"]
        finally:
            server.kill()
    for sentence, vector in zip(sentences, vectors, strict=True):
        ids = np.array([sentence])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        (hidden,) = onnx_runtime_results(path, feed).values()
        mean = hidden[0].mean(0)
        assert relative_distance(np.array(vector), mean / np.linalg.norm(mean)) < 1e-4
