"""Lists what the quantizer knows about each op type. A new op is a new row."""

from collections.abc import Iterable

from .layers import CONV, CONV_TRANSPOSE, GATHER, GEMM, GRU, LSTM, MAT_MUL, RNN
from .op import Family, LayerSpec
from .op_spec import OpSpec, Role

# The ops with weights. Each brings its row, and what else is known about it.
LAYERS = [CONV, CONV_TRANSPOSE, MAT_MUL, GEMM, LSTM, GRU, RNN, GATHER]

_IMMUTABLE = (
    *("DepthToSpace", "Expand", "Flatten", "MaxPool", "ReduceMax", "Reshape", "Resize"),
    *("Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)

# The runtime has no integer kernel of this name, and so never quantizes one by itself.
HARD_SIGMOID = OpSpec("HardSigmoid", Role.RESCALING, kernel="QLinearAdd", output_range=(0, 1))

# The ops without weights.
OP_TABLE = (
    *(OpSpec(op_type, Role.IMMUTABLE, kernel=op_type) for op_type in _IMMUTABLE),
    OpSpec("Identity", Role.IMMUTABLE),
    OpSpec("Relu", Role.CLAMP),
    OpSpec("Clip", Role.CLAMP),
    OpSpec("Add", Role.RESCALING, ("A", "B"), kernel="QLinearAdd"),
    OpSpec("Mul", Role.RESCALING, ("A", "B"), kernel="QLinearMul"),
    OpSpec("Concat", Role.RESCALING, kernel="QLinearConcat"),
    OpSpec("Where", Role.RESCALING, ("X", "Y"), kernel="QLinearWhere"),
    OpSpec("AveragePool", Role.RESCALING, kernel="QLinearAveragePool"),
    OpSpec("GlobalAveragePool", Role.RESCALING, kernel="QLinearGlobalAveragePool"),
    OpSpec("Sigmoid", Role.RESCALING, kernel="QLinearSigmoid"),
    HARD_SIGMOID,
    OpSpec("LeakyRelu", Role.RESCALING, kernel="QLinearLeakyRelu"),
    OpSpec("Softmax", Role.RESCALING, kernel="QLinearSoftmax", output_range=(0, 1)),
)

OpTable = dict[tuple[str, str], OpSpec]


def op_table(custom: Iterable[OpSpec] = ()) -> OpTable:
    """Return the rows by (domain, op type); a user's row replaces a built-in one."""
    specs = (*(layer.row for layer in LAYERS), *OP_TABLE, *custom)
    return {(spec.domain, spec.op_type): spec for spec in specs}


def layer_of(spec: OpSpec) -> LayerSpec | None:
    return next((layer for layer in LAYERS if layer.row == spec), None)


def op_types_of(family: Family) -> list[str]:
    return [layer.row.op_type for layer in LAYERS if layer.family is family]
