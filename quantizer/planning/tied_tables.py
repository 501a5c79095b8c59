"""A language model often scores its tokens with the table that it looks them up in.

If the lookup takes the product's scales, both have the same integers, which the file stores once.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..core.choices import Form
from ..ops.op import Family, Op
from ..plan import SMOOTHING, OpPlan, quantized_key


def find_tied_tables(ops: Mapping[str, Op]) -> dict[str, str]:
    """Return each such Gather's product, by name. Folding hid the tie, so the values must tell."""
    layers = [op for op in ops.values() if op.weights and op.weight().ndim == 2]
    tables = [op for op in layers if op.family is Family.LOOKUP]
    products = [op for op in layers if op.family is Family.PRODUCT]
    return {t.name: p.name for t in tables for p in products if _have_same_rows(t, p)}


def _have_same_rows(*ops: Op) -> bool:
    a, b = (op.weight().T if op.axis else op.weight() for op in ops)
    return np.array_equal(a[-1], b[-1]) and np.array_equal(a, b)  # one row tells most apart


def share_scales(op: Op, table: OpPlan, product: OpPlan) -> OpPlan:
    """Return the plan of the Gather `op`, with the product's weight if each row has a scale."""
    readers = {node.name for value in op.weights.values() for node in value.consumers()}
    if product.form is Form.FLOAT and product.name in readers:
        reason = f"{product.name!r} keeps the same table in float"
        return replace(table, form=Form.FLOAT, reason=reason, weights={}, arrays={})
    params = next(iter(product.weights.values()), None)
    if not table.weights or params is None or params.axis is None or params.dtype != "int8":
        return table
    arrays = {key: array for key, array in product.arrays.items() if key == SMOOTHING}
    axis = params.axis
    if product.form is Form.BLOCKWISE:  # whose kernel reads unsigned weights
        params = params.with_sign(False)
    if (values := product.arrays.get(quantized_key("B"))) is not None:
        shifted = (values.astype(np.int16) + params.zero_point).astype(params.dtype)
        arrays[quantized_key("data")] = np.moveaxis(shifted, axis, op.axis)
    return replace(table, weights={"data": replace(params, axis=op.axis)}, arrays=arrays)
