"""The plan: what each op becomes and why. With the float model it fixes the file."""

from dataclasses import dataclass, field

from .choices import Form, Target
from .op_table import OpSpec
from .propagation import QuantParams


@dataclass(frozen=True, eq=False)
class OpPlan:
    """The decision on one op. `ids` are the positions of the user's nodes that it stands for."""

    name: str
    op_type: str
    ids: tuple[int, ...]
    form: Form
    reason: str
    weights: dict[str, QuantParams] = field(default_factory=dict, repr=False)
    writes_codes: bool = field(default=False, repr=False)


@dataclass(frozen=True, eq=False)
class Plan:
    """`ops` is in running order. `scales` holds the grid of each tensor, by name."""

    ops: tuple[OpPlan, ...]
    scales: dict[str, QuantParams] = field(repr=False)
    target: Target = Target.CPU
    custom_ops: tuple[OpSpec, ...] = ()
