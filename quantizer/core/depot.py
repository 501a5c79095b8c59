"""Keeps a model's weights in temporary files, which both numpy and the sessions map.

They are written once, however many sessions open them, and take memory only while they are read.
"""

import mmap
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import onnx_ir as ir

from .errors import QuantizerError
from .graphs import Array, name_of, weight_bytes
from .protos import INLINE_BYTES, to_proto

# Past this, a detour over the disk is quicker than serializing, and spares three copies.
IN_MEMORY_BYTES = 8 << 20
_ALIGNMENT = 64


class _Mapping(mmap.mmap):
    path: Path
    address: int


class Depot(ExitStack):
    """On leaving it, its files lose their names. The arrays stay valid."""

    def take_in(self, model: ir.Model) -> None:
        """Move the weights that are still in memory."""
        # Windows cannot delete a mapped file.
        if os.name != "posix" or weight_bytes(model) < IN_MEMORY_BYTES:
            return
        new = {value: array for value, array in _weights(model) if _place_of(array) is None}
        if not new:
            return
        path = self.new_file()
        offsets = _write(path, list(new.values()))
        with path.open("rb") as file:
            mapping = _Mapping(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapping.path, mapping.address = path, np.frombuffer(mapping, np.uint8).ctypes.data
        for (value, array), offset in zip(new.items(), offsets, strict=True):
            mapped = np.frombuffer(mapping, array.dtype, array.size, offset).reshape(array.shape)
            value.const_value = ir.Tensor(mapped, name=value.name)

    def write_model(self, model: ir.Model) -> Path:
        """A file for a session to load. It refers to the weights that any depot holds already."""
        model, path, data = model.clone(), self.new_file(), self.new_file()
        arrays = dict(_weights(model))
        places = {value: at for value, array in arrays.items() if (at := _place_of(array))}
        rest = [value for value in arrays if value not in places]
        offsets = _write(data, [arrays[value] for value in rest])
        places |= {value: (data, offset) for value, offset in zip(rest, offsets, strict=True)}
        for value, (file, offset) in places.items():
            array = arrays[value]
            value.const_value = ir.ExternalTensor(
                *(file.name, offset, array.nbytes, ir.DataType.from_numpy(array.dtype)),
                shape=ir.Shape(array.shape),
                name=name_of(value),
            )
        path.write_bytes(to_proto(model).SerializeToString())
        return path

    def new_file(self) -> Path:
        """All lie in one folder, since a model may refer only to files beside it."""
        handle, name = tempfile.mkstemp(prefix="quantizer-")
        os.close(handle)
        self.callback(_remove, Path(name))
        return Path(name)


def page_out(model: ir.Model) -> None:
    """Give back the memory of the mapped weights, until they are next read."""
    for mapping in {_mapping_of(array) for _, array in _weights(model)}:
        if mapping is not None:
            mapping.madvise(mmap.MADV_DONTNEED)


def _weights(model: ir.Model) -> Iterator[tuple[ir.Value, Array]]:
    for value in (value for graph in model.graphs() for value in graph.initializers.values()):
        tensor = value.const_value
        is_plain = tensor and tensor.dtype != ir.DataType.STRING and tensor.dtype.bitwidth >= 8
        if tensor and is_plain and tensor.nbytes > INLINE_BYTES:
            yield value, tensor.numpy()


def _write(path: Path, arrays: Sequence[Array]) -> list[int]:
    """Returns their offsets."""
    offsets = []
    try:
        with path.open("wb") as file:
            for array in arrays:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                offsets.append(file.tell())
                file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    except OSError as error:
        raise QuantizerError(
            f"Cannot write the model's weights to {path.parent}: {error.strerror or error}. "
            "Set TMPDIR to a folder with room for twice the model."
        ) from error
    return offsets


def _mapping_of(array: Array) -> _Mapping | None:
    base: object = array
    while isinstance(base, np.ndarray | memoryview):
        base = base.base if isinstance(base, np.ndarray) else base.obj
    return base if isinstance(base, _Mapping) else None


def _place_of(array: Array) -> tuple[Path, int] | None:
    """The file that holds it as it is, and its offset."""
    mapping = _mapping_of(array)
    if mapping is None or not (array.flags.c_contiguous and mapping.path.exists()):
        return None
    return mapping.path, array.ctypes.data - mapping.address


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
