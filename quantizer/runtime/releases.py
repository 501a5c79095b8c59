"""Finds the oldest onnxruntime that runs a file rightly. `make platforms` tests the table."""

import onnx

from ..graph.checks import bodies

# Each release that brought something: its newest opset, and its newest IR version.
RELEASES = {"1.17": (20, 9), "1.18": (21, 10), "1.21": (22, 10), "1.22": (22, 10), "1.23": (23, 11)}
RELEASES |= {"1.24": (25, 13), "1.25": (26, 13), "1.30": (26, 13), "1.32": (28, 14)}
_ATTENTION_BIAS = 5  # among the inputs of MultiHeadAttention


def oldest_onnxruntime(model: onnx.ModelProto) -> str | None:
    """Return the oldest release that runs the model, or None if the table has none."""
    opset = max((entry.version for entry in model.opset_import if not entry.domain), default=0)
    dims = (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim)
    may_be_empty = any(dim.dim_value < 1 for dim in dims)
    nodes = (node for body in bodies(model) for node in body.node)
    least = max((_oldest_for(node, may_be_empty) for node in nodes), default="")
    fitting = (
        name
        for name, (newest_opset, newest_ir) in RELEASES.items()
        if name >= least and opset <= newest_opset and model.ir_version <= newest_ir
    )
    return next(fitting, None)


def _oldest_for(node: onnx.NodeProto, may_be_empty: bool) -> str:
    """Return the release that an op of the forms and passes needs, or "" if any will do."""
    if node.op_type == "MultiHeadAttention" and may_be_empty:
        return "1.30"  # in older ones, an empty batch ends the process
    if node.op_type == "MultiHeadAttention" and any(node.input[_ATTENTION_BIAS:][:1]):
        return "1.22"  # older ones load it, but refuse or misread a mask that the heads share
    return "1.22" if node.op_type in ("MatMulNBits", "RotaryEmbedding") else ""
