"""The numbers that a graph computes from shapes, as the released speed passes saw them."""

import onnx_ir as ir

from ..graph.basics import constant_of, is_op
from ..graph.symbols import Size
from ..passes.speed.site import Site


def times(size: Size, factor: Size) -> Size:
    if isinstance(size, int) and isinstance(factor, int):
        return size * factor
    return " * ".join(sorted(str(each) for each in (size, factor) if each != 1))


def sizes_in(site: Site, value: ir.Value | None) -> list[Size] | None:
    """The entries of a scalar or a vector of whole numbers, or None if one is not known."""
    if (array := constant_of(value)) is not None:
        return array.ravel().tolist() if array.ndim < 2 and array.dtype.kind == "i" else None
    node = None if value is None else value.producer()
    if node is None or node.domain:
        return None
    if is_op(node, "Shape"):
        dims = site.dims(node.inputs[0])
        return None if dims is None or node.attributes else list(dims)
    if is_op(node, "Where"):
        return _without_minus_ones(site.at(node))
    if is_op(node, "Reshape", "Squeeze", "Unsqueeze"):
        return sizes_in(site, node.inputs[0]) if len(site.dims(value) or ()) < 2 else None
    if not is_op(node, "Concat", "Gather", "Mul"):
        return None
    parts = [part for each in node.inputs if (part := sizes_in(site, each)) is not None]
    if len(parts) < len(node.inputs):
        return None
    if is_op(node, "Concat"):
        return [size for part in parts for size in part]
    if is_op(node, "Mul"):
        return [times(parts[0][0], parts[1][0])] if len(parts[0]) == len(parts[1]) == 1 else None
    places = [i for i in parts[1] if isinstance(i, int) and -len(parts[0]) <= i < len(parts[0])]
    return [parts[0][i] for i in places] if len(places) == len(parts[1]) else None


def _without_minus_ones(where: Site) -> list[Size] | None:
    """Where(Equal(s, -1), 1, s) is how an Expand's target is exported."""
    test, sizes = where.input(0).producer(), sizes_in(where, where.input(2))
    if (
        test is None
        or sizes is None
        or not is_op(test, "Equal")
        or test.inputs[0] is not where.input(2)
    ):
        return None
    is_size = all(size >= 0 if isinstance(size, int) else "-" not in size for size in sizes)
    return sizes if is_size and _is_negative(test.inputs[1]) else None


def _is_negative(value: ir.Value | None) -> bool:
    if (array := constant_of(value)) is not None:
        return bool((array < 0).all())
    node = None if value is None else value.producer()
    ones = node.inputs[0].producer() if node and is_op(node, "Mul") and node.inputs[0] else None
    if node is None or ones is None or not is_op(ones, "ConstantOfShape"):
        return False
    fill = ones.attributes.get_tensor("value")
    return fill is not None and fill.numpy().item() > 0 and _is_negative(node.inputs[1])
