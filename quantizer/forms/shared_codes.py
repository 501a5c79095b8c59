"""Stores once the codes that a lookup and a product read in opposite orders.

The product gets them through a Transpose, which the runtime folds when it loads the model.
"""

import numpy as np

from ..core.graphs import all_nodes, constant_of, name_of
from .builder import Builder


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
