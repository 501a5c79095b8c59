"""All that the quantizer knows about one target, as data."""

from dataclasses import dataclass

from ..core.choices import Form
from ..propagation import QuantSpec
from .runtimes import Runtime


@dataclass(frozen=True, kw_only=True)
class TargetSpec:
    """A target says which types, forms and Q/DQ patterns its kernels run."""

    runtime: Runtime
    activations: QuantSpec  # of the static form; the others quantize as their kernel does
    weights: QuantSpec
    domains: frozenset[str] = frozenset({""})  # of the ops that a file may hold
    forms: frozenset[Form] | None = None  # None allows all
    folds_storage: bool = True  # it dequantizes stored weights once, so they are as fast as float

    # Where Q/DQ go.
    # Ops that join the kernel of the layer before them, unless a QuantizeLinear comes between.
    # With any, every layer can write floats.
    fused_ops: frozenset[str] = frozenset()
    products_as_qdq: bool = False  # a MatMul between DequantizeLinears replaces MatMulInteger

    # Its kernels may add two products in 16 bits, as x86 does without VNNI.
    pair_safe: bool = False
    pairs_by_position: bool = False  # a Conv's pairs restart at each kernel position, as oneDNN's
