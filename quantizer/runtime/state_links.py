"""Finds the state links of a streaming model: which output feeds which input on the next call."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.linalg import norm

from ..core.errors import ConfigError, suggest
from ..data.padding import Run
from ..data.sequences import is_alike, link_feeds, links_of
from ..graph.basics import Array, Feed, name_of, upstream
from ..ops.op import Family
from ..ops.op_table import op_types_of

# Where the values prove no link, a name may propose one.
_STATE_NAME = re.compile(r"state|cache|hidden|cell|mem|past|prev|(^|[^a-z])[hc][xn]?($|[^a-z])")
_MOVES = ("Cast", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_FIRST_STATE_INPUT = 5  # of LSTM, GRU and RNN alike
_LEAST_COSINE = 0.2  # between a state's input and its output
_MOST_DRIFT = 2.5  # of its size
EVIDENCE_FEEDS = 16


def check_links(graph: ir.Graph, links: Mapping[str, str]) -> None:
    for names, values in ((links, graph.inputs), (links.values(), graph.outputs)):
        known = [name_of(value) for value in values]
        for name in names:
            if name not in known:
                raise ConfigError(
                    f"state_links maps inputs to outputs, and {name!r} is not on that side of the "
                    f"model. {suggest(name, known)}"
                )


def in_sequences(
    feeds: Iterable[Feed], graph: ir.Graph, given: Mapping[str, str] | None, run: Run
) -> Iterator[Feed]:
    """Mark the feeds that continue the one before. A model with one output has no state."""
    has_none = given == {} or len(graph.outputs) < 2
    return map(dict, feeds) if has_none else link_feeds(feeds, run, given)


def settle_links(
    graph: ir.Graph, given: Mapping[str, str] | None, feeds: Sequence[Feed], run: Run
) -> dict[str, str]:
    """Return the user's links once they are checked, or else those that the float model shows."""
    if given is None:
        return links_of(feeds) or _find_links(graph, feeds, run)
    unproven = {name: output for name, output in given.items() if name not in links_of(feeds)}
    feeds = feeds[: 2 * EVIDENCE_FEEDS]
    results = [run(feed) for feed in feeds] if unproven else []
    for name, output in unproven.items():
        if not any(is_alike(made[output], feed.get(name)) for made in results for feed in feeds):
            raise ConfigError(
                f"state_links: the output {output!r} ({_described(results[0][output])}) cannot "
                f"feed the input {name!r} ({_described(feeds[0].get(name))}). A state must keep "
                "its type, and its shape too unless the batches are consecutive calls. "
                "Leave this link out."
            )
    return dict(given)


def _described(value: Any) -> str:
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, np.ndarray) else "no tensor"


def _find_links(graph: ir.Graph, feeds: Sequence[Feed], run: Run) -> dict[str, str]:
    """Infer the links from the graph and the names, where the feeds are no consecutive calls."""
    # A stream also takes in data, and gives out a result.
    if len(feeds[0]) < 2 or len(graph.outputs) < 2:
        return {}
    sources = {name_of(value): _inputs_behind([value]) for value in graph.outputs}
    results = run(feeds[0])
    inputs = {name_of(value): value for value in graph.inputs}
    pairs = [
        (SequenceMatcher(None, name, output).ratio(), name, output)
        for name in inputs
        for output in sources
        if name in sources[output] and is_alike(results[output], feeds[0].get(name))
    ]
    links: dict[str, str] = {}
    doubtful = set()
    # Of equally near names the later output wins, since the model's result usually comes first.
    pairs.sort(key=lambda pair: pair[0])
    for _, name, output in reversed(pairs):
        is_proven = _starts_recurrence(inputs[name])
        is_free = name not in links and output not in links.values()
        if is_free and (is_proven or _STATE_NAME.search(name.lower())):
            links[name] = output
            doubtful |= set() if is_proven else {name}
    if doubtful:
        refuted = _refuted(links, doubtful, feeds, run)
        links = {name: output for name, output in links.items() if name not in refuted}
    # A state's error must show in some result, or nothing would measure it.
    return links if links.keys() < _inputs_behind(_other_outputs(graph, links)) else {}


def results_of(graph: ir.Graph, links: Mapping[str, str]) -> list[str]:
    """Return the outputs, less the states whose error shows in another output."""
    felt = _inputs_behind(_other_outputs(graph, links)) if links else set()
    hidden = {output for name, output in links.items() if name in felt}
    return [name_of(value) for value in graph.outputs if value.name not in hidden]


def _other_outputs(graph: ir.Graph, links: Mapping[str, str]) -> list[ir.Value]:
    return [value for value in graph.outputs if value.name not in links.values()]


def _inputs_behind(values: list[ir.Value]) -> set[str]:
    read = (each for node in upstream(values) for each in node.inputs if each is not None)
    return {name_of(each) for each in read if each.is_graph_input()}


def _refuted(
    links: Mapping[str, str], doubtful: set[str], feeds: Sequence[Feed], run: Run
) -> set[str]:
    """Return the inputs that are only named like a state, and do not behave like one."""
    recorded, state, streamed = [run(feed) for feed in feeds], dict[str, Any](), []
    for feed in feeds:
        made = run(feed | {n: value for n, value in state.items() if is_alike(value, feed.get(n))})
        state = {name: made[output] for name, output in links.items()}
        streamed.append(state)
    refuted = set()
    for name in doubtful:
        calls = [
            (feed[name].ravel(), made[links[name]].ravel(), own[name].ravel())
            for feed, made, own in zip(feeds, recorded, streamed, strict=True)
            if is_alike(made[links[name]], feed.get(name)) and is_alike(own[name], feed[name])
        ]
        if not _behaves_as_state(*(np.concatenate(side) for side in zip(*calls, strict=True))):
            refuted.add(name)
    return refuted


def _behaves_as_state(fed: Array, made: Array, streamed: Array) -> bool:
    """Return whether the values come out much as they went in, and stay bounded in a stream."""
    if fed.dtype.kind != "f":
        return fed.dtype.kind in "iu"  # a counter
    if not np.isfinite(streamed).all():
        return False
    if (fed == fed[:1]).all():
        return True  # always the initial state, which is no data
    fed, made, streamed = ((values - fed.mean()).astype(float) for values in (fed, made, streamed))
    is_similar = fed @ made > _LEAST_COSINE * norm(fed) * norm(made)
    # A short stream from a blank state need not reach the size of the recorded ones.
    return bool(is_similar and norm(streamed) < _MOST_DRIFT * norm(fed))


def _starts_recurrence(value: ir.Value) -> bool:
    pending = [value]
    while pending:
        for node, index in pending.pop().uses():
            if node.op_type in op_types_of(Family.RECURRENT) and index >= _FIRST_STATE_INPUT:
                return True
            if node.op_type in _MOVES and index == 0:
                pending += node.outputs
    return False
