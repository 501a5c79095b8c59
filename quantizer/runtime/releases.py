"""The oldest release of onnxruntime that runs a file. `make platforms` holds the table true."""

import onnx

from ..core.model_checks import bodies

# Each release that brought something: its newest opset, and its newest IR version.
RELEASES = {"1.17": (20, 9), "1.18": (21, 10), "1.21": (22, 10), "1.22": (22, 10), "1.23": (23, 11)}
RELEASES |= {"1.24": (25, 13), "1.25": (26, 13), "1.32": (28, 14)}
# The ops that the forms and passes write, where the oldest release above will not do.
_OPS = {"MatMulNBits": "1.22"}


def oldest_onnxruntime(model: onnx.ModelProto) -> str | None:
    """None if the table knows of none."""
    opset = max((entry.version for entry in model.opset_import if not entry.domain), default=0)
    types = {node.op_type for body in bodies(model) for node in body.node}
    least = max((_OPS[each] for each in types & _OPS.keys()), default="")
    fitting = (
        name
        for name, (newest_opset, newest_ir) in RELEASES.items()
        if name >= least and opset <= newest_opset and model.ir_version <= newest_ir
    )
    return next(fitting, None)
