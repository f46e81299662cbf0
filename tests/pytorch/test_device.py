"""The package beside PyTorch on one device, which is KBAY_TEST_BACKEND or the CPU.

The GPU bundle runs this file, so it uses unittest and needs nothing but PyTorch.
"""

import copy
import os
import unittest

import kbay
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

DEVICE = os.environ.get("KBAY_TEST_BACKEND") or "cpu"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(50, 64), nn.LayerNorm(64)
        self.qkv, self.head = nn.Linear(64, 192), nn.Linear(64, 50)

    def forward(self, ids):
        x = self.norm(self.embed(ids))
        q, k, v = self.qkv(x).unflatten(2, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return F.cross_entropy(self.head(F.gelu(x)).flatten(0, 1), ids.flatten())


def compiled(model):
    torch._dynamo.reset()
    return torch.compile(model, backend="kbay", options={"strict": True})


def loss_and_gradients(function, model, x):
    loss = function(x).square().mean()
    return loss.flatten(), torch.cat(
        [g.flatten() for g in torch.autograd.grad(loss, model.parameters())]
    )


class OnTheDevice(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def assert_trains_as_float64_does(self, model, x, limit, autocast=False):
        exact = copy.deepcopy(model).double()
        expected = loss_and_gradients(exact, exact, x.double() if x.is_floating_point() else x)
        model.to(DEVICE)
        function = torch.autocast(DEVICE, torch.bfloat16, enabled=autocast)(
            compiled(model).__call__
        )
        for ours, theirs in zip(
            loss_and_gradients(function, model, x.to(DEVICE)), expected, strict=True
        ):
            self.assertLess((ours.cpu() - theirs).norm(), limit * theirs.norm())

    def test_tensors_pass_without_copies(self):
        state = torch.zeros(3, 4, device=DEVICE).t()
        result = torch.from_dlpack(kbay.run("y = overwrite(s, s + 1)", s=state)["y"])
        self.assertEqual((result.data_ptr(), result.device), (state.data_ptr(), state.device))
        self.assertEqual(state.sum().item(), 12)

    @unittest.skipUnless(DEVICE == "cuda", "only a GPU has streams")
    def test_a_call_is_queued_on_the_callers_stream(self):
        function, x = kbay.compile("y = x * 2"), torch.zeros(1 << 20, device=DEVICE)
        with torch.cuda.stream(torch.cuda.Stream()):
            function(x=x)
            torch.cuda.synchronize()
            torch.cuda._sleep(10**9)
            y = function(x=x.fill_(1))["y"]
            self.assertFalse(torch.cuda.current_stream().query())
        self.assertEqual(torch.from_dlpack(y).sum().item(), 2 << 20)

    def test_a_transformer_block_trains(self):
        self.assert_trains_as_float64_does(Block(), torch.randint(50, (3, 24)), 1e-5)

    def test_a_transformer_block_trains_under_autocast(self):
        self.assert_trains_as_float64_does(
            Block(), torch.randint(50, (3, 24)), 2**-5, autocast=True
        )

    def test_a_convolutional_network_trains(self):
        layers = (
            nn.Conv2d(3, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.SiLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(16, 8, 3, 2),
        )
        self.assert_trains_as_float64_does(nn.Sequential(*layers), torch.randn(4, 3, 14, 14), 1e-5)

    @torch.no_grad()
    def test_inference_follows_new_shapes_and_new_weights(self):
        model = Block().to(DEVICE)
        function = compiled(model)
        for length in (8, 8, 13):
            ids = torch.randint(50, (2, length), device=DEVICE)
            assert_close(function(ids), model(ids))
            model.head.weight.mul_(2)


if __name__ == "__main__":
    print(f"kbay is {kbay.__file__}, and PyTorch {torch.__version__}", flush=True)
    unittest.main()
