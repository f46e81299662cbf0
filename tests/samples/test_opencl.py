"""Tests the OpenCL plugin on PoCL. Each kernel takes a second to compile, so subsets are run."""

import json
import re

import pytest

FOUND = 'export KBAY_PLUGIN_PATH="$SAMPLES"; '


@pytest.mark.parametrize(
    ("flags", "least"),
    [
        ("--every 1499 --rounds 0", 12),
        pytest.param("--every 397 --rounds 1", 100, marks=pytest.mark.slow),
    ],
)
def test_opencl_passes_a_subset_of_the_conformance_cases(shell, flags, least):
    report = json.loads(shell(f'kbay conform "$SAMPLES/kbay-opencl.so" {flags} --json'))
    assert report["passed"] >= least
    assert report["declined_types"] == report["missing_primitives"] == []


def test_matmul_runs_on_clblast(shell):
    graph = "a: f32[3,70,300]; b: f32[90,300]; y = a @ transpose(b)"
    printed = shell(f"{FOUND} kbay run '{graph}' --backend opencl --random --check -o y.npy")
    assert "opencl/clblast: matmul: ok" in printed


def test_gpt2_forward_and_backward_match_the_reference(shell):
    printed = shell(f'{FOUND} KBAY_TEST_BACKEND=opencl "$TESTS/parity-tests" --test-case="GPT-2*"')
    assert re.search(r"test cases: +2 \| +2 passed", printed)


def test_another_plugins_op_runs_through_its_decomposition(shell):
    graph = "x: f32[4,9,8]; c: f32[9,4]; s: f32[9,4]; y = rotary.embed(x, c, s)"
    shell(f"{FOUND} kbay run '{graph}' --backend opencl --random --check --max-error 1e-6 -o y.npy")


def test_a_missing_opencl_driver_is_reported(shell):
    printed = shell(
        f'{FOUND} OCL_ICD_VENDORS="$PWD" kbay run "x: f32[]; -x" --random --backend opencl',
        status=1,
    )
    assert "no OpenCL driver is installed" in printed
