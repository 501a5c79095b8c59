"""Writes a plan as a graph in the way of the two released writers, which old plans name."""

from typing import Any

import numpy as np
import onnx_ir as ir

from ..forms.builder import Builder
from ..forms.reshapes import merge_reshapes
from ..forms.shared_codes import share_tables, share_transposes
from ..forms.smoothed_input import NORMS, SMOOTHS, fold_smoothing_into_norms
from ..forms.tidy import tidy
from ..forms.writer import write_ops
from ..graph.basics import is_op
from ..passes.interface import restore_interface
from ..plan import Plan


class _Writer2(Builder):
    def last_axis(self, rank: int) -> int:
        return -1

    def unfolded(self, constant: ir.Value) -> ir.Value:
        return constant


class _Writer1(_Writer2):
    short_names = False

    def constant(self, array: Any, hint: str, dtype: Any = None) -> ir.Value:
        return self.exact_constant(np.asarray(array, dtype), hint)


def emit_as_released(prepared: ir.Model, plan: Plan, writer: int) -> ir.Model:
    """Return the INT8 graph that version `writer`, 1 or 2, made of the optimized float graph."""
    b = write_ops(prepared, plan, _Writer1 if writer == 1 else _Writer2)
    if writer == 1:  # it folded SmoothQuant's factors into no norm that is spelled out
        for node in b.model.graph:
            for reader in node.successors() if not is_op(node, *NORMS) else ():
                reader.outputs[0].meta.pop(SMOOTHS, None)
    fold_smoothing_into_norms(b)
    merge_reshapes(b)
    share_tables(b)
    if writer == 2:
        share_transposes(b)
    tidy(b)
    restore_interface(b.model)
    return b.model
