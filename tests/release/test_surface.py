"""What a release offers may only grow. With KBAY_PIN=1, additions are written to surface.txt."""

import os
import re
from pathlib import Path

PINNED = Path(__file__).with_name("surface.txt")
RUNTIME = Path(__file__).parents[2] / "runtime"
LAYERS = "base graph host loader tensor plan check tune explore io train".split()  # noqa: SIM905


def symbols(run, release):
    libraries = sorted(release.glob("lib/libkbay*.so"))
    listing = "".join(run("nm", "--dynamic", "--defined-only", "-C", path) for path in libraries)
    # A weak symbol is inline code, which an application has its own copy of.
    names = [line[19:] for line in listing.splitlines() if line[17] == "T"]
    for_programs = r"kbay::(?!detail::)|kbay::detail::(FunctionBase|require_argument_count)"
    string = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >"
    return {name.replace(string, "string") for name in names if re.match(for_programs, name)}


def members(header):
    """The fields of each plain struct and the values of each enum, with their places."""
    text = re.sub(r"//.*", "", header.read_text())
    for name, body in re.findall(r"enum class (\w+)[^{;]*\{(.*?)\}", text, re.DOTALL):
        for place, value in enumerate(re.findall(r"(\w+)[^,]*,?", body)):
            yield f"{name}::{value} is value {place}"
    for name, body in re.findall(r"^struct (\w+) \{(.*?)^\};", text, re.DOTALL | re.MULTILINE):
        fields = re.findall(r"^  (\w[^=\n]*?[\w>&*] \w+)(?:\{.*\}| = .*)?;", body, re.MULTILINE)
        for place, field in enumerate(fields):
            yield f"{name} has {field} as field {place}"


def test_the_public_surface_is_what_is_pinned(run, release):
    found = symbols(run, release)
    for header in (release / "include").rglob("*.h*"):
        found |= {f"#include <{header.relative_to(release / 'include')}>", *members(header)}
    pinned = set(PINNED.read_text().splitlines())
    assert not pinned - found, "programs that were written against a release would break"
    if os.environ.get("KBAY_PIN"):
        PINNED.write_text("".join(f"{line}\n" for line in sorted(found)))
    assert not found - pinned, "this is new, and will have to stay"


def test_includes_point_one_way():
    assert {path.name for path in RUNTIME.iterdir() if path.is_dir()} == {*LAYERS, "include"}
    for place, layer in enumerate(LAYERS):
        for path in (RUNTIME / layer).rglob("*.?pp"):
            used = set(re.findall(r'#include "(\w+)/', path.read_text()))
            assert used <= set(LAYERS[: place + 1]), path
