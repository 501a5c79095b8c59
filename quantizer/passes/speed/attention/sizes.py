"""Makes sizes known, and computes them from the tensors at which they arise.

Exporters read a head's size or the keys' length from tensors that the fused kernel never makes.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from ....graph.basics import is_constant, is_op
from ....graph.edits import set_attributes
from ....graph.symbols import PRODUCT, SUM, Size, parts_of, unknowns_in
from ..site import Edit, Site, require, required

_EXACT_RESHAPE = 14  # an opset


def read_sizes_at_source(shape: Site) -> Edit:
    """Replace the Shape of a tensor in heads, and each part of it that is taken."""
    source, origins = shape.input(0), shape.context.shapes.origins
    require(len(shape.input_dims()) == 4 and source.producer() and shape.context.has("Softmax"))
    readers = (shape.at(n) for n in shape.output.consumers() if is_op(n, "Gather", "Slice"))
    parts = [
        (site, sizes)
        for site in (*readers, shape)
        if (sizes := site.sizes(site.output))
        if all(origins[name][0] is not source for size in sizes for name in unknowns_in(size))
    ]
    require(parts)

    def make() -> None:
        for site, sizes in parts:
            vector = computed(site, sizes)
            site.bypass(vector if site.output_dims() else site.op("Squeeze", vector, [0]))

    return Edit([shape.node], make)


def fix_head_count(split: Site) -> Edit:
    """Write out the -1 in a Reshape to [batch, length, -1, size], if a layer needs all the heads.

    Torch's dynamo exporter reads the batch and the length from any input that declares them.
    """
    before, target = split.input_dims(), required(split.sizes(split.input(1)))
    require(len(before) == 3 and len(target) == 4 and target[2] == -1)
    require(
        any(isinstance(heads, str) for heads in split.output_dims()[2:3])
        and split.context.has("Softmax")
    )
    width, size = before[2], target[3]
    require(isinstance(width, int) and isinstance(size, int) and size > 0 and not width % size)
    layers = (split.at(node) for node in split.node.graph or () if is_op(node, "MatMul"))
    merges = (each.producer(0, "Reshape") for each in layers if is_constant(each.input(1)))
    require(any(each and list(each.output_dims()[:-1]) == target[:2] for each in merges))
    sizes = [*target[:2], int(width) // int(size), size]
    return Edit([split.node], lambda: split.node.replace_input_with(1, computed(split, sizes)))


def copy_no_size(reshape: Site) -> Edit:
    """Make a Reshape's sizes known, where only later ops show that none is a 0, which copies."""
    node, target = reshape.node, required(reshape.sizes(reshape.input(1)))
    require(reshape.context.has("Softmax") and has_exact_reshape(reshape))
    require(all(size == -1 or reshape.is_positive(size) for size in target))
    require(any(a not in (-1, b) for a, b in zip(target, reshape.output_dims(), strict=False)))
    return Edit([node], lambda: set_attributes(node, allowzero=1))


def has_exact_reshape(site: Site) -> bool:
    """Tell whether the model's Reshapes have `allowzero`."""
    return site.context.model.opset_imports[""] >= _EXACT_RESHAPE


def computed(site: Site, sizes: Sequence[Size]) -> ir.Value:
    """Compute these sizes at run time, as a vector."""
    unknown = [size for size in sizes if isinstance(size, str)]
    if not unknown:
        return site.constant(sizes)
    if len(sizes) > len(unknown) == 1:
        # Of a Concat, the runtime would make a constant with a -1, which fails on an empty batch.
        placed = site.op("Mul", computed(site, unknown), [int(size in unknown) for size in sizes])
        return site.op("Add", placed, [0 if size in unknown else size for size in sizes])
    if len(sizes) > 1:
        return site.op("Concat", *(computed(site, [size]) for size in sizes), axis=0)
    operator, parts = parts_of(sizes[0])
    if not operator:
        return site.size_of(*site.context.shapes.origins[sizes[0]])

    def combine(a: ir.Value, b: ir.Value) -> ir.Value:
        if operator in (SUM, PRODUCT):
            return site.op("Add" if operator == SUM else "Mul", a, b)
        blank = site.op("ConstantOfShape", a, value=ir.tensor(np.zeros(1, bool)))
        return site.op("Shape", site.op("Expand", blank, b))

    return reduce(combine, (computed(site, [part]) for part in parts))
