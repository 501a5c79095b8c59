"""Rescales the channels of inner tensors without changing what the model computes.

Relu, pooling and a sum commute with a positive factor for each channel. So the Convs that write
such tensors can divide by it, if the layers that read them multiply by it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..graph.basics import Array, constant_of, name_of
from ..graph.edits import Editor
from ..ops.op import Op
from ..ops.op_reading import read_ops
from ..ops.op_table import op_table
from ..propagation import Link, find_groups
from .step import Pass, Step

_COMMUTING = ("Add", "AveragePool", "GlobalAveragePool", "LeakyRelu", "MaxPool", "Relu")


@dataclass(frozen=True)
class ChannelGroup:
    """A ChannelGroup is a set of tensors whose channels can only be rescaled together."""

    tensors: list[ir.Value]
    writers: list[Op]
    readers: list[Op]


def find_channel_groups(ops: Mapping[str, Op]) -> dict[str, ChannelGroup]:
    """Return the groups that can be rescaled, by the name of each one's first tensor."""
    passing = {name: op for name, op in ops.items() if _commutes(op)}
    links = [Link(name_of(v), name_of(op.outputs[0])) for op in passing.values() for v in op.data]
    roots = find_groups(links)
    members: dict[str, dict[ir.Value, None]] = {}
    for op in ops.values():
        if op.name in passing or _is_writer(op):
            for value in (*(op.data if op.name in passing else ()), *op.outputs):
                members.setdefault(roots.get(name_of(value), name_of(value)), {})[value] = None
    groups = (_closed_group(list(tensors), ops, passing) for tensors in members.values())
    return {name_of(group.tensors[0]): group for group in groups if group is not None}


def _commutes(op: Op) -> bool:
    if op.role is None or op.node.domain:
        return False
    before = op.data[0].producer() if op.op_type == "Flatten" else None
    if before is not None and before.op_type == "GlobalAveragePool":
        return bool(op.view.attribute("axis") == 1)
    return op.op_type in _COMMUTING


def _owns_weight(op: Op) -> bool:
    is_shared = any(len(value.uses()) != 1 for value in op.weights.values())
    return bool(op.weights) and not op.limit and not is_shared


def _is_writer(op: Op) -> bool:
    return op.op_type == "Conv" and _owns_weight(op)


def _closed_group(
    tensors: list[ir.Value], ops: Mapping[str, Op], passing: Mapping[str, Op]
) -> ChannelGroup | None:
    """Return the tensors as a group, unless an op that cannot be rescaled writes or reads one."""
    writers, readers = [], []
    for value in tensors:
        producer = value.producer()
        if producer is None or value.is_graph_output():
            return None
        if name_of(producer) not in passing:
            writers.append(ops[name_of(producer)])
        layers = ("MatMul", "Gemm") if producer.op_type == "Flatten" else ("Conv",)
        own = [ops[name] for name in map(name_of, value.consumers()) if name not in passing]
        if not all(op.op_type in layers and _owns_weight(op) for op in own):
            return None
        readers += own
    if not readers or not all(map(_is_writer, writers)):
        return None
    alike = len({(op.weight().ndim, len(op.weight())) for op in writers}) == 1  # no broadcasting
    return ChannelGroup(tensors, writers, readers) if alike else None


def _by_input_channel(op: Op, factors: Array) -> Array:
    """Shape the factors of a layer's input channels so that they broadcast over its weight."""
    weight = op.weight()
    if op.op_type != "Conv":
        return np.expand_dims(factors, op.axis)
    by_group = factors.reshape(op.view.attribute("group"), -1)
    by_output = np.repeat(by_group, len(weight) // len(by_group), axis=0)
    return by_output.reshape(by_output.shape + (1,) * (weight.ndim - 2))


def _rescale_channels(model: ir.Model, step: Step) -> None:
    """Divide the tensors of each group that the step names by its factors."""
    groups, editor = find_channel_groups(read_ops(model, op_table())), Editor(model)
    for name, divisors in step.arrays.items():
        for op in groups[name].writers:
            weight, bias = op.weight(), constant_of(op.view.optional("B"))
            by_output = divisors.reshape(-1, *[1] * (weight.ndim - 1))
            editor.set_parameter(op.node, 1, weight / by_output)
            if bias is not None:
                editor.set_parameter(op.node, 2, bias / divisors)
        for op in groups[name].readers:
            editor.set_parameter(op.node, 1, op.weight() * _by_input_channel(op, divisors))


EQUALIZE = Pass("equalize", "if_better", _rescale_channels)


def equalization_step(factors: dict[str, Array]) -> Step:
    return Step(EQUALIZE.name, arrays=factors)
