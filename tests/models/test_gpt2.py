import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from common import MODELS, relative_error

GPT2 = MODELS / "openai-community/gpt2"
PROMPT = "The secret of a good kernel is"


@pytest.fixture(scope="module")
def model():
    return transformers.GPT2LMHeadModel.from_pretrained(GPT2).eval()


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(GPT2)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A tiny random model with the real vocabulary, which loads quickly."""
    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        n_embd=8, n_head=2, n_layer=1, n_positions=200, initializer_range=1.0
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(GPT2 / name, folder)
    return folder


def generate(program, folder, prompt, *flags):
    return program("kbay-gpt2", "generate", "--model", folder, "--prompt", prompt, *flags).stdout


def test_logits_match_transformers(program, model, tokenizer):
    ids = torch.tensor(tokenizer.encode((GPT2 / "config.json").read_text())[:66]).reshape(2, 33)
    np.save("ids.npy", ids)
    exact = model(ids).logits
    for precision, limit in (("f32", 1e-4), ("f16", 2e-3), ("bf16", 2e-2)):
        flags = ["--tokens", "ids.npy", "-o", "y.npy", "--precision", precision]
        program("kbay-gpt2", "logits", "--model", GPT2, *flags)
        assert relative_error("y.npy", exact) < limit


def test_greedy_generation_matches_transformers(program, model, tokenizer):
    prompt = torch.tensor([tokenizer.encode(PROMPT)])
    exact = model.generate(prompt, max_new_tokens=32, do_sample=False)[0].tolist()
    result = json.loads(generate(program, GPT2, PROMPT, "--json"))
    assert len(result["tokens"]) == 32
    assert result["prompt_tokens"] + result["tokens"] == exact
    assert generate(program, GPT2, PROMPT) == tokenizer.decode(exact) + "\n"


@pytest.mark.parametrize("files", ["vocab.json", "vocab.json with CRLF", "tokenizer.json"])
def test_tokenization_matches_transformers(program, tiny, tokenizer, tmp_path, files):
    folder = shutil.copytree(tiny, tmp_path / "model")
    if files == "tokenizer.json":
        (folder / "vocab.json").unlink()
        shutil.copy(GPT2 / files, folder)
    elif files.endswith("CRLF"):
        for path in (folder / "vocab.json", folder / "merges.txt"):
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    prompt = (
        "  It's 3.14159 o'clock, I'LL   say;\twe'd've\r\n\n naïve café ½ Ⅷ ٣٤ "
        "日本語のテキスト 🙂👍🏽"
        '\u00a0x\u2003\u180e y\x1f e\u0301 <|endoftext|> <|end aaaaaaaaa ----- $(x) "q"  '
    )
    result = json.loads(generate(program, folder, prompt, "--json", "--max-tokens", 1))
    assert result["prompt_tokens"] == tokenizer.encode(prompt)


def test_lstrip_rstrip_and_single_word_tokens_match_transformers(program, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    flags = {"<l>": "lstrip", "<r>": "rstrip", "ing": "single_word"}
    tokenizer.add_tokens(
        [transformers.AddedToken(text, **{flag: True}) for text, flag in flags.items()]
    )
    tokenizer.save_pretrained(tmp_path)
    sizes = {"n_embd": 8, "n_head": 2, "n_layer": 1, "vocab_size": len(tokenizer)}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).save_pretrained(tmp_path)
    prompt = "a \t<l> b <r>\u2003\n c<r> <l> singing ing, éing _ing ing9 (ing) ing"
    result = json.loads(generate(program, tmp_path, prompt, "--json", "--max-tokens", 1))
    assert result["prompt_tokens"] == tokenizer.encode(prompt)


def test_added_tokens_prefix_space_and_multiple_eos_tokens_work(program, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2, add_prefix_space=True)
    tokenizer.add_tokens(["<|user|>", "<|user|>:"])
    tokenizer.save_pretrained(tmp_path)
    sizes = {"n_embd": 8, "n_head": 2, "n_layer": 1, "vocab_size": len(tokenizer)}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).save_pretrained(tmp_path)
    prompt = "Hi<|user|>:there<|user|> you"
    result = json.loads(generate(program, tmp_path, prompt, "--json"))
    assert result["prompt_tokens"] == tokenizer.encode(prompt)
    config = json.loads((tmp_path / "config.json").read_text())
    config["eos_token_id"] = [7, result["tokens"][0]]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert generate(program, tmp_path, prompt) == prompt + "\n"


def test_sampling_is_seeded_and_streams_whole_utf8_characters(program, tiny, tokenizer):
    flags = ["--temperature", 100, "--top-k", 50000, "--max-tokens", 190]
    first = json.loads(generate(program, tiny, "é", *flags, "--json"))
    text = tokenizer.decode(first["tokens"], clean_up_tokenization_spaces=False)
    assert first["text"] == text
    assert generate(program, tiny, "é", *flags) == f"é{text}\n".replace("\r", "\n")
    assert json.loads(generate(program, tiny, "é", *flags, "--seed", 1, "--json")) != first


def test_generation_stops_at_the_context_length(program, tiny):
    flags = ["generate", "--model", tiny, "--json", "--prompt"]
    result = program("kbay-gpt2", *flags, " a" * 198)
    assert len(json.loads(result.stdout)["tokens"]) == 3
    assert "limit of 200 positions" in result.stderr
    assert "201 tokens are past" in program("kbay-gpt2", *flags, " a" * 201, status=1).stderr
    assert json.loads(program("kbay-gpt2", *flags, "").stdout)["prompt_tokens"] == [50256]


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({"activation_function": "gelu", "n_inner": 40, "layer_norm_epsilon": 0.1}, torch.float32),
        ({"tie_word_embeddings": False, "scale_attn_by_inverse_layer_idx": True}, torch.float16),
        ({"scale_attn_weights": False, "activation_function": "relu"}, torch.bfloat16),
    ],
)
def test_other_configs_and_dtypes_match_transformers(program, options, dtype):
    torch.manual_seed(0)
    sizes = {"vocab_size": 99, "n_embd": 36, "n_head": 3, "n_layer": 3, "initializer_range": 0.2}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **options)).eval()
    model.to(dtype).save_pretrained("model", max_shard_size="100KB")
    ids = torch.randint(99, (3, 7))
    np.save("ids.npy", np.asfortranarray(ids.numpy().astype(np.uint16)))
    program("kbay-gpt2", "logits", "--model", "model", "--tokens", "ids.npy", "-o", "y.npy")
    assert relative_error("y.npy", model.float()(ids).logits) < 1e-5


def test_bad_input_errors_name_the_cause(program, tiny, tmp_path):
    def complaint(ids, folder=tiny):
        np.save("ids.npy", ids)
        flags = ["--model", folder, "--tokens", "ids.npy", "-o", "y.npy"]
        return program("kbay-gpt2", "logits", *flags, status=1).stderr

    assert "the token 50257 is out of range" in complaint([[1, 50257]])
    assert "the token -1 is out of range" in complaint([[-1]])
    assert "integers as [B,T], and holds f64[1,1]" in complaint([[1.0]])
    assert "nowhere/config.json" in complaint([[1]], "nowhere")
    folder = shutil.copytree(tiny, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    for change, cause in (
        ({"n_layer": 2}, "no tensor 'h.1.ln_1.weight'"),
        ({"n_embd": 16}, "'wte.weight' is f32[50257,8]"),
        ({"n_head": 0}, "n_head has to be"),
        ({"model_type": "bert"}, "not gpt2"),
    ):
        (folder / "config.json").write_text(json.dumps(config | change))
        assert cause in complaint([[1]], folder)
    assert not (tmp_path / "y.npy").exists()
    flags = ["generate", "--model", tiny]
    assert "not UTF-8" in program("kbay-gpt2", *flags, "--prompt", "\udcff", status=1).stderr
    assert "--prompt" in program("kbay-gpt2", *flags, status=2).stderr
