"""Traces attention's queries, keys and values back to where they are split into heads."""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ....graph.basics import is_op
from ....graph.symbols import Size
from ..site import Site, require, required, scalar_of
from .caches import is_append
from .rotary import Rotary, match_rotary

# Turns [batch, position, head, size] into [batch, head, position, size], and back.
HEADS_FIRST = [0, 2, 1, 3]
_IN_ORDER = [0, 1, 2, 3]


@dataclass
class Operand:
    """An Operand is `source`, turned by `order` to [batch, head, position, size].

    It is then rotated, appended to a `cache` (a Concat), repeated to so many `copies` of each head,
    and scaled. `nodes` are the ops that do all this.
    """

    source: ir.Value
    order: list[int]
    rotary: Rotary | None = None
    cache: Site | None = None
    copies: int = 1
    scale: float = 1.0
    nodes: list[ir.Node] = field(default_factory=list)
    batch: Size = 1
    length: Size = 1
    heads: int = 1
    size: int = 1
    is_computed: bool = True  # and not an input, which is in heads already


def trace_operand(reader: Site, index: int, order: list[int]) -> Operand:
    """Trace an input of a product. `order` turns it to [batch, head, position, size]."""
    found = Operand(reader.input(index), order)
    while (node := found.source.producer()) and node.graph is reader.node.graph:
        source = _step_back(reader.at(node), found)
        if source is None:
            break
        found.source = source
        found.nodes.append(node)
    dims = reader.dims(found.source) or ()
    require(len(dims) == 4, "its operands are not [batch, head, position, size]")
    found.batch, heads, found.length, size = (dims[axis] for axis in found.order)
    require(isinstance(heads, int) and isinstance(size, int), "its heads have no fixed size")
    found.heads, found.size = int(heads), int(size)
    found.is_computed = found.order != _IN_ORDER or not _is_given(found.source)
    return found


def _step_back(site: Site, found: Operand) -> ir.Value | None:
    """Note in `found` what the op does, and return its input; or None if the kernel cannot."""
    if is_idle(site):
        return site.input(0)
    if is_op(site.node, "Transpose") and len(order := site.ints("perm")) == 4:
        found.order = [order[axis] for axis in found.order]
        return site.input(0)
    # What a cache holds must stay as it is.
    if is_op(site.node, "Mul", "Div") and not found.cache and (scaling := factor_of(site)):
        found.scale *= scaling[1]
        return site.input(scaling[0])
    if found.order != _IN_ORDER or found.rotary:
        return None
    if not found.cache and found.copies == 1 and (repeat := _repeated(site)):
        source, found.copies = repeat
        return source
    if is_append(site.node) and not found.cache:
        found.cache = site
        return site.input(1)
    if rotated := match_rotary(site):
        source, found.rotary = rotated
        return source
    return None


def _repeated(site: Site) -> tuple[ir.Value, int] | None:
    """Return the tensor whose heads this op repeats, each several times in a row, and how often."""
    if is_op(site.node, "Gather") and site.node.attributes.get_int("axis", 0) in (1, -3):
        places, dims = site.constant_input(1), site.input_dims()
        if places is None or len(dims) != 4 or not isinstance(dims[1], int):
            return None
        times = places.size // dims[1]
        is_repeat = np.array_equal(places, np.arange(dims[1]).repeat(times))
        return (site.input(0), times) if is_repeat else None
    expand = site.producer(0, "Expand") if is_op(site.node, "Reshape") else None
    first = expand and expand.producer(0, "Unsqueeze")
    if not (expand and first) or first.sizes(first.input(1)) not in ([2], [-3]):
        return None
    before, wide, after = first.input_dims(), expand.output_dims(), site.output_dims()
    if (len(before), len(wide), len(after)) != (4, 5, 4) or not isinstance(copies := wide[2], int):
        return None
    batch, heads, length, size = before
    is_merged = (*wide[:2], wide[4]) == (batch, heads, size)
    is_merged &= after[1::2] == (site.product(heads, copies), size)
    is_merged &= site.fits(after[0], batch) and site.fits(after[2], wide[3])  # and so is equal
    # An exporter may take a cache's length from another layer's, which the mask has too.
    keeps_length = wide[3] == length or is_append(first.input(0).producer())
    return (first.input(0), copies) if is_merged and keeps_length else None


def _is_given(value: ir.Value) -> bool:
    node = value.producer()
    return node is None or (is_op(node, "Reshape") and required(node.inputs[0]).producer() is None)


def is_idle(site: Site) -> bool:
    """Tell whether an op gives its float32 input unchanged."""
    is_copy = is_op(site.node, "Cast", "Identity")
    return is_copy and site.input(0).dtype == site.output.dtype == ir.DataType.FLOAT


def factor_of(site: Site) -> tuple[int, float] | None:
    """Return which input a Mul or a Div scales by a constant, and the factor."""
    for index in (0, 1) if is_op(site.node, "Mul") else (0,):
        if number := scalar_of(site.input(1 - index)):
            return index, number if is_op(site.node, "Mul") else 1 / number
    return None
