"""The function that writes each form. It returns what replaces the outputs of the op."""

from collections.abc import Callable

import onnx_ir as ir

from ..choices import Form
from ..ops import Op
from ..plan import OpPlan
from .builder import Builder
from .dynamic import dynamic_layer, dynamic_row_layer
from .lstm import dynamic_lstm
from .static import static_layer
from .storage import storage

Writer = Callable[[Builder, Op, OpPlan], list[ir.Value]]

_FORMS: dict[Form, Writer] = {
    Form.STATIC: static_layer,
    Form.DYNAMIC: dynamic_layer,
    Form.DYNAMIC_ROW: dynamic_row_layer,
    Form.STORAGE: storage,
}
_RECURRENT_FORMS: dict[str, Writer] = {"LSTM": dynamic_lstm}


def write_layer(b: Builder, op: Op, plan: OpPlan) -> list[ir.Value]:
    special = _RECURRENT_FORMS.get(op.op_type) if plan.form.is_integer else None
    return (special or _FORMS[plan.form])(b, op, plan)
