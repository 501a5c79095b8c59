"""Rewrites the ops whose form changed before opset 13.

ONNX's own converter copies every weight, drops node metadata and wraps each Softmax in reshapes.
"""

import numpy as np
import onnx_ir as ir

from ...graph.basics import constant_of
from ...graph.edits import Editor, set_attributes, set_input
from ...graph.schemas import OLDEST_OPSET, schema_of
from ...graph.shapes import infer_shapes
from .retired_ops import is_retired, spell_out

# The attributes that became inputs, with each one's position and type.
_MOVED: dict[str, dict[str, tuple[int, type]]] = {
    "Clip": {"min": (1, np.floating), "max": (2, np.floating)},
    "Dropout": {"ratio": (1, np.float32)},
    "Pad": {"pads": (1, np.int64), "value": (2, np.floating)},
    "ReduceSum": {"axes": (1, np.int64)},
    "Slice": {"starts": (1, np.int64), "ends": (2, np.int64), "axes": (3, np.int64)},
    "Split": {"split": (1, np.int64)},
    "Squeeze": {"axes": (1, np.int64)},
    "TopK": {"k": (1, np.int64)},
    "Unsqueeze": {"axes": (1, np.int64)},
    "Upsample": {"scales": (1, np.float32)},
}
_RENAMED = {"Scatter": "ScatterElements", "Upsample": "Resize"}


def upgrade_ops(model: ir.Model, nodes: list[ir.Node]) -> None:
    """Raise the opset to 13, or change nothing if one of `nodes` has no equivalent there."""
    opset = model.opset_imports[""]
    if not all(_can_upgrade(node, opset) for node in nodes):
        return
    editor = Editor(model)
    for node in nodes:
        if is_retired(node, opset):
            spell_out(node, editor)
            continue
        _move_attributes(node, editor)
        if node.op_type == "Upsample" or (node.op_type == "Resize" and opset < 11):
            _upgrade_resize(node, editor)
        elif node.op_type == "BatchNormalization":
            node.attributes.pop("spatial", None)
        node.op_type = _RENAMED.get(node.op_type, node.op_type)
    model.opset_imports[""] = OLDEST_OPSET
    infer_shapes(model)  # it finds more ranks at the new opset
    for node in nodes:
        if node.op_type in ("Softmax", "LogSoftmax", "Hardmax"):
            _upgrade_softmax(node, editor)


def _can_upgrade(node: ir.Node, opset: int) -> bool:
    if is_retired(node, opset):
        return True
    if node.op_type == "Scan" and opset < 9:  # it had a batch axis
        return False
    attributes = set(node.attributes) - set(_MOVED.get(node.op_type, ()))
    if node.op_type == "BatchNormalization" and node.attributes.get_int("spatial") != 0:
        attributes.discard("spatial")
    if node.op_type in _RENAMED:
        return attributes <= {"axis", "mode"}
    schema = schema_of(node, OLDEST_OPSET)
    if schema is None:  # these have run at any opset, as extensions of onnxruntime
        return node.op_type in ("LayerNormalization", "SimplifiedLayerNormalization")
    return not schema.deprecated and attributes <= set(schema.attributes)


def _move_attributes(node: ir.Node, editor: Editor) -> None:
    for name, (index, kind) in _MOVED.get(node.op_type, {}).items():
        attribute = node.attributes.pop(name, None)
        if attribute is None:
            continue
        data = node.inputs[0]
        if kind is np.floating:  # the type of the data, which is nearly always float32
            dtype = (data and data.dtype) or ir.DataType.FLOAT
            with np.errstate(over="ignore"):
                array = np.array(attribute.value).astype(dtype.numpy())
        else:
            array = np.array([attribute.value] if name == "k" else attribute.value, kind)
        set_input(node, index, editor.literal(node, name, array))


def _upgrade_softmax(node: ir.Node, editor: Editor) -> None:
    """Keep an old Softmax's meaning: it spanned all the axes from `axis` on, not one alone."""
    data, axis = node.inputs[0], node.attributes.get_int("axis", 1)
    shape = data.shape if data is not None else None
    if axis == -1 or (shape is not None and all(size == 1 for size in shape[axis:][1:])):
        set_attributes(node, axis=axis)
        return
    set_attributes(node, axis=-1)
    if shape is not None and all(size == 1 for size in shape[axis:-1]):
        return
    node.replace_input_with(0, editor.before(node, "Flatten", [data], axis=axis))
    editor.after(node, "Reshape", editor.before(node, "Shape", [data]))


def _upgrade_resize(node: ir.Node, editor: Editor) -> None:
    """Keep an old Resize's rounding: down on the axes that grow, and up on those that shrink."""
    data, scales = node.inputs
    mode = "nearest" if node.attributes.get_string("mode", "nearest") == "nearest" else "linear"
    attributes = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    known = constant_of(scales)
    only_grows = node.op_type == "Upsample" or (known is not None and (known >= 1).all())
    if mode == "nearest" and not only_grows:
        op, one = editor.writer(node), editor.literal(node, "one", np.float32(1))
        data = op("Resize", data, None, op("Min", scales, one), nearest_mode="ceil", **attributes)
        scales = op("Max", scales, one)
    set_attributes(node, **attributes, nearest_mode="floor")
    for index, value in enumerate([data, None, scales]):
        set_input(node, index, value)
