"""Stores once the codes that a lookup and a product read in opposite orders.

The product gets them through a Transpose, which the runtime folds when it loads the model.
"""

from collections import Counter
from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from ..graph.basics import Array, all_nodes, constant_of, content_key, name_of
from ..graph.dead_code import remove_dead_code
from .builder import Builder

_LARGE = 1024  # values
_CORNER = 8


def share_tables(b: Builder) -> None:
    graph = b.model.graph
    looked_up = dict.fromkeys(n.inputs[0] for n in all_nodes(b.model) if n.op_type == "Gather")
    for table in looked_up:
        codes = constant_of(table)
        if table is None or codes is None or codes.dtype != np.int8 or codes.ndim != 2:
            continue
        copy = b.find_constant(codes.T)
        if copy is not None and copy not in looked_up and table.graph is graph:
            b.scope = name_of(table)
            copy.replace_all_uses_with(b.op("Transpose", table, perm=[1, 0]))
            graph.insert_before(graph[0], b.take())


def share_transposes(b: Builder) -> None:
    """The same for any two large matrices, such as a small table's codes or a float table."""
    remove_dead_code(b.model)
    graph, kept = b.model.graph, dict[Hashable, ir.Value]()
    matrices = {
        value: array
        for value in graph.initializers.values()
        if (array := constant_of(value)) is not None
        and array.ndim == 2
        and array.size >= _LARGE
        and not value.is_graph_output()
    }
    alike = Counter(map(_looks, matrices.values()))
    for value, array in matrices.items():
        if alike[_looks(array)] == 1:
            continue
        if (sharer := kept.get(content_key(array.T))) is None:
            kept.setdefault(content_key(array), value)
        else:
            b.scope = name_of(value)
            value.replace_all_uses_with(b.op("Transpose", sharer, perm=[1, 0]))
            graph.insert_before(graph[0], b.take())


def _looks(matrix: Array) -> Hashable:
    """The same for its transpose. It tells most matrices apart without reading all of them."""
    corner = matrix[:_CORNER, :_CORNER]
    return matrix.size, frozenset([corner.tobytes(), corner.T.tobytes()])
