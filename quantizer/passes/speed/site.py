"""What a rule of a speed pass sees of the graph, and the tools that it edits with."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph.basics import Array, constant_of, input_at, is_op, name_of, sole_consumer
from ...graph.edits import Editor, take_over
from ...graph.op_ids import inherit_ids
from ...graph.symbolic_shapes import SymbolicShapes
from ...graph.symbols import Dims, Size, product

END = np.iinfo(np.int64).max  # for a Slice


@dataclass(frozen=True)
class Edit:
    """`make` changes or replaces `nodes`, and no others. It reads their inputs only as it runs.

    A tensor may keep its name only if its histogram still holds: if its values are at most
    rearranged, thinned out, or joined by zeros.
    """

    nodes: Sequence[ir.Node]
    make: Callable[[], object]


class Workshop:
    """What the sites of one round share. All that it says of sizes holds on every valid call."""

    is_released = False  # set by migrations/, to skip the guards that the releases lacked

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.vectors: dict[tuple[ir.Graph | None, Dims], ir.Value] = {}  # see `Site.vector_of`

    @cached_property
    def editor(self) -> Editor:
        return Editor(self.model, short_names=True)

    @cached_property
    def shapes(self) -> SymbolicShapes:
        return SymbolicShapes(self.model)

    def dims(self, value: ir.Value) -> Dims | None:
        return self.shapes.dims.get(value)

    def sizes(self, value: ir.Value) -> list[Size] | None:
        """The entries of a scalar or a vector of whole numbers, or None if one is not known."""
        entries = self.shapes.entries.get(value, (None,))
        return None if None in entries else [each for each in entries if each is not None]

    def reshaped(self, reshape: ir.Node) -> list[Size]:
        """The shape that a Reshape gives. It is empty if that is not known."""
        return list(self.dims(reshape.outputs[0]) or ())

    def product(self, size: Size, factor: Size) -> Size:
        return product(size, factor)


@dataclass(frozen=True)
class Site:
    """One node. New nodes go in front of it, and stand for its op IDs."""

    node: ir.Node
    shop: Workshop

    def at(self, node: ir.Node) -> "Site":
        return Site(node, self.shop)

    def input(self, index: int) -> ir.Value:
        value = self.node.inputs[index]
        assert value is not None
        return value

    def constant_input(self, index: int) -> Array | None:
        return constant_of(input_at(self.node, index))

    def ints(self, attribute: str, default: Sequence[int] = ()) -> list[int]:
        return list(self.node.attributes.get_ints(attribute, default))

    def dims(self, value: ir.Value | None) -> Dims | None:
        return None if value is None else self.shop.dims(value)

    def is_positive(self, size: Size) -> bool:
        """Whether the size is never 0 on a call that reaches this node and succeeds."""
        return self.shop.is_released or self.shop.shapes.is_positive(size, self.node.graph)

    def fixed_dims(self, value: ir.Value | None) -> list[int] | None:
        """None unless every size is a known, positive number."""
        dims = self.dims(value)
        sizes = [dim for dim in dims or () if isinstance(dim, int) and dim > 0]
        return sizes if dims is not None and len(sizes) == len(dims) else None

    def before(self, index: int, *op_types: str) -> "Site | None":
        """The node that writes an input, if it has one of the types and nothing else reads it."""
        value = input_at(self.node, index)
        maker = None if value is None or sole_consumer(value) is None else value.producer()
        return self.at(maker) if maker is not None and is_op(maker, *op_types) else None

    def after(self, *op_types: str) -> "Site | None":
        """The only reader of the output, if it has one of the types."""
        reader = sole_consumer(self.node.outputs[0])
        return self.at(reader) if reader is not None and is_op(reader, *op_types) else None

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """An input that is an array, a list or a number becomes a constant."""
        values = [v if v is None or isinstance(v, ir.Value) else self.constant(v) for v in inputs]
        return self.shop.editor.before(self.node, op_type, values, **attributes)

    def constant(self, values: Any) -> ir.Value:
        array = values if isinstance(values, np.ndarray) else np.array(values, np.int64)
        return self.shop.editor.constant(f"{name_of(self.node)}_c", array)

    def size_of(self, value: ir.Value, axis: int) -> ir.Value:
        """A size at run time, as a vector of one entry."""
        return self.op("Gather", self.op("Shape", value), [axis])

    def can_compute(self, sizes: Sequence[Size]) -> bool:
        """Whether each is a number, or the size of an axis of the model's inputs."""
        return all(isinstance(size, int) or size in self.shop.shapes.input_axes for size in sizes)

    def vector_of(self, sizes: Sequence[Size]) -> ir.Value:
        """Sizes that `can_compute` allows. The sites of a graph share the ops that compute them."""
        key, axes = (self.node.graph, tuple(sizes)), self.shop.shapes.input_axes
        if key not in self.shop.vectors:
            parts = [self.size_of(*axes[size]) if size in axes else [size] for size in sizes]
            self.shop.vectors[key] = self.op("Concat", *parts, axis=0)
        vector = self.shop.vectors[key]
        maker = vector.producer()
        assert maker is not None
        if maker not in _nodes_before(self.node):
            del self.shop.vectors[key]
            return self.vector_of(sizes)
        return vector

    def regrouped(self, x: ir.Value, old: int, new: int, length: int | None = None) -> ir.Value:
        """[batch, length, old]  ->  [batch, length * old / new, new]. `length` is the new one."""
        if length or self.shop.is_released:
            return self.op("Reshape", x, [0, length or -1, new])
        # A -1 fails on an empty batch, and the runtime would make one of a Concat of sizes.
        grown = self.op("Mul", self.op("Shape", x), [1, old, new])
        return self.op("Reshape", x, self.op("Div", grown, [1, new, old]))

    def set_parameter(self, index: int, array: Array) -> None:
        """Under a new name, since the user's one would promise other values."""
        old = input_at(self.node, index)
        hint = f"{name_of(self.node)}_bias" if old is None else name_of(old)
        self.node.resize_inputs(max(len(self.node.inputs), index + 1))
        self.node.replace_input_with(index, self.shop.editor.constant(hint, array))

    def set_ints(self, **attributes: Sequence[int]) -> None:
        for name, values in attributes.items():
            self.node.attributes[name] = ir.AttrInt64s(name, [int(value) for value in values])

    def replace_by(self, heir: ir.Value, *replaced: ir.Node) -> None:
        """A new value takes the place and the name of the output."""
        old, maker = self.node.outputs[0], heir.producer()
        assert maker is not None
        inherit_ids(maker, *replaced)
        heir.type, heir.shape = old.type, old.shape
        take_over(heir, old)
        old.name = self.shop.editor.name(name_of(old))

    def bypass(self, value: ir.Value) -> None:
        """The readers of the output read `value`, which was there before and keeps its name."""
        if self.node.outputs[0].is_graph_output():
            self.replace_by(self.op("Identity", value))
        else:
            self.node.outputs[0].replace_all_uses_with(value)


def _nodes_before(node: ir.Node) -> Iterator[ir.Node]:
    return takewhile(lambda other: other is not node, node.graph or ())


def plain_conv_weight(site: Site) -> Array | None:
    """The float32 weight of a Conv whose pads are written out, and whose bias is a constant."""
    node = site.node
    if not is_op(node, "Conv") or "SAME" in node.attributes.get_string("auto_pad", ""):
        return None
    weight = site.constant_input(1)
    has_odd_bias = input_at(node, 2) is not None and site.constant_input(2) is None
    return None if weight is None or weight.dtype != np.float32 or has_odd_bias else weight


def set_pads(conv: Site, pads: Sequence[int]) -> None:
    conv.node.attributes.pop("auto_pad", None)
    conv.set_ints(pads=pads)


def scalar_of(value: ir.Value | None) -> float | None:
    """A finite float32 constant with no axis, or a single one of size 1."""
    array = constant_of(value)
    if array is None or array.shape not in ((), (1,)) or array.dtype != np.float32:
        return None
    return float(array.item()) if np.isfinite(array).all() else None
