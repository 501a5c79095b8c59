"""Shows the rules of today's speed passes the sizes that the released ones went by."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from ..graph.basics import constant_of, is_op, name_of
from ..graph.symbols import Dims, Size
from ..passes.speed.site import Context, Site
from .declared_shapes import declared_shapes


class ReleasedContext(Context):
    @cached_property
    def declared(self) -> dict[str, Dims]:
        return declared_shapes(self.model)

    def site(self, node: ir.Node) -> Site:
        return _ReleasedSite(node, self)


@dataclass(frozen=True)
class _ReleasedSite(Site):
    context: ReleasedContext
    is_released = True

    def dims(self, value: ir.Value | None) -> Dims | None:
        return None if value is None else self.context.declared.get(name_of(value))

    def reshape_target(self) -> list[Size]:
        return self.sizes(self.input(1)) or []

    def product(self, size: Size, factor: Size) -> Size:
        if isinstance(size, int) and isinstance(factor, int):
            return size * factor
        return " * ".join(sorted(str(each) for each in (size, factor) if each != 1))

    def fits(self, small: Size, large: Size) -> bool:
        return small in (1, large)

    # The releases neither ruled out nor allowed for empty tensors, and computed no sizes anew.
    def is_positive(self, size: Size) -> bool:
        return False

    def may_be_zero(self, size: Size) -> bool:
        return False

    def can_compute(self, sizes: Sequence[Size]) -> bool:
        return False

    def regrouped(self, x: ir.Value, old: int, new: int, length: int | None = None) -> ir.Value:
        return super().regrouped(x, old, new, length or -1)

    def sizes(self, value: ir.Value | None) -> list[Size] | None:
        if (array := constant_of(value)) is not None:
            return array.ravel().tolist() if array.ndim < 2 and array.dtype.kind == "i" else None
        node = None if value is None else value.producer()
        if node is None:
            return None
        if is_op(node, "Shape"):
            dims = self.dims(node.inputs[0])
            return None if dims is None or node.attributes else list(dims)
        if is_op(node, "Where"):
            return _without_minus_ones(self.at(node))
        if is_op(node, "Reshape", "Squeeze", "Unsqueeze"):
            return self.sizes(node.inputs[0]) if len(self.dims(value) or ()) < 2 else None
        if not is_op(node, "Concat", "Gather", "Mul"):
            return None
        parts = [part for each in node.inputs if (part := self.sizes(each)) is not None]
        if len(parts) < len(node.inputs):
            return None
        if is_op(node, "Concat"):
            return [size for part in parts for size in part]
        a, b = parts
        if is_op(node, "Mul"):
            return [self.product(a[0], b[0])] if len(a) == len(b) == 1 else None
        picked = [a[i] for i in b if isinstance(i, int) and -len(a) <= i < len(a)]
        return picked if len(picked) == len(b) else None


def _without_minus_ones(where: Site) -> list[Size] | None:
    """Return the sizes s of Where(Equal(s, -1), 1, s), as which an Expand's target is exported."""
    test, sizes = where.producer(0, "Equal"), where.sizes(where.input(2))
    if test is None or sizes is None or test.input(0) is not where.input(2):
        return None
    is_size = all(size >= 0 if isinstance(size, int) else "-" not in size for size in sizes)
    return sizes if is_size and _is_negative(test, 1) else None


def _is_negative(reader: Site, index: int) -> bool:
    if (array := reader.constant_input(index)) is not None:
        return bool((array < 0).all())
    mul = reader.producer(index, "Mul")
    if mul is None or (ones := mul.producer(0, "ConstantOfShape")) is None:
        return False
    fill = ones.node.attributes.get_tensor("value")
    return fill is not None and fill.numpy().item() > 0 and _is_negative(mul, 1)
