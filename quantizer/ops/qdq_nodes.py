"""Reads the quantization parameters of the Q/DQ nodes that a model came with."""

import numpy as np
import onnx_ir as ir

from ..graph.basics import MICROSOFT, constant_of, input_at
from ..propagation import QuantParams


def is_qdq(node: ir.Node | None, op_type: str) -> bool:
    return node is not None and node.op_type == op_type and node.domain in ("", MICROSOFT)


def params_of(node: ir.Node, dtype: str, rank: int = 0) -> QuantParams | None:
    """Return a Q or DQ node's parameters, if they are constant, 8-bit, and have one zero point."""
    scale, zero_point = constant_of(node.inputs[1]), constant_of(input_at(node, 2))
    if scale is None or scale.dtype != np.float32 or node.attributes.get_int("block_size"):
        return None
    if input_at(node, 2) is None and not node.attributes.get_int("output_dtype"):
        zero_point = np.zeros((), dtype)
    if zero_point is None or zero_point.itemsize != 1 or len(np.unique(zero_point)) != 1:
        return None
    if scale.size > 1 and not rank:
        return None
    axis = node.attributes.get_int("axis", 1) % rank if scale.size > 1 else None
    try:
        kind = zero_point.dtype.name
        return QuantParams(scale.squeeze(), zero_point.flat[0], kind, axis, "imported")  # type: ignore[arg-type]
    except ValueError:
        return None


def fake_quantizer(node: ir.Node) -> tuple[QuantParams, list[ir.Node]] | None:
    """Return the parameters and DQ nodes of a QuantizeLinear that only DQ nodes read."""
    if not is_qdq(node, "QuantizeLinear") or constant_of(node.inputs[0]) is not None:
        return None
    params, integers = params_of(node, "uint8"), node.outputs[0]
    readers = list(integers.consumers())
    if params is None or integers.is_graph_output() or not readers:
        return None
    for reader in readers:
        plain = is_qdq(reader, "DequantizeLinear") and reader.graph is node.graph
        if not plain or params_of(reader, params.dtype) != params:
            return None
    return params.with_sign(False), readers
