"""A language model often scores its tokens with the table that it looks them up in.

If the lookup takes the product's grid, both have the same codes, which the file stores once.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..core.choices import Form
from ..graph.basics import Array, content_key
from ..ops.op import Family, Op
from ..plan import SMOOTHING, OpPlan, codes_key


def find_tied_tables(ops: Mapping[str, Op]) -> dict[str, str]:
    """For each such Gather, the name of the product. Folding hid the tie, so values must tell."""
    layers = [op for op in ops.values() if op.weights and op.weight().ndim == 2]
    tables = [op for op in layers if op.family is Family.LOOKUP]
    shapes = {_rows(op).shape for op in tables}
    products = {
        content_key(_rows(op)): op.name
        for op in layers
        if op.family is Family.PRODUCT and _rows(op).shape in shapes
    }
    pairs = ((op.name, products.get(content_key(_rows(op)))) for op in tables if products)
    return {table: product for table, product in pairs if product is not None}


def _rows(op: Op) -> Array:
    return np.moveaxis(op.weight(), op.axis, 0)


def share_grid(op: Op, table: OpPlan, product: OpPlan) -> OpPlan:
    """The plan of the Gather `op`, with the product's codes if those have a step for each row."""
    readers = {node.name for value in op.weights.values() for node in value.consumers()}
    if product.form is Form.FLOAT and product.name in readers:
        reason = f"{product.name!r} keeps the same table in float"
        return replace(table, form=Form.FLOAT, reason=reason, weights={}, arrays={})
    params = next(iter(product.weights.values()), None)
    if params is None or params.axis is None or params.dtype != "int8":
        return table
    if not table.weights:
        return table
    arrays = {key: array for key, array in product.arrays.items() if key == SMOOTHING}
    axis = params.axis
    if product.form is Form.BLOCKWISE:  # whose kernel reads unsigned codes
        params = replace(params, dtype="uint8", zero_point=128)
    if (codes := product.arrays.get(codes_key("B"))) is not None:
        shifted = (codes.astype(np.int16) + params.zero_point).astype(params.dtype)
        arrays[codes_key("data")] = np.moveaxis(shifted, axis, op.axis)
    return replace(table, weights={"data": replace(params, axis=op.axis)}, arrays=arrays)
