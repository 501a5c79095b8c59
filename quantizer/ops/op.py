"""A node of the prepared model, with the forms that it can take."""

from collections.abc import Container
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from ..core.choices import Form
from ..core.graphs import Array, constant_of
from ..core.node_view import NodeView
from ..propagation import QuantParams
from .op_table import OpSpec, Role

INTEGER_FORMS = tuple(form for form in Form if form.is_integer)


@dataclass
class Op:
    """A node with the facts that planning needs. `limit` says why it has no faster form."""

    view: NodeView
    spec: OpSpec | None
    forms: tuple[Form, ...] = (Form.FLOAT,)
    limit: str = ""
    role: Role | None = None
    data: list[ir.Value] = field(default_factory=list)
    outputs: list[ir.Value] = field(default_factory=list)
    # Nodes that an integer form replaces too: a MatMul's bias Add, or the DQ nodes after a Q.
    absorbed: list[ir.Node] = field(default_factory=list)
    grid: QuantParams | None = None  # of a Q/DQ pair that the model came with
    dropped: dict[Form, str] = field(default_factory=dict)  # why it lost each of these forms
    # Layers only:
    weights: dict[str, ir.Value] = field(default_factory=dict)
    axis: int = 0
    bias: ir.Value | None = None
    # Ops that codes pass through only:
    factor: float = 1.0
    bounds: tuple[float, float] = (-np.inf, np.inf)

    @property
    def name(self) -> str:
        return self.view.name

    @property
    def op_type(self) -> str:
        return self.view.op_type

    @property
    def node(self) -> ir.Node:
        return self.view.node

    def weight(self, connection: str | None = None) -> Array:
        """The weight at that connection, or else the first."""
        array = constant_of(self.weights[connection or next(iter(self.weights))])
        assert array is not None
        return array

    @property
    def is_depthwise(self) -> bool:
        if self.op_type != "Conv":
            return False
        groups = self.view.attribute("group")
        return bool(groups > 1 and self.weight().shape[:2] == (groups, 1))

    def can_saturate(self, form: Form) -> bool:
        """Whether the kernel of this form needs pair-safe weights."""
        return form.is_integer and form is not Form.BLOCKWISE and not self.is_depthwise


def drop_forms(op: Op, forms: Container[Form], limit: str) -> None:
    kept = tuple(form for form in op.forms if form not in forms)
    if kept[0] is not op.forms[0]:
        op.limit = limit
    op.dropped |= {form: limit for form in op.forms if form in forms}
    op.forms = kept
