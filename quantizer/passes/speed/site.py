"""Shows a speed pass's rule one node of the graph, and gives it the tools to edit there."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any, ClassVar, TypeVar

import numpy as np
import onnx_ir as ir

from ...graph.basics import (
    Array,
    all_nodes,
    constant_of,
    input_at,
    is_computed,
    is_op,
    name_of,
    sole_consumer,
)
from ...graph.edits import Editor, set_attributes, set_input, take_over
from ...graph.op_ids import inherit_ids
from ...graph.symbolic_shapes import SymbolicShapes
from ...graph.symbols import Dims, Size, fits, product

END = np.iinfo(np.int64).max  # for a Slice
_LARGEST_FACTOR = 1e4

_T = TypeVar("_T")


class NoMatchError(Exception):
    """A NoMatchError ends a rule that does not apply at its site. Any message is for the report."""


def require(condition: object, reason: str = "") -> None:
    """End the rule without a match, unless the condition holds."""
    if not condition:
        raise NoMatchError(reason)


def required(found: _T | None, reason: str = "") -> _T:
    """Return what was found, or end the rule without a match if that is None."""
    if found is None:
        raise NoMatchError(reason)
    return found


@dataclass(frozen=True)
class Edit:
    """An Edit is a rule's match. Its `make` changes or replaces `nodes`, and no others.

    `make` reads their inputs only as it runs. A tensor may keep its name only if its histogram
    still holds: if its values are at most rearranged, thinned out, or joined by zeros.
    """

    nodes: Sequence[ir.Node]
    make: Callable[[], object]
    always_pays: bool = False  # so that it needs no costing


class Context:
    """A Context holds what all sites share during one round of edits."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.vectors: dict[tuple[ir.Graph | None, Dims], ir.Value] = {}  # see `Site.vector_of`
        self.lengths: dict[Hashable, tuple[Size, Size]] = {}  # of attention's biases, by masks

    @cached_property
    def editor(self) -> Editor:
        return Editor(self.model, short_names=True)

    @cached_property
    def shapes(self) -> SymbolicShapes:
        return SymbolicShapes(self.model)

    @cached_property
    def _op_types(self) -> set[str]:
        return {node.op_type for node in all_nodes(self.model)}

    def has(self, op_type: str) -> bool:
        """Tell whether the model has an op of this type."""
        return op_type in self._op_types

    def site(self, node: ir.Node) -> "Site":
        return Site(node, self)


@dataclass(frozen=True)
class Site:
    """A Site is one node, as a rule sees it. New nodes go in front of it, and take its op IDs.

    All that it says of sizes holds on every call that the model accepts.
    """

    node: ir.Node
    context: Context
    is_released: ClassVar[bool] = False  # set by migrations/, to skip checks that releases lacked

    # Reading the graph

    def at(self, node: ir.Node) -> "Site":
        return self.context.site(node)

    def input(self, index: int) -> ir.Value:
        value = self.node.inputs[index]
        assert value is not None
        return value

    @property
    def output(self) -> ir.Value:
        return self.node.outputs[0]

    def constant_input(self, index: int) -> Array | None:
        return constant_of(input_at(self.node, index))

    def weight(self, index: int = 1) -> Array | None:
        """Return an input if it is a float32 constant."""
        array = self.constant_input(index)
        return array if array is not None and array.dtype == np.float32 else None

    def ints(self, attribute: str, default: Sequence[int] = ()) -> list[int]:
        return list(self.node.attributes.get_ints(attribute, default))

    def producer(self, index: int, *op_types: str) -> "Site | None":
        """Return the node that writes an input, if it has one of the types."""
        value = input_at(self.node, index)
        maker = None if value is None else value.producer()
        return self.at(maker) if maker is not None and is_op(maker, *op_types) else None

    def before(self, index: int, *op_types: str) -> "Site | None":
        """Return the `producer` of an input, if nothing else reads that input."""
        maker = self.producer(index, *op_types)
        return maker if maker and sole_consumer(self.input(index)) is not None else None

    # Sizes

    def dims(self, value: ir.Value | None) -> Dims | None:
        """Return a tensor's shape, or None if its rank is not known."""
        return self.context.shapes.dims.get(value)

    def input_dims(self, index: int = 0) -> Dims:
        """Return an input's shape, which is empty if its rank is not known."""
        return self.dims(self.node.inputs[index]) or ()

    def output_dims(self) -> Dims:
        return self.dims(self.output) or ()

    def fixed_dims(self, value: ir.Value | None) -> list[int] | None:
        """Return a tensor's shape if every size is a known, positive number."""
        dims = self.dims(value)
        sizes = [dim for dim in dims or () if isinstance(dim, int) and dim > 0]
        return sizes if dims is not None and len(sizes) == len(dims) else None

    def sizes(self, value: ir.Value | None) -> list[Size] | None:
        """Return the entries of a scalar or a vector of integers, if all of them are known."""
        entries = self.context.shapes.entries.get(value, (None,))
        return None if None in entries else [each for each in entries if each is not None]

    def reshape_target(self) -> list[Size]:
        """Return the shape that this Reshape gives, which is empty if it is not known."""
        return list(self.output_dims())

    def product(self, size: Size, factor: Size) -> Size:
        return product(size, factor)

    def fits(self, small: Size, large: Size) -> bool:
        """Return whether broadcasting the two sizes leaves `large` as it is."""
        return fits(small, large)

    def is_positive(self, size: Size) -> bool:
        """Return whether the size is never 0 on a call that reaches this node and succeeds."""
        return self.context.shapes.is_positive(size, self.node.graph)

    def may_be_zero(self, size: Size) -> bool:
        return not self.is_positive(size)

    def can_compute(self, sizes: Sequence[Size]) -> bool:
        """Return whether each size is a number, or that of an axis of the model's inputs."""
        axes = self.context.shapes.input_axes
        return all(isinstance(size, int) or size in axes for size in sizes)

    # Editing

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Add a node. An input that is an array, a list or a number becomes a constant."""
        return self.context.editor.writer(self.node, "c")(op_type, *inputs, **attributes)

    def constant(self, data: Any) -> ir.Value:
        return self.context.editor.literal(self.node, "c", data)

    def size_of(self, value: ir.Value, axis: int) -> ir.Value:
        """Compute the size of an axis at run time, as a vector of one entry."""
        return self.op("Gather", self.op("Shape", value), [axis])

    def vector_of(self, sizes: Sequence[Size]) -> ir.Value:
        """Compute sizes that `can_compute` allows, with ops that the sites of a graph share."""
        key, axes = (self.node.graph, tuple(sizes)), self.context.shapes.input_axes
        earlier = takewhile(lambda other: other is not self.node, self.node.graph or ())
        vectors = self.context.vectors
        if key not in vectors or not any(vectors[key] in node.outputs for node in earlier):
            parts = [self.size_of(*axes[size]) if size in axes else [size] for size in sizes]
            vectors[key] = self.op("Concat", *parts, axis=0)
        return vectors[key]

    def regrouped(self, x: ir.Value, old: int, new: int, length: int | None = None) -> ir.Value:
        """Reshape [batch, any, old] to [batch, length, new]. `length` is None if it varies."""
        if length:
            return self.op("Reshape", x, [0, length, new])
        # A -1 fails on an empty batch, and the runtime would make one of a Concat of sizes.
        grown = self.op("Mul", self.op("Shape", x), [1, old, new])
        return self.op("Reshape", x, self.op("Div", grown, [1, new, old]))

    def set_parameter(self, index: int, array: Array) -> None:
        """Set a constant input under a new name, since the user's would promise other values."""
        old = input_at(self.node, index)
        hint = f"{name_of(self.node)}_bias" if old is None else name_of(old)
        set_input(self.node, index, self.context.editor.constant(hint, array))

    def set_ints(self, **attributes: Sequence[int]) -> None:
        set_attributes(self.node, **{k: list(map(int, v)) for k, v in attributes.items()})

    def replace_by(self, result: ir.Value, *replaced: ir.Node) -> None:
        """Give a new value the place and the name of the output, and the op IDs of `replaced`."""
        old, maker = self.output, result.producer()
        assert maker is not None
        inherit_ids(maker, *replaced)
        result.type, result.shape = old.type, old.shape
        take_over(result, old)
        old.name = self.context.editor.name(name_of(old))

    def bypass(self, value: ir.Value) -> None:
        """Make the output's readers read `value`, which was there before and keeps its name."""
        if self.output.is_graph_output():
            self.replace_by(self.op("Identity", value))
        else:
            self.output.replace_all_uses_with(value)


def plain_conv_weight(site: Site) -> Array | None:
    """Return the float32 weight of a Conv whose pads are written out and whose bias is constant."""
    node = site.node
    if not is_op(node, "Conv") or "SAME" in node.attributes.get_string("auto_pad", ""):
        return None
    return None if is_computed(node, 2) else site.weight()


def dense_conv_weight(site: Site) -> Array | None:
    """Return the `plain_conv_weight` of a Conv that has a single group."""
    weight = plain_conv_weight(site)
    return None if weight is None or site.node.attributes.get_int("group", 1) != 1 else weight


def set_pads(conv: Site, pads: Sequence[int]) -> None:
    conv.node.attributes.pop("auto_pad", None)
    conv.set_ints(pads=pads)


def scalar_of(value: ir.Value | None) -> float | None:
    """Return a finite float32 constant that has no axis, or a single one of size 1."""
    array = constant_of(value)
    if array is None or array.shape not in ((), (1,)) or array.dtype != np.float32:
        return None
    return float(array.item()) if np.isfinite(array).all() else None


def is_moderate(factor: float) -> bool:
    """Return whether a factor is near enough to 1 to be folded into a weight."""
    return 1 / _LARGEST_FACTOR < abs(factor) < _LARGEST_FACTOR
