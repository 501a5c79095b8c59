"""Stores once the weights that an exporter wrote out for each use."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..config import QuantizerConfig
from ..graph.basics import constant_of, content_key
from ..ops.qdq_nodes import is_qdq
from .step import Pass, Step

_FEWEST_VALUES = 256
_GLIMPSE = 16  # values, which tell most weights apart without reading them whole


def _find(model: ir.Model, config: QuantizerConfig, tried: Sequence[Step]) -> dict[str, Any] | None:
    """Map each copy of a weight to the first. One with a scale of its own stays apart."""
    alike = defaultdict[Hashable, dict[str, Any]](dict)
    for name, value in () if tried else model.graph.initializers.items():
        array = constant_of(value)
        if array is None or array.dtype != np.float32 or array.size < _FEWEST_VALUES:
            continue
        has_scale = any(is_qdq(node, "QuantizeLinear") for node in value.consumers())
        if not has_scale and name not in config.scales:
            alike[array.shape, array.flat[:_GLIMPSE].tobytes()][name] = array
    firsts, copies = dict[Hashable, str](), {}
    for arrays in (arrays for arrays in alike.values() if len(arrays) > 1):
        for name, array in arrays.items():
            if (first := firsts.setdefault(content_key(array), name)) != name:
                copies[name] = first
    return {"copies": copies} if copies else None


def _share(model: ir.Model, step: Step) -> None:
    constants = model.graph.initializers
    for copy, first in step.args["copies"].items():
        constants[copy].replace_all_uses_with(constants[first])
        del constants[copy]


SHARE_WEIGHTS = Pass("share_weights", "always", _share, _find)
