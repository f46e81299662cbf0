"""Tests file formats against files that NumPy and safetensors write and read."""

import json
import resource
import struct
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

KEPT = ["f8", "f4", "f2", "i8", "i4", "u1", "?"]
WIDENED = {"i1": "i4", "i2": "i4", "u2": "i4", "u4": "i8", "u8": "i8"}
BASE = np.arange(24).reshape(2, 3, 4) * 5 % 7


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", [*KEPT, *WIDENED])
@pytest.mark.parametrize("writer", ["npz", "compressed", "safetensors"])
def test_every_numeric_array_keeps_its_values(kbay, dtype, writer):
    plain = BASE.astype(dtype)
    arrays = {"plain": plain, "scalar": plain[0, 0, 1:2].reshape(()), "empty": plain[:, :0].copy()}
    if writer == "safetensors":
        source, target = "in.safetensors", "out.safetensors"
        safetensors.numpy.save_file(arrays, source, metadata={"format": "np"})
    else:
        source, target = "in.npz", "out.npz"
        arrays["fortran"] = np.asfortranarray(plain)
        arrays["swapped"] = plain.astype(plain.dtype.newbyteorder(">"), order="F")
        (np.savez if writer == "npz" else np.savez_compressed)(source, **arrays)

    kbay("run", "return " + ", ".join(arrays), source, "-o", target)
    saved = safetensors.numpy.load_file(target) if writer == "safetensors" else np.load(target)
    for name, array in arrays.items():
        assert_same(saved[name], array.astype(WIDENED.get(dtype, dtype)))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_npy_version_and_unusual_file_names_are_read(kbay, version):
    with open("lr=0.1 größe.NPY", "wb") as file:
        np.lib.format.write_array(file, BASE.astype("f4").T, version=version)
    kbay("run", "y = transpose(x)", "x=lr=0.1 größe.NPY", "-o", "Y.NPY")
    assert_same(np.load("Y.NPY"), BASE.astype("f4").T.swapaxes(1, 2))


def test_bf16_is_kept_by_safetensors_and_widened_for_numpy(kbay):
    x = np.array([1.5, -3e38, 1e-30], ml_dtypes.bfloat16)
    safetensors.numpy.save_file({"h.0.x": x}, "x.safetensors")
    kbay("run", "y = -h.0.x", "x.safetensors", "-o", "y.safetensors")
    assert_same(safetensors.numpy.load_file("y.safetensors")["y"], -x)
    assert "written as f32" in kbay("run", "y = -h.0.x", "x.safetensors", "-o", "y.npy").stderr
    assert_same(np.load("y.npy"), -x.astype("f4"))


def test_bf16_saved_by_ml_dtypes_is_read_if_declared_as_bf16(kbay):
    x = np.array([1.5, -3e38, 1e-30], ml_dtypes.bfloat16)
    np.save("x.npy", x)
    np.savez("x.npz", x=x)
    for name in ("x.npy", "x.npz"):
        kbay("run", "x: bf16[3]; y = cast(x, f32)", name, "-o", "y.npy")
        assert_same(np.load("y.npy"), x.astype("f4"))


def test_a_sharded_model_is_read_through_its_index_with_names_in_backquotes(kbay):
    Path("model").mkdir()
    shards = {"0.weight": "1.safetensors", "weights/b": "2.safetensors"}
    for name, shard in shards.items():
        safetensors.numpy.save_file({name: np.float32([len(name)])}, f"model/{shard}")
    index = Path("model/model.safetensors.index.json")
    index.write_text(json.dumps({"weight_map": shards | {"unused": "absent.safetensors"}}))
    assert kbay("run", "`0.weight` * `weights/b`", index).stdout == "out: f32[1] = [72]\n"


def test_unused_arrays_may_have_unsupported_dtypes(kbay):
    np.savez(
        "a.npz", x=np.float32([4]), labels=["cat"], objects=np.array([{}]), z=np.zeros(1, "c8")
    )
    unusual = np.zeros(1, ml_dtypes.float8_e4m3fn)
    safetensors.numpy.save_file({"x": np.float32([4]), "labels": unusual}, "a.safetensors")
    for name in ("a.npz", "a.safetensors"):
        assert kbay("run", "sqrt(x)", name).stdout == "out: f32[1] = [2]\n"
        assert "is not supported" in kbay("run", "y = labels", name, status=1).stderr


def npy(header):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + bytes(16)


def tensors(**header):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(16)


def shaped(shape):
    return npy(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


def entry(shape, end, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%064d\nsize 548105171\n" % 0
BAD_FILES = [
    ("x.npy", b"", "it is empty"),
    ("x.npy", b"1,2,3\n4,5,6\n", "not a .npy file"),
    ("x.npy", shaped((10**12,)), "needs 4000000000000 bytes of data, and there are 16"),
    ("x.npy", shaped((2**40, 2**40)), "more elements than memory"),
    ("x.npy", shaped((-1,)), "negative size"),
    ("x.npy", shaped((1,) * 9), "limit of 8"),
    ("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\x7f", "limit of 100 MB"),
    ("x.npz", b"PK\x03\x04 and no more", "zip archive"),
    ("x.safetensors", struct.pack("<Q", 200_000_000), "limit of 100 MB"),
    ("x.safetensors", struct.pack("<Q", 10**6) + b"[" * 10**6, "not a JSON object"),
    ("x.safetensors", tensors(x=entry([10**12], 4 * 10**12)), "cut short"),
    ("x.safetensors", tensors(x=entry([3], 16)), "needs 12 bytes"),
    ("x.safetensors", tensors(x=entry([4], 16), z=entry([4], 16)), "overlap"),
    ("x.safetensors", tensors(x=entry([16], 16, "F8_E4M3")), "'F8_E4M3' is not supported"),
    ("x.safetensors", tensors(x=7), "has no list"),
    ("x.safetensors", tensors(x=entry([4], 16), z=entry([1], 4)), "overlap"),
    ("x.safetensors", tensors(x=entry([3], 12)), "last 4 bytes belong to no tensor"),
    ("x.safetensors", tensors(x=entry([4], 16), z=7).replace(b'"z"', b'"x"'), "'x' twice"),
    *[(f"x.{ending}", LFS_POINTER, "Git LFS pointer") for ending in ("safetensors", "npz", "npy")],
    ("x.json", b'{"n_layer": 12}', "not the index of a sharded model"),
    ("x.json", b'{"weight_map": {"x": "../a.safetensors"}}', "not a file in the index's folder"),
    ("x.json", b'{"weight_map": {"x": "a.safetensors"}}', "shard 'a.safetensors'"),
    ("x.csv", b"1", "has to end in .npy"),
]


@pytest.mark.parametrize(("name", "contents", "cause"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_file_is_refused_with_its_name_and_the_cause(kbay, name, contents, cause):
    Path(name).write_bytes(contents)
    Path("y.npy").write_text("precious")
    message = kbay("run", "y = x", f"x={name}", "-o", "y.npy", status=1).stderr
    assert name in message
    assert cause in message
    assert Path("y.npy").read_text() == "precious"


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(2, "c8"), "'<c8' is not supported"),
        (np.array(["a"], object), "'|O' is not supported"),
        (np.zeros(2, "f4,i4"), "structured"),
        (np.array([2**63], "u8"), "does not fit in i64"),
        (np.zeros(2, ml_dtypes.bfloat16), "use .safetensors"),
    ],
)
def test_an_array_with_an_unsupported_dtype_is_refused(kbay, array, cause):
    np.save("x.npy", array)
    assert cause in kbay("run", "y = x", "x.npy", status=1).stderr


def test_a_flipped_bit_in_an_npz_is_detected(kbay):
    np.savez("x.npz", x=np.zeros(1000, "f4"))
    damaged = bytearray(Path("x.npz").read_bytes())
    damaged[2000] ^= 1
    Path("x.npz").write_bytes(damaged)
    assert "array 'x'" in kbay("run", "y = x", "x.npz", status=1).stderr


def test_an_npz_may_contain_files_that_are_not_arrays(kbay):
    np.save("x.npy", np.float32([4]))
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("x.npy")
        archive.writestr("notes.txt", "hello")
        archive.writestr("__MACOSX/._x.npy", "junk")
    assert kbay("run", "sqrt(x)", "x.npz").stdout == "out: f32[1] = [2]\n"


@pytest.mark.parametrize("name", ["y.npy", "y.npz", "y.safetensors"])
def test_a_write_that_fails_midway_leaves_the_old_file(kbay, name):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    Path(name).write_text("precious")
    arguments = ["run", "x: f32[100000]; y = -x", "--random", "-o", name]
    assert "File too large" in kbay(*arguments, status=1, preexec_fn=small_files).stderr
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "precious"}
