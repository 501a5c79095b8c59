"""Holds a finished model as plain bytes, with its large weights apart so that any size fits."""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir

from ..graph.basics import Array, name_of
from ..graph.protos import to_proto
from ..io.external_data import external_tensors
from ..io.mapped_weights import large_weights

_GRAPH = "model.onnx"


def pack_model(model: ir.Model) -> dict[str, Array]:
    """Return the bytes of an ONNX file and of its external data files, by their names."""
    model, files = model.clone(), dict[str, Array]()
    for value, array in large_weights(model.graphs()):
        location, old = f"weights/{len(files)}", value.const_value
        assert old is not None
        # A mapped array is copied, since its file may be the user's, and change.
        files[location] = np.require(array, None, ["C", "O"]).reshape(-1).view(np.uint8)
        value.const_value = ir.ExternalTensor(
            *(location, 0, array.nbytes, old.dtype),
            shape=ir.Shape(array.shape),
            name=name_of(value),
            doc_string=old.doc_string,
            metadata_props=dict(old.metadata_props),
        )
    return {_GRAPH: np.frombuffer(to_proto(model).SerializeToString(), np.uint8), **files}


def unpack_model(files: Mapping[str, Array]) -> onnx.ModelProto:
    """Return a new proto of the model that `pack_model` was given, with its weights inside."""
    proto = onnx.ModelProto.FromString(files[_GRAPH].tobytes())
    for tensor in external_tensors(proto):
        location = next(entry.value for entry in tensor.external_data if entry.key == "location")
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        tensor.raw_data = files[location].tobytes()
    return proto
