"""Finds and maps the weights that a model keeps in files beside it."""

import math
import mmap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from ..core.errors import ModelError
from ..graph.basics import Array
from ..graph.checks import bodies

LFS_HEADER = b"version https://git-lfs"


class ExternalData:
    """Maps the data files of one model, each once, however many tensors it holds."""

    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self._contents: dict[str, memoryview] = {}

    def files(self, proto: onnx.ModelProto) -> set[Path]:
        locations = {_entries(tensor).get("location", "") for tensor in external_tensors(proto)}
        return set(map(self._locate, locations))

    def resolve(self, proto: onnx.ModelProto) -> dict[str, Array]:
        """Map and return the main graph's external weights; read the others into `proto`."""
        mapped = {}
        for tensor in proto.graph.initializer:
            if tensor.data_location == tensor.EXTERNAL:
                dtype = ir.DataType(tensor.data_type)
                if dtype.bitwidth >= 8:
                    array = np.frombuffer(self._bytes_of(tensor), dtype.numpy())
                    mapped[tensor.name] = array.reshape(tuple(tensor.dims))
                    _make_internal(tensor, b"")
        for tensor in external_tensors(proto):
            _make_internal(tensor, bytes(self._bytes_of(tensor)))
        return mapped

    def _bytes_of(self, tensor: onnx.TensorProto) -> memoryview:
        entries = _entries(tensor)
        location = entries.get("location", "")
        if location not in self._contents:
            self._contents[location] = _map(self._locate(location))
        content = self._contents[location]
        size = (math.prod(tensor.dims) * ir.DataType(tensor.data_type).bitwidth + 7) // 8
        if bytes(content[: len(LFS_HEADER)]) == LFS_HEADER:
            raise ModelError(
                f"The external data {location!r} is a Git LFS pointer. Run `git lfs pull`."
            )
        start, length = (_count(entries, key, tensor) for key in ("offset", "length"))
        if length not in (0, size):  # as in onnxruntime, 0 stands for the tensor's own size
            raise ModelError(
                f"The model gives tensor {tensor.name!r} a length of {length} bytes in "
                f"{location!r}, but its shape and type need {size}. Export the model again."
            )
        if not start <= start + size <= len(content):
            raise ModelError(
                f"The external data {location!r} is too short: it has {len(content)} bytes, and "
                f"tensor {tensor.name!r} needs {size} from offset {start}. Copy the file again."
            )
        return content[start : start + size]

    def _locate(self, location: str) -> Path:
        if self._model_path is None:
            raise ModelError(
                f"The model keeps weights in the external data file {location!r}, which bytes or "
                "a ModelProto cannot locate. Pass the model's path instead."
            )
        folder = self._model_path.parent.resolve()
        file = (folder / location).resolve()
        is_plain = not Path(location).anchor and ".." not in Path(location).parts
        # In a download cache, the model and its data are both links into one folder of blobs.
        is_beside_model = file.parent == self._model_path.resolve().parent
        if not (is_plain and (file.is_relative_to(folder) or is_beside_model)):
            raise ModelError(
                f"The external data {location!r} points outside the model's folder, {folder}. "
                "Copy the data into that folder, and refer to it by a relative path without '..'."
            )
        if not file.is_file():
            raise ModelError(
                f"The external data {location!r} is missing from {folder}. "
                "Copy it there along with the model."
            )
        return file


def _map(file: Path) -> memoryview:
    try:
        with file.open("rb") as stream:
            if not file.stat().st_size:  # an empty file cannot be mapped
                return memoryview(b"")
            return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise ModelError(f"Cannot read the external data: {error}. Check the file.") from error


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _count(entries: dict[str, str], key: str, tensor: onnx.TensorProto) -> int:
    text = entries.get(key, "0")
    if not text.isdecimal():
        raise ModelError(
            f"The external data of tensor {tensor.name!r} has the {key} {text!r:.40}, which is no "
            "count of bytes. Export the model again."
        )
    return int(text)


def _make_internal(tensor: onnx.TensorProto, data: bytes) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.raw_data = data


def external_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    attributes = [a for function in proto.functions for a in function.attribute_proto]
    tensors: list[onnx.TensorProto] = []
    sparse: list[onnx.SparseTensorProto] = []
    for body in bodies(proto):
        attributes += [attribute for node in body.node for attribute in node.attribute]
        if isinstance(body, onnx.GraphProto):
            tensors += body.initializer
            sparse += body.sparse_initializer
    for attribute in attributes:
        tensors += [attribute.t] if attribute.HasField("t") else attribute.tensors
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
    tensors += [part for tensor in sparse for part in (tensor.values, tensor.indices)]
    return (tensor for tensor in tensors if tensor.data_location == tensor.EXTERNAL)
