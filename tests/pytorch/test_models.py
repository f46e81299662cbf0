"""Whole models in strict mode, against eager PyTorch."""

import copy

import pytest
import torch
from float64_reference import Float64, record_branches
from torch_models import NAMES, Task

SIZES = pytest.mark.parametrize(
    "is_small", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["small", "published"]
)


def distance(found, exact):
    return (found.double() - exact).norm().item()


def assert_as_accurate(ours, eager, scale):
    """Against float64, ours may be off by 1e-5, or by three times what eager is."""
    assert ours <= max(3 * eager, 1e-5 * scale)


def without_dropout(task):
    """Each backend draws other masks. Batch norm stays in training mode."""
    return task.train() if task.name == "ResNet-50" else task.eval()


@SIZES
@pytest.mark.parametrize("name", NAMES)
def test_inference_matches_eager_at_changing_shapes(name, is_small):
    task = Task(name, is_small).eval()
    reference = Float64(task)
    compiled = torch.compile(task, backend="kbay", options={"strict": True}, fullgraph=True)
    with torch.no_grad():
        for batch, length in [(2, 12), (3, 17), (4, 9)] if is_small else [(2, 24)]:
            given = task.inputs(batch, length, has_labels=False)
            exact = reference(**given)[0]
            errors = (distance(model(**given)[0], exact) for model in (compiled, task))
            assert_as_accurate(*errors, exact.norm().item())


def errors_of_a_step(task, given, prepare):
    """The error and the norm of the loss, of each gradient and of each buffer."""
    reference = Float64(task)
    branches = record_branches(task)
    loss = prepare(task)(**given)[1]
    reference.follow(branches)
    exact_loss = reference(**given)[1]
    found = torch.autograd.grad(loss, task.parameters())
    exact = torch.autograd.grad(exact_loss, reference.parameters())
    # A gradient that is zero in theory, as that of a key's bias, is all rounding error.
    least_norm = 1e-2 * max(gradient.norm().item() for gradient in exact)
    gradients = [
        (distance(a, b), max(b.norm().item(), least_norm))
        for a, b in zip(found, exact, strict=True)
    ]
    others = zip([loss, *task.buffers()], [exact_loss, *reference.buffers()], strict=True)
    return gradients + [(distance(a, b), b.double().norm().item()) for a, b in others]


@SIZES
@pytest.mark.parametrize("name", NAMES)
def test_the_loss_and_the_gradients_match_eager(name, is_small):
    task = without_dropout(Task(name, is_small))
    given = task.inputs(3, 16, has_labels=True)
    eager = errors_of_a_step(copy.deepcopy(task), given, lambda model: model)
    ours = errors_of_a_step(task, given, torch.compile(backend="kbay", options={"strict": True}))
    for (our_error, norm), (eager_error, _) in zip(ours, eager, strict=True):
        assert_as_accurate(our_error, eager_error, norm)
