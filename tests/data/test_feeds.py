"""Every form of warm-up data reads the same, and bad data gets an error that names the cause."""

import pickle

import numpy as np
import onnx_ir as ir
import pytest
from helpers import build, normal, weights
from onnxruntime.quantization import CalibrationDataReader

from quantizer import QuantizerConfig, quantize
from quantizer.core.errors import DataError
from quantizer.data.feeds import count_feeds, read_feeds, read_labelled

WHOLE = normal(48, 32)
PARTS = np.split(WHOLE, 12)
LABELS = np.arange(48)
X = normal(2, 3)


class Tensor:
    """Refuses numpy() where a torch tensor does."""

    def __init__(self, array, dtype="torch.bfloat16", needs_grad=True):
        self.array, self.dtype, self.needs_grad = array, dtype, needs_grad
        self.shape = array.shape

    def detach(self):
        return Tensor(self.array, self.dtype, False)

    def cpu(self):
        return self

    def float(self):
        return Tensor(self.array, "torch.float32", self.needs_grad)

    def numpy(self):
        if self.needs_grad or self.dtype == "torch.bfloat16":
            raise RuntimeError("no array")
        return self.array


class Reader(CalibrationDataReader):
    def __init__(self):
        self.parts = iter(PARTS)

    def get_next(self):
        return next(({"x": part} for part in self.parts), None)


def refilled():
    buffer = np.empty_like(PARTS[0])
    for part in PARTS:
        buffer[:] = part
        yield buffer


def saved(path, *unnamed, **named):
    (np.save if path.suffix == ".npy" else np.savez_compressed)(path, *unnamed, **named)
    return path


def folder(path):
    (path / "notes.txt").write_text("not data")
    (path / "._part0.npy").write_text("not data")
    for i, part in enumerate(PARTS):
        saved(path / f"part{i}.npy", part) if i % 2 else saved(path / f"part{i}.npz", x=part)
    return path


FORMS = {
    "arrays": lambda _: PARTS,
    "tuple of dicts": lambda _: tuple({"x": p} for p in PARTS),
    "extra keys": lambda _: ({"x": p, "path": object(), "label": [[1], [1, 2]]} for p in PARTS),
    "labelled tuples": lambda _: ((p, object()) for p in PARTS),
    "float64, Fortran": lambda _: [np.asfortranarray(p, float) for p in PARTS],
    "big-endian": lambda _: [p.astype(">f4") for p in PARTS],
    "nested lists": lambda _: [p.tolist() for p in PARTS],
    "refilled": lambda _: refilled(),
    "loader": lambda _: [[Tensor(p), Tensor(LABELS[:4])] for p in PARTS],
    "loader of dicts": lambda _: [[{"x": Tensor(p)}, ["a", "b"]] for p in PARTS],
    "reader": lambda _: Reader(),
    "whole": lambda _: WHOLE,
    "whole tensor": lambda _: Tensor(WHOLE),
    "whole dict": lambda _: {"x": WHOLE, "y": LABELS},
    "whole tuple": lambda _: (WHOLE, LABELS),
    "stacked": lambda _: np.stack(PARTS),
    "npy": lambda path: str(saved(path / "a.npy", WHOLE)),
    "npz": lambda path: saved(path / "a.npz", x=np.stack(PARTS), labels=np.array([{}] * 12)),
    "unnamed npz": lambda path: saved(path / "a.npz", WHOLE, LABELS),
    "folder": folder,
    "paths": lambda path: [saved(path / "b.npy", WHOLE[:8]), saved(path / "a.npy", WHOLE[8:])],
}


def inputs(signature):
    return ir.from_proto(build(f"g ({signature}) => () {{}}")).graph.inputs


def read(signature, data, size=None):
    return list(read_feeds(data, inputs(signature), size))


def file(data):
    model = build("g (float[N,32] x) => (float[N,32] y) { y = MatMul(x, w) }", w=weights(32, 32))
    config = QuantizerConfig(effort="fast", warmup_batch_size=4)
    return quantize(model, config, data).model.SerializeToString()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_feeds(form, tmp_path):
    data = FORMS[form](tmp_path)
    count = count_feeds(data, inputs("float[N,32] x"), 4)
    assert count == (None if hasattr(data, "__next__") else 12)
    for feed, part in zip(read("float[N,32] x", data, 4), PARTS, strict=True):
        np.testing.assert_array_equal(feed["x"], part, strict=True)
        assert feed["x"].flags.c_contiguous and feed["x"].flags.owndata


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_file(form, tmp_path):
    assert file(FORMS[form](tmp_path)) == file([{"x": part} for part in PARTS])


def test_real_torch_data():
    torch = pytest.importorskip("torch")
    dataset = torch.utils.data.TensorDataset(torch.tensor(WHOLE), torch.tensor(LABELS))
    assert file(torch.utils.data.DataLoader(dataset, batch_size=4)) == file(PARTS)
    half = torch.tensor(WHOLE, requires_grad=True).bfloat16()
    assert file(half) == file(half.detach().float().numpy())


@pytest.mark.parametrize(
    ("signature", "size", "lengths"),
    [
        ("float[N,3] x", None, [6]),
        ("float[N,3] x", 4, [4, 2]),
        ("float[2,C] x", None, [2, 2, 2]),
        ("float[-1,0] x", 5, [5, 1]),
        ("float[] x", 3, [3, 3]),
        ("float[seq,batch] x", None, [6]),
        ("float[3] x", 2, [3] * 6),
    ],
)
def test_whole_arrays_are_cut(signature, size, lengths):
    assert [len(feed["x"]) for feed in read(signature, normal(6, 3), size)] == lengths
    assert count_feeds(normal(6, 3), inputs(signature), size) == len(lengths)


@pytest.mark.parametrize("rate", [8000, np.int32(8000), np.full(5, 8000)])
def test_a_scalar_is_stacked_or_shared(rate):
    feeds = read("float[N,3] x, int64 rate", {"x": normal(5, 2, 3), "rate": rate})
    assert len(feeds) == 5
    for feed in feeds:
        np.testing.assert_array_equal(feed["rate"], np.array(8000, np.int64), strict=True)


@pytest.mark.parametrize(
    ("data", "labels"),
    [
        ((normal(3, 3), [7, 8, 9]), [[7, 8], [9]]),
        ({"x": normal(2, 1, 3), "__labels__": [7, 8]}, [7, 8]),
        ({"x": normal(3, 3), "y": [7]}, [None, None]),
        ([(X, 7), {"x": X, "label": [8]}, X, (X, {})], [7, [8], None, None]),
    ],
)
def test_labels_follow_their_inputs(data, labels):
    pairs = read_labelled(data, inputs("float[N,3] x"), 2)
    assert [None if label is None else label.tolist() for _, label in pairs] == labels


def test_an_input_is_never_a_label():
    [(feed, label)] = read_labelled([{"y": X}], inputs("float[N,3] y"), None)
    assert label is None and list(feed) == ["y"]


def test_strings_sequences_and_optionals():
    signature = "string[N] s, seq(float[N,3]) q, optional(float[2]) o"
    first, second = read(signature, [(["a", b"b"], [X, X[:1]]), (np.array(["c"]), [], [1, 2])])
    assert first["s"].tolist() == ["a", "b"] and first["s"].dtype == object
    assert [item.shape for item in first["q"]] == [(2, 3), (1, 3)] and "o" not in first
    assert second["o"].dtype == np.float32


def test_harmless_oddities_pass():
    batch = (X, np.full(2, -np.inf), np.zeros((0, 3)), [1.0, 2.0], [0, 1])
    [feed] = read("float[N,3] x, float[N] mask, float[P,3] past, int32[2] i, bool[2] b", [batch])
    assert feed["i"].dtype == np.int32 and feed["b"].tolist() == [False, True]


def test_a_generator_is_read_lazily_and_keeps_its_own_errors():
    def failing():
        yield X
        raise TypeError("mine")

    feeds = read_feeds(failing(), inputs("float[N,3] x"), None)
    next(feeds)
    with pytest.raises(TypeError, match="mine"):
        next(feeds)


@pytest.mark.parametrize(
    ("signature", "data", "size", "message"),
    [
        ("float[N,3] image", [X, {"Images": X}], None, "Batch 1 .*Did you mean 'image'"),
        ("float[N,3] x", [X[0]], None, r"Batch 0.*\[3\].*\[N, 3\].*array\[None\]"),
        ("float[N,3] x", [X, X.T], None, r"Batch 1.*\[3, 2\].*\[N, 3\]"),
        ("float[N,3,8,8] x", normal(2, 8, 8, 3), None, "transpose"),
        ("float[2,3] x", [X, X[:1]], None, "drop_last"),
        ("float[N,3] x", [np.ones((2, 3), np.uint8)], None, "uint8.*float32.*preprocessing"),
        ("float[N,3] x", [X + 1j], None, "real numbers"),
        ("float[N] x", [["1.5"]], None, "real numbers"),
        ("float[N,M] x", [[[1], [1, 2]]], None, "rectangular"),
        ("float[N,3] x", [None], None, "nothing for"),
        ("float[N,3] x", [object()], None, "dtype object"),
        ("float16[N] x", [[1e6]], None, "overflow"),
        ("int64[N,3] x", [X], None, "whole numbers"),
        ("int32[N] x", [[2**31]], None, "overflow"),
        ("uint64[N] x", [[-1]], None, "overflow"),
        ("bool[N] x", [[0, 2]], None, "overflow"),
        ("string[N] x", [[1]], None, "text"),
        ("float[N,3] x", [X, X * np.inf], None, "Batch 1.*no finite"),
        ("float[N,3] x, float[N,3] z", [(X, X * np.nan)], None, "'z' has no finite"),
        ("float[N,3] x, float[N,3] z", [X], None, "2 input"),
        ("float[N,3] x", (X, X, X), None, "in a list"),
        ("float[N,3] x", (X, X), None, "ambiguous"),
        ("float[4,3] x", normal(6, 3), None, "2 over"),
        ("float[2,3] x", normal(6, 3), 3, "warmup_batch_size"),
        ("float[N,3] x, float[N,3] z", (X, normal(4, 3)), 2, "differ in length"),
        ("float[N,3] x, float[N,3] z", (X, normal(2, 2, 3)), None, "Stack every input"),
        ("float[S,batch] x", normal(6, 3), 2, "not its batch axis"),
        ("float[N,3] x, float[2,N] h", (normal(4, 3), normal(4, 4)), None, "not its batch axis"),
        ("float[N,3] x", refilled, None, "Call it"),
    ],
)
def test_bad_data(signature, data, size, message):
    count_feeds(data, inputs(signature), size)
    with pytest.raises(DataError, match=message):
        read(signature, data, size)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-10]), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:20]), "truncated"),
        (lambda path: path.write_bytes(pickle.dumps(X)), "pickle"),
        (lambda path: saved(path, np.array([{"x": X}])), "pickle"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "LFS"),
    ],
)
def test_bad_files(name, damage, message, tmp_path):
    path = saved(tmp_path / name, X)
    damage(path)
    assert count_feeds(path, inputs("float[N,3] x"), None) is None
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read("float[N,3] x", path)


def test_an_empty_folder(tmp_path):
    with pytest.raises(DataError, match=r"no \.npy or \.npz"):
        read("float[N,3] x", tmp_path)


@pytest.mark.parametrize(("axis", "rows"), [("batch", 4), ("N", 4), ("length", 64)])
def test_a_large_array_is_cut_along_an_axis_that_is_named_as_the_batch(axis, rows):
    model = build(f"g (float[{axis},65536] x) => (float[{axis},65536] y) {{ y = Relu(x) }}")
    inputs = ir.from_proto(model).graph.inputs
    feeds = list(read_feeds(np.ones((64, 65536), np.float32), inputs, None))
    assert [len(feed["x"]) for feed in feeds] == [rows] * (64 // rows)
