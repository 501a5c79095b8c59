"""Models load from every kind of source, and a broken one is refused with its cause."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import build, weights
from onnx import helper, numpy_helper

from quantizer.core.errors import ModelError
from quantizer.graph.checks import MAX_CALL_DEPTH, MAX_SUBGRAPH_DEPTH
from quantizer.io.loading import fingerprint, load_model, model_size

SIGNATURE = "g (float[2, 32] x) => (float[2, 32] y)"


def dense(seed=0, op="Relu"):
    return build(f"{SIGNATURE} {{ h = MatMul(x, w) y = {op}(h) }}", w=weights(32, 32, seed=seed))


def save_external(folder, model=None, location=None):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    options = {"location": "model.data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model or dense(), path, save_as_external_data=True, **options)
    if location is not None:
        model = onnx.load(path, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
    return path


def constant_node_model():
    model = dense()
    constant = helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop())
    model.graph.node.insert(0, constant)
    return model


@pytest.mark.parametrize("make", [dense, constant_node_model])
def test_every_source_has_the_same_fingerprint(tmp_path, make):
    path = tmp_path / "plain.onnx"
    onnx.save(make(), path)
    sources = [make(), path, str(path), path.read_bytes(), save_external(tmp_path, make())]
    assert len({fingerprint(load_model(source)) for source in sources}) == 1


def test_fingerprint_sees_weights_and_structure():
    models = [dense(), dense(seed=1), dense(op="Tanh")]
    assert len({fingerprint(load_model(model)) for model in models}) == 3


def test_edits_never_reach_the_callers_proto():
    proto = dense()
    before = proto.SerializeToString()
    model = load_model(proto)
    model.graph.initializers["w"].name = "renamed"
    ir.to_proto(model)
    assert proto.SerializeToString() == before


def test_model_size_includes_external_data(tmp_path):
    def size(source):
        return model_size(load_model(source))

    path = save_external(tmp_path)
    assert size(path) == path.stat().st_size + 32 * 32 * 4
    assert size(dense()) == size(dense().SerializeToString()) > 32 * 32 * 4


def test_a_model_too_large_to_serialize_has_the_size_of_its_weights(monkeypatch):
    monkeypatch.setattr("quantizer.io.loading.MOST_PROTO_BYTES", 0)
    assert 32 * 32 * 4 <= model_size(dense()) < dense().ByteSize()


def test_external_data_over_2_gb_is_mapped(tmp_path):
    path = save_external(tmp_path)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].dims[1] = 20_000_000
    del model.graph.initializer[0].external_data[-1]  # its length
    path.write_bytes(model.SerializeToString())
    with (tmp_path / "model.data").open("r+b") as data:
        data.truncate(32 * 20_000_000 * 4)
    array = load_model(path).graph.initializers["w"].const_value.numpy()
    assert array.nbytes > 2**31 and not array.flags.writeable
    assert array[0, 0] == weights(32, 32)[0, 0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (dense().SerializeToString()[:500], "truncated"),
        (b"PK\x03\x04 an archive", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    ],
    ids=["empty", "truncated", "archive", "lfs"],
)
def test_bad_content_is_named(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    for source in (content, tmp_path / "m.onnx"):
        with pytest.raises(ModelError, match=cause):
            load_model(source)


def test_bad_source_is_named(tmp_path):
    for source, cause in [
        (tmp_path / "absent.onnx", "does not exist"),
        (tmp_path, "is a folder"),
        (dense().graph, "not GraphProto"),
        (onnx.ModelProto(), "no graph"),
    ]:
        with pytest.raises(ModelError, match=cause):
            load_model(source)


def test_tensor_with_too_little_data_is_named():
    model = dense()
    model.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(ModelError, match="'w' does not fit"):
        load_model(model)


def test_bad_external_data_is_named(tmp_path):
    path = save_external(tmp_path)
    for source in (path.read_bytes(), onnx.load(path, load_external_data=False)):
        with pytest.raises(ModelError, match="Pass the model's path"):
            load_model(source)
    (tmp_path / "model.data").write_bytes(bytes(100))
    with pytest.raises(ModelError, match="too short"):
        load_model(path)
    (tmp_path / "model.data").unlink()
    with pytest.raises(ModelError, match="is missing"):
        load_model(path)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(tmp_path, way):
    outside = tmp_path / "other.data"
    outside.write_bytes(bytes(32 * 32 * 4))
    location = {"parent": "../other.data", "absolute": str(outside), "link": "link.data"}[way]
    path = save_external(tmp_path / "model", location=location)
    (path.parent / "link.data").symlink_to(outside)
    with pytest.raises(ModelError, match="outside the model's folder"):
        load_model(path)


def test_cache_snapshot_of_links_loads(tmp_path):
    blobs, snapshot = save_external(tmp_path / "blobs").parent, tmp_path / "snapshot"
    snapshot.mkdir()
    for name, blob in (("model.onnx", "0a1b"), ("model.data", "2c3d")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    assert fingerprint(load_model(snapshot / "model.onnx")) == fingerprint(load_model(dense()))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, y) y = Relu(a)", "cycle"),
        ("y = Add(x, ghost)", "'ghost' is undefined"),
        ("a = Relu(x)", "'y' of 'g' is undefined"),
        ("y = Relu(x) y = Neg(x)", "malformed"),
    ],
)
def test_bad_wiring_is_named(body, cause):
    with pytest.raises(ModelError, match=cause):
        load_model(build(f"{SIGNATURE} {{ {body} }}"))


def test_subgraph_nesting_is_limited():
    def nested(depth):
        body = "y = Relu(x)"
        for _ in range(depth):
            branches = f"then_branch = t () => (y) {{ {body} }}, "
            body = f"y = If(c) <{branches} else_branch = e () => (y) {{ y = Neg(x) }}>"
        return build(f"{SIGNATURE} {{ {body} }}", c=True)

    load_model(nested(MAX_SUBGRAPH_DEPTH))
    with pytest.raises(ModelError, match="nested subgraphs"):
        load_model(nested(MAX_SUBGRAPH_DEPTH + 1))


@pytest.mark.parametrize(
    ("count", "body", "cause"),
    [
        (1, "b = local.F0(a)", "recursive"),
        (MAX_CALL_DEPTH + 1, "b = local.F{0}(a)", "nested function calls"),
        (40, "h = local.F{0}(a) b = local.F{0}(h)", "expanding its functions"),
    ],
)
def test_function_nesting_is_limited(count, body, cause):
    functions = [
        f'<domain: "local"> F{i} (a) => (b) {{ {body.format(i + 1)} }}' for i in range(count)
    ]
    with pytest.raises(ModelError, match=cause):
        load_model(build(f"{SIGNATURE} {{ y = local.F0(x) }} {' '.join(functions)}"))


@pytest.mark.parametrize("indices", [[1, 35], [[0, 1], [1, 3]]])
def test_sparse_initializer_becomes_dense(indices):
    model = build(f"{SIGNATURE} {{ y = Add(x, s) }}")
    values = numpy_helper.from_array(np.float32([5, 7]), "s")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 32])
    model.graph.sparse_initializer.append(sparse)
    array = load_model(model).graph.initializers["s"].const_value.numpy()
    assert (array[0, 1], array[1, 3], array.sum()) == (5, 7, 12)


@pytest.mark.parametrize(
    ("key", "value"),
    [("offset", v) for v in ("4", "-4", "1e3", "9" * 30)]
    + [("length", v) for v in ("4", "-1", "4100", "many")],
)
def test_an_offset_or_length_that_does_not_fit_is_refused(tmp_path, key, value):
    path = save_external(tmp_path)
    model = onnx.load(path, load_external_data=False)
    next(e for e in model.graph.initializer[0].external_data if e.key == key).value = value
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=key):
        load_model(path)
