"""The models that the torch.compile backend is tested and timed on."""

import timm
import torch
import transformers

NAMES = ["BERT", "ViT", "ResNet-50", "GPT-2", "SmolLM2", "T5"]
# A class of transformers, a model on Hugging Face, and the settings that make it small.
SMALL = {
    "num_hidden_layers": 2,
    "hidden_size": 48,
    "num_attention_heads": 6,
    "intermediate_size": 64,
}
MODELS = {
    "BERT": ("BertForSequenceClassification", "google-bert/bert-base-uncased", SMALL),
    "ViT": ("ViTForImageClassification", "google/vit-base-patch16-224", SMALL | {"image_size": 32}),
    "GPT-2": (
        "GPT2LMHeadModel",
        "openai-community/gpt2",
        {"n_layer": 2, "n_embd": 48, "n_head": 6},
    ),
    "SmolLM2": (
        "LlamaForCausalLM",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        SMALL | {"num_key_value_heads": 2, "head_dim": 8},
    ),
    "T5": (
        "T5ForConditionalGeneration",
        "google-t5/t5-small",
        {"num_layers": 2, "d_model": 48, "d_ff": 64, "d_kv": 8, "decoder_start_token_id": 0},
    ),
}


class Task(torch.nn.Module):
    """Returns the logits, and the loss if it is given labels."""

    def __init__(self, name, is_small=False):
        super().__init__()
        self.name, self.side = name, 32 if is_small else 224
        if name == "ResNet-50":
            self.model = timm.create_model(
                "resnet50.a1_in1k",
                pretrained=not is_small,
                **({"layers": (1, 1, 1, 1), "zero_init_last": False} if is_small else {}),
            )
            return
        class_name, repository, small = MODELS[name]
        model_class = getattr(transformers, class_name)
        if is_small:
            self.model = model_class(
                model_class.config_class(**small, **({} if name == "ViT" else {"vocab_size": 1000}))
            )
        else:
            self.model = model_class.from_pretrained(repository, dtype=torch.float32)
        self.model.config.use_cache = False

    def inputs(self, batch, length, has_labels):
        if self.name in ("ViT", "ResNet-50"):
            given = {"pixel_values": torch.randn(batch, 3, self.side, self.side)}
        else:
            mask = torch.ones(batch, length, dtype=torch.int64)
            mask[1:, -3:] = 0
            given = {"input_ids": torch.randint(1000, (batch, length)), "attention_mask": mask}
        if has_labels:
            is_per_token = self.name in ("GPT-2", "SmolLM2", "T5")
            given["labels"] = (
                given["input_ids"].clone() if is_per_token else torch.randint(2, (batch,))
            )
        elif self.name == "T5":
            given["decoder_input_ids"] = given["input_ids"].clone()
        return given

    def forward(self, **given):
        if self.name != "ResNet-50":
            result = self.model(**given)
            return result.logits, result.loss
        logits = self.model(given["pixel_values"])
        return logits, torch.nn.functional.cross_entropy(
            logits, given["labels"]
        ) if "labels" in given else None
