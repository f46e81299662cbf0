"""Tests the GPU bundle, unpacked outside the checkout. LD_DEBUG shows what it loads."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2]
ARCHIVE = Path(os.environ["KBAY_BUILD"]) / "kbay-gpu.tar.gz"
CUDA = (ARCHIVE.parent / "cuda-version").read_text().strip()
NVIDIA = (f"libcudart.so.{CUDA}", f"libcublasLt.so.{CUDA}", f"libnvrtc.so.{CUDA}", "libcudnn.so.9")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("another host")
    subprocess.run(["tar", "xf", ARCHIVE], cwd=folder, check=True)
    return folder / "kbay-gpu"


def check(bundle, *flags, **variables):
    result = subprocess.run(
        [sys.executable, bundle / "check_gpu.py", *flags],
        cwd=bundle.parent,
        env={"PATH": "/usr/bin:/bin", "CUDA_HOME": os.environ["CUDA_HOME"], **variables},
        capture_output=True,
        text=True,
        check=False,
    )
    return result, (bundle.parent / "kbay-gpu-report.md").read_text()


def test_the_archive_is_small_and_has_no_nvidia_libraries():
    assert ARCHIVE.stat().st_size < 40 << 20
    with tarfile.open(ARCHIVE) as archive:
        assert not [name for name in archive.getnames() if "/libcu" in name or "/libnv" in name]


def test_the_bundle_runs_without_the_checkout(bundle, tmp_path):
    flags = ["--backend", "cpu", "--only", "backends|parity", "--cases", "pad("]
    result, report = check(bundle, *flags, LD_DEBUG="libs", LD_DEBUG_OUTPUT=tmp_path / "trace")
    assert result.returncode == 0, report
    assert "- parity: passed" in report
    assert "not loaded" not in report
    # Skip the first trace, which is the Python interpreter's.
    traces = sorted(tmp_path.glob("trace.*"), key=lambda path: int(path.suffix[1:]))[1:]
    loaded = "".join(trace.read_text() for trace in traces)
    assert f"{bundle}/lib/kbay/kbay-cuda.so" in loaded
    assert str(SOURCE) not in loaded


def test_check_gpu_finds_pip_libraries_and_continues_after_a_failed_stage(bundle, tmp_path):
    for name in NVIDIA:
        folder = tmp_path / "nvidia" / ("cudnn" if "cudnn" in name else f"cu{CUDA}") / "lib"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("not a library")
    result, report = check(bundle, "--only", "plugin|large|backends", PYTHONPATH=tmp_path)
    assert result.returncode == 1
    assert f"- libcudnn.so.9: {tmp_path}/nvidia/cudnn/lib" in report
    assert "- plugin: failed" in report
    assert "- large: failed" in report
    assert f"kbay-cuda.so is not loaded: {tmp_path}/nvidia/" in report


def test_check_gpu_starts_one_rank_per_gpu(bundle):
    result, report = check(bundle, "--only", "nccl", CUDA_VISIBLE_DEVICES="97,98,99")
    assert result.returncode == 1  # no host has these GPUs
    assert report.count("[doctest] Status: FAILURE") == 3
    assert "backend 'cuda' is unavailable" in report


def rehearse(bundle, *flags, **variables):
    """Runs the bundle on the GPU simulator."""
    return check(
        bundle,
        *flags,
        LD_PRELOAD=os.environ["KBAY_SIMULATOR_PRELOAD"],
        ASAN_OPTIONS="detect_leaks=0",
        KBAY_SIMULATOR_FOLDER=os.environ["KBAY_SIMULATOR_FOLDER"],
        KBAY_TEST_SANITIZED="1",
        **variables,
    )


def verdict_of(stage, report):
    return next(line for line in report.splitlines() if line.startswith(f"- {stage}:"))


def test_a_hang_and_a_sticky_error_are_named_and_the_other_cases_still_run(bundle):
    result, report = rehearse(
        bundle,
        *("--only", "engines", "--patience", "10"),
        KBAY_SIMULATOR_HANG="kbay_pool",
        KBAY_SIMULATOR_ILLEGAL_ADDRESS="kbay_scan",
    )
    assert result.returncode == 1
    verdict = verdict_of("engines", report)
    assert "a hang in case cuda/pool: x: f32[1,2,4,4]" in verdict
    assert "status 1 in case cuda/scan: x: f32[3,5]" in verdict
    assert verdict.count(" in case ") == 2
    assert "18 cases run" in verdict
    assert "The device is lost" in report
    assert "ERROR" not in report  # no other case is blamed


def test_a_stage_that_runs_out_of_time_keeps_its_results_and_the_next_one_starts(bundle):
    result, report = rehearse(
        bundle, "--only", "engines|plugin", "--seconds", "10", KBAY_SIMULATOR_HANG="kbay_"
    )
    assert result.returncode == 1
    assert "out of time in case cuda/" in verdict_of("engines", report)
    assert "[doctest] doctest version" in report.partition("## engines")[2].partition("## ")[0]
    assert "out of time in " in verdict_of("plugin", report)


def test_a_stage_filter_that_matches_nothing_is_an_error(bundle):
    result = subprocess.run(
        [sys.executable, bundle / "check_gpu.py", "--only", "nothing"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 2
    assert "picks none of: host, backends" in result.stderr
