"""Makes the nodes and constants that the forms ask for, under names that are free."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from ..graph.basics import Array, Namer, add_constant, content_key, name_of
from ..propagation import QuantParams
from ..targets import TargetSpec

# Marks on values:
ON_GRID = "on_grid"  # written by a DequantizeLinear on the tensor's planned grid
FENCE_FIRST = "fence_first"  # its writer must stay float, so its QuantizeLinear needs a fence

Operand = ir.Value | None
T = TypeVar("T")


class Builder:
    """Collects new nodes until `take` hands them over. Constants go to the main graph."""

    short_names = True

    def __init__(self, model: ir.Model, scales: dict[str, QuantParams], target: TargetSpec) -> None:
        self.model, self.scales, self.target = model, scales, target
        self.name = Namer.of(model, self.short_names)
        self.scope = ""  # the start of new nodes' names
        self.graph: object = model.graph  # where they will go; only there can they be reused
        self._nodes: list[ir.Node] = []
        self._shared: dict[Hashable, Any] = {}
        self.qdq_domain = target.qdq_domain(model.opset_imports.get("", 0))

    def take(self) -> list[ir.Node]:
        nodes, self._nodes = self._nodes, []
        return nodes

    def node(
        self, op_type: str, *inputs: Operand, outputs: int = 1, domain: str = "", **attributes: Any
    ) -> ir.Node:
        name = self.name(f"{self.scope}/{op_type}")
        given = {key: value for key, value in attributes.items() if value is not None}
        node = ir.node(op_type, inputs, given, domain=domain, num_outputs=outputs, name=name)
        for i, output in enumerate(node.outputs):
            output.name = self.name(f"{name}:{i}") if i else name
        self.model.opset_imports.setdefault(domain, 1)
        self._nodes.append(node)
        return node

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        return self.node(op_type, *inputs, **attributes).outputs[0]

    def copy(self, node: ir.Node, *inputs: Operand) -> ir.Node:
        """The same op on other inputs. In the place of `node`, it takes that one's name."""
        copy = self.node(
            node.op_type, *inputs, outputs=len(node.outputs), domain=node.domain, **node.attributes
        )
        copy.name = node.name if self.graph is node.graph else copy.name
        copy.meta.update(node.meta)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            new.name = new.name if old.name else ""
        return copy

    def subgraph(self, make: Callable[..., list[ir.Value]], inputs: int = 0) -> ir.Graph:
        """A graph of the nodes that `make` adds. Its inputs and outputs are float32."""
        outer = self._nodes, self.graph
        self._nodes, self.graph = [], object()
        arguments = [ir.Value(name=self.name(f"{self.scope}/input")) for _ in range(inputs)]
        results = make(*arguments)
        for value in (*arguments, *results):
            value.dtype = ir.DataType.FLOAT
        graph = ir.Graph(
            arguments, results, nodes=self._nodes, name=self.name(f"{self.scope}/body")
        )
        self._nodes, self.graph = outer
        return graph

    def constant(self, array: Any, hint: str, dtype: Any = None) -> ir.Value:
        """Equal constants are stored once, which is what keeps tied weights tied."""
        array = np.asarray(array, dtype, order="C")
        if array.dtype == np.int8 and array.min(initial=0) == -128:
            array = np.asarray(np.maximum(array, -127))  # it overflows on older Arm CPUs
        return self.exact_constant(array, hint)

    def exact_constant(self, array: Any, hint: str) -> ir.Value:
        """A constant that is no weight, and so may hold the lowest int8 value."""
        array = np.asarray(array, order="C")
        key = content_key(array)
        if key not in self._shared:
            self._shared[key] = add_constant(self.model.graph, self.name(hint), array)
        value: ir.Value = self._shared[key]
        return value

    def unfolded(self, constant: ir.Value) -> ir.Value:
        """Return a copy that is a constant only once the runtime has optimized the graph."""
        return self.op("Identity", constant)

    def last_axis(self, rank: int) -> int:
        """Return the last axis's index, or -1 if the rank is 0, for unknown.

        Before 1.32, onnxruntime ignores a negative axis when it reduces an empty tensor.
        """
        return rank - 1

    def find_constant(self, array: Array) -> ir.Value | None:
        return self._shared.get(content_key(array))

    def ints(self, *values: int) -> ir.Value:
        return self.constant(values, "ints", np.int64)

    def size(self, value: ir.Value, axis: int) -> ir.Value:
        """The length of one axis, as a vector of one number."""
        return self.op("Gather", self.op("Shape", value), self.ints(axis))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returns, made only for the first op of this graph that asks for `key`."""
        if (self.graph, key) not in self._shared:
            self._shared[self.graph, key] = make()
        made: T = self._shared[self.graph, key]
        return made

    def grid(self, params: QuantParams, hint: str) -> tuple[ir.Value, ir.Value]:
        zero_point = np.full(np.shape(params.scale), params.zero_point, params.dtype)
        return (
            self.constant(params.scale, f"{hint}_scale"),
            self.exact_constant(zero_point, f"{hint}_zero_point"),
        )

    def quantize(self, value: ir.Value, params: QuantParams, hint: str) -> ir.Value:
        return self.op("QuantizeLinear", value, *self.grid(params, hint), domain=self.qdq_domain)

    def dequantize(self, codes: ir.Value, params: QuantParams, hint: str) -> ir.Value:
        grid = self.grid(params, hint)
        return self.op("DequantizeLinear", codes, *grid, axis=params.axis, domain=self.qdq_domain)

    def codes(self, value: ir.Value) -> ir.Value:
        """The codes of a tensor on its planned grid, quantizing it if its writer did not."""
        name, producer = name_of(value), value.producer()
        params = self.scales[name]
        if value.meta.get(ON_GRID) and producer is not None and producer.inputs[0] is not None:
            return producer.inputs[0]
        if value.const_value is not None:
            return self.exact_constant(
                params.quantize(value.const_value.numpy()), f"{name}_quantized"
            )

        def quantize() -> ir.Value:
            source = self.fence(value) if value.meta.get(FENCE_FIRST) else value
            return self.quantize(source, params, name)

        return self.once(("codes", name), quantize)

    def on_grid(self, value: ir.Value) -> ir.Value:
        """The tensor as the output of a DequantizeLinear, which is how a static op reads it."""
        if value.meta.get(ON_GRID):
            return value
        name = name_of(value)
        return self.once(("restored", name), lambda: self.restore(self.codes(value), name))

    def restore(self, codes: ir.Value, name: str) -> ir.Value:
        """Dequantize the codes of the tensor called `name`."""
        value = self.dequantize(codes, self.scales[name], name)
        value.meta[ON_GRID] = True
        return value

    def round_trip(self, value: ir.Value, name: str) -> ir.Value:
        return self.restore(self.quantize(value, self.scales[name], name), name)

    def fence(self, value: ir.Value) -> ir.Value:
        """A copy that onnxruntime neither removes nor fuses across, as it would an Identity."""
        return self.op("Sum", value)

    def weight_codes(self, codes: Array, weight: ir.Value) -> ir.Value:
        return self.constant(codes, f"{weight.name}_quantized")
