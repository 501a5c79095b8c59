"""Writes a plan as a graph in the way of the two released writers, which old plans name."""

import onnx_ir as ir

from ..forms.builder import Builder
from ..forms.smoothing import NORMS, SMOOTHS, fold_smoothing_into_norms
from ..forms.tidy import merge_reshapes, share_tables, share_transposes, tidy
from ..forms.writer import emit
from ..graph.basics import Array, is_op
from ..plan import Plan


class _Writer2(Builder):
    def last_axis(self, rank: int) -> int:
        return -1

    def unfolded(self, constant: ir.Value) -> ir.Value:
        return constant

    def if_any(self, zero_point: ir.Value) -> ir.Value:
        return zero_point


class _Writer1(_Writer2):
    short_names = False

    def weight(self, values: Array, hint: str) -> ir.Value:
        return self.constant(values, f"{hint}_quantized")


def _fold_into_norm_ops(b: Builder) -> None:
    """Fold SmoothQuant's factors as writer 1 did: into no norm that is spelled out."""
    for node in b.model.graph:
        for reader in node.successors() if not is_op(node, *NORMS) else ():
            reader.outputs[0].meta.pop(SMOOTHS, None)
    fold_smoothing_into_norms(b)


def emit_as_released(prepared: ir.Model, plan: Plan, writer: int) -> ir.Model:
    """Return the INT8 graph that version `writer`, 1 or 2, made of the optimized float graph."""
    if writer == 1:
        edits = [_fold_into_norm_ops, merge_reshapes, share_tables, tidy]
        return emit(prepared, plan, _Writer1, edits)
    edits = [fold_smoothing_into_norms, merge_reshapes, share_tables, share_transposes, tidy]
    return emit(prepared, plan, _Writer2, edits)
