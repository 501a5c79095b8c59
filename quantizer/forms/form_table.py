"""The function that writes each form. It returns what replaces the outputs of the op."""

from collections.abc import Callable

import onnx_ir as ir

from ..core.choices import Form
from ..ops.op import Op
from ..plan import OpPlan
from .blockwise import blockwise_layer
from .builder import Builder
from .gru import integer_gru
from .lstm import dynamic_lstm
from .products import dynamic_layer, dynamic_row_layer, own_grid_layer
from .static import static_layer
from .storage import storage

Writer = Callable[[Builder, Op, OpPlan], list[ir.Value]]

_FORMS: dict[Form, Writer] = {
    Form.STATIC: static_layer,
    Form.DYNAMIC: dynamic_layer,
    Form.DYNAMIC_ROW: dynamic_row_layer,
    Form.BLOCKWISE: blockwise_layer,
    Form.STORAGE: storage,
}
_RECURRENT_FORMS: dict[str, Writer] = {"LSTM": dynamic_lstm, "GRU": integer_gru}


def write_layer(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    if plan.form.is_integer and op.op_type in _RECURRENT_FORMS:
        return _RECURRENT_FORMS[op.op_type](b, op, plan)
    if plan.form is Form.STATIC and plan.input is not None:
        return own_grid_layer(b, op, plan)
    return _FORMS[plan.form](b, op, plan)
