"""`record`, and the feeds that a recording gives for one model."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir

from ..config import QuantizerConfig
from ..core.errors import ConfigError, QuantizerWarning
from ..data.recording import Recording, Replay, is_recording_file
from ..graph.basics import name_of
from ..io.loading import fingerprint
from ..io.paths import user_path
from ..runtime.interception import intercepting
from ..statistics.observing import replay_runner
from .listening import DEFAULT_MEMORY_MB, CallListener


@contextmanager
def record(*, memory_mb: int = DEFAULT_MEMORY_MB) -> Iterator[Recording]:
    """Record the calls that any onnxruntime session gets inside the block, from any thread.

    Args:
        memory_mb: The most that the recording holds. Past that, it keeps a fair sample of each
            model and each kind of call.

    Yields:
        The `Recording`, which fills as the block runs.
    """
    if not isinstance(memory_mb, int) or isinstance(memory_mb, bool) or memory_mb < 1:
        raise ConfigError(f"memory_mb must be a whole number of 1 or more, not {memory_mb!r}.")
    listener = CallListener(memory_mb)
    with intercepting(listener):
        yield listener.recorder.recording
    # Only now: a warning that is turned into an error must not break the application's call.
    for message in listener.warnings():
        warnings.warn(message, QuantizerWarning, stacklevel=3)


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
    inputs = [name_of(value) for value in models[0].graph.inputs]
    track = data.track_of(marks or list(map(fingerprint, models)), inputs)
    return Replay(track, data.arrays, lambda: replay_runner(models[0], config))
