"""Finds the weightless ops that should run on integers, given the static layers.

Such an op gains nothing by itself. It pays where it saves a dequantize-quantize pair between two
INT8 ops, and it is free where quantized values pass through it unchanged.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from ..graph.basics import is_constant, name_of, sole_consumer
from ..ops.op import Family, Op
from ..ops.op_spec import Role


@dataclass(frozen=True)
class IntegerRegion:
    """A region's `ops`, in running order, read quantized tensors. Its `writers` write them too."""

    ops: dict[str, Op]
    writers: set[str]

    def tensors(self, op: Op) -> list[ir.Value]:
        return [*op.data, *op.outputs] if op.name in self.writers else op.data

    def all_tensors(self) -> dict[str, ir.Value]:
        return {name_of(value): value for op in self.ops.values() for value in self.tensors(op)}

    def op_of(self, node: ir.Node | None) -> Op | None:
        return None if node is None else self.ops.get(name_of(node))


def find_integer_region(
    ops: Mapping[str, Op], anchors: set[str], candidates: set[str], fused: Collection[str] = ()
) -> IntegerRegion:
    """Return the `anchors`, which run on integers in any case, and the `candidates` that join them.

    Ops of the types in `fused` stay float, inside the kernel of the layer before them.
    """
    joined = {n for n in candidates if ops[n].op_type in fused and ops[n].role is Role.RESCALING}
    candidates = candidates - (joined - anchors)
    inside = _between_anchors(ops, anchors, candidates, _fused_results(ops, anchors, joined))
    # A MatMul can write floats at no cost, so it quantizes only where all its readers want that.
    optional = {n for n in anchors if ops[n].family is Family.PRODUCT or (fused and ops[n].weights)}
    quantized = {value for name in inside - optional for value in ops[name].outputs}
    lossless = [op for op in ops.values() if op.name in candidates and op.shares_scale]
    for op in lossless:
        if op.data[0] in quantized:
            inside.add(op.name)
            quantized.update(op.outputs)

    def is_read_quantized(op: Op) -> bool:
        value = op.outputs[0]
        readers = map(name_of, value.consumers())
        is_wanted = all(name in inside and value in ops[name].data for name in readers)
        return is_wanted and not value.is_graph_output()

    for op in reversed(lossless):
        alone = sole_consumer(op.data[0]) is op.node and len(op.outputs) == 1
        is_free = op.role is Role.IMMUTABLE and alone and not _ends_activation(op)
        if is_free and is_read_quantized(op):
            inside.add(op.name)
    floats = {name for name in optional if not is_read_quantized(ops[name])}
    return IntegerRegion({name: op for name, op in ops.items() if name in inside}, inside - floats)


def _ends_activation(op: Op) -> bool:
    """The last `* 0.5` of a spelled-out GELU must stay, or the runtime cannot fuse the rest."""
    producer = op.data[0].producer()
    return op.op_type == "Mul" and producer is not None and producer.op_type == "Mul"


def _fused_results(ops: Mapping[str, Op], anchors: set[str], joined: set[str]) -> set[ir.Value]:
    """Return the tensors that an integer kernel writes, and so quantizes for free."""
    found = {value for name in anchors for value in ops[name].outputs} if joined else set()
    for name, op in ops.items():
        if name in joined and all(value in found or is_constant(value) for value in op.data):
            found.update(op.outputs)
    return found


def _between_anchors(
    ops: Mapping[str, Op], anchors: set[str], candidates: set[str], free: set[ir.Value]
) -> set[str]:
    """Start from every candidate, and drop those that no integers reach or that lead nowhere."""
    inside = anchors | candidates
    writer = {value: name for name in inside for value in ops[name].outputs}
    readers = defaultdict(list)
    for name in inside:
        for value in ops[name].data:
            readers[value].append(name)
    anchored = free | {value for name in anchors for value in ops[name].data}
    pending = list(candidates)
    while pending:
        op = ops[pending.pop()]
        if op.name not in inside or op.name in anchors:
            continue
        after = [name for value in op.outputs for name in readers[value]]
        fed = all(is_constant(v) or v in anchored or writer.get(v) in inside for v in op.data)
        if not fed or inside.isdisjoint(after):
            inside.remove(op.name)
            pending += [*after, *(writer[value] for value in op.data if value in writer)]
    return inside
