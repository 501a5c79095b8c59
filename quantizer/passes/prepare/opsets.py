"""Chooses opset and IR versions at which onnxruntime loads the model and runs per-axis Q/DQ."""

import onnx
import onnx_ir as ir

from ...graph.basics import all_nodes
from ...graph.schemas import NEWEST_OPSET, OLDEST_OPSET, schema_of
from .old_ops import upgrade_ops

_OLDEST_IR = 4  # the first in which an initializer need not be an input
_NEWEST_IR = 14  # the newest that onnxruntime loads


def clean_imports(model: ir.Model) -> None:
    """Import the default domain once, and otherwise just the domains in use."""
    declared = {"" if d == "ai.onnx" else d: v for d, v in model.opset_imports.items()}
    used = {node.domain for node in all_nodes(model)}
    declared.setdefault("", NEWEST_OPSET if "" in used else OLDEST_OPSET)
    model.opset_imports.clear()
    model.opset_imports.update({d: declared.get(d, 1) for d in sorted(used | {""})})


def settle_versions(model: ir.Model, keep_opset: bool) -> None:
    """Move the model to a supported opset, unless some op has no equivalent there."""
    opset = model.opset_imports[""]
    nodes = [node for node in all_nodes(model) if node.domain == ""]
    if opset < OLDEST_OPSET and not keep_opset:
        upgrade_ops(model, nodes)
    elif opset > NEWEST_OPSET and not keep_opset and all(_can_lower(node, opset) for node in nodes):
        model.opset_imports[""] = NEWEST_OPSET
    imports = [onnx.helper.make_opsetid(*item) for item in model.opset_imports.items()]
    needed = onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
    model.ir_version = min(max(model.ir_version, needed, _OLDEST_IR), _NEWEST_IR)


def _can_lower(node: ir.Node, opset: int) -> bool:
    if opset > onnx.defs.onnx_opset_version():
        return False  # what changed there is unknown
    new, old = schema_of(node, opset), schema_of(node, NEWEST_OPSET)
    if new is None or old is None:
        return new is old  # onnxruntime has a few ops of its own in the default domain
    if new.since_version == old.since_version:
        return True
    if node.op_type == "Mod" and not node.attributes.get_int("fmod"):
        dtype = node.outputs[0].dtype
        return dtype is not None and dtype.is_integer()  # floats used to need fmod=1
    return _same_interface(node, new, old) and _types_fit(node, old)


def _same_interface(node: ir.Node, new: onnx.defs.OpSchema, old: onnx.defs.OpSchema) -> bool:
    return (
        set(node.attributes) <= set(old.attributes)
        and [p.name for p in new.inputs] == [p.name for p in old.inputs]
        and [p.name for p in new.outputs] == [p.name for p in old.outputs]
        and all(
            name in new.attributes and new.attributes[name].default_value == a.default_value
            for name, a in old.attributes.items()
        )
    )


def _types_fit(node: ir.Node, schema: onnx.defs.OpSchema) -> bool:
    for values, parameters in ((node.inputs, schema.inputs), (node.outputs, schema.outputs)):
        for value, parameter in zip(values, parameters, strict=False):
            if value is not None and value.dtype is not None:
                element = f"tensor({value.dtype.name.lower()})"
                if not any(element in allowed for allowed in parameter.types):
                    return False
    return True
