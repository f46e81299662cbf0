"""Tests GGUF files and block formats against the gguf package, which llama.cpp publishes."""

from pathlib import Path

import gguf
import numpy as np
import pytest

FORMATS = ["q8_0", "q4_0", "q5_0", "q4_k", "q6_k"]


def blocks(name, rows, columns):
    """Random bytes, so that every bit of the format and every kind of scale occurs."""
    kind = gguf.GGMLQuantizationType[name.upper()]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    return np.random.default_rng(0).integers(
        256, size=(rows, columns // elements * size), dtype="u1"
    ), kind


def write(path, alignment=None, **tensors):
    writer = gguf.GGUFWriter(path, "test")
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_array("words", ["a", "ß"])
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("flags", [[], ["--backend", "reference"]])
@pytest.mark.parametrize("name", FORMATS)
def test_blocks_decode_to_the_values_of_the_gguf_package(kbay, name, flags):
    write("w.gguf", w=blocks(name, 300, 512))
    kbay("run", f"w: {name}[N,K]; y = cast(w, f32)", "w.gguf", "-o", "y.npy", *flags)
    np.testing.assert_array_equal(
        np.load("y.npy"), gguf.dequantize(*blocks(name, 300, 512)), strict=True
    )


def test_products_and_lookups_do_not_expand_the_weights(kbay):
    random = np.random.default_rng(0)
    kind = gguf.GGMLQuantizationType.Q4_0
    data = gguf.quantize(random.standard_normal((999, 256), "f4"), kind)
    write("w.gguf", alignment=8, odd=(np.ones(3, "f2"), None), w=(data, kind))
    np.save("ids.npy", [[5, 998]])
    arguments = ["y = embedding(w, ids) @ transpose(w)", "w.gguf", "ids.npy", "--backend", "cpu"]
    kbay("run", *arguments, "-o", "y.npy", "--check")
    weights = gguf.dequantize(data, kind)
    np.testing.assert_allclose(np.load("y.npy")[0], weights[[5, 998]] @ weights.T, atol=1e-3)
    assert "cpu/quantized: matmul_q4_0" in kbay("plan", *arguments).stdout


def test_an_unsupported_format_matters_only_if_it_is_used(kbay):
    write(
        "w.gguf", rare=blocks("q2_k", 2, 256), plain=(np.arange(6, dtype="f4").reshape(2, 3), None)
    )
    kbay("run", "y = plain * 2", "w.gguf", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [[0, 2, 4], [6, 8, 10]]
    error = kbay("run", "y = cast(rare, f32)", "w.gguf", status=1).stderr
    assert "tensor 'rare': the format q2_k is not supported" in error


def test_a_declared_format_has_to_be_that_of_the_file(kbay):
    write("w.gguf", w=blocks("q4_0", 2, 256))  # which has as many bytes as q4_k
    error = kbay("run", "w: q4_k[2,256]; y = -w", "w.gguf", status=1).stderr
    assert "declared as q4_k[2,256], but the tensor given for it is q4_0[2,256]" in error
    error = kbay("run", "w: const u8[2,144]; y = dequantize_q4_k(w)", "w.gguf", status=1).stderr
    assert "is q4_0[2,256], and the plan is for q4_k" in error
    assert "multiple of 32" in kbay("plan", "w: q4_0[2,33]; y = -w", status=1).stderr


def test_a_damaged_file_is_refused_with_the_cause(kbay):
    write("w.gguf", w=blocks("q8_0", 32, 64))
    whole = Path("w.gguf").read_bytes()
    for damaged, cause in (
        (b"", "it is empty"),
        (b"GGML" + whole[4:], "not a GGUF file"),
        (whole[:4] + b"\0\0\0\3" + whole[8:], "big-endian"),
        (whole[:70], "cut short in its header"),
        (whole[:16] + b"\xff" * 8 + whole[24:], "cannot read"),
        (whole[:-1], "tensor 'w': the file is cut short"),
    ):
        Path("w.gguf").write_bytes(damaged)
        assert cause in kbay("run", "y = -w", "w.gguf", status=1).stderr
