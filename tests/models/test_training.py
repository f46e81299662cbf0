import json
import resource
import shutil
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
import transformers
from common import MODELS
from safetensors.torch import load_file

GPT2 = MODELS / "openai-community/gpt2"
TEXT = """A harbour pilot boards each ship outside the breakwater, and brings it in past the shoals.
The work has changed little in two hundred years. Charts are better now, and engines are stronger,
but the tide still turns four times a day, and the sand still moves after every winter storm.
"""


def train(program, model, *flags, status=0):
    result = program("kbay-gpt2", "train", "--model", model, "--json", *flags, status=status)
    return result.stderr if status else [json.loads(line) for line in result.stdout.splitlines()]


def losses(steps):
    return np.array([step["loss"] for step in steps])


def follow(model, stream, steps, shape, rate, **options):
    clip, accumulate = options.pop("clip", None), options.pop("accumulate", 1)
    learns = rate > 0
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, fused=True, **options)
    count, history = shape[0] * shape[1], []
    for step in range(steps):
        ids = torch.tensor(stream[step * count : (step + 1) * count + 1])
        with torch.set_grad_enabled(learns):
            logits = model(ids[:-1].reshape(shape)).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[1:])
            if learns:
                (loss / accumulate).backward()
        if learns and (step + 1) % accumulate == 0:
            if clip:
                torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimizer.step()
            optimizer.zero_grad()
        history.append(loss.item())
    return np.array(history)


def load(folder):
    model, report = transformers.GPT2LMHeadModel.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"]
    return model.eval()


@pytest.fixture
def small(tmp_path):
    def make(name="small", vocabulary=100, **options):
        torch.manual_seed(0)
        config = transformers.GPT2Config(
            vocab_size=vocabulary, n_embd=16, n_head=2, n_layer=2, n_positions=16, **options
        )
        transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path / name)
        np.save(tmp_path / "ids.npy", np.random.default_rng(0).integers(0, 100, 500))
        return tmp_path / name

    return make


SMALL_RUN = ["--tokens", "ids.npy", "--batch", 3, "--seq", 7, "--lr", 0.01]


def test_twenty_gpt2_training_steps_match_pytorch_losses(program):
    stream = transformers.AutoTokenizer.from_pretrained(GPT2).encode(
        " ".join(topics["execmodel"].split())
    )[:1281]
    np.save("ids.npy", stream)
    exact = follow(load(GPT2), stream, 20, (2, 32), 3e-5)
    # Check that the tolerance would catch a run that learns nothing.
    assert np.abs(follow(load(GPT2), stream, 20, (2, 32), 0) / exact - 1).max() > 0.05
    flags = ["--tokens", "ids.npy", "--steps", 20, "--batch", 2, "--seq", 32, "--lr", 3e-5]
    assert np.abs(losses(train(program, GPT2, *flags)) - exact).max() < 1e-3
    for precision in ("f16", "bf16"):
        steps = train(program, GPT2, *flags, "--precision", precision)
        assert np.abs(losses(steps) / exact - 1).max() < 0.02


@pytest.mark.parametrize("tied", [True, False])
def test_saved_weights_match_pytorch_after_training(program, small, tied):
    folder = small(tie_word_embeddings=tied)
    model = load(folder)
    options = {"clip": 0.5, "accumulate": 2, "weight_decay": 0.5}
    exact = follow(model, np.load("ids.npy"), 6, (3, 7), 0.01, **options)
    flags = ["--clip", 0.5, "--accumulate", 2, "--weight-decay", 0.5, "--recompute"]
    steps = train(program, folder, *SMALL_RUN, *flags, "--steps", 6, "--save", "new/tuned")
    assert [step["step"] for step in steps] == list(range(6))
    assert np.abs(losses(steps) - exact).max() < 1e-5
    ids = torch.arange(16)[None]
    assert torch.allclose(load("new/tuned")(ids).logits, model(ids).logits, atol=1e-4)


def test_a_resumed_run_matches_an_uninterrupted_one(program, small):
    folder = small()
    flags = [*SMALL_RUN, "--precision", "f16", "--dropout", 0.1, "--deterministic"]
    whole = train(program, folder, *flags, "--steps", 30, "--save", "whole")
    train(program, folder, *flags, "--steps", 11, "--save", "broken", "--save-every", 4)
    rest = train(program, folder, *flags, "--steps", 30, "--resume", "broken", "--save", "broken")
    assert losses(rest).tolist() == losses(whole)[11:].tolist()
    for name in ("model.safetensors", "checkpoint.safetensors"):
        torch.testing.assert_close(
            load_file(f"broken/{name}"), load_file(f"whole/{name}"), rtol=0, atol=0
        )


def test_training_text_may_have_a_bom_and_any_line_ending(program, small, tmp_path):
    folder = small(vocabulary=50257)
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(GPT2 / name, folder)
    np.save("ids.npy", transformers.AutoTokenizer.from_pretrained(GPT2).encode(TEXT))
    exact = losses(train(program, folder, *SMALL_RUN, "--steps", 2)).tolist()
    flags = ["--text", "a.txt", *SMALL_RUN[2:], "--steps", 2]
    for text in (TEXT, "\ufeff" + TEXT.replace("\n", "\r\n"), TEXT.replace("\n", "\r")):
        (tmp_path / "a.txt").write_bytes(text.encode())
        assert losses(train(program, folder, *flags)).tolist() == exact
    bar = program("kbay-gpt2", "train", "--model", folder, *flags, "--save", "tuned").stderr
    assert "[####################] 2/2" in bar
    assert program("kbay-gpt2", "generate", "--model", "tuned", "--prompt", "A").stdout
    (tmp_path / "a.txt").write_bytes(TEXT.encode("utf-16"))
    assert "not UTF-8" in train(program, folder, *flags, status=1)


def test_a_failed_save_leaves_the_old_model_intact(program, small):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    old = small("old", vocabulary=120)
    before = {path.name: path.read_bytes() for path in old.iterdir()}
    flags = ["train", "--model", small(), *SMALL_RUN, "--steps", 1, "--save", old]
    assert "too large" in program("kbay-gpt2", *flags, status=1, preexec_fn=small_files).stderr
    assert {path.name: path.read_bytes() for path in old.iterdir()} == before


def test_bad_input_errors_name_the_cause(program, small):
    folder = small()

    def complaint(ids, *flags):
        np.save("ids.npy", ids)
        return train(program, folder, *SMALL_RUN, "--steps", 1, *flags, status=1)

    assert "needs 22 tokens, and there are 21" in complaint(np.arange(21))
    assert "the token 100 is out of range" in complaint(np.arange(101))
    assert "has to hold integers" in complaint(np.ones(50))
    assert "checkpoint.safetensors" in complaint(np.arange(50), "--resume", folder)
    assert "cannot make the folder" in complaint(np.arange(50), "--save", "ids.npy/tuned")
