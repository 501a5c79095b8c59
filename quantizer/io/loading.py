"""Reads a model from a path, bytes or a proto, and refuses a broken one by naming the cause."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, EncodeError
from onnx import numpy_helper

from ..core.errors import ModelError
from ..graph.basics import weight_bytes
from ..graph.checks import bodies, check_structure
from ..graph.protos import MOST_PROTO_BYTES, from_proto
from .external_data import LFS_HEADER, ExternalData
from .paths import PathLike, user_path
from .spill_file import raw_bytes

ModelSource = PathLike | bytes | onnx.ModelProto

_SIZE = "size"


def load_model(source: ModelSource) -> ir.Model:
    """Return a private copy of the model. External weights are mapped, not read."""
    proto, size = _read(source)
    check_structure(proto)
    if proto is source:
        proto = onnx.ModelProto()
        proto.CopyFrom(source)
    external = ExternalData(path_of(source))
    try:
        size += sum(file.stat().st_size for file in external.files(proto))
        mapped = external.resolve(proto)
        _densify(proto)
        model = from_proto(proto)
        for name, array in mapped.items():
            model.graph.initializers[name].const_value = ir.Tensor(array, name=name)
        _decode_tensors(model)
    except (ValueError, TypeError, IndexError, RuntimeError) as error:
        cause: BaseException = error
        while cause.__cause__:  # onnx-ir wraps it once for each level
            cause = cause.__cause__
        raise ModelError(f"The model is malformed: {cause!s:.300}. Export it again.") from error
    model.meta[_SIZE] = size
    return model


def model_files(path: PathLike) -> list[Path]:
    """Return the model's file, and those of its external data."""
    # `load_model` names what is wrong, and a pipe can be read only once.
    with suppress(OSError, ValueError, TypeError, DecodeError):
        if Path(path).is_file():
            proto = onnx.load_model(path, format="protobuf", load_external_data=False)
            return [Path(path), *ExternalData(Path(path)).files(proto)]
    return [Path(path)]


def model_size(model: onnx.ModelProto | ir.Model) -> int:
    """Return the bytes on disk of a proto, or of the files that `load_model` made a model from."""
    if isinstance(model, ir.Model):
        return int(model.meta[_SIZE])
    try:
        # ByteSize() serializes, and takes twice the memory before it gives up at 2 GB.
        weights = sum(tensor.ByteSize() for tensor in model.graph.initializer)
        return model.ByteSize() if weights < MOST_PROTO_BYTES else weights
    except EncodeError:  # past 2 GB, the graph is a rounding error
        return weight_bytes(from_proto(model))


def fingerprint(model: ir.Model) -> str:
    """Return a SHA-256 of the structure and the weights, however they were stored."""
    digest = hashlib.sha256(repr(sorted(model.opset_imports.items())).encode())
    functions = [(key, function.graph) for key, function in model.functions.items()]
    defaults = [a for function in model.functions.values() for a in function.attributes.values()]
    for part in (model.graph, functions, defaults):
        for chunk in _describe(part):
            digest.update(chunk)
    return digest.hexdigest()


def _describe(item: object) -> Iterator[bytes | memoryview]:
    if isinstance(item, ir.Graph):
        yield repr([(v.name, str(v.type), str(v.shape)) for v in item.inputs]).encode()
        yield repr([v.name for v in item.outputs]).encode()
        yield from _describe([(k, v.const_value) for k, v in sorted(item.initializers.items())])
        for node in item:
            wires = [[v and v.name for v in values] for values in (node.inputs, node.outputs)]
            yield repr((node.name, node.op_identifier(), wires)).encode()
            yield from _describe([attribute for _, attribute in sorted(node.attributes.items())])
    elif isinstance(item, ir.Attr):
        yield from _describe((item.name, item.ref_attr_name, item.value))
    elif isinstance(item, list | tuple):
        yield b"[%d" % len(item)
        for element in item:
            yield from _describe(element)
    elif isinstance(item, ir.Tensor):
        yield f"{item.dtype}{item.shape}".encode()
        yield raw_bytes(item.numpy())
    elif not isinstance(item, str | int | float) and isinstance(item, ir.TensorProtocol):  # slow
        yield f"{item.dtype}{item.shape}".encode()
        is_text = item.dtype == ir.DataType.STRING
        yield repr(item.numpy().tolist()).encode() if is_text else item.tobytes()
    else:
        yield f"{item!r},".encode()


def path_of(source: ModelSource) -> Path | None:
    """Return the model's file, or None for a model in memory."""
    return user_path(source) if isinstance(source, str | os.PathLike) else None


def _read(source: ModelSource) -> tuple[onnx.ModelProto, int]:
    """Return the proto, and the bytes that it takes."""
    if isinstance(source, onnx.ModelProto):
        if not source.HasField("graph"):
            raise ModelError("The ModelProto is empty: it has no graph. Load it with onnx.load.")
        return source, model_size(source)
    if isinstance(source, bytes):
        return _parse(source, "The bytes object"), len(source)
    path = path_of(source)
    if path is None:
        raise ModelError(
            f"The model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}. "
            "Export a model from another framework to ONNX first."
        )
    try:
        if path.is_dir():
            example = min(path.glob("*.onnx"), default=path / "model.onnx")
            raise ModelError(f"{path} is a folder. Name the model's file, such as {example}.")
        data = path.read_bytes()
        return _parse(data, str(path)), len(data)
    except FileNotFoundError as error:
        raise ModelError(f"The model file {path} does not exist. Check the path.") from error
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read the model file: {error!s:.300}. Check the path.") from error


def _parse(data: bytes, label: str) -> onnx.ModelProto:
    if not data:
        raise ModelError(f"{label} is empty. Download or export the model again.")
    if data.startswith(LFS_HEADER):
        raise ModelError(f"{label} is a Git LFS pointer, not the model. Run `git lfs pull`.")
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(data)
    except DecodeError:
        proto.Clear()
    if proto.HasField("graph") and proto.opset_import:
        return proto
    if data.startswith(b"\x08"):  # the tag of ir_version, which every exporter writes first
        raise ModelError(
            f"{label} starts like an ONNX model but is truncated, damaged, or has subgraphs "
            "nested too deeply to parse. Download or export it again."
        )
    raise ModelError(
        f"{label} is not an ONNX model: it starts with {data[:16]!r}. "
        "Unpack it if it is an archive, or export the model to ONNX."
    )


def _densify(proto: onnx.ModelProto) -> None:
    """Write sparse constants out in full, since onnx-ir has no sparse tensors."""
    for body in bodies(proto):
        if isinstance(body, onnx.GraphProto):
            body.initializer.extend(map(_dense, body.sparse_initializer))
            body.ClearField("sparse_initializer")
        values = (a for node in body.node if node.op_type == "Constant" for a in node.attribute)
        for value in values:
            if value.HasField("sparse_tensor"):
                value.CopyFrom(onnx.helper.make_attribute("value", _dense(value.sparse_tensor)))


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    if np.prod(sparse.dims, dtype=float) * values.itemsize > onnx.checker.MAXIMUM_PROTOBUF:
        raise ModelError(
            f"The sparse tensor {sparse.values.name!r} takes over 2 GB in full. "
            "Store it as a dense tensor in external data."
        )
    array = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        array.flat[indices] = values
    else:
        array[tuple(indices.T)] = values
    return numpy_helper.from_array(array, sparse.values.name)


def _decode_tensors(model: ir.Model) -> None:
    """Turn tensors into arrays once: one backed by a proto is copied on every read."""
    for graph in model.graphs():
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = _decoded(value.const_value)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    node.attributes[name] = ir.AttrTensor(name, _decoded(attribute.value))


def _decoded(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if tensor.dtype == ir.DataType.STRING or tensor.dtype.bitwidth < 8:
        return tensor
    try:
        return ir.Tensor(tensor.numpy(), tensor.dtype, name=tensor.name)
    except ValueError as error:
        raise ModelError(
            f"The data of tensor {tensor.name!r} does not fit its shape {tensor.shape}. "
            "Export the model again."
        ) from error
