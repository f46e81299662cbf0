import json
import os
import subprocess
from unittest.mock import ANY
from xml.etree import ElementTree

import pytest

RELU = ["--only", "y = relu(a)"]


@pytest.fixture
def plugin(build):
    return lambda kind: next((build / "tests/plugins" / kind).glob("*.so"))


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("no_entry", "does not export kbay_plugin_entry"),
        ("missing_library", "libabsent.so: cannot open"),
        ("short_table", "its table has 16 bytes"),
        ("taken_name", "belongs to the plugin that provides that device"),
        ("newer_abi", "built for ABI version 2, and this runtime has version 1"),
        ("newer_note", "a note that ABI version 1.1 does not know"),
        ("dead_on_arrival", "it crashed: Aborted"),
        ("unbuildable", "the compiler is on holiday"),
        ("wrong", "elements are wrong"),
        ("overrun", "an output's guards were written"),
        ("scribble", "an input was written"),
        ("crash", "it crashed: Segmentation fault"),
        ("hang", "it hung"),
        ("fickle", "two runs differ"),
        ("shared_scratch", "while another thread runs"),
        ("credulous", "does not decline relu with an unknown attribute"),
        ("idle", "it declines every case"),
    ],
)
def test_each_plugin_fault_is_reported_with_a_repro_command(kbay, build, plugin, kind, reason):
    flags = ["--timeout", "3", "--rounds", "0"] if kind == "hang" else []
    report = json.loads(kbay("conform", plugin(kind), *RELU, *flags, "--json", status=1).stdout)
    failure = next(failure for failure in report["failures"] if reason in failure["reason"])
    assert report["failed"] == len(report["failures"])
    again = subprocess.run(
        failure["command"],
        shell=True,
        capture_output=True,
        text=True,
        check=False,
        env=os.environ | {"PATH": str(build / "bin")},
    )
    assert (again.returncode, reason in again.stdout) == (1, True)


def test_a_correct_plugin_passes_even_with_a_larger_function_table(kbay, plugin):
    for kind in ("good", "twin"):
        report = json.loads(kbay("conform", plugin(kind), *RELU, "--json").stdout)
        assert (report["passed"] >= 10, report["failed"], report["declined"] > 0) == (True, 0, True)
        assert report["matrix"] == {"relu": ANY}
        assert [
            dtype for dtype, cell in report["matrix"]["relu"].items() if cell != "declined"
        ] == ["f32"]


def test_json_junit_and_markdown_reports_agree_and_escape_names(kbay, plugin, tmp_path):
    folder = tmp_path / "it's <b>&"
    folder.mkdir()
    copy = folder / "kbay-cpu-wrong.so"
    copy.write_bytes(plugin("wrong").read_bytes())
    flags = [*RELU, "--junit", "a.xml", "--matrix", "a.md", "--json"]
    report = json.loads(kbay("conform", copy, *flags, status=1).stdout)
    suite = ElementTree.parse("a.xml").getroot()[0]
    assert suite.get("name") == str(copy)
    assert len(suite.findall("*/failure")) == int(suite.get("failures")) == report["failed"]
    assert len(suite.findall("*/skipped")) == report["declined"]
    assert (tmp_path / "a.md").read_text().splitlines()[2].split("|")[3].strip() == "FAILS"


def test_faults_in_a_custom_device_and_a_custom_op_are_found(kbay, plugin):
    report = json.loads(
        kbay("conform", plugin("sloppy"), "--every", "99999", "--json", status=1).stdout
    )
    reasons = {failure["case"]: failure["reason"] for failure in report["failures"]}
    assert "at offset 1 is wrong" in reasons.pop("device-copies")
    assert "matmul on f32" in reasons.pop("device-primitives")
    assert "off the reference" in reasons.pop("sloppy.square-1-decomposition")
    assert "finite differences" in reasons.pop("sloppy.square-1-gradient")
    assert not reasons
    assert "neg on f32" not in report["missing_primitives"]
    assert report["declined_types"] == ["f64", "f16", "bf16", "i64", "i32", "u8", "i8", "bool"]


@pytest.mark.parametrize(
    ("backend", "every"),
    [("cpu", "53"), ("reference", "211"), pytest.param("reference", "31", marks=pytest.mark.slow)],
)
def test_builtin_backends_pass_conformance(kbay, backend, every):
    report = json.loads(kbay("conform", backend, "--every", every, "--json").stdout)
    assert report["passed"] > 10 * report["declined"]
    assert report["declined_types"] == report["missing_primitives"] == []


def test_against_compares_results_with_another_backend(kbay, build, plugin):
    environment = os.environ | {"KBAY_PLUGIN_PATH": str(build / "tests/plugins/sim")}
    kbay("conform", "cpu", "--against", "sim", "--every", "293", env=environment)
    text = kbay(
        "conform", plugin("wrong"), *RELU, "--against", "sim", env=environment, status=1
    ).stdout
    assert "differs from sim:0" in text
    assert "with itself" in kbay("conform", "cpu", "--against", "cpu:0", status=1).stdout


def test_a_duplicate_plugin_name_is_reported(kbay, plugin, tmp_path):
    (tmp_path / "kbay-cpu-copy.so").write_bytes(plugin("good").read_bytes())
    environment = os.environ | {"KBAY_PLUGIN_PATH": str(plugin("good"))}
    text = kbay("conform", "kbay-cpu-copy.so", env=environment, status=1).stdout
    assert "it has the name 'good', as " in text


def test_an_unknown_plugin_backend_or_case_is_an_error(kbay):
    assert "No such file" in kbay("conform", "kbay-cpu-absent.so", status=1).stdout
    assert "no plugin kbay-tpu.so" in kbay("conform", "tpu", status=1).stdout
    assert "no case" in kbay("conform", "cpu", "--case", "table-0", status=2).stderr
