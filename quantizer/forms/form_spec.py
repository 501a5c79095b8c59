"""Defines a row of the form table: all that is known about one form, on one kind of op."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..core.choices import Form
from ..graph.basics import Array
from ..ops.op import Op
from ..plan import SHORT_BLOCK, OpPlan
from ..propagation import QuantParams, QuantSpec
from ..targets.rates import Kernel
from .builder import Builder


@dataclass(frozen=True)
class Cost:
    """A cost counts the work of a form, from which the search estimates its time."""

    kernel: Kernel = "float_product"  # the rate of its multiplications
    nodes: float = 1  # that each call runs
    input_passes: float = 0
    output_passes: float = 0
    step_nodes: float = 0  # that each step of a recurrence runs, in place of the three above


@dataclass(frozen=True)
class Inputs:
    """These are samples of what a weight multiplies, after SmoothQuant.

    `rows` is [row, channel]. `real` is [(lowest, highest), channel] without the padded positions,
    and `padded` is the same with them, for some of the feeds. `margin` widens a fixed range.
    """

    rows: Array
    real: Array
    padded: Array
    margin: float
    spec: QuantSpec  # the target's, for a fixed range
    floor: float  # what no value can be below, whatever the call
    block: int = SHORT_BLOCK


@dataclass(frozen=True)
class FormSpec:
    """A form spec `takes` some ops, and `write` returns the values that replace their outputs."""

    form: Form
    meaning: str  # for the report
    colour: str
    takes: Callable[[Op], bool]
    write: Callable[[Builder, Op, OpPlan], list[ir.Value]]
    cost: Cost = Cost()
    # The scales with which it rounds the rows, and the parameters that the plan holds for that.
    input_scales: Callable[[Inputs], Array] = lambda inputs: np.zeros(())
    input_params: Callable[[Inputs], QuantParams | None] = lambda inputs: None
    domain: str = ""  # of the kernel that it cannot do without
    writes_qdq: bool = False
    calibrated: bool = False  # it reads ranges that were observed at warm-up
    pair_safe: bool = False  # its kernel can saturate without VNNI
    batch_dependent: bool = False  # one scale spans all the samples of a batch
    # Whether it can do without that for an op. It then does, unless the op's plan says otherwise.
    keeps_samples_apart: Callable[[Op], bool] = lambda op: False
    shares_table: Callable[[Op], bool] = lambda op: True  # whether a lookup can read its weight
    needs_tuning: str = ""  # why the rules alone do not choose it
