"""Folds the BatchNormalization, Mul and Add after a layer into its weight and bias."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...graph.basics import (
    Array,
    all_nodes,
    constant_of,
    input_at,
    is_computed,
    is_op,
    sole_consumer,
)
from ...graph.edits import Editor, remove_node, take_over
from ...graph.op_ids import inherit_ids


class _Step(NamedTuple):
    """A node that computes x * scale + shift, each with one entry or one for each channel."""

    node: ir.Node
    scale: Array
    shift: Array


def fold_affine(model: ir.Model) -> None:
    editor = Editor(model)
    for node in all_nodes(model):
        if is_op(node, "Conv", "ConvTranspose", "Gemm"):
            _fold_into(node, editor)


def _fold_into(layer: ir.Node, editor: Editor) -> None:
    weight, bias = constant_of(input_at(layer, 1)), constant_of(input_at(layer, 2))
    is_float = weight is not None and weight.dtype in (np.float32, np.float64)
    if weight is None or not is_float or weight.ndim < 2 or is_computed(layer, 2):
        return
    channels = _channel_count(layer, weight)
    steps = _chain(layer, weight.ndim, channels)
    if not steps:
        return
    scale, shift = np.ones(channels), np.zeros(channels) if bias is None else bias.astype(float)
    with np.errstate(all="ignore"):
        for step in steps:
            scale, shift = scale * step.scale, shift * step.scale + step.shift
        shift = shift.astype(weight.dtype)
        scaled = weight if (scale == 1).all() else _scaled(layer, weight, scale)
    if not (np.isfinite(shift).all() and np.isfinite(scaled).all()):
        return
    if scaled is not weight:
        editor.set_parameter(layer, 1, scaled)
    if bias is not None or shift.any():
        editor.set_parameter(layer, 2, shift)
    inherit_ids(layer, *(step.node for step in steps))
    take_over(layer.outputs[0], steps[-1].node.outputs[0])
    for step in reversed(steps):
        remove_node(step.node)


def _channel_axis(layer: ir.Node) -> int:
    return 0 if layer.op_type == "Conv" or layer.attributes.get_int("transB") else 1


def _channel_count(layer: ir.Node, weight: Array) -> int:
    groups = layer.attributes.get_int("group", 1) if layer.op_type == "ConvTranspose" else 1
    return int(weight.shape[_channel_axis(layer)]) * groups


def _scaled(layer: ir.Node, weight: Array, scale: Array) -> Array:
    scale = scale.astype(weight.dtype)
    if _channel_axis(layer) == 0:
        return np.multiply(weight, scale.reshape(-1, *[1] * (weight.ndim - 1)))
    # The layout is [groups * inputs of a group, outputs of a group, ...].
    groups = layer.attributes.get_int("group", 1)
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    return np.multiply(grouped, scale.reshape(groups, 1, -1, 1)).reshape(weight.shape)


def _chain(layer: ir.Node, rank: int, channels: int) -> list[_Step]:
    steps: list[_Step] = []
    value = layer.outputs[0]
    while (node := sole_consumer(value)) and (step := _step(node, value, rank, channels)):
        steps.append(step)
        value = step.node.outputs[0]
    # A last Mul by a positive scalar is free as a change of scale.
    while steps and _is_positive_scalar_mul(steps[-1]):
        steps.pop()
    return steps


def _is_positive_scalar_mul(step: _Step) -> bool:
    return step.node.op_type == "Mul" and step.scale.size == 1 and bool(step.scale[0] > 0)


def _step(node: ir.Node, value: ir.Value, rank: int, channels: int) -> _Step | None:
    if is_op(node, "BatchNormalization"):
        return _batch_norm_step(node, channels)
    if not is_op(node, "Mul", "Add") or node.attributes:  # before opset 7, they chose the axis
        return None
    operand = constant_of(node.inputs[1 if node.inputs[0] is value else 0])
    if operand is None or operand.ndim > rank or not np.isfinite(operand).all():
        return None
    shape = (1,) * (rank - operand.ndim) + operand.shape
    if operand.size != 1 and not operand.size == shape[1] == channels:
        return None
    vector = operand.astype(float).ravel()
    if node.op_type == "Mul":
        return _Step(node, vector, np.zeros(1))
    return _Step(node, np.ones(1), vector)


def _batch_norm_step(node: ir.Node, channels: int) -> _Step | None:
    if node.attributes.get_int("training_mode", 0) or any(v.name for v in node.outputs[1:]):
        return None
    arrays = [constant_of(value) for value in node.inputs[1:]]
    vectors = [a.astype(float) for a in arrays if a is not None and a.shape == (channels,)]
    if len(vectors) != 4:
        return None
    gain, offset, mean, variance = vectors
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
        return _Step(node, scale, offset - mean * scale)
