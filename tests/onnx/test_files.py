"""How models are stored, and those that are refused."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from runner import RefusedError
from small_models import layer, layer_result, model, normal

IDS = np.array([[0, 4, -1]])


def with_external_data(folder, location="weights.bin"):
    folder.mkdir(exist_ok=True)
    onnx.save(layer(200), folder / "m.onnx", save_as_external_data=True, location="weights.bin")
    proto = onnx.load(folder / "m.onnx", load_external_data=False)
    for tensor in proto.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = location
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def check_layer(run, path):
    np.testing.assert_allclose(run(path, ids=IDS)["y"], layer_result(IDS, 200), 1e-4, 1e-4)


def test_external_data(run, tmp_path):
    check_layer(run, with_external_data(tmp_path / "ä b"))


def test_a_model_and_its_data_may_both_be_links_into_another_folder(run, tmp_path):
    with_external_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(Path("../blobs") / name)
    check_layer(run, tmp_path / "snapshot/m.onnx")


@pytest.mark.parametrize("location", ["../model-2/weights.bin", "link", "absolute"])
def test_external_data_outside_the_folder_is_refused(run, tmp_path, location):
    outside = with_external_data(tmp_path / "model-2").with_name("weights.bin")
    path = with_external_data(
        tmp_path / "model", str(outside) if location == "absolute" else location
    )
    path.with_name("link").symlink_to(outside)
    with pytest.raises(RefusedError, match="outside the model's folder"):
        run(path, ids=IDS)


def test_short_or_missing_external_data_is_named(run, tmp_path):
    path = with_external_data(tmp_path)
    data = path.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(RefusedError, match=r"initializer 'w': 'weights.bin' has \d+ bytes"):
        run(path, ids=IDS)
    data.unlink()
    with pytest.raises(RefusedError, match=r"weights\.bin.*No such file"):
        run(path, ids=IDS)


@pytest.mark.parametrize("padding", range(4))
def test_weights_at_any_offset_in_the_file(run, padding):
    proto = layer(200)
    proto.producer_name = "x" * padding
    check_layer(run, proto)


@pytest.mark.parametrize(
    "kind",
    [
        "FLOAT",
        "DOUBLE",
        "FLOAT16",
        "BFLOAT16",
        "INT8",
        "UINT16",
        "INT16",
        "UINT32",
        "INT64",
        "INT4",
    ],
)
def test_typed_fields(run, kind):
    values = [1, 5, 0] if kind.startswith("U") else [-3, 5, 0]
    proto = model("g () => (y) { y = Cast<to = 11>(w) }")
    proto.graph.initializer.append(helper.make_tensor("w", getattr(TensorProto, kind), [3], values))
    assert run(proto)["y"].tolist() == values


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(run, indices):
    proto = model("g () => (y) { y = Neg(w) }")
    values = numpy_helper.from_array(np.float32([3, 4]), "w")
    proto.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    )
    assert run(proto)["y"].tolist() == [[0, -3, 0], [0, 0, -4]]


def test_everything_unsupported_is_listed_at_once(run):
    text = """g (float[2, 2] x, bool c, string s) => (y) {
        [one] a = Det(x)  [two] b = Det(a)  [three] d = local.Magic(b)  [four] e = Relu<leak = 1>(d)
        y = If(c) <then_branch = t () => (r) { [five] r = BitCast<to = 6>(e) },
            else_branch = f () => (r) { r = Neg(e) }>
    }"""
    with pytest.raises(RefusedError) as refusal:
        run(model(text))
    for part in (
        "'Det' is not supported: node 'one' (Det), node 'two'",
        "'local.Magic'",
        "'three'",
        "'leak' of Relu",
        "'four'",
        "'BitCast'",
        "'five'",
        "string is not supported: input 's'",
    ):
        assert part in str(refusal.value)


def doubling_functions(levels):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    calls = "".join(
        f"{header} F{i} (x) => (y) {{ a = local.F{i + 1}(x)  y = local.F{i + 1}(a) }}"
        for i in range(levels)
    )
    last = f"{header} F{levels} (x) => (y) {{ y = Neg(x) }}"
    return f"g (float x) => (y) {{ y = local.F0(x) }} {calls} {last}"


BAD_MODELS = {
    "cycle through node": "g (float x) => (y) { y = Add(x, a)  a = Neg(y) }",
    "'a' is not an input": "g (float x) => (y) { y = Add(x, a) }",
    "the output of two nodes": "g (float x) => (y) { y = Neg(x)  y = Abs(x) }",
    "recursive": "g (float x) => (y) { y = local.F(x) } "
    '<domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }',
    "limit of 1,000,000 nodes": doubling_functions(30),
    "would never end": 'g (float x) => (y) { y = Loop("", "", x) '
    "<body = b (i, c, s) => (c, s) {}> }",
}


@pytest.mark.parametrize("cause", BAD_MODELS)
def test_a_malformed_graph_is_refused(run, cause):
    with pytest.raises(RefusedError, match=cause):
        run(model(BAD_MODELS[cause]), x=np.float32(1))


@pytest.mark.parametrize("opset", [6, 30])
def test_an_opset_out_of_range_is_refused(run, opset):
    with pytest.raises(RefusedError, match=f"opset {opset} is not from 7 to 29"):
        run(model("g (float x) => (y) { y = Neg(x) }", opset), x=np.float32(1))


def test_a_tensor_that_claims_more_than_it_holds_is_refused(run):
    proto = model("g () => (y) { y = Neg(w) }", w=normal(2))
    proto.graph.initializer[0].dims[0] = 2**39
    with pytest.raises(RefusedError, match=r"initializer 'w'.*and has 8"):
        run(proto)


def test_a_file_cut_anywhere_is_refused(run, tmp_path):
    whole = layer().SerializeToString()
    graph_end = whole.index(layer().graph.SerializeToString()) + layer().graph.ByteSize()
    for size in range(graph_end + 1):
        (tmp_path / "cut.onnx").write_bytes(whole[:size])
        with pytest.raises(RefusedError, match=r"truncated|opset 0"):
            run(tmp_path / "cut.onnx", ids=IDS)


def test_other_files_are_named_for_what_they_are(run, tmp_path):
    path = tmp_path / "m.onnx"
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n")
    with pytest.raises(RefusedError, match="Git LFS pointer"):
        run(path)
    with path.open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(RefusedError, match="limit of 2 GiB"):
        run(path)
