"""Version 1 of the plugin ABI. abi_v1/ holds its header, which never changes."""

import json
import re
from pathlib import Path

FROZEN = Path(__file__).with_name("abi_v1")
SILU = Path(__file__).parents[2] / "plugins/samples/silu/silu.c"


def declarations(include):
    return re.sub(r"/\*.*?\*/", "", (include / "kbay/plugin.h").read_text(), flags=re.DOTALL)


def structs(include):
    """Each one's fields."""
    field = r"(?:\(\*(\w+)\)\([^;]*|(\w+)(?:\[\w+\])?);"
    bodies = re.findall(r"typedef struct (\w+) \{(.*?)\}", declarations(include), re.DOTALL)
    return {name: [a or b for a, b in re.findall(field, body)] for name, body in bodies}


def evaluate(run, include, expressions, folder):
    lines = "".join(f'printf("%lld\\n", (long long)({text}));\n' for text in expressions)
    headers = "".join(f"#include <{name}.h>\n" for name in ("kbay/plugin", "stddef", "stdio"))
    (folder / "probe.c").write_text(f"{headers}int main(void) {{\n{lines}}}\n")
    run("cc", "-std=c11", "-I", include, folder / "probe.c", "-o", folder / "probe")
    return dict(zip(expressions, map(int, run(folder / "probe").split()), strict=True))


def test_offsets_sizes_and_constants_are_those_of_version_1(run, release, tmp_path):
    facts = [*re.findall(r"(KBAY_\w+) =", declarations(FROZEN)), "sizeof(kbay_buffer)"]
    facts += ["KBAY_ABI_VERSION", "KBAY_MAX_RANK", "KBAY_BUFFER_ALIGNMENT"]
    for name, fields in structs(FROZEN).items():
        for field in fields:
            facts += [f"offsetof({name}, {field})", f"sizeof((({name}*)0)->{field})"]
    frozen = evaluate(run, FROZEN, facts, tmp_path)
    assert frozen["offsetof(kbay_tensor, strides)"] == 80
    assert frozen["offsetof(kbay_plugin, run)"] == 48
    assert evaluate(run, release / "include", facts, tmp_path) == frozen


def test_no_struct_ends_in_padding_that_a_later_field_could_hide_in(run, release, tmp_path):
    tails = [
        f"sizeof({name}) - offsetof({name}, {fields[-1]}) - sizeof((({name}*)0)->{fields[-1]})"
        for name, fields in structs(release / "include").items()
    ]
    assert evaluate(run, release / "include", tails, tmp_path) == dict.fromkeys(tails, 0)


def test_a_plugin_built_from_the_frozen_header_runs(run, kbay, tmp_path):
    plugin = tmp_path / "kbay-cpu-silu.so"
    run("cc", "-shared", "-fPIC", "-I", FROZEN, SILU, "-lm", "-o", plugin)
    arguments = ["x: f32[100]; y = silu(x)", "--engine", "silu", "--json"]
    kbay("run", *arguments, "--random", "--check", KBAY_PLUGIN_PATH=plugin)
    report = json.loads(kbay("bench", *arguments, KBAY_PLUGIN_PATH=plugin))
    assert report["steps"][0]["engine"] == "silu/plain"
