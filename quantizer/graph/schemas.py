"""Looks up ONNX's op schemas, and names the opsets between which quantization works."""

from functools import cache
from typing import Any

import onnx
import onnx_ir as ir

OLDEST_OPSET = 13  # the first with per-axis Q/DQ
AXES_AS_INPUT = 18  # the opset from which a reduction's axes are an input
NEWEST_OPSET = 27  # the last for which onnxruntime has a QuantizeLinear kernel


@cache
def find_schema(op_type: str, domain: str = "", opset: int | None = None) -> Any:
    """Return the schema at that opset (the newest if None), or None for an op that ONNX lacks."""
    version = onnx.defs.onnx_opset_version() if opset is None else opset
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except onnx.defs.SchemaError:
        return None


def schema_of(node: ir.Node, opset: int) -> Any:
    return find_schema(node.op_type, node.domain, opset)
