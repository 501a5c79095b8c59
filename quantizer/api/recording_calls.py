"""`record`, and the feeds that a recording gives for one model."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from ..config import QuantizerConfig
from ..core.errors import ConfigError, ModelError, QuantizerWarning
from ..core.graphs import Array, name_of
from ..core.loading import fingerprint, load_model
from ..core.paths import user_path
from ..data.feeds import fit_feed
from ..data.recorder import Recorder
from ..data.recording import Recording, Replay, Track, is_recording_file
from ..planning import opener_for
from ..runtime.drivers import lazy_runner
from ..runtime.interception import intercepting
from ..runtime.sessions import OWN_LOG_ID, Session, core_count


@contextmanager
def record(*, memory_mb: int = 512) -> Iterator[Recording]:
    """Record the calls that any onnxruntime session gets inside the block, from any thread.

    The recording holds at most `memory_mb`. Past that, it keeps evenly spaced, whole sequences.
    """
    if not isinstance(memory_mb, int) or isinstance(memory_mb, bool) or memory_mb < 1:
        raise ConfigError(f"memory_mb must be a whole number of 1 or more, not {memory_mb!r}.")
    listener = _Listener(Recorder(memory_mb << 20))
    with intercepting(listener):
        yield listener.recorder.recording
    # Only now: a warning that is turned into an error must not break the application's call.
    for cause, count in listener.misses.items():
        message = f"The recording lacks {count} call{'s' * (count > 1)}: {cause}."
        warnings.warn(message, QuantizerWarning, stacklevel=3)


class _Listener:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.misses = recorder, Counter[str]()
        self._models = WeakKeyDictionary[Session, Track | None]()
        self._lock = Lock()

    def heard(self, session: Session, feed: Mapping[str, Any], results: Mapping[str, Any]) -> None:
        try:
            with self._lock:
                if session not in self._models:
                    self._models[session] = _identify(session)
                if model := self._models[session]:
                    outputs = {name: _plain(value) for name, value in results.items()}
                    self.recorder.add(model, _arrays(session, feed), outputs)
        except Exception as error:  # whatever happens here, the application goes on
            self.missed(f"their values cannot be stored ({error!s:.200})")

    def missed(self, cause: str) -> None:
        with self._lock:
            self.misses[cause] += 1


def _identify(session: Session) -> Track | None:
    """None for a session of our own."""
    if session.get_session_options().logid == OWN_LOG_ID:
        return None
    path, content = getattr(session, "_model_path", None), getattr(session, "_model_bytes", None)
    inputs, outputs = (
        [v.name for v in side] for side in (session.get_inputs(), session.get_outputs())
    )
    try:
        mark = fingerprint(load_model(path or content or b""))
    except ModelError:  # as for a file that is gone, or in onnxruntime's own format
        mark = None
    name = os.fsdecode(path) if path else f"a model from bytes, with the inputs {inputs[:3]}"
    return Track(name, mark, inputs, outputs)


def _plain(value: Any) -> Any:
    return value.numpy() if isinstance(value, ort.OrtValue) and value.is_tensor() else value


def _arrays(session: Session, feed: Mapping[str, Any]) -> dict[str, Any]:
    kinds = {value.name: value.type for value in session.get_inputs()}
    return {
        name: list(map(_array, value))
        if "seq(" in kinds.get(name, "")
        else _array(value, kinds.get(name, ""))
        for name, value in feed.items()
        if value is not None
    }


def _array(value: Any, kind: str = "") -> Array:
    """onnxruntime also takes nested lists, which it converts to the input's type."""
    if isinstance(value, list) and kind.startswith("tensor(") and kind != "tensor(string)":
        return np.array(value, ir.DataType[kind[len("tensor(") : -1].upper()].numpy())
    array = np.asarray(_plain(value))
    if array.dtype == object and not all(isinstance(item, str) for item in array.flat):
        raise TypeError(f"a {type(value).__name__} is no tensor")
    return array.astype(np.str_) if array.dtype == object else array


def calls_for(
    data: Any, models: Sequence[ir.Model], config: QuantizerConfig, marks: Sequence[str] = ()
) -> Any:
    """If `data` is a recording or its file, its feeds for the first model; else `data` itself.

    Calls of the other models do too. `marks` are their fingerprints, if those are known.
    """
    if isinstance(data, str | os.PathLike) and is_recording_file(user_path(data)):
        data = Recording.load(data)
    if not isinstance(data, Recording):
        return data
    graph = models[0].graph
    names = ([name_of(value) for value in side] for side in (graph.inputs, graph.outputs))
    track = data.track_of(marks or list(map(fingerprint, models)), *names)
    return Replay(track, data.arrays, lambda: _runner(models[0], config))


def _runner(model: ir.Model, config: QuantizerConfig) -> Any:
    run = lazy_runner(model, opener_for(config), core_count())
    return lambda feed: run(fit_feed(feed, model.graph.inputs))
