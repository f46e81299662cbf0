import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def build():
    return Path(os.environ["KBAY_BUILD"])


@pytest.fixture
def kbay(build, tmp_path, monkeypatch):
    """Runs the command in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, **options):
        command = [build / "bin/kbay", *arguments]
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=120, check=False, **options
        )
        assert result.returncode == status, result.stderr
        return result

    return run
