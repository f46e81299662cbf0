import json
import shutil
from pathlib import Path

import gguf_files
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from common import MODELS, relative_error

SMOL = MODELS / "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The secret of a good kernel is"
TEXTS = [
    "Hello, world!  It's 2026: 3.14159 and ½ of 12345678.",
    "  leading\n\n\ttabs \r\n and trailing   ",
    "naïve Ελληνικά 日本語のテキスト 🙂👍🏽 \x04",
    "<|im_start|>user\nI'LL be\u00a0there<|im_end|> x",
    "[INST] Hi, who are you? [/INST]",
    "[]",
    "def f(x):\n    return x**2  # ok",
]
SIZES = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,
}


def tiny(folder, kind=transformers.LlamaConfig, **options):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(kind(**SIZES | options)).eval()
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.normal_(0 if "bias" in name else 1, 0.2)
    model.save_pretrained(folder)
    return model


def logits_error(program, path, model, *flags):
    ids = torch.randint(320, (2, 90), generator=torch.Generator().manual_seed(1))
    np.save("ids.npy", ids)
    program("kbay-llama", "logits", "--model", path, "--tokens", "ids.npy", "-o", "y.npy", *flags)
    return relative_error("y.npy", model(ids).logits)


def generate(program, path, prompts, count, *flags):
    given = [word for prompt in prompts for word in ("--prompt", prompt)]
    result = program(
        "kbay-llama", "generate", "--model", path, *given, "--max-tokens", count, "--json", *flags
    )
    return [json.loads(line) for line in result.stdout.split("\n")[:-1]]


@pytest.fixture(scope="module")
def smol():
    return transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32).eval()


def test_smollm2_logits_match_transformers(program, smol):
    assert logits_error(program, SMOL, smol) < 1e-4


def test_smollm2_greedy_tokens_match_transformers(program, smol):
    (ours,) = generate(program, SMOL, [PROMPT], 64)
    prompt = torch.tensor([ours["prompt_tokens"]])
    exact = smol.generate(prompt, max_new_tokens=64, do_sample=False)[0].tolist()
    assert len(ours["tokens"]) == 64
    assert ours["prompt_tokens"] + ours["tokens"] == exact


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "linear", "factor": 4.0},
        {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 256,
        },
        {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 256},
    ],
)
def test_rope_scaling_matches_transformers(program, rope):
    model = tiny(
        "m", rope_parameters=rope | {"rope_theta": 5000.0}, head_dim=32, attention_bias=True
    )
    assert logits_error(program, "m", model) < 1e-4


@pytest.mark.parametrize("config", [transformers.LlamaConfig, transformers.Qwen2Config])
def test_gguf_gives_the_logits_of_its_dequantized_weights(program, config):
    model = tiny("m", config, tie_word_embeddings=config is transformers.Qwen2Config)
    assert logits_error(program, "m", model) < 1e-4
    assert 1e-4 < logits_error(program, "m", model, "--precision", "f16") < 1e-2
    for kind in ("F16", "Q8_0", "Q4_0"):
        stored = gguf_files.convert(Path("m"), "m.gguf", kind)
        model.load_state_dict({name: torch.tensor(x) for name, x in stored.items()}, strict=False)
        assert logits_error(program, "m.gguf", model) < 1e-4
    assert logits_error(program, "m.gguf", model, "--allow-int8") < 5e-2


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def test_rope_scaling_that_is_added_to_a_saved_model_applies(program):
    plain = tiny("m")
    for key in ("rope.scale_linear", "rope.scaling.factor"):
        gguf_files.convert(Path("m"), f"{key}.gguf", metadata={f"llama.{key}": 4.0})
    edit("m/config.json", rope_scaling={"type": "linear", "factor": 4.0})
    scaled = transformers.AutoModelForCausalLM.from_pretrained("m").eval()
    for path in ("m", "rope.scale_linear.gguf", "rope.scaling.factor.gguf"):
        assert logits_error(program, path, scaled) < 1e-4
    assert logits_error(program, "m", plain) > 0.1


def test_what_cannot_be_applied_is_refused_by_name(program):
    def error(path):
        return program("kbay-llama", "bench", "--model", path, status=1).stderr

    tiny("m")
    assert "neither a model's folder nor a .gguf file" in error("m/model.safetensors")
    for key, value, cause in [
        ("llama.attention.sliding_window", 4, "sliding window"),
        ("llama.rope.dimension_count", 8, "a part of each head"),
        ("split.count", 2, "split model"),
    ]:
        gguf_files.convert(Path("m"), "m.gguf", metadata={key: value})
        assert cause in error("m.gguf")
    saved = Path("m/config.json").read_text()
    for key, value, cause in [
        ("rope_scaling", {"type": "linear"}, "a positive factor"),
        ("partial_rotary_factor", 0.5, "a part of each head"),
        ("vocab_size", 400, "vocab_size"),
        ("num_key_value_heads", 1, "numbers of heads"),
    ]:
        Path("m/config.json").write_text(saved)
        edit("m/config.json", **{key: value})
        assert cause in error("m")


def test_generation_starts_and_stops_at_the_tokens_that_the_folder_names(program):
    tiny("m", vocab_size=49152, bos_token_id=7)
    shutil.copy(SMOL / "tokenizer.json", "m")
    (whole,) = generate(program, "m", [""], 6)
    assert (whole["prompt_tokens"], len(whole["tokens"])) == ([7], 6)
    edit("m/generation_config.json", eos_token_id=[2, whole["tokens"][2]])
    assert generate(program, "m", [""], 6)[0]["tokens"] == whole["tokens"][:3]


def test_a_batch_of_prompts_gives_what_each_gives_alone(program):
    tiny("m", vocab_size=49152)
    shutil.copy(SMOL / "tokenizer.json", "m")
    prompts = ["One", PROMPT, " ".join(map(str, range(200)))]
    alone = [generate(program, "m", [prompt], 12)[0] for prompt in prompts]
    assert len(alone[2]["prompt_tokens"]) > 512
    assert generate(program, "m", prompts, 12) == alone


def trained(model, **stages):
    tokenizer = tokenizers.Tokenizer(model)
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    alphabet = [] if model.byte_fallback else tokenizers.pre_tokenizers.ByteLevel.alphabet()
    special = ["<s>", "<|im_end|>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=alphabet, special_tokens=special, show_progress=False
    )
    words = Path(__file__).read_text().split(" ")
    tokenizer.train_from_iterator([" " + word for word in words if word.isascii()], trainer)
    described = json.loads(tokenizer.to_str())
    described["added_tokens"] = described["added_tokens"][:2]
    return tokenizers.Tokenizer.from_str(json.dumps(described))


def tokenizer_of(family):
    cuts, edits, bpe = tokenizers.pre_tokenizers, tokenizers.normalizers, tokenizers.models.BPE
    first = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    if family == "smollm":
        return tokenizers.Tokenizer.from_file(str(SMOL / "tokenizer.json"))
    if family == "qwen2":
        words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
        rest = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        split = cuts.Split(tokenizers.Regex(words + rest), "isolated")
        return trained(
            bpe(), pre_tokenizer=cuts.Sequence([split, cuts.ByteLevel(False, use_regex=False)])
        )
    made = trained(bpe(byte_fallback=True), pre_tokenizer=cuts.Metaspace(), post_processor=first)
    made.pre_tokenizer = (
        cuts.Metaspace(prepend_scheme="first", split=False) if family == "metaspace" else None
    )
    if family == "prepend":
        made.normalizer = edits.Sequence([edits.Prepend("\u2581"), edits.Replace(" ", "\u2581")])
    return made


@pytest.mark.parametrize("family", ["smollm", "qwen2", "metaspace", "prepend"])
def test_token_ids_match_tokenizers(program, family):
    tokenizer = tokenizer_of(family)
    tiny("m", vocab_size=49152)
    tokenizer.save("m/tokenizer.json")
    paths = ["m"]
    if family in ("smollm", "qwen2"):
        gguf_files.convert(Path("m"), "m.gguf", family=family)
        paths.append("m.gguf")
    for path in paths:
        ours = [result["prompt_tokens"] for result in generate(program, path, TEXTS, 1)]
        assert ours == [tokenizer.encode(text).ids for text in TEXTS]


def test_bench_reports_rates_and_memory(program):
    tiny("m")
    flags = ["--prompt-tokens", 9, "--new-tokens", 3, "--batch", 2, "--json", "--backend", "cpu"]
    report = json.loads(program("kbay-llama", "bench", "--model", "m", *flags).stdout)
    assert set(report) == {"prompt_tokens_per_second", "new_tokens_per_second", "peak_bytes"}
    assert min(report.values()) > 0
    assert report["peak_bytes"] < 100e6  # the parent process, with PyTorch, has more


def test_another_architecture_is_refused_by_name(program):
    result = program("kbay-llama", "bench", "--model", MODELS / "openai-community/gpt2", status=1)
    assert "'gpt2', and not llama or qwen2" in result.stderr
