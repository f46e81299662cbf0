"""The sweep of `kbay conform`, against a matmul with one planted bug at a time."""

import json
import os
import re
import subprocess

import pytest


@pytest.fixture
def conform(kbay, build):
    def run(fault, *flags, status=1):
        plugin = build / "tests/plugins/faulty/kbay-cpu-faulty.so"
        environment = os.environ | {"KBAY_TEST_FAULT": fault}
        return json.loads(
            kbay("conform", plugin, *flags, "--json", status=status, env=environment).stdout
        )

    return run


def repeated(build, failure, fault):
    environment = os.environ | {"PATH": str(build / "bin"), "KBAY_TEST_FAULT": fault}
    return subprocess.run(
        failure["command"], shell=True, capture_output=True, text=True, check=False, env=environment
    )


def sizes_in(failure):
    """M, K and N."""
    m, k, _, n = map(int, re.findall(r"[\[,](\d+)", failure["title"]))
    return m, k, n


# A fixed number of rounds instead of a time limit makes slow machines run the same cases.
SWEEP = ["--rounds", "1", "--only", "sweep-matmul-f32"]


@pytest.mark.parametrize(
    ("fault", "reason", "smallest"),
    [
        ("large", "elements are wrong", (512, 1, 512)),
        ("k_tail", "elements are wrong", (1, 15, 1)),
        ("long_k", "elements are wrong", (1, 4097, 1)),
        ("n_tail", "elements are wrong", (1, 1, 37)),
        ("stale_workspace", "elements are wrong", (1, 1, 1)),
        ("read_past_input", "byte 60 of input 'a', which has 4 bytes", (1, 1, 1)),
        ("read_before_input", "byte -4 of input 'b'", (1, 1, 1)),
        ("read_past_output", "of output 'y'", (1, 1, 1)),
        ("read_past_workspace", "workspace", (1, 1, 1)),
        ("hidden_nan", "nan", (1, 1, 1)),
        ("nan_from_next_row", "nan", (2, 33, 1)),
    ],
)
def test_a_bug_is_found_and_shrunk(conform, build, fault, reason, smallest):
    (failure,) = conform(fault, *SWEEP, "--jobs", "1")["failures"]
    assert reason in failure["reason"]
    assert sizes_in(failure) == smallest
    again = repeated(build, failure, fault)
    assert (again.returncode, failure["reason"] in again.stdout) == (1, True)
    assert repeated(build, failure, "none").returncode == 0


def test_a_correct_engine_passes_the_sweep(conform):
    report = conform("none", *SWEEP, status=0)
    assert (report["swept"] > 150, report["not_swept"]) == (True, 0)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["large", "k_tail", "read_past_input"])
def test_a_bug_is_found_with_no_flags(conform, fault):
    assert conform(fault)["failed"] > 0


def test_the_sweep_covers_every_op_that_needs_a_kernel(kbay):
    def ops(*flags):
        return set(json.loads(kbay("conform", "cpu", *flags, "--json").stdout)["matrix"])

    swept = ops("--only", "sweep-", "--every", "155", "--rounds", "1")
    assert ops("--only=-dense", "--rounds", "0") - swept <= {
        "barrier",
        "flip",
        "overwrite",
        "reshape",
        "slice",
        "unfold",
    }


def test_a_time_budget_ends_the_sweep_and_says_what_is_left(conform):
    report = conform("none", "--seconds", "0", "--only", "a @ b", status=0)
    assert (report["swept"], report["not_swept"] > 0) == (0, True)


def test_a_user_graph_is_checked_at_its_own_sizes_and_at_others(conform, tmp_path):
    (tmp_path / "layer.kb").write_text("x: f32[8,64]\nw: f32[64,24]\ny = relu(x @ w)\n")
    assert conform("k_tail", "layer.kb", "--rounds", "0", status=0)["passed"] > 0
    failure = conform("k_tail", "layer.kb", "--rounds", "1")["failures"][0]
    assert sizes_in(failure) == (1, 15, 1)
    assert "relu(x @ w)" in failure["command"]


def test_the_seed_determines_the_sweep_cases(conform):
    def cases(seed):
        flags = [*SWEEP, "--seed", seed, "--jobs", "1"]
        return [failure["command"] for failure in conform("k_tail", *flags)["failures"]]

    assert cases("1") == cases("1") != cases("2")


def test_a_graph_whose_attributes_fix_some_sizes_is_swept_over_the_others(kbay, conform):
    graph = "x: f32[1,8,9,9]; w: f32[8,1,3,3]; y = conv2d(x, w, padding=1, groups=8)"
    assert (
        json.loads(kbay("conform", "cpu", graph, "--rounds", "1", "--json").stdout)["swept"] > 100
    )
    graph = "a: f32[4,16]; b: f32[16,8]; y = reshape(a @ b, [32])"
    assert conform("k_tail", graph, "--rounds", "1")["failed"] > 0


def test_an_out_of_range_index_from_the_sweep_is_not_a_failure(kbay):
    kbay("conform", "cpu", "t: f32[16,8]; y = embedding(t, iota(8))", "--rounds", "1")


def test_bad_arguments_are_usage_errors_and_not_conformance_failures(kbay, tmp_path):
    (tmp_path / "bad.kb").write_text("x: f32[2]\ny = relu(")
    assert "bad.kb: line 2" in kbay("conform", "cpu", "bad.kb", status=2).stderr
    for flag in ("--seconds", "--timeout"):
        assert "has to be a number" in kbay("conform", "cpu", flag, "nan", status=2).stderr
