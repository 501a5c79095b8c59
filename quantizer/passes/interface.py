"""What a model declares of its inputs and outputs is set aside, and put back in the result.

An input's default value is no constant, and an output's declared shape may be stale.
"""

from collections.abc import Collection

import onnx_ir as ir

from ..core.graphs import DEFAULT, all_values, constant_of, default_of, is_constant, is_op, name_of
from ..core.shapes import infer_shapes
from .step import Pass, Step

_FIRST_IR_WITH_DEFAULTS = 4  # before it, every weight had to be listed as an input
_LAYERS = ("Conv", "ConvTranspose", "Einsum", "Gather", "Gemm", "GRU", "LSTM", "MatMul", "RNN")
_GRID_OPS = ("Clip", "DequantizeLinear", "QuantizeLinear")
_FEW_VALUES = 16
_DECLARED = "declared_shapes"


def defaults_step(model: ir.Model, fed: Collection[str]) -> Step:
    """Some exporters list all weights as inputs. Of those, only settings and fed ones stay so."""
    weights = [value for value in all_values(model) if _is_weight(value)]
    lists_weights = bool(weights) and all(value.is_graph_input() for value in weights)
    inputs = [
        name_of(value)
        for value in model.graph.inputs
        if is_constant(value) and model.ir_version >= _FIRST_IR_WITH_DEFAULTS
        if value.name in fed or not lists_weights or _is_setting(value)
    ]
    return Step(DETACH_DEFAULTS.name, DETACH_DEFAULTS.version, {"inputs": inputs})


def _is_setting(value: ir.Value) -> bool:
    """A lone real number in the arithmetic, such as a temperature or a threshold."""
    is_number = value.shape == () and value.dtype is not None and value.dtype.is_floating_point()
    return is_number and not any(is_op(node, *_GRID_OPS) for node in value.consumers())


def _is_weight(value: ir.Value) -> bool:
    """Not a shape or a lone number, which even an exporter that lists all weights may leave out."""
    maker = value.producer()
    is_node = maker is not None and is_op(maker, "Constant")
    tensor = maker.attributes.get_tensor("value") if maker and is_node else value.const_value
    if tensor is None or tensor.dtype == ir.DataType.INT64:
        return False
    if len(tensor.shape) > 1 and any(is_op(node, *_LAYERS) for node in value.consumers()):
        return True
    return not is_node and tensor.size > _FEW_VALUES


def _detach_defaults(model: ir.Model, step: Step) -> None:
    for name in step.args["inputs"]:
        value = model.graph.initializers.pop(name)
        value.meta[DEFAULT], value.const_value = constant_of(value), None


def _infer_output_shapes(model: ir.Model, step: Step) -> None:
    outputs = list(model.graph.outputs)
    types = [value.type for value in outputs]
    model.graph.meta[_DECLARED] = {name_of(value): value.shape for value in outputs}
    model.graph.outputs.clear()
    infer_shapes(model)
    model.graph.outputs.extend(outputs)
    for value, kind in zip(outputs, types, strict=True):
        value.type = kind


def restore_interface(model: ir.Model) -> None:
    for value in model.graph.inputs:
        if (default := default_of(value)) is not None:
            value.const_value = ir.tensor(default, name=value.name)
            model.graph.register_initializer(value)
    declared = model.graph.meta.get(_DECLARED, {})
    free = {dim for value in model.graph.inputs for dim in value.shape or () if _is_named(dim)}
    for value in model.graph.outputs:
        if value.name in declared:
            value.shape = _corrected(declared[value.name], value.shape, free)


def _is_named(dim: object) -> bool:
    return isinstance(dim, ir.SymbolicDim) and dim.value is not None


def _corrected(
    declared: ir.Shape | None, inferred: ir.Shape | None, free: Collection[object]
) -> ir.Shape | None:
    """As declared, but for the sizes that inference shows to be wrong."""
    if declared is None or inferred is None:
        return declared
    if len(declared) != len(inferred):
        return inferred
    stale = [
        isinstance(old, int) and old > 0 and old != new and (isinstance(new, int) or new in free)
        for old, new in zip(declared, inferred, strict=True)
    ]
    dims = [inferred[i] if wrong else declared[i] for i, wrong in enumerate(stale)]
    return ir.Shape(dims) if any(stale) else declared


DETACH_DEFAULTS = Pass("detach_defaults", 1, "always", _detach_defaults)
INFER_OUTPUT_SHAPES = Pass("infer_output_shapes", 1, "always", _infer_output_shapes)
