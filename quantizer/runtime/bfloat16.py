"""Runs a session with bfloat16 inputs or outputs, which onnxruntime cannot exchange with NumPy.

Outside the session, such a tensor is a float32 array, which holds each of its values exactly.
"""

import ctypes
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort

from ..graph.basics import Feed

_TYPE = "tensor(bfloat16)"
_names: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()  # so that a timed call does not ask


def bfloat16_names(session: Any) -> set[str]:
    """Return the names of the session's bfloat16 inputs and outputs."""
    if not isinstance(session, ort.InferenceSession):
        return set()
    if session not in _names:
        inputs = (*session.get_inputs(), *session.get_overridable_initializers())
        _names[session] = {v.name for v in (*inputs, *session.get_outputs()) if v.type == _TYPE}
    return _names[session]


def run_with_bfloat16(session: Any, feed: Feed, outputs: Sequence[str] | None) -> list[Any]:
    names = bfloat16_names(session)
    outputs = outputs or [output.name for output in session.get_outputs()]
    values = {name: _to_value(array) if name in names else array for name, array in feed.items()}
    if names.isdisjoint(outputs):
        return list(session.run(outputs, values))
    # Only this call can return bfloat16, and it takes no arrays.
    values |= {n: ort.OrtValue.ortvalue_from_numpy(feed[n]) for n in feed.keys() - names}
    return list(map(_to_array, session.run_with_ort_values(outputs, values)))


def _to_value(array: Any) -> Any:
    bits = np.asarray(array, ml_dtypes.bfloat16, order="C").view(np.uint16)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)


def _to_array(value: Any) -> Any:
    if value.data_type() != _TYPE:
        return np.array(value.numpy())
    bits = np.empty(value.shape(), ml_dtypes.bfloat16)
    if bits.size:
        ctypes.memmove(bits.ctypes.data, value.data_ptr(), bits.nbytes)
    return bits.astype(np.float32)
