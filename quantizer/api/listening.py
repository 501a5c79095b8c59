"""Tells which model each session runs, and hands its calls to a recorder."""

from collections import Counter
from threading import RLock

from ..core.errors import ModelError
from ..data.recorder import Recorder
from ..data.recording import Track
from ..evaluation.checker import gives_outputs
from ..graph.basics import name_of
from ..io.loading import fingerprint, load_model
from ..runtime.interception import Arrays

DEFAULT_MEMORY_MB = 512


class CallListener:
    """A `Listener` that keeps at most `memory_mb` of calls in its `recorder`."""

    def __init__(self, memory_mb: int) -> None:
        self.recorder = Recorder(memory_mb << 20)
        self._models: list[tuple[Track, str]] = []  # each with why it is unknown, if it is
        self._misses, self._lock = Counter[str](), RLock()

    def opened(self, source: str | bytes, call: tuple[Arrays, Arrays] | None) -> int:
        model = _identify(source, call)
        with self._lock:
            if model not in self._models:
                self._models.append(model)
            return self._models.index(model)

    def heard(self, model: int, feed: Arrays, outputs: Arrays) -> None:
        track, doubt = self._models[model]
        with self._lock:
            self.recorder.add(track, feed, outputs)
        if doubt:
            self.missed(f"{track.name} cannot be identified, since {doubt}")

    def missed(self, cause: str) -> None:
        with self._lock:
            self._misses[cause] += 1

    def warnings(self) -> list[str]:
        return [
            f"The recording lacks {count} call{'s' * (count > 1)}: {cause}."
            for cause, count in self._misses.items()
        ]


def _identify(source: str | bytes, call: tuple[Arrays, Arrays] | None) -> tuple[Track, str]:
    """A track without calls; and if it has no fingerprint, the reason."""
    name = source if isinstance(source, str) else "a model from bytes"
    late = "its session opened before the recording began, and "
    try:
        model = load_model(source)
    except ModelError:  # as for a file that is gone, or in onnxruntime's own format
        return Track(name, None, [], []), f"{late * bool(call)}it cannot be read as an ONNX model"
    if call and isinstance(source, str) and not gives_outputs(model, *call):
        return Track(name, None, [], []), f"{late}that path now holds another model"
    inputs, outputs = (list(map(name_of, v)) for v in (model.graph.inputs, model.graph.outputs))
    name += f", with the inputs {inputs[:3]}" * isinstance(source, bytes)
    return Track(name, fingerprint(model), inputs, outputs), ""
