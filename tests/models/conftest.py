import os
import subprocess
from pathlib import Path

import pytest
import torch


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Runs one of our programs in an empty folder, and checks its exit status."""
    programs = Path(os.environ["KBAY_BUILD"]).resolve() / "bin"
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments, status=0, **options):
        command = [programs / name, *map(str, arguments)]
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=300, check=False, **options
        )
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield
