import json
import os
import resource
from pathlib import Path

import numpy as np
import pytest

LAYER = "x: f32[8,16]; w: const f32[16,24]; b: const f32[24]; y = gelu_tanh(x @ w + b)"


def test_backends_says_why_one_is_unavailable(kbay, build):
    broken = os.environ | {"KBAY_PLUGIN_PATH": str(build / "tests/plugins/no_entry")}
    report = json.loads(kbay("backends", "--json", env=broken).stdout)
    backends = {entry["name"]: entry for entry in report["backends"]}
    assert backends["cpu"]["available"]
    assert backends["reference"]["available"]
    assert all(entry["available"] != bool(entry["reason"]) for entry in backends.values())
    assert "does not export kbay_plugin_entry" in kbay("backends", env=broken).stdout


def test_run_prints_its_outputs_and_says_which_backend_it_chose(kbay):
    np.save("a.npy", np.float32([[1, 2], [3, 4]]))
    Path("G.KB").write_bytes(
        b"\xef\xbb\xbfy = a @ a / 2\r\nok = all(a > 0)\r\nn = log(-sum(a))\r\n"
    )
    result = kbay("run", "G.KB", "a=a.npy")
    assert result.stdout == (
        "y: f32[2,2] =\n[[3.5, 5],\n [7.5, 11]]\nok: bool[] = true\nn: f32[] = nan\n"
    )
    assert result.stderr.startswith("kbay: using ")
    outputs = json.loads(kbay("run", "G.KB", "a=a.npy", "--json").stdout)["outputs"]
    assert [output["values"] for output in outputs] == [[[3.5, 5], [7.5, 11]], True, "nan"]


def test_random_inputs_are_determined_by_the_seed(kbay):
    runs = [kbay("run", LAYER, "--random", "--seed", seed).stdout for seed in ("1", "1", "2")]
    assert runs[0] == runs[1] != runs[2]


def test_bench_reports_the_steps(kbay):
    report = json.loads(kbay("bench", LAYER, "--backend", "cpu", "--json", "--seconds=0").stdout)
    assert (report["backend"], report["cache"]) == ("cpu", "off")
    assert report["median_us"] > 0
    steps = [(step["engine"], step["ops"]) for step in report["steps"]]
    assert steps == [("cpu/gemm", ["matmul", "add", "gelu_tanh"])]


def test_check_passes_a_correct_engine_and_fails_a_wrong_one(kbay, build):
    assert "check: passed" in kbay("run", LAYER, "--random", "--check").stderr
    strict = kbay("run", LAYER, "--random", "--check", "--max-error", "1e-12", status=1)
    assert "above --max-error" in strict.stderr

    Path("y.npy").write_text("precious")
    wrong = os.environ | {"KBAY_PLUGIN_PATH": str(build / "tests/plugins/wrong")}
    flags = ["--random", "--check", "--backend=cpu", "--engine=wrong", "-o", "y.npy"]
    message = kbay("run", "x: f32[9]; y = relu(x)", *flags, status=1, env=wrong).stderr
    assert "wrong/relu_wrong: relu: FAILED" in message
    assert Path("y.npy").read_text() == "precious"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "run"),
        (["run"], 2, "GRAPH"),
        (["fly"], 2, "fly"),
        (["run", LAYER, "--fast"], 2, "--fast"),
        (["run", LAYER, "--threads", "0"], 2, "--threads"),
        (["run", LAYER, "x="], 2, "NAME=FILE"),
        (["run", LAYER, "--random", "-o", "y.txt"], 2, "has to end in"),
        (["run", LAYER], 1, "input 'x' has no file"),
        (["run", LAYER, "x=absent.npy"], 1, "No such file"),
        (["run", "absent.kb"], 1, "No such file"),
        (["run", LAYER, "--random", "--backend", "tpu"], 1, "'tpu' is unavailable"),
        (["bench", LAYER, "--engine", "cpu/unscale"], 1, "serves no step"),
        (["run", LAYER + "; z = -x", "--random", "-o", "y.npy"], 1, "has 2 outputs"),
        (["run", "x: f32[2,3]\ny = x @ x", "--random"], 1, "line 2, column 7"),
        (["run", "x: f32[1]; broadcast(x, [1000000,1000000])", "--random"], 1, "3.6 TiB"),
        (["bench", "x: f32[1000000,1000000]; -x"], 1, "out of memory"),
    ],
)
def test_errors_set_the_exit_status_and_name_the_cause(kbay, arguments, status, cause):
    result = kbay(*arguments, status=status)
    assert cause in result.stderr
    assert result.stdout == ""


def test_out_of_memory_under_a_limit_is_a_clean_error(kbay):
    def little_memory():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    graph = "x: f32[1]; y = exp(broadcast(x, shape=[120000000]))"
    arguments = ["run", graph, "--random", "--backend=reference", "-o", "y.npy"]
    assert "out of memory" in kbay(*arguments, status=1, preexec_fn=little_memory).stderr
    assert not list(Path().iterdir())


def test_an_input_that_is_given_twice_or_not_used_is_reported(kbay):
    np.save("x.npy", np.float32([1]))
    np.savez("more.npz", x=np.float32([2]), other=np.float32([3]))
    assert "given twice" in kbay("run", "y = -x", "x.npy", "more.npz", status=1).stderr
    assert "no input 'typo'" in kbay("run", "y = -other", "more.npz", "typo=x.npy").stderr


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one core")
def test_pinned_openmp_threads_do_not_reduce_the_thread_count(kbay):
    pinned = os.environ | {"OMP_PROC_BIND": "true", "LD_PRELOAD": "libgomp.so.1"}
    assert kbay("backends", env=pinned).stdout == kbay("backends").stdout

    def on_one_core():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    hidden = os.environ | {"OMP_PROC_BIND": "true"}  # as if OpenMP were linked statically
    result = kbay("run", "x: f32[]; -x", "--random", env=hidden, preexec_fn=on_one_core)
    assert "set OMP_PROC_BIND=false" in result.stderr
