"""The ONNX models that are compared with ONNX Runtime: published files, and exports made here.

A builder returns the model's path and two sets of inputs. With `small`, it has the same layers,
with few channels and random weights.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import timm
import torch
import transformers
from common import MODELS
from huggingface_hub import hf_hub_download
from torch import nn
from torch.nn import functional as f

EXPORTS = MODELS / "onnx-exports"
ENCODER = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}


@dataclass
class Subject:
    path: object
    feeds: list


class Traced(nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs):
        return self.function(self.model, *inputs)


def exported(name, make_model, function, feeds, *, dynamo=False):
    """An axis is free if its size differs between the feeds."""
    path = EXPORTS / name / "model.onnx"
    free = {
        key: {
            axis: f"{key}_{axis}"
            for axis, size in enumerate(tensor.shape)
            if size != feeds[-1][key].shape[axis]
        }
        for key, tensor in feeds[0].items()
    }
    if not path.exists():
        torch.manual_seed(0)
        dynamic = torch.export.Dim.DYNAMIC
        shapes = (tuple(dict.fromkeys(axes, dynamic) for axes in free.values()),)
        partial = path.parent.with_suffix(".partial")
        partial.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                Traced(make_model(), function).eval(),
                tuple(feeds[0].values()),
                partial / path.name,
                input_names=list(free),
                dynamo=dynamo,
                verbose=False,
                **({"dynamic_shapes": shapes} if dynamo else {"dynamic_axes": free}),
            )
        partial.rename(path.parent)
    return Subject(path, [{key: x.numpy() for key, x in feed.items()} for feed in feeds])


def pretrained(kind, name, small, **changes):
    def make():
        if not small:
            return kind.from_pretrained(name, attn_implementation="eager")
        config = transformers.AutoConfig.from_pretrained(name, **changes)
        config._attn_implementation = "eager"
        return kind(config)

    return make


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def tokens(batch, length, limit=100):
    return torch.randint(3, limit, (batch, length), generator=torch.Generator().manual_seed(length))


def text_feed(batch, length, limit=100):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length - length // 4 :] = 0
    return {"input_ids": tokens(batch, length, limit), "attention_mask": mask}


def images(small, large, tiny):
    return [{"pixels": normal(*shape)} for shape in (tiny if small else large)]


def minilm(file="model.onnx"):
    feeds = [text_feed(*size, 30000) for size in ((1, 9), (3, 70))]
    feeds = [feed | {"token_type_ids": feed["input_ids"] % 2} for feed in feeds]
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")
    return Subject(path, [{key: x.numpy() for key, x in feed.items()} for feed in feeds])


def piper():
    path = hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    # The scales are those of the noise, the duration and the duration's noise.
    scales = np.array([0, 1, 0], np.float32)
    return Subject(
        path,
        [
            {"input": tokens(1, n).numpy(), "input_lengths": np.array([n]), "scales": scales}
            for n in (11, 80)
        ],
    )


def bert(small):
    make = pretrained(
        transformers.BertModel,
        "google-bert/bert-base-uncased",
        small,
        hidden_size=32,
        vocab_size=100,
        **ENCODER,
    )
    return exported(
        f"bert-{small}",
        make,
        lambda model, ids, mask: model(ids, mask).to_tuple(),
        [text_feed(2, 12), text_feed(3, 33)],
        dynamo=True,
    )


def vit(small):
    make = pretrained(
        transformers.ViTForImageClassification,
        "google/vit-base-patch16-224",
        small,
        hidden_size=32,
        image_size=32,
        **ENCODER,
    )
    feeds = images(small, [(2, 3, 224, 224), (1, 3, 224, 224)], [(2, 3, 32, 32), (1, 3, 32, 32)])
    return exported(f"vit-{small}", make, lambda model, x: model(x).logits, feeds)


def detr(small):
    def make_small():
        backbone = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
        )
        layers = {
            f"{side}_{key}": size
            for side in ("encoder", "decoder")
            for key, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 48}.items()
        }
        config = transformers.DetrConfig(
            backbone_config=backbone, d_model=32, num_queries=5, **layers
        )
        return transformers.DetrForObjectDetection(config)

    make = (
        make_small
        if small
        else pretrained(transformers.DetrForObjectDetection, "facebook/detr-resnet-50", small)
    )
    feeds = images(small, [(1, 3, 224, 320), (2, 3, 250, 190)], [(1, 3, 32, 40), (2, 3, 25, 19)])
    return exported(f"detr-{small}", make, lambda model, x: model(x).to_tuple()[:2], feeds)


def resnet50(small):
    make = pretrained(
        transformers.ResNetForImageClassification,
        "microsoft/resnet-50",
        small,
        embedding_size=8,
        hidden_sizes=[16, 16, 32, 32],
        depths=[1, 1, 1, 1],
    )
    feeds = images(small, [(2, 3, 224, 224), (1, 3, 200, 260)], [(2, 3, 64, 64), (1, 3, 40, 70)])
    return exported(f"resnet50-{small}", make, lambda model, x: model(x).logits, feeds, dynamo=True)


def wav2vec2(small):
    make = pretrained(
        transformers.Wav2Vec2ForCTC,
        "facebook/wav2vec2-base-960h",
        small,
        hidden_size=32,
        conv_dim=[8] * 7,
        num_conv_pos_embeddings=8,
        **ENCODER,
    )
    feeds = [
        {"audio": normal(*size)}
        for size in (((1, 1500), (2, 2300)) if small else ((1, 16000), (2, 23000)))
    ]
    return exported(f"wav2vec2-{small}", make, lambda model, x: model(x).logits, feeds)


def whisper(small):
    sides = {
        f"{side}_{key}": size
        for side in ("encoder", "decoder")
        for key, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 48}.items()
    }
    special = dict.fromkeys(
        ("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 1
    )
    return pretrained(
        transformers.WhisperForConditionalGeneration,
        "openai/whisper-tiny",
        small,
        d_model=32,
        vocab_size=100,
        max_source_positions=20,
        **sides,
        **special,
    )


def whisper_encoder(small):
    feeds = [{"features": normal(batch, 80, 40 if small else 3000)} for batch in (2, 1)]
    return exported(
        f"whisper-encoder-{small}",
        whisper(small),
        lambda model, x: model.model.encoder(x)[0],
        feeds,
        dynamo=True,
    )


def whisper_decoder(small):
    """One step, from the keys and values of the earlier ones to those with its own added."""
    layers, heads, width, frames = (1, 2, 16, 20) if small else (4, 6, 64, 1500)

    def step(model, ids, encoded, *past):
        own = transformers.DynamicCache()
        for layer in range(layers):
            own.update(past[2 * layer], past[2 * layer + 1], layer)
        cache = transformers.EncoderDecoderCache(own, transformers.DynamicCache())
        hidden = model.model.decoder(ids, encoder_hidden_states=encoded, past_key_values=cache)[0]
        return model.proj_out(hidden), *(
            x for layer in own.layers for x in (layer.keys, layer.values)
        )

    feeds = [
        {"ids": tokens(batch, 1), "encoded": normal(batch, frames, heads * width)}
        | {f"past{i}": normal(batch, heads, length, width) * (1 + i / 8) for i in range(2 * layers)}
        for batch, length in ((2, 5), (1, 17))
    ]
    return exported(f"whisper-decoder-{small}", whisper(small), step, feeds)


def t5(small):
    make = pretrained(
        transformers.T5ForConditionalGeneration,
        "google-t5/t5-small",
        small,
        d_model=32,
        d_kv=16,
        d_ff=48,
        num_layers=1,
        num_decoder_layers=1,
        num_heads=2,
        vocab_size=100,
    )
    return exported(
        f"t5-{small}",
        make,
        lambda model, ids, mask, target: model(ids, mask, target, use_cache=False).logits,
        [text_feed(b, s) | {"target": tokens(b, t)} for b, s, t in ((2, 12, 5), (1, 40, 9))],
    )


def with_random_weights(name, **options):
    """Batch norm gets the statistics of random images, which keeps the activations near 1."""
    model = timm.create_model(name, **options).train()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    model(normal(8, 3, 96, 96))
    return model


def mobilenetv2(small):
    feeds = images(small, [(2, 3, 224, 224), (1, 3, 160, 200)], [(2, 3, 32, 32), (1, 3, 33, 40)])
    name = "mobilenetv2_035" if small else "mobilenetv2_100"
    return exported(
        f"mobilenetv2-{small}", lambda: with_random_weights(name), lambda model, x: model(x), feeds
    )


def efficientnet(small):
    feeds = images(small, [(2, 3, 224, 224), (1, 3, 160, 200)], [(2, 3, 32, 32), (1, 3, 33, 40)])
    name = "test_efficientnet" if small else "efficientnet_b0"
    return exported(
        f"efficientnet-{small}",
        lambda: with_random_weights(name),
        lambda model, x: model(x),
        feeds,
        dynamo=True,
    )


class UNet(nn.Module):
    """It goes up once by a transposed convolution, and once by interpolation."""

    def __init__(self, width):
        super().__init__()
        sizes = [(3, 1), (width, 2), (2 * width, 4), (4 * width, 2), (3 * width, 1)]
        self.blocks = nn.ModuleList(self.block(inputs, width * times) for inputs, times in sizes)
        self.up = nn.ConvTranspose2d(4 * width, 2 * width, 2, 2)
        self.head = nn.Conv2d(width, 2, 1)

    @staticmethod
    def block(inputs, outputs):
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect"),
            nn.InstanceNorm2d(outputs, affine=True),
            nn.LeakyReLU(),
            nn.Conv2d(outputs, outputs, 3, padding=1),
            nn.GroupNorm(2, outputs),
            nn.SiLU(),
        )

    def forward(self, x):
        top = self.blocks[0](x)
        middle = self.blocks[1](f.max_pool2d(top, 2))
        x = self.up(self.blocks[2](f.avg_pool2d(middle, 2)))
        x = self.blocks[3](torch.cat([x, middle], 1))
        x = f.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.blocks[4](torch.cat([x, top], 1)))


def unet(small):
    feeds = images(small, [(2, 3, 128, 128), (1, 3, 96, 200)], [(2, 3, 16, 16), (1, 3, 8, 20)])
    return exported(
        f"unet-{small}", lambda: UNet(4 if small else 32), lambda model, x: model(x), feeds
    )


EXPORTED = [
    bert,
    vit,
    detr,
    resnet50,
    wav2vec2,
    whisper_encoder,
    whisper_decoder,
    t5,
    mobilenetv2,
    efficientnet,
    unet,
]


def timed(make, inputs=None):
    """The model at its full size, with the given inputs or else its last ones."""

    def path_and_feed():
        subject = make(False) if make in EXPORTED else make()
        feed = subject.feeds[-1] | {key: x.numpy() for key, x in (inputs or {}).items()}
        return subject.path, feed

    return path_and_feed


def image(height, width):
    return {"pixels": normal(1, 3, height, width)}


# What bench/models.py times: one request of a usual size.
TIMED = {
    "MiniLM, 128 tokens": timed(minilm, text_feed(1, 128) | {"token_type_ids": tokens(1, 128) % 2}),
    "BERT, 128 tokens": timed(bert, text_feed(1, 128)),
    "T5-small, 128 and 32 tokens": timed(t5, text_feed(1, 128) | {"target": tokens(1, 32)}),
    "ViT, 224x224": timed(vit),
    "DETR, 480x640": timed(detr, image(480, 640)),
    "ResNet-50, 224x224": timed(resnet50, image(224, 224)),
    "MobileNetV2, 224x224": timed(mobilenetv2, image(224, 224)),
    "EfficientNet-B0, 224x224": timed(efficientnet, image(224, 224)),
    "U-Net, 256x256": timed(unet, image(256, 256)),
    "wav2vec2, 4 s": timed(wav2vec2, {"audio": normal(1, 64000)}),
    "Whisper-tiny's encoder, 30 s": timed(whisper_encoder),
    "Whisper-tiny's decoder, a token": timed(whisper_decoder),
    "Piper, 80 phonemes": timed(piper),
}
