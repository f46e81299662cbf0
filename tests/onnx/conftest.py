import os
import subprocess
from pathlib import Path

import pytest
from runner import Runner


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    runner = Runner(tmp_path_factory.mktemp("runner"))
    yield runner
    runner.close()


@pytest.fixture
def kbay(tmp_path, monkeypatch):
    """Runs the command on cpu in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KBAY_BACKEND", "cpu")

    def command(*arguments, status=0):
        program = Path(os.environ["KBAY_BUILD"]) / "bin/kbay"
        result = subprocess.run(
            [program, *arguments], capture_output=True, text=True, timeout=120, check=False
        )
        assert result.returncode == status, result.stderr
        return result

    return command
