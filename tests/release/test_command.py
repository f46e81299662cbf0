"""Flags and JSON keys that scripts may rely on."""

import json
import os
from pathlib import Path

import onnx.parser

GRAPH = "x: f32[3]; y = relu(x)"


def test_run(kbay):
    flags = ["--random", "--check", "--flush-subnormals", "--exact-specials", "--json"]
    (step,) = json.loads(kbay("run", GRAPH, *flags))["check"]["steps"]
    assert set(step) >= {"engine", "ops", "knobs", "line", "passed", "error", "reason", "unjudged"}


def test_bench(kbay):
    flags = ["--skip-pass", "sink_views", "--dim", "N=1,2", "--seconds", "0", "--json"]
    runs = json.loads(kbay("bench", "x: f32[N]; y = x * sigmoid(x)", *flags))["runs"]
    assert set(runs[0]) >= {"dims", "median_us", "steps"}
    assert runs[0]["passes"] == {"match_activations": 1}


def test_conform(kbay):
    flags = ["--seconds", "60", "--rounds", "1", "--seed", "5", "--every", "50", "--json"]
    report = json.loads(kbay("conform", "cpu", GRAPH, *flags))
    assert set(report) >= {"passed", "failed", "declined", "not_run", "swept", "not_swept"}
    assert set(report) >= {"target", "backend", "failures", "matrix", "declined_types"}


def test_onnx(kbay):
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[?] x) => (float[?] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    flags = ["--dim", "x:0=3", "--precision", "bf16", "--fallback", "cpu", "--json"]
    assert json.loads(kbay("plan", "model.onnx", *flags))["parts"] == 1


def test_try_and_the_profile(kbay):
    Path("k.c").write_text("void kernel(const float* x, float* y) { *y = -*x; }")
    flags = ["--seconds", "0", "--timeout", "60", "--cflags=-O1", "--asm", "--json"]
    report = json.loads(kbay("try", "k.c", "x: f32[1]; -x", *flags, PATH=os.environ["PATH"]))
    assert set(report) >= {"passed", "reason", "status", "median_us", "best_us", "messages", "code"}
    assert set(report["runs"][0]) >= {"median_us", "spread", "roofline", "bound", "engines"}
    (step,) = json.loads(kbay("bench", GRAPH, "--profile", "--seconds", "0", "--json"))["steps"]
    assert set(step) >= {"median_us", "flops", "bytes", "roofline", "bound", "lines"}
