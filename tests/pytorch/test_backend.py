"""What the torch.compile backend promises, beyond each op's result."""

import gc
import logging
import os
import subprocess
import sys
import weakref
from pathlib import Path

import kbay
import pytest
import torch
import torch.nn.functional as F
from kbay._torch import segment
from torch import nn
from torch.testing import assert_close

PLUGINS = Path(os.environ["KBAY_BUILD"]).resolve() / "tests/plugins"


def compiled(model, dynamic=None, **options):
    return torch.compile(model, backend="kbay", dynamic=dynamic, options={"strict": True} | options)


def steps_in(folder):
    """The ops of the graphs that the option `dump` has written, which `kbay plan` has to take."""
    command = [sys.executable, "-m", "kbay", "plan", "--backend", "cpu"]
    return [
        subprocess.check_output([*command, path], text=True) for path in sorted(folder.glob("*.kb"))
    ]


def test_attention_the_norms_and_the_loss_stay_fused(tmp_path):
    def loss(x, scale, ids):
        y = F.layer_norm(x, [8], scale)
        y = F.scaled_dot_product_attention(y, y * 2, y + 1, is_causal=True)
        return F.cross_entropy(y.flatten(0, 2), ids)

    inputs = torch.randn(2, 3, 5, 8, requires_grad=True), torch.randn(8, requires_grad=True)
    ids = torch.randint(8, (30,))
    gradients = [
        torch.autograd.grad(each(*inputs, ids), inputs)
        for each in (compiled(loss, dump=tmp_path), loss)
    ]
    assert_close(*gradients)
    forward, backward = steps_in(tmp_path)
    for op in ("layer_norm", "attention", "cross_entropy"):
        assert f": {op}\n" in forward
        assert f": {op}_grad\n" in backward
    assert "softmax" not in forward + backward


def test_a_missing_op_runs_in_pytorch_and_is_logged_once(caplog, monkeypatch):
    monkeypatch.setattr(segment, "_reported", set())

    def model(x):
        y = torch.lgamma(x.t().exp() + 1).view(-1, 2, 2).sin()
        return torch.lgamma(y + 2) * torch.nonzero(x > 0).sum()

    x = torch.randn(4, 6, dtype=torch.float64, requires_grad=True)
    with caplog.at_level(logging.WARNING, "kbay"):
        found = compiled(model, strict=False)(x)
        assert_close(found, model(x))
        assert_close(torch.autograd.grad(found.sum(), x), torch.autograd.grad(model(x).sum(), x))
    assert caplog.text.count("lgamma.default runs in PyTorch") == 1
    with pytest.raises(Exception, match="Kernelbay cannot run lgamma"):
        compiled(model)(x)


def test_views_alias_and_mutated_inputs_change():
    def model(x, total):
        x[:, 1::2].mul_(2)
        total += x.sum(0)
        y = x.t() + 1
        return x[1], y, y[2:].t()

    results = []
    for function in (compiled(model), model):
        x, total = torch.arange(24.0).view(4, 6), torch.ones(6)
        outputs = function(x, total)
        outputs[0].add_(1)
        outputs[2].add_(1)
        results.append([x, total, *outputs])
    assert_close(*results, check_stride=True)


def test_changing_shapes_need_no_new_graph():
    def model(x):
        return x.reshape(x.shape[0] * 2, -1).softmax(0) / x.shape[1] + torch.arange(x.shape[1] // 2)

    function = compiled(model, dynamic=True)
    function(torch.randn(3, 8))
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in [(5, 6), (9, 20), (5, 6)]:
            x = torch.randn(shape)
            assert_close(function(x), model(x))


@pytest.mark.parametrize("is_training", [False, True])
def test_autocast(is_training):
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 8))
    x = torch.randn(5, 32)
    results = []
    for function in (compiled(model), model):
        with torch.autocast("cpu", torch.bfloat16), torch.set_grad_enabled(is_training):
            y = function(x)
        results.append(
            [y, *(torch.autograd.grad(y.sum(), model.parameters()) if is_training else [])]
        )
    for ours, theirs in zip(*results, strict=True):
        assert ours.dtype == theirs.dtype
        assert (ours - theirs).float().norm() <= 2**-6 * theirs.float().norm()


def step_with_fused_adam(model):
    model.weight.grad = torch.ones_like(model.weight)
    torch.optim.Adam([model.weight], fused=True).step()


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.weight[77, 5].add_(1),
        lambda model: model.weight.data.mul_(2),
        lambda model: setattr(model.weight, "data", torch.randn(128, 256)),
        lambda model: setattr(model, "weight", nn.Parameter(torch.randn(128, 256))),
        lambda model: model.load_state_dict(nn.Linear(256, 128).state_dict()),
        step_with_fused_adam,
    ],
)
@torch.no_grad()
def test_weights_are_packed_once_and_again_after_they_change(change, monkeypatch):
    made, constant = [], kbay._core.constant
    monkeypatch.setattr(
        kbay._core, "constant", lambda *arguments: made.append(1) or constant(*arguments)
    )
    model, x = nn.Linear(256, 128), torch.randn(40, 256)
    function = compiled(model)
    for rows in (40, 40, 30):
        function(x[:rows])
    assert len(made) == 2
    change(model)
    assert_close(function(x), model(x), rtol=1e-5, atol=1e-4)


@torch.no_grad()
def test_unpacked_weights_show_any_change_and_packed_ones_are_freed():
    model, x = nn.Linear(256, 128), torch.randn(40, 256)
    function = compiled(model, pack_weights=False)
    function(x)
    model.weight.data[77, 100] += 1
    assert_close(function(x), model(x))

    compiled(model)(x)
    weight = weakref.ref(model.weight)
    del model, function
    torch._dynamo.reset()
    gc.collect()
    assert weight() is None


def test_dropout_follows_the_seed_and_its_gradient_has_the_same_mask():
    function = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25)))
    x = torch.ones(200, 100, requires_grad=True)
    torch.manual_seed(1)
    first, second = function(x)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert (first != second).float().mean().item() == pytest.approx(0.375, abs=0.02)
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)
    assert not function(x)[0].equal(first)
    torch.manual_seed(1)
    assert function(x)[0].equal(first)


def test_activation_checkpointing():
    block = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Tanh())

    def model(x):
        return torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False).square().sum()

    x = torch.randn(4, 8, requires_grad=True)
    assert_close(torch.autograd.grad(compiled(model)(x), x), torch.autograd.grad(model(x), x))


def test_a_bad_index_is_an_error():
    function = compiled(lambda x, i, j: x[i, j])
    assert function(torch.eye(3), torch.tensor([-1]), torch.tensor([2])).item() == 1
    with pytest.raises(IndexError):
        function(torch.eye(3), torch.tensor([0]), torch.tensor([3]))


def test_a_plugin_runs_under_pytorch_and_check_finds_its_fault():
    x = torch.randn(9999)
    assert_close(
        compiled(torch.relu, plugins=PLUGINS / "good", engines="good", check=True)(x), x.relu()
    )
    with pytest.raises(kbay.CheckError, match="wrong/relu_wrong"):
        compiled(torch.relu, plugins=PLUGINS / "wrong", engines="wrong", check=True)(x)
    model = nn.Sequential(nn.Linear(6, 6), nn.Softmax(-1))
    with torch.no_grad():
        assert_close(compiled(model, plugins=PLUGINS / "sim", backend="sim")(x[:6]), model(x[:6]))


def test_tuning_and_a_wrong_option():
    x = torch.randn(64, 64)
    assert_close(compiled(torch.mm, tune=True, race_seconds=0.0)(x, x), x @ x)
    with pytest.raises(Exception, match="kbay has no option 'strikt'"):
        compiled(torch.mm, strikt=True)(x, x)
