"""Defines all that the quantizer knows about one target, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..core.choices import Form
from ..graph.basics import MICROSOFT
from ..graph.schemas import NEWEST_OPSET
from ..propagation import QuantSpec
from .rates import X86_VNNI, Rates
from .runtimes import Runtime

_FIRST_16_BIT_OPSET = 21


@dataclass(frozen=True, kw_only=True)
class TargetSpec:
    """A target says which types, forms and Q/DQ patterns its kernels run."""

    runtime: Runtime
    activations: QuantSpec  # of the static form; the others quantize as their kernel does
    weights: QuantSpec
    rates: Rates = X86_VNNI
    domains: frozenset[str] = frozenset({""})  # of the ops that a file may hold
    forms: frozenset[Form] | None = None  # None allows all
    folds_storage: bool = True  # it dequantizes stored weights once, so they are as fast as float

    # Where Q/DQ go.
    # Ops that join the kernel of the layer before them, unless a QuantizeLinear comes between.
    # With any, every layer can write floats.
    fused_ops: frozenset[str] = frozenset()
    products_as_qdq: bool = False  # a MatMul between DequantizeLinears replaces MatMulInteger
    int32_bias: bool = True  # behind a DequantizeLinear; otherwise a bias stays float
    clips_integers: bool = False  # so a Relu or Clip needs no Q/DQ of its own
    # By op type, the range that a kernel imposes in place of the op table's.
    output_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict, hash=False)

    # Its kernels may add two products in 16 bits, as x86 does without VNNI.
    pair_safe: bool = False
    pairs_by_position: bool = False  # a Conv's pairs restart at each kernel position, as oneDNN's

    def __post_init__(self) -> None:
        if self.activations.axis is not None or not self.weights.symmetric:
            raise ValueError("activations take one scale, and weights must be symmetric")
        if self.pair_safe and self.weights.dtype != "int8":
            raise ValueError("only int8 weights can be pair-safe")
        if self._has_16_bits and (self.clips_integers or not self.products_as_qdq):
            raise ValueError("16 bits need products_as_qdq, and cannot have clips_integers")

    @property
    def _has_16_bits(self) -> bool:
        return max(self.activations.bits, self.weights.bits) > 8

    def qdq_domain(self, opset: int) -> str:
        """Return the domain whose QuantizeLinear takes this target's types, in that opset."""
        is_early = self._has_16_bits and opset < _FIRST_16_BIT_OPSET
        return MICROSOFT if is_early or opset > NEWEST_OPSET else ""
