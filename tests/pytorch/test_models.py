"""Whole models in strict mode, against eager PyTorch."""

import copy
import math

import pytest
import torch
from float64_reference import Float64, record_branches
from torch_models import NAMES, Task

SIZES = pytest.mark.parametrize(
    "is_small", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["small", "published"]
)


def relative_error(found, exact, least_norm=0):
    return (found.double() - exact).norm().item() / max(exact.double().norm().item(), least_norm)


def assert_as_accurate(ours, eager):
    """Against float64, ours may be off by 1e-5, or by three times what eager is."""
    assert ours <= max(3 * eager, 1e-5)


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
            assert_as_accurate(
                *(relative_error(model(**given)[0], exact) for model in (compiled, task))
            )


def errors_of_a_step(task, model, reference, given):
    """The relative error of the loss, of each gradient and of each buffer."""
    loss = model(**given)[1]
    exact_loss = reference(**given)[1]
    found = torch.autograd.grad(loss, task.parameters())
    exact = torch.autograd.grad(exact_loss, reference.parameters())
    # A gradient that is zero in theory, as that of a key's bias, is all rounding error.
    least_norm = 1e-2 * max(gradient.norm().item() for gradient in exact)
    gradients = [relative_error(a, b, least_norm) for a, b in zip(found, exact, strict=True)]
    others = zip([loss, *task.buffers()], [exact_loss, *reference.buffers()], strict=True)
    return gradients + [relative_error(a, b, math.ulp(0)) for a, b in others]


def errors_over_batches(task, batches, prepare):
    """Root mean squares. One outlying token can decide a batch's errors, which vary tenfold."""
    reference = Float64(task)
    reference.follow(record_branches(task))
    model = prepare(task)
    errors = [errors_of_a_step(task, model, reference, given) for given in batches]
    return [math.hypot(*own) / math.sqrt(len(own)) for own in zip(*errors, strict=True)]


@SIZES
@pytest.mark.parametrize("name", NAMES)
def test_the_loss_and_the_gradients_match_eager(name, is_small):
    task = without_dropout(Task(name, is_small))
    batches = [task.inputs(3, 16, has_labels=True) for _ in range(4)]
    eager = errors_over_batches(copy.deepcopy(task), batches, lambda model: model)
    ours = errors_over_batches(
        task, batches, torch.compile(backend="kbay", options={"strict": True})
    )
    for our_error, eager_error in zip(ours, eager, strict=True):
        assert_as_accurate(our_error, eager_error)
