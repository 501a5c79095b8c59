"""Runs the float model and hands over chosen inner tensors."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from .config import QuantizerConfig
from .graphs import Array, Feed, all_values
from .padding import drop_padding, find_masks
from .runtime import open_session, run, session_options


class Observer:
    """Call it with a feed, from any number of threads."""

    def __init__(
        self, model: ir.Model, tensors: Sequence[str], config: QuantizerConfig, masked: bool = True
    ) -> None:
        self._masked = masked
        model = model.clone()
        values = {value.name: value for value in all_values(model)}
        self._fed = [name for name in tensors if values[name].is_graph_input()]
        self._fetched = [name for name in tensors if not values[name].is_graph_input()]
        for name in self._fetched:
            if not values[name].is_graph_output():
                model.graph.outputs.append(values[name])
        # Unoptimized and on one thread, a tensor's bits depend neither on what else is fetched
        # nor on the number of cores.
        self._session = open_session(
            model, session_options(optimize=False, libraries=config.custom_op_libraries)
        )

    def __call__(self, feed: Feed) -> Iterator[tuple[str, Array]]:
        masks = find_masks(feed) if self._masked else []
        fetched = run(self._session, feed, self._fetched) if self._fetched else []
        tensors = [*(feed[name] for name in self._fed), *fetched]
        for name, tensor in zip([*self._fed, *self._fetched], tensors, strict=True):
            yield name, drop_padding(tensor, masks)
