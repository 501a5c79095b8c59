"""Finds the state links of a streaming model: which output feeds which input on the next call."""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

import onnx_ir as ir

from ..core.errors import ConfigError, suggest
from ..core.graphs import Feed, name_of
from ..ops.op import Family
from ..ops.op_table import op_types_of
from .drivers import can_feed

_STATE_NAME = re.compile(r"state|cache|hidden|cell|mem|past|prev|(^|[^a-z])[hc][xn]?($|[^a-z])")
_ABOUT_A_SEQUENCE = re.compile(r"mask|position")
_MOVES = ("Cast", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_FIRST_STATE_INPUT = 5  # of LSTM, GRU and RNN alike


def check_links(graph: ir.Graph, links: Mapping[str, str]) -> None:
    for names, values in ((links, graph.inputs), (links.values(), graph.outputs)):
        known = [name_of(value) for value in values]
        for name in names:
            if name not in known:
                raise ConfigError(
                    f"state_links maps inputs to outputs, and {name!r} is not on that side of the "
                    f"model. {suggest(name, known)}"
                )


def find_links(graph: ir.Graph, feed: Feed, outputs: Sequence[Any]) -> dict[str, str]:
    """Pair each input that looks like a state with the like-shaped output of the nearest name."""
    pairs = [
        (
            SequenceMatcher(None, name_of(state), name_of(output)).ratio(),
            name_of(state),
            name_of(output),
        )
        for state in graph.inputs
        if _STATE_NAME.search(name_of(state).lower()) or _starts_recurrence(state)
        for output, result in zip(graph.outputs, outputs, strict=True)
        if can_feed(result, feed.get(name_of(state)))
    ]
    links: dict[str, str] = {}
    # Of equally near names the later output wins, since the model's result usually comes first.
    pairs.sort(key=lambda pair: pair[0])
    for _, state_name, output_name in reversed(pairs):
        if state_name not in links and output_name not in links.values():
            links[state_name] = output_name
    # A stream also gives something out, and takes in more than what describes a sequence.
    others = [name_of(value).lower() for value in graph.inputs if value.name not in links]
    takes_data = any(not _ABOUT_A_SEQUENCE.search(name) for name in others)
    return links if takes_data and len(links) < len(graph.outputs) else {}


def _starts_recurrence(value: ir.Value) -> bool:
    pending = [value]
    while pending:
        for node, index in pending.pop().uses():
            if node.op_type in op_types_of(Family.RECURRENT) and index >= _FIRST_STATE_INPUT:
                return True
            if node.op_type in _MOVES and index == 0:
                pending += node.outputs
    return False
