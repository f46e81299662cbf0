"""Runs clang-tidy once on every C and C++ source, with flags from the given build folders."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def commands_of(builds: list[str]) -> list[dict[str, str]]:
    """One compile command per file. For the SIMD files, the AVX2 one is preferred."""
    commands: dict[str, dict[str, str]] = {}
    for build in builds:
        for entry in json.loads((Path(build) / "compile_commands.json").read_text()):
            if entry["file"] not in commands or "KBAY_ISA=avx2" in entry["command"]:
                # Clang cannot read GCC's precompiled headers.
                command = re.sub(r"-include \S+cmake_pch.hxx", "", entry["command"])
                commands[entry["file"]] = entry | {"command": command}
    return list(commands.values())


def united(commands: list[dict[str, str]], sources: list[str]) -> list[str]:
    """Replaces sources that are part of a unity build with their unity files."""
    unities = [Path(entry["file"]) for entry in commands if "/Unity/" in entry["file"]]
    included = {
        Path(name) for file in unities for name in re.findall('#include "(.*)"', file.read_text())
    }
    return [*map(str, unities), *(name for name in sources if Path(name).resolve() not in included)]


def main(builds: list[str]) -> int:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.c", "*.cpp"]
    commands = commands_of(builds)
    sources = united(commands, subprocess.check_output(listing, text=True).splitlines())
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(os.cpu_count()) as pool:
        (Path(database) / "compile_commands.json").write_text(json.dumps(commands))

        def passes(source: str) -> bool:
            command = [
                "clang-tidy",
                "--quiet",
                "--config-file=.clang-tidy",
                "--extra-arg=-Wno-error",
            ]
            command += ["--extra-arg=-DDOCTEST_COUNTER=__COUNTER__", "-p", database, source]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
            return result.returncode == 0

        results = list(pool.map(passes, sources))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
