"""Whole models in strict mode, against eager PyTorch."""

import copy

import pytest
import torch
from torch_models import NAMES, Task

SIZES = pytest.mark.parametrize(
    "is_small", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["small", "published"]
)


def distance(found, exact):
    return (found.double() - exact).norm().item()


def assert_as_accurate(ours, eager, exact, scale=None):
    """Against float64, ours may be off by 1e-5, or by three times what eager is."""
    scale = exact.double().norm().item() if scale is None else scale
    assert distance(ours, exact) <= max(3 * distance(eager, exact), 1e-5 * scale)


def in_float64(given):
    return {
        name: value.double() if value.is_floating_point() else value
        for name, value in given.items()
    }


def without_dropout(task):
    """Each backend draws other masks. Batch norm stays in training mode."""
    return task.train() if task.name == "ResNet-50" else task.eval()


@SIZES
@pytest.mark.parametrize("name", NAMES)
def test_inference_matches_eager_at_changing_shapes(name, is_small):
    task = Task(name, is_small).eval()
    exact = copy.deepcopy(task).double()
    compiled = torch.compile(task, backend="kbay", options={"strict": True}, fullgraph=True)
    with torch.no_grad():
        for batch, length in [(2, 12), (3, 17), (4, 9)] if is_small else [(2, 24)]:
            given = task.inputs(batch, length, has_labels=False)
            assert_as_accurate(
                compiled(**given)[0], task(**given)[0], exact(**in_float64(given))[0]
            )


@SIZES
@pytest.mark.parametrize("name", NAMES)
def test_the_loss_and_the_gradients_match_eager(name, is_small):
    task = without_dropout(Task(name, is_small))
    eager, exact = copy.deepcopy(task), copy.deepcopy(task).double()
    given = task.inputs(3, 16, has_labels=True)
    compiled = torch.compile(task, backend="kbay", options={"strict": True})
    losses = [compiled(**given)[1], eager(**given)[1], exact(**in_float64(given))[1]]
    assert_as_accurate(*losses)
    for loss in losses:
        loss.backward()
    # A gradient that is zero in theory, as that of a key's bias, is all rounding error.
    least_scale = 1e-2 * max(weight.grad.norm().item() for weight in exact.parameters())
    for ours, theirs, truth in zip(
        task.parameters(), eager.parameters(), exact.parameters(), strict=True
    ):
        assert_as_accurate(
            ours.grad, theirs.grad, truth.grad, max(truth.grad.norm().item(), least_scale)
        )
    for ours, theirs, truth in zip(task.buffers(), eager.buffers(), exact.buffers(), strict=True):
        assert_as_accurate(ours, theirs, truth)
