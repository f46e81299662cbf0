"""Converts a Llama or a Qwen2 from a Hugging Face folder to GGUF, with llama.cpp's conventions."""

import json

import gguf
import numpy as np
import safetensors.torch


def add_tokenizer(writer, folder, size, family):
    described = json.loads((folder / "tokenizer.json").read_text())
    added = {token["content"]: token["id"] for token in described["added_tokens"]}
    spellings = {number: text for text, number in (described["model"]["vocab"] | added).items()}
    tokens = [spellings.get(number, f"[PAD{number}]") for number in range(size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(family)
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in added else 1 for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in described["model"]["merges"]]
    )


def start(path, config):
    writer = gguf.GGUFWriter(path, config["model_type"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    return writer


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(folder, path, kind="F32", family="smollm", metadata=None):
    """Returns the weights as the file has them, with Hugging Face's names and order."""
    config = json.loads((folder / "config.json").read_text())
    writer = start(path, config)
    for key, value in (metadata or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    if (folder / "tokenizer.json").exists():
        add_tokenizer(writer, folder, config["vocab_size"], family)
        writer.add_eos_token_id(config["eos_token_id"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    stored = {}
    for name, tensor in safetensors.torch.load_file(folder / "model.safetensors").items():
        values = tensor.float().numpy()
        own_kind = gguf.GGMLQuantizationType[kind if values.ndim == 2 else "F32"]
        data = gguf.quantize(values, own_kind)
        stored[name] = gguf.dequantize(data, own_kind)
        if config["model_type"] == "llama" and ("q_proj" in name or "k_proj" in name):
            half = config["hidden_size"] // config["num_attention_heads"] // 2
            data = data[np.arange(len(data)).reshape(-1, 2, half).swapaxes(1, 2).ravel()]
        writer.add_tensor(names.get_name(name, [".weight", ".bias"]), data, raw_dtype=own_kind)
    finish(writer)
    return stored
