"""Shows the calls of every onnxruntime session to listeners, for as long as there are any.

A recorded command loads this file alone, into a Python that may lack the package and be as old as
3.9. So it imports nothing of ours.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from threading import Lock
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import onnxruntime as ort

OWN_LOG_ID = "quantizer"  # by which a recording tells our sessions from the user's

_SEEN = {"run": "input_feed", "run_with_ort_values": "input_dict_ort_values"}  # the feed's keyword
_UNSEEN = ("run_with_iobinding", "run_async", "run_with_ortvaluevector")

Arrays = dict[str, Any]


class Listener(Protocol):
    """A listener is told of calls, from the application's threads, in values that pickle."""

    def opened(self, source: str | bytes, call: tuple[Arrays, Arrays] | None) -> int:
        """Return a number for the model at this absolute path, or in these bytes.

        `call` is the feed and the outputs of a session that opened earlier, unseen.
        """

    def heard(self, model: int, feed: Arrays, outputs: Arrays) -> None: ...

    def missed(self, cause: str) -> None: ...


_listeners: dict[Listener, WeakKeyDictionary[Any, int]] = {}  # with each session's model
_replaced: dict[str, Any] = {}  # None where the class only inherits the method
_changing = Lock()


def listen(listener: Listener) -> None:
    """Wrap onnxruntime's methods, if no other listener has."""
    with _changing:
        _listeners[listener] = WeakKeyDictionary()
        if not _replaced:
            _wrap_methods()


@contextmanager
def intercepting(listener: Listener) -> Iterator[None]:
    """Listen within the block. Blocks may overlap, and the last to end restores onnxruntime."""
    try:
        listen(listener)
        yield
    finally:
        with _changing:
            _listeners.pop(listener, None)
            if not _listeners:
                _restore_methods()


def _wrap_methods() -> None:
    for name in ("__init__", *_SEEN, *_UNSEEN):
        if method := getattr(ort.InferenceSession, name, None):
            _replaced[name] = vars(ort.InferenceSession).get(name)
            setattr(ort.InferenceSession, name, _reporting(method, name))


def _restore_methods() -> None:
    while _replaced:
        name, own = _replaced.popitem()
        if own is None:
            delattr(ort.InferenceSession, name)
        else:
            setattr(ort.InferenceSession, name, own)


def _reporting(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Return the method, made to report each call. No error in a listener reaches its caller."""

    @wraps(method)
    def wrapper(session: Any, *arguments: Any, **keywords: Any) -> Any:
        results = method(session, *arguments, **keywords)
        given = dict(zip(("output_names", _SEEN.get(name, "")), arguments)) | keywords  # noqa: B905
        for listener in list(_listeners):
            try:
                if session.get_session_options().logid != OWN_LOG_ID:
                    _report(listener, session, name, given, results)
            except Exception as error:  # its text might show an input
                with suppress(Exception):
                    cause = f"they hold a map, or cannot be stored ({type(error).__name__})"
                    listener.missed(cause)
        return results

    return wrapper


def _report(listener: Listener, session: Any, method: str, given: Arrays, results: Any) -> None:
    models = _listeners.get(listener, WeakKeyDictionary())  # its block may just have ended
    if method == "__init__":
        models[session] = listener.opened(_source_of(session), None)
    elif method in _UNSEEN:
        listener.missed(f"they went through {method}; use run or run_with_ort_values")
    else:
        names = given["output_names"] or [output.name for output in session.get_outputs()]
        made = ((names[i], _plain(result)) for i, result in enumerate(results))
        outputs = {name: value for name, value in made if isinstance(value, np.ndarray)}
        feed = _arrays(session, given[_SEEN[method]])
        if (model := models.get(session)) is None:
            model = listener.opened(_source_of(session), (feed, outputs))
            if not all(map(_is_blank, feed.values())):  # on zeros, many models agree
                models[session] = model
        listener.heard(model, feed, outputs)


def _source_of(session: Any) -> str | bytes:
    if path := getattr(session, "_model_path", None):
        return str(Path(os.fsdecode(path)).absolute())
    return bytes(getattr(session, "_model_bytes", None) or b"")


def _is_blank(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and not value.any()


def _plain(value: Any) -> Any:
    return value.numpy() if isinstance(value, ort.OrtValue) and value.is_tensor() else value


def _arrays(session: Any, feed: Mapping[str, Any]) -> Arrays:
    kinds = {value.name: value.type for value in session.get_inputs()}
    return {
        name: list(map(_array, value))
        if "seq(" in kinds.get(name, "")
        else _array(value, kinds.get(name, ""))
        for name, value in feed.items()
        if value is not None
    }


def _array(value: Any, kind: str = "") -> Any:
    """Return an input as an array. A nested list gets the input's type, as in onnxruntime."""
    if isinstance(value, list) and kind.startswith("tensor(") and kind != "tensor(string)":
        element = kind[len("tensor(") : -1]
        return np.array(value, "float32" if element == "float" else element)
    array = np.asarray(_plain(value))
    if array.dtype == object and not all(isinstance(item, str) for item in array.flat):
        raise TypeError(f"a {type(value).__name__} is no tensor")
    return array.astype(np.str_) if array.dtype == object else array
