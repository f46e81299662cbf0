import json
import os
import shlex
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

LAYER = "x: f16[64,96]; w: const f16[96,128]; y = softmax(gelu_tanh(x @ w))"
QUICK = ["--seconds", "0.01", "--json"]


def with_plugins(build, *kinds):
    folders = [str(build / "tests/plugins" / kind) for kind in kinds]
    return os.environ | {"KBAY_PLUGIN_PATH": ":".join(folders)}


def engines_of(result, backend=0):
    engines = json.loads(result.stdout)["backends"][backend]["engines"]
    return {(engine["contest"], engine["name"]): engine for engine in reversed(engines)}


@pytest.fixture
def needs_cuda(build):
    if not (build / "lib/kbay/kbay-cuda.so").exists():
        pytest.skip("the CUDA plugin is not built")


def test_explore_shows_timings_or_a_decline_reason_for_every_engine(kbay):
    graph = "a: f32[200,200]; y = softmax(relu(a @ a))"
    result = kbay("explore", graph, "--backend", "cpu", "--exclude", "reference/matmul", *QUICK)
    pane, engines = json.loads(result.stdout)["backends"][0], engines_of(result)
    assert [step["ops"] for step in pane["steps"]] == [["matmul", "relu"], ["softmax"]]
    assert [(node["label"], node["step"], node["inputs"]) for node in pane["nodes"]] == [
        ("a", None, []),
        ("matmul", 0, [0]),
        ("relu", 0, [1]),
        ("softmax", 1, [2]),
        ("y", None, [3]),
    ]
    gemm = engines[0, "cpu/gemm"]
    assert (gemm["status"], gemm["median_us"] > 0, 0 < gemm["error"] < 1e-6) == (
        "chosen",
        True,
        True,
    )
    limits, cost = pane["limits"]["f32"], pane["contests"][0]
    assert cost["bytes"] == 2 * 4 * 200**2
    assert gemm["bound"] == "arithmetic"
    least = cost["flops"] / limits["flops_per_second"]
    assert gemm["roofline"] == pytest.approx(1e6 * least / gemm["median_us"])
    assert [(step["lines"], step["median_us"] > 0) for step in pane["steps"]] == [([1], True)] * 2
    assert "; kbay::cpu::" in gemm["code"]["asm"]
    assert "kbay-cpu.so" in gemm["code"]["asm"]
    assert any(name in gemm["code"]["asm"] for name in ("vfmadd", "mulps", "fmla"))
    assert engines[1, "decomposition"]["median_us"] > 0
    for name, status, reason in (
        ("cpu/pool", "declined", "it runs pooling"),
        ("reference/matmul", "blocked", "it is excluded"),
    ):
        assert [engines[0, name][key] for key in ("status", "reason", "median_us")] == [
            status,
            reason,
            None,
        ]


@pytest.mark.usefixtures("needs_cuda")
@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_100"])
def test_explore_shows_code_but_no_timings_for_an_absent_gpu(kbay, arch, tmp_path):
    tool = tmp_path / "nvdisasm"
    tool.write_text('#!/bin/sh\nhead -c 4 "$2" | tail -c 3\n')
    tool.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    result = kbay("explore", LAYER, "--arch", arch, *QUICK, env=environment)
    pane, engines = json.loads(result.stdout)["backends"][-1], engines_of(result, -1)
    assert (pane["name"], pane["runs"], pane["median_us"]) == ("cuda", False, None)
    assert all(
        engine["median_us"] is engine["error"] is engine["roofline"] is None
        for engine in pane["engines"]
    )
    assert "activation GELU" in engines[0, "cuda/cublaslt"]["code"]["config"]
    assert "cuDNN graph" in engines[0, "cuda/cudnn"]["code"]["config"]
    code = engines[1, "cuda/rows"]["code"]
    assert f".target {arch}" in code["ptx"]
    assert ("KERNEL ENTRY" in code["cuda"], "registers" in code["registers"], code["sass"]) == (
        True,
        True,
        "ELF",
    )


def test_a_wrong_crashing_or_hanging_engine_fails_only_its_own_row(kbay, build):
    environment = with_plugins(build, "wrong", "crash", "hang", "good")
    flags = ["--backend", "cpu", "--timeout", "3", *QUICK]
    engines = engines_of(kbay("explore", "x: f32[9999]; relu(x)", *flags, env=environment))
    for kind, reason in (
        ("wrong", "elements are wrong"),
        ("crash", "it crashed"),
        ("hang", "it hung"),
    ):
        engine = engines[0, f"{kind}/relu_{kind}"]
        assert (engine["status"], reason in engine["reason"], engine["median_us"]) == (
            "failed",
            True,
            None,
        )
    assert "kbay-cpu-good.so" in engines[0, "good/relu_good"]["code"]["asm"]
    assert engines[0, "cpu/pointwise"]["median_us"] > 0


def test_explore_prints_a_table_and_rejects_bad_arguments(kbay):
    assert "1. cpu/gemm: matmul gelu_tanh" in kbay("explore", LAYER, "--seconds", "0").stdout
    assert "line 1, column 12" in kbay("explore", "x: f32[2]; nope(x)", status=1).stderr
    assert "'sm_1'" in kbay("explore", "x: f32[2]; -x", "--arch", "sm_1", status=1).stderr
    assert "needs a GRAPH" in kbay("explore", status=2).stderr


def test_roofline_reports_intensities_and_writes_an_svg(kbay):
    report = json.loads(kbay("roofline", "--backend", "cpu", *QUICK).stdout)
    ops = {op["name"]: op for op in report["ops"]}
    assert list(ops)[:5] == ["add", "multiply", "GELU, fused", "GELU, unfused", "matmul 64"]
    assert ops["add"]["intensity"] == pytest.approx(1 / 12)
    assert ops["matmul 2048"]["intensity"] == pytest.approx(2048 / 6)
    assert ops["GELU, fused"]["intensity"] > 5 * ops["GELU, unfused"]["intensity"]
    assert (ops["add"]["roof"], ops["matmul 2048"]["roof"]) == ("memory", "arithmetic")
    assert "L1" in report["cache_gb_per_second"]
    assert ops["add"]["percent"] == pytest.approx(
        100 * ops["add"]["gb_per_second"] / report["gb_per_second"]
    )
    assert ops["matmul 2048"]["percent"] == pytest.approx(
        100 * ops["matmul 2048"]["gflops"] / report["peak_gflops"]["f32"]
    )
    assert len(ElementTree.parse("kbay-roofline.svg").findall(".//{*}circle")) == 2 * len(ops)
    kbay("roofline", "a:f32[9];a<1 # &", "--seconds", "0", "-o", "own.svg")
    assert "a<1 # &" in "".join(ElementTree.parse("own.svg").getroot().itertext())


def test_a_report_compares_all_its_rows_with_one_roof(kbay, build):
    # This engine does no work, so each relu beats its roof, and the roof is measured again.
    environment = with_plugins(build, "empty_run")
    flags = ["--backend", "cpu", *QUICK]
    for engine in ("cpu/pointwise", "onednn", "reference"):
        flags += ["--exclude", engine]
    graphs = ["a: f32[200,200]; a @ a", "x: f32[262144]; relu(x)"] * 4
    report = json.loads(kbay("roofline", *graphs, *flags, env=environment).stdout)
    for op in report["ops"][::2]:
        assert op["percent"] == pytest.approx(100 * op["gflops"] / report["peak_gflops"]["f32"])

    graph = "; ".join(
        f"a{i}: f32[200,200]; x{i}: f32[262144]; p{i} = a{i} @ a{i}; r{i} = relu(x{i})"
        for i in range(4)
    )
    pane = json.loads(kbay("explore", graph, *flags, env=environment).stdout)["backends"][0]
    profile = json.loads(kbay("bench", graph, "--profile", *flags, env=environment).stdout)
    assert "empty_run/relu_empty_run" in {step["engine"] for step in profile["steps"]}

    def peaks(steps):
        products = [step for step in steps if step["ops"] == ["matmul"]]
        return [1e6 * step["flops"] / step["median_us"] / step["roofline"] for step in products]

    assert peaks(pane["steps"]) == pytest.approx([pane["limits"]["f32"]["flops_per_second"]] * 4)
    assert peaks(profile["steps"]) == pytest.approx(peaks(profile["steps"])[:1] * 4)


def test_advise_ranks_inference_options_by_gain(kbay):
    graph = "x: f32[8,256]; w: const f32[256,256]; y = relu(x @ w * 2) + 1"
    report = json.loads(kbay("advise", graph, "--backend", "cpu", "--aim", "memory", *QUICK).stdout)
    rows = {row["name"]: row for row in report["advice"]}
    assert set(rows) == {"vectorization", "fusion", "tuning", "mixed f16", "mixed bf16"}
    gains = [row["gain"] for row in report["advice"]]
    assert gains == sorted(gains, reverse=True)
    assert 1.5 < rows["mixed f16"]["gain"] < 2
    errors = [rows[name]["with"]["error"] for name in ("fusion", "mixed f16", "mixed bf16")]
    assert 0 < errors[0] < 1e-6 < errors[1] < 1e-3 < errors[2] < 2e-2
    assert report["training_memory"] == {}
    for row in rows.values():
        assert row["gains"]["latency"] == pytest.approx(
            row["without"]["latency_us"] / row["with"]["latency_us"]
        )
    printed = kbay("advise", "x: f32[999]\ny = exp(x)", "--backend", "cpu", "--seconds", "0").stdout
    assert "100% of the time: step 1, at line 2, cpu/pointwise: exp" in printed
    assert printed.partition("\ntuning")[2].split()[0] == "none"
    assert "on by default" not in printed
    assert "autocast changes nothing" in kbay("advise", "x: f32[9]; -x", "--seconds", "0").stdout


def test_advise_breaks_down_training_memory(kbay):
    graph = """x: f32[8192,16]; w: f32[16,64]; u: f32[64,64]; m: f32[16,64]
        loss = mean(gelu_tanh(gelu_tanh(x @ w) @ u) @ transpose(w) * x); g, h = grad(loss, w, u)
        m2 = overwrite(m, 0.9 * m + g * g); w2 = overwrite(w, w - 1e-3 * g / sqrt(m2))
        u2 = overwrite(u, u - 1e-3 * h)"""
    flags = [
        "--backend",
        "cpu",
        "--exclude",
        "onednn",
    ]  # its scratch memory depends on the processor
    report = json.loads(kbay("advise", graph, *flags, *QUICK).stdout)
    plain, mixed = report["training_memory"]["f32"], report["training_memory"]["mixed bf16"]
    for parts in (plain, mixed):
        assert (parts["parameters"], parts["gradients"], parts["optimizer_state"]) == (
            20480,
            20480,
            4096,
        )
    assert plain["activations"] >= 4 * 8192 * 64 * 4
    assert mixed["activations"] < 0.65 * plain["activations"]


def test_advise_rejects_a_graph_without_outputs(kbay):
    assert "there is none" in kbay("advise", "a: f32[4]; overwrite(a, a + 1)", status=2).stderr


def test_the_profile_counts_only_the_work_that_a_step_has_to_do(kbay):
    graph = """q: f32[1,2,64,8]; t: f32[9000,8]; i: i64[4]; n: i64[]
        a = attention(q, q, q, causal=true); b = embedding(t, i); c = pow(t, 2)
        d = attention(q, q, q, length=n)"""
    steps = json.loads(kbay("bench", "--profile", graph, "--backend", "cpu", *QUICK).stdout)[
        "steps"
    ]
    a, b, c, d = steps
    assert a["flops"] == 4 * 2 * 8 * (64 * 65 / 2)
    assert b["bytes"] == 2 * 4 * 8 * 4 + 4 * 8
    assert (c["flops"], c["bound"] in ("L1", "L2", "L3")) == (9000 * 8, True)
    assert (d["roofline"], d["lines"]) == (None, [3])


def test_bench_prints_the_profile_and_never_takes_an_input_for_its_file(kbay):
    np.save("x.npy", np.ones((64, 64), np.float32))
    printed = kbay("bench", "y = softmax(x @ x)", "--profile", "x.npy", "--seconds", "0").stdout
    assert printed.splitlines()[1].split()[:5] == ["Step", "Time", "Share", "FLOPs", "Bytes"]
    assert np.load("x.npy").shape == (64, 64)


def test_a_busy_machine_is_reported(kbay):
    one_core = {min(os.sched_getaffinity(0))}
    pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, one_core)}
    with subprocess.Popen(["sh", "-c", "while :; do :; done"], **pinned) as load:
        try:
            result = kbay(
                "bench", "x: f32[9]; -x", "--profile", "--backend", "cpu", *QUICK, **pinned
            )
        finally:
            load.kill()
    assert "the machine is busy" in result.stderr


def test_a_race_marks_its_winner(kbay):
    lines = kbay(
        "plan",
        "x: f32[64,64]; softmax(x)",
        "--backend",
        "cpu",
        "--tune",
        env=os.environ | {"KBAY_CACHE_DIR": "cache"},
    ).stderr.splitlines()
    assert [line.endswith("<- winner") for line in lines[1:3]] == [True, False]


def test_diff_compares_a_plugin_with_the_stock_engines_of_its_backend(kbay, build):
    sides = ["x: f32[9999]; relu(x)", "--backend", "cpu", "--against", "cpu"]
    environment = with_plugins(build, "wrong", "good")
    assert "stock cpu agree" in kbay("diff", *sides, "--engine", "good", env=environment).stdout
    printed = kbay("diff", *sides, "--engine", "wrong", env=environment, status=1).stdout
    assert "wrong/relu_wrong is wrong" in printed
    assert "stock cpu is right" in printed
    kbay(*shlex.split(printed.splitlines()[-1])[1:], env=environment, status=1)
    assert "name an engine" in kbay("diff", *sides, status=1).stderr
