"""Brings any float model into one plain form that computes the same function. Needs no data."""

import onnx_ir as ir

from ...graph.dead_code import remove_dead_code
from ...graph.shapes import infer_shapes
from ..step import Pass
from .affine import fold_affine
from .changed_ops import respell_changed_ops
from .constant_folding import fold_constants
from .constants import lift_constants
from .float16 import NARROW_FLOATS, widen
from .functions import inline_functions
from .gemm import simplify_gemms
from .identities import remove_identities
from .names import make_names_unique
from .opsets import clean_imports, settle_versions


def prepare(model: ir.Model, keep_opset: bool = False) -> ir.Model:
    """Normalize the model, widen its 16-bit floats and fold its constants, all in place."""
    normalize(model, keep_opset)
    for dtype in NARROW_FLOATS:
        widen(model, dtype)
    fold(model)
    return model


PREPARE = Pass("prepare", "always", lambda model, step: prepare(model, **step.args))


def normalize(model: ir.Model, keep_opset: bool = False) -> None:
    """Flatten the model, and give it a usable opset."""
    flatten(model)
    settle_versions(model, keep_opset or not respell_changed_ops(model))


def flatten(model: ir.Model) -> None:
    """Inline the functions, sort the nodes, make names unique, and lift the constants."""
    make_names_unique(model)
    inline_functions(model)
    model.graph.sort()
    lift_constants(model)
    remove_dead_code(model)
    clean_imports(model)
    infer_shapes(model)


def fold(model: ir.Model) -> None:
    """Compute now what does not depend on the inputs. May be called again after a rewrite."""
    make_names_unique(model)
    lift_constants(model)
    remove_identities(model)
    fold_constants(model)
    remove_identities(model)  # a Dropout's mode may be a constant only now
    remove_dead_code(model)
    simplify_gemms(model)
    fold_affine(model)
    remove_dead_code(model)
    infer_shapes(model)
