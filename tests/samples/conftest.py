"""`make plugins` has installed Kernelbay in build/prefix, and built the samples against it."""

import os
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["KBAY_BUILD"])


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs shell commands in an empty folder against that install, and returns their output."""
    if not (BUILD / "samples/kbay-opencl.so").exists():
        pytest.skip("the sample plugins are not built: run `make plugins`")
    monkeypatch.chdir(tmp_path)
    environment = os.environ | {
        "PREFIX": str(BUILD / "prefix"),
        "SOURCE": str(Path(__file__).parents[2]),
        "SAMPLES": str(BUILD / "samples"),
        "TESTS": str(BUILD / "tests"),
        "PATH": f"{BUILD / 'prefix/bin'}:{os.environ['PATH']}",
        "KBAY_CACHE_DIR": str(tmp_path / "cache"),
        "POCL_CACHE_DIR": str(BUILD / "samples/pocl-cache"),
    }

    def run(commands, status=0):
        result = subprocess.run(
            ["bash", "-ec", commands],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert result.returncode == status, result.stdout
        return result.stdout

    return run
