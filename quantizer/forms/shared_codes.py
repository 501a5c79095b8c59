"""Stores once the codes that a lookup and a product read in opposite orders.

The product gets them through a Transpose, which the runtime folds when it loads the model.
"""

from collections import defaultdict

import numpy as np
import onnx_ir as ir

from ..core.dead_code import remove_dead_code
from ..core.graphs import Array, all_nodes, constant_of, name_of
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
    graph, matrices = b.model.graph, defaultdict[tuple[object, ...], list[ir.Value]](list)
    for value in list(graph.initializers.values()):
        array = constant_of(value)
        if array is None or array.ndim != 2 or array.size < _LARGE or value.is_graph_output():
            continue
        turned = matrices[_looks(array.T)]
        twin = next((v for v in turned if _are_transposes(array, constant_of(v))), None)
        if twin is None:
            matrices[_looks(array)].append(value)
        else:
            b.scope = name_of(value)
            value.replace_all_uses_with(b.op("Transpose", twin, perm=[1, 0]))
            graph.insert_before(graph[0], b.take())


def _looks(matrix: Array) -> tuple[object, ...]:
    """Tells most matrices apart, so that a model's are not all compared with each other."""
    return matrix.dtype, matrix.shape, *matrix[:_CORNER, :_CORNER].ravel().tolist()


def _are_transposes(one: Array, other: Array | None) -> bool:
    return other is not None and np.array_equal(one, other.T)
