"""Lists the ops of the user's model, with the IDs by which a config names them."""

from dataclasses import dataclass

from ..config import QuantizerConfig
from ..graph.op_ids import positions
from ..io.loading import ModelSource
from ..passes.source import load_source, run_passes
from ..planning import read_graph


@dataclass(frozen=True)
class OpInfo:
    """Describes one node of the user's graph. Its `id` and its `name` both work as an op ID."""

    id: int
    name: str
    op_type: str
    quantizable: bool


def list_ops(model: ModelSource) -> list[OpInfo]:
    """Return every node: those of the main graph first, then those of each subgraph."""
    config = QuantizerConfig()
    source = run_passes(load_source(model), config, feeds=())
    graph = read_graph(source, config)
    able = {p for op in graph.ops.values() if op.role for p in positions(op.node)}
    return [OpInfo(op.position, op.name, op.op_type, op.position in able) for op in source.ops]
