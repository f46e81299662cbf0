"""A job on two hosts: network namespaces that are joined by a veth pair."""

import contextlib
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file
from test_ranks import losses

NETWORK = "192.0.2"  # reserved for documentation, and not reachable from outside the namespaces


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts():
    names = [f"kbay-{os.getpid()}-{number}" for number in (1, 2)]
    if (
        not shutil.which("ip")
        or subprocess.run(["ip", "netns", "add", names[0]], check=False).returncode
    ):
        pytest.skip("network namespaces need iproute2 and root")
    try:
        ip("netns", "add", names[1])
        ip(*f"link add link0 netns {names[0]} type veth peer link0 netns {names[1]}".split())
        for number, name in enumerate(names, 1):
            ip("-n", name, "address", "add", f"{NETWORK}.{number}/24", "dev", "link0")
            for link in ("lo", "link0"):
                ip("-n", name, "link", "set", link, "up")
        yield names
    finally:
        for name in names:
            end_processes_in(name)
            ip("netns", "delete", name)


def end_processes_in(host):
    for process in ip("netns", "pids", host).split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(process), signal.SIGKILL)


def launcher(hosts, folder):
    """mpirun on the first host. A script stands in for ssh, and names the second host."""
    agent = folder / "agent"
    second = f"ip netns exec {hosts[1]} unshare --uts"
    agent.write_text(f'#!/bin/sh\nshift\nexec {second} sh -c "hostname second; $*"\n')
    agent.chmod(0o755)
    flags = f"""--allow-run-as-root --bind-to none --host {NETWORK}.1,{NETWORK}.2
        --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include link0 --prtemca plm_ssh_agent"""
    return ["ip", "netns", "exec", hosts[0], os.environ["KBAY_MPIRUN"], *flags.split(), agent]


def bytes_received(host):
    return int(ip("netns", "exec", host, "cat", "/sys/class/net/link0/statistics/rx_bytes"))


@pytest.mark.slow
def test_a_job_whose_link_is_cut_resumes_from_its_checkpoint(gpt2, hosts, tmp_path):
    job = [*launcher(hosts, tmp_path), *gpt2, "--shard", "full", "--threads", 1, "--timeout", 2]
    command = list(map(str, [*job, "--steps", 10**6, "--save", tmp_path, "--save-every", 1]))
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as running:
        try:
            for _ in range(5):
                assert '"loss"' in running.stdout.readline()
            weights = load_file(gpt2[3] / "model.safetensors").values()
            assert bytes_received(hosts[1]) > 4 * sum(weight.nbytes for weight in weights)
            ip("-n", hosts[1], "link", "set", "link0", "down")
            assert any("has not answered for 2 s" in line for line in running.stdout)
            # mpirun cannot end the other host's rank before it can reach that host again.
            ip("-n", hosts[1], "link", "set", "link0", "up")
            assert running.wait(timeout=120) != 0
        finally:
            for host in hosts:
                end_processes_in(host)

    steps = int(load_file(tmp_path / "checkpoint.safetensors")["steps"])
    assert steps >= 4
    resumed = losses(*job, "--steps", steps + 3, "--resume", tmp_path)
    np.testing.assert_allclose(resumed, losses(*gpt2, "--steps", steps + 3)[-3:], rtol=0, atol=1e-3)
