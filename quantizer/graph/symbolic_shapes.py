"""Infers the shapes that hold on every call which the model accepts.

ONNX's own inference trusts the names of the inputs' axes, which no runtime checks, and forgets a
size once it is broadcast. Here each free axis of an input has its own name, and the ops that
broadcast or compute shapes have their own rules. ONNX's rules serve for all other ops.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest

import numpy as np
import onnx
import onnx_ir as ir

from .basics import constant_of, input_at, name_of, subgraphs_of
from .schemas import schema_of
from .shapes import INFERENCE_ERRORS
from .size_arithmetic import Entries, computed_entries
from .symbols import Dims, Size, broadcast, factors, is_positive, product, quotient, total

_Found = Sequence[Size | None] | None  # a shape, with None for what is not known
_MOST_ENTRIES = 64  # in a vector of sizes, axes or pads
_LONGEST_EXPRESSION = 2000  # characters; a longer one gets a new name, so that none grows for ever
_OPEN_END = np.iinfo(np.int32).max
_BROADCASTING = (
    *("Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max"),
    *("Mean", "Min", "Mod", "Mul", "Or", "Pow", "PRelu", "Sub", "Sum", "Where", "Xor"),
)


class SymbolicShapes:
    """SymbolicShapes holds the shapes of the tensors in the main graph and in If branches.

    `dims` holds each shape whose rank is known, and `entries` what short integer vectors hold.
    `origins` gives the tensor and the axis that a name comes from, and `input_axes` those among
    them that are of inputs. `positive` holds, for each graph,
    the sizes that are never 0 when it runs without an error.
    """

    def __init__(self, model: ir.Model) -> None:
        self.dims: dict[ir.Value | None, Dims] = {}
        self.entries: dict[ir.Value | None, Entries] = {}
        self.origins: dict[Size, tuple[ir.Value, int]] = {}
        self.positive: dict[ir.Graph | None, set[str]] = {}
        self._opset = model.opset_imports[""]
        self._by_onnx: dict[Hashable, list[_Found]] = {}
        for value in model.graph.initializers.values():
            self._add_constant(value)
        for value in model.graph.inputs:
            if value.shape is not None and isinstance(value.type, ir.TensorType):
                self._set(value, [d if isinstance(d, int) and d > 0 else None for d in value.shape])
        self.input_axes = dict(self.origins)
        self._walk(model.graph, set())

    def _add_constant(self, value: ir.Value) -> None:
        tensor = value.const_value
        assert tensor is not None
        self.dims[value] = dims = tuple(tensor.shape.numpy())
        if len(dims) < 2 and tensor.size <= _MOST_ENTRIES and tensor.dtype.is_integer():
            self.entries[value] = tuple(tensor.numpy().ravel().tolist())

    def _set(self, value: ir.Value, found: _Found) -> None:
        if found is None:
            return
        dims = []
        for axis, size in enumerate(map(_short, found)):
            if size is None:
                size = f"{name_of(value)}[{axis}]"
                self.origins[size] = value, axis
            dims.append(size)
        self.dims[value] = tuple(dims)

    def _walk(self, graph: ir.Graph, positive: set[str]) -> None:
        self.positive[graph] = set(positive)
        for node in (node for node in graph if not node.domain):
            for value, found in zip(node.outputs, self._outputs(node), strict=False):
                self._set(value, found)
            if (entries := self._entries(node)) is not None:
                self.entries[node.outputs[0]] = tuple(map(_short, entries))

    def _outputs(self, node: ir.Node) -> list[_Found]:
        if node.op_type == "If":
            return self._merged_branches(node)
        if subgraphs_of(node):
            return []
        rule = _broadcasting if node.op_type in _BROADCASTING else _RULES.get(node.op_type)
        return self.by_onnx(node) if rule is None else [rule(self, node)]

    def _entries(self, node: ir.Node) -> Entries | None:
        dims, get = self.dims.get(node.outputs[0]), node.attributes.get_int
        count = product(*dims) if dims is not None and len(dims) < 2 else None
        if not isinstance(count, int) or count > _MOST_ENTRIES:
            return None
        if node.op_type == "Shape":
            return self.dims[node.inputs[0]][get("start") : get("end")]
        found = computed_entries(node, [self.entries.get(value) for value in node.inputs], count)
        is_index = node.outputs[0].dtype in (ir.DataType.INT64, ir.DataType.INT32)
        return (None,) * count if found is None and is_index else found

    def _merged_branches(self, node: ir.Node) -> list[_Found]:
        branches, merged = subgraphs_of(node), list[_Found]()
        for branch in branches:
            self._walk(branch, self.positive[node.graph])
        for results in zip(*(branch.outputs for branch in branches), strict=True):
            a, b = map(self.dims.get, results)
            if a is None or b is None or len(a) != len(b):
                merged.append(None)
            else:
                merged.append([x if x == y else None for x, y in zip(a, b, strict=True)])
        return merged

    def by_onnx(self, node: ir.Node) -> list[_Found]:
        """Return the outputs' shapes by ONNX's rule for the op, asked once for equal nodes."""
        facts = [v and (v.dtype, self.dims.get(v), self._data(v)) for v in node.inputs]
        attributes = [(name, str(each.value)) for name, each in node.attributes.items()]
        key = node.op_type, len(node.outputs), *facts, *attributes
        if key not in self._by_onnx:
            self._by_onnx[key] = self._ask_onnx(node)
        return self._by_onnx[key]

    def _data(self, value: ir.Value) -> tuple[object, ...] | None:
        """Return the contents, if they are fixed and few."""
        if (entries := self.entries.get(value)) is not None:
            return entries if all(isinstance(entry, int) for entry in entries) else None
        tensor = value.const_value
        is_short = tensor is not None and tensor.size <= _MOST_ENTRIES
        array = constant_of(value) if is_short and value.dtype == ir.DataType.FLOAT else None
        return None if array is None else tuple(array.ravel().tolist())

    def _ask_onnx(self, node: ir.Node) -> list[_Found]:
        schema, types, data, names = schema_of(node, self._opset), {}, {}, dict[Size, Size]()
        for value in filter(None, node.inputs):
            if schema is None or not isinstance(value.type, ir.TensorType):
                return []
            name, dims, dtype = name_of(value), self.dims.get(value), value.type.dtype
            types[name] = onnx.helper.make_tensor_type_proto(dtype, dims)
            names |= {size: size for size in dims or ()}  # a proto keeps only their text
            contents = self._data(value)
            if contents is not None and len(contents) == product(*dims or ()):
                array = np.array(contents).astype(dtype.numpy()).reshape(list(map(int, dims or ())))
                data[name] = onnx.numpy_helper.from_array(array, name)
        opsets = [onnx.helper.make_opsetid("", self._opset)]
        try:
            proto = ir.serde.serialize_node(node)
            infer = onnx.shape_inference.infer_node_outputs
            found = infer(schema, proto, types, data, opset_imports=opsets) if schema else {}
        except INFERENCE_ERRORS:
            return []
        return [_read_shape(found.get(name_of(value)), names) for value in node.outputs]

    def is_positive(self, size: Size, graph: ir.Graph | None) -> bool:
        return is_positive(size, self.positive.get(graph, set()))


def _short(size: Size | None) -> Size | None:
    return None if isinstance(size, str) and len(size) > _LONGEST_EXPRESSION else size


def _read_shape(kind: onnx.TypeProto | None, names: dict[Size, Size]) -> _Found:
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") else names.get(dim.dim_param)
        for dim in kind.tensor_type.shape.dim
    ]


def broadcast_shapes(*shapes: _Found) -> _Found:
    """Return the shape that results if these can be broadcast together."""
    backwards = [shape[::-1] for shape in shapes if shape is not None]
    if len(backwards) < len(shapes):
        return None
    if len(distinct := {tuple(shape) for shape in backwards if shape}) == 1:  # as most ops are
        return distinct.pop()[::-1]
    found: list[Size | None] = []
    for sizes in zip_longest(*backwards, fillvalue=1):
        size = broadcast(*(size for size in sizes if size is not None))
        found.append(None if None in sizes and (size == 1 or isinstance(size, str)) else size)
    return tuple(found[::-1])


def _broadcasting(known: SymbolicShapes, node: ir.Node) -> _Found:
    return broadcast_shapes(*map(known.dims.get, node.inputs))


def _expand(known: SymbolicShapes, node: ir.Node) -> _Found:
    return broadcast_shapes(known.dims.get(node.inputs[0]), known.entries.get(node.inputs[1]))


def _mat_mul(known: SymbolicShapes, node: ir.Node) -> _Found:
    a, b = map(known.dims.get, node.inputs)
    if not a or not b:
        return None
    columns = b[-1:] if len(b) > 1 else ()
    return [*(broadcast_shapes(a[:-2], b[:-2]) or ()), *a[-2:-1], *columns]


def _first_by_onnx(known: SymbolicShapes, node: ir.Node) -> _Found:
    return next(iter(known.by_onnx(node)), None)


def _einsum(known: SymbolicShapes, node: ir.Node) -> _Found:
    """Infer an Einsum's shape, with the broadcasting that ONNX's rule overlooks."""
    found = _first_by_onnx(known, node)
    return found and [size if isinstance(size, int) and size > 1 else None for size in found]


def _concat(known: SymbolicShapes, node: ir.Node) -> _Found:
    parts = [dims for value in node.inputs if (dims := known.dims.get(value))]
    if len(parts) < len(node.inputs) or len(set(map(len, parts))) != 1:
        return None
    axis = node.attributes.get_int("axis", 0)
    if axis not in range(-len(parts[0]), len(parts[0])):  # in a branch that cannot run
        return None
    # onnxruntime does not check the other sizes of an empty part, such as a cache at first.
    full = [dims for dims in parts if known.is_positive(dims[axis], node.graph)]
    found = [
        next((size for size in sizes if isinstance(size, int)), sizes[-1])
        for sizes in zip(*(full or parts), strict=True)
    ]
    found[axis] = total(*(dims[axis] for dims in parts))
    return found


def _range(known: SymbolicShapes, node: ir.Node) -> _Found:
    start, end, step = map(known.entries.get, node.inputs)
    is_count = (start, step) == ((0,), (1,)) and end and isinstance(end[0], str)
    return end if is_count else _first_by_onnx(known, node) or [None]


def _resize(known: SymbolicShapes, node: ir.Node) -> _Found:
    policy = node.attributes.get_string("keep_aspect_ratio_policy", "stretch")
    is_plain = policy == "stretch" and "axes" not in node.attributes
    sizes = known.entries.get(input_at(node, 3)) if is_plain else None
    return sizes or _first_by_onnx(known, node)


def _slice(known: SymbolicShapes, node: ir.Node) -> _Found:
    dims = known.dims.get(node.inputs[0])
    starts, ends, axes, steps = (known.entries.get(input_at(node, i)) for i in range(1, 5))
    if dims is None or starts is None or ends is None:
        return dims and [None] * len(dims)
    if input_at(node, 3) is None:
        axes = tuple(range(len(starts)))
    if axes is None or not all(axis in range(-len(dims), len(dims)) for axis in axes):
        return [None] * len(dims)
    steps = steps or (1 if input_at(node, 4) is None else None,) * len(axes)
    found: list[Size | None] = list(dims)
    for axis, *cut in zip(axes, starts, ends, steps, strict=False):
        assert isinstance(axis, int)
        found[axis] = _sliced_size(dims[axis], known.is_positive(dims[axis], node.graph), *cut)
    return found


def _sliced_size(size: Size, has_rows: bool, *cut: Size | None) -> Size | None:
    if cut == (0, size, 1):
        return size
    numbers = [each for each in cut if isinstance(each, int)]
    if len(numbers) < len(cut) or not numbers[2]:
        return None
    start, end, step = numbers
    if isinstance(size, int):
        return len(sliced_places(size, start, end, step))
    if (start, step) == (0, 1) and end >= _OPEN_END:
        return size
    is_one = (start, end) == (0, 1) or (start == -1 and end >= _OPEN_END)
    return 1 if is_one and has_rows and step == 1 else None


def sliced_places(size: int, start: int, end: int, step: int) -> range:
    """Return the places that a Slice takes. Going backwards, its bounds differ from Python's."""
    if step < 0:
        start = max(start, -size)
        end = -size - 1 if end in (_OPEN_END, np.iinfo(np.int64).max) else end  # as onnxruntime
    return range(size)[start:end:step]


def _reshape(known: SymbolicShapes, node: ir.Node) -> _Found:
    before, target = known.dims.get(node.inputs[0]), known.entries.get(input_at(node, 1))
    if target is None:
        return None
    positive, found = known.positive[node.graph], list(target)
    if copies := not node.attributes.get_int("allowzero"):
        for size in () if before is None else target[len(before) :]:  # there is no size to copy
            positive |= factors(size or 1)
        olds = [*(before or ()), *[None] * len(target)]
        found = [_unless_copied(new, old, positive) for new, old in zip(target, olds, strict=False)]
    if -1 in found:
        others = [size for size in found if size is not None and size != -1]
        if copies:  # only with `allowzero` does the runtime work out a -1 beside a 0
            positive |= factors(product(*others))
        is_known = before is not None and None not in found
        rest = quotient(product(*before or ()), product(*others)) if is_known else None
        found[found.index(-1)] = rest
    return found


def _unless_copied(size: Size | None, old: Size | None, positive: set[str]) -> Size | None:
    """Return the size that a Reshape gives an axis. For a 0, even if computed, that is `old`."""
    if not isinstance(size, str):
        return old if size == 0 else size
    maybe_zero = {each for each in factors(size) if not is_positive(each, positive)}
    return size if maybe_zero <= factors(old or 1) else None


_RULES: dict[str, Callable[[SymbolicShapes, ir.Node], _Found]] = {
    "Concat": _concat,
    "ConstantOfShape": lambda known, node: known.entries.get(node.inputs[0]),
    "Einsum": _einsum,
    "Expand": _expand,
    "MatMul": _mat_mul,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
}
