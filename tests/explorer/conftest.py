import os
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["KBAY_BUILD"])


@pytest.fixture(scope="session")
def environment():
    folders = [str(BUILD / "tests/plugins" / kind) for kind in ("markup", "crash")]
    return os.environ | {"KBAY_PLUGIN_PATH": ":".join(folders)}


@pytest.fixture(scope="session")
def kbay():
    return BUILD / "bin/kbay"


@pytest.fixture(scope="session")
def serve(kbay, environment):
    """Starts a server, and returns the URL that it prints."""
    servers = []

    def start(*flags):
        command = [kbay, "explore", "--serve", "--seconds", "0.01", *flags]
        servers.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
        )
        return servers[-1].stdout.readline().strip()

    yield start
    for server in servers:
        server.kill()
        server.communicate()


@pytest.fixture(scope="session")
def address(serve):
    return serve()


@pytest.fixture(scope="session")
def kernel_address(serve):
    return serve("--allow-kernels")
