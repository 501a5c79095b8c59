"""Computes sizes from the tensors at which they arise, and not from those inside an attention.

Exporters read a head's size or the keys' length from tensors that the fused kernel never makes.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from ....graph.basics import is_op
from ....graph.symbols import PRODUCT, SUM, Size, parts_of, unknowns_in
from ..site import Edit, Site, require, required


def read_sizes_at_source(shape: Site) -> Edit:
    """Replace the Shape of a tensor in heads, and each part of it that is taken."""
    source, sizes = shape.input(0), required(shape.sizes(shape.output))
    require(len(shape.input_dims()) == 4 and source.producer() and shape.context.has("Softmax"))
    origins = shape.context.shapes.origins
    require(all(origins[name][0] is not source for size in sizes for name in unknowns_in(size)))
    readers = [
        shape.at(node) for node in shape.output.consumers() if is_op(node, "Gather", "Slice")
    ]
    parts = [(site, own) for site in readers if (own := site.sizes(site.output))]

    def make() -> None:
        for site, own in (*parts, (shape, sizes)):
            vector = computed(site, own)
            site.bypass(vector if site.output_dims() else site.op("Squeeze", vector, [0]))

    return Edit([shape.node], make)


def computed(site: Site, sizes: Sequence[Size]) -> ir.Value:
    """Compute these sizes at run time, as a vector."""
    if all(isinstance(size, int) for size in sizes):
        return site.constant(sizes)
    if len(sizes) > 1:
        return site.op("Concat", *(computed(site, [size]) for size in sizes), axis=0)
    operator, parts = parts_of(sizes[0])
    if not operator:
        value, axis = site.context.shapes.origins[sizes[0]]
        return site.size_of(_first_cache_like(value, axis), axis)

    def combine(a: ir.Value, b: ir.Value) -> ir.Value:
        if operator in (SUM, PRODUCT):
            return site.op("Add" if operator == SUM else "Mul", a, b)
        blank = site.op("ConstantOfShape", a, value=ir.tensor(np.zeros(1, bool)))
        return site.op("Shape", site.op("Expand", blank, b))

    return reduce(combine, (computed(site, [part]) for part in parts))


def _first_cache_like(value: ir.Value, axis: int) -> ir.Value:
    """Return the first cache whose length has the same name, so that all layers share one mask."""
    if axis != 2 or value.graph is None or not (name := _cache_length(value)):
        return value
    return next(each for each in value.graph.inputs if _cache_length(each) == name)


def _cache_length(value: ir.Value) -> str | None:
    """Return the declared name of an input's length, if attention appends to that input."""
    joins = (node for node in value.consumers() if is_op(node, "Concat"))
    is_cache = any(node.attributes.get_int("axis") in (2, -2) for node in joins)
    if not (is_cache and value.is_graph_input() and value.shape and len(value.shape) == 4):
        return None
    length = value.shape[2]
    return None if isinstance(length, int) else length.value
