"""Runs ONNX's operator tests. With KBAY_PIN=1, docs/onnx-ops.md is written from them."""

import os
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from operator_tests import FOLDER, all_cases, difference
from runner import RefusedError, as_held

TABLE = Path(__file__).parents[2] / "docs/onnx-ops.md"
EVERY = int(os.environ.get("KBAY_TEST_EVERY", "1"))
PAGE = """# ONNX operators

`tests/onnx/test_operators.py` generates this page from a run of ONNX 1.21's operator tests on
`cpu`. [Running ONNX models](onnx.md#supported-models) lists the limits, and the ops that these
tests do not cover.

Of the {total:,} tests on numeric tensors in the default domain:

| Result | Tests |
|---|---|
| The stored result, within ONNX's tolerance | {passed:,} |
| Refused as unsupported | {refused} |
| Right, but the stored result is not | {corrected} |
| Random, so only the shape and dtype are compared | {random} |

The stored results are wrong where an int8 `QLinearMatMul` has to saturate, and where an inverse
`DFT` has exact zeros. A test of several nodes, such as an expanded function, counts for the op that
it is named after, or else for none.

| Op | Right | Refused |
|---|---|---|
"""


def outcome(case, results):
    try:
        got = results()
    except RefusedError as refusal:
        return "refused" if str(refusal).startswith("unsupported") else str(refusal)
    if any(node.op_type.startswith("Random") for node in case.model.graph.node):
        same = all(
            (got[name].shape, got[name].dtype) == (x.shape, x.dtype)
            for name, x in case.expected().items()
        )
        return "random" if same else "the shape or the dtype is wrong"
    for verdict, expected in (("passed", case.arrays("output")), ("corrected", case.expected())):
        problems = [
            problem
            for name, x in expected.items()
            if (problem := difference(got[name], as_held(x)))
        ]
        if not problems:
            return verdict
    return problems[0]


def check_none_is_wrong(outcomes):
    assert not {name: result for name, result in outcomes.items() if " " in result}


@pytest.fixture(scope="module")
def cases():
    return all_cases()[::EVERY]


@pytest.fixture(scope="module")
def outcomes(run, cases):
    return {
        case.name: outcome(
            case, lambda case=case: run(FOLDER / case.name / "model.onnx", **case.arrays("input"))
        )
        for case in cases
    }


def test_each_is_right_or_refused(cases, outcomes):
    check_none_is_wrong(outcomes)
    counted = [outcomes[case.name] for case in cases if case.counts]
    assert counted.count("passed") / len(counted) >= 1300 / 1442


def test_constant_inputs_give_the_same(run, cases, outcomes):
    again = {
        case.name: outcome(case, lambda case=case: run(case.with_constant_inputs()))
        for case in cases
    }
    assert again == outcomes


@pytest.mark.skipif(EVERY > 1, reason="the table needs every test")
def test_the_table_is_current(cases, outcomes):
    counted = [case for case in cases if case.counts]
    ops = {
        case.name: case.model.graph.node[0].op_type
        for case in cases
        if len(case.model.graph.node) == 1
    }
    by_op = defaultdict(Counter)
    for case in counted:
        if op := ops.get(re.sub("_expanded.*", "", case.name)):
            by_op[op][outcomes[case.name]] += 1
    page = PAGE.format(total=len(counted), **Counter(outcomes[case.name] for case in counted))
    for op, counts in sorted(by_op.items()):
        page += f"| {op} | {counts['passed'] + counts['corrected']} | {counts['refused'] or ''} |\n"
    if os.environ.get("KBAY_PIN"):
        TABLE.write_text(page)
    assert TABLE.read_text() == page
