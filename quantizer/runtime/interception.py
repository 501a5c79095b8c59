"""Shows the calls of every onnxruntime session to listeners, for as long as there are any."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from threading import Lock
from typing import Any, Protocol

import onnxruntime as ort

from .sessions import Session

_SEEN = {"run": "input_feed", "run_with_ort_values": "input_dict_ort_values"}  # the feed's keyword
_UNSEEN = ("run_with_iobinding", "run_async", "run_with_ortvaluevector")


class Listener(Protocol):
    """It is called from the application's threads, and must not raise."""

    def heard(
        self, session: Session, feed: Mapping[str, Any], results: Mapping[str, Any]
    ) -> None: ...

    def missed(self, cause: str) -> None: ...


_listeners: list[Listener] = []
_replaced: dict[str, Any] = {}  # None where the class only inherits the method
_changing = Lock()


@contextmanager
def intercepting(listener: Listener) -> Iterator[None]:
    """Blocks may nest and overlap. The last one to end restores onnxruntime."""
    try:
        with _changing:
            _listeners.append(listener)
            if not _replaced:
                _wrap_methods()
        yield
    finally:
        with _changing:
            _listeners.remove(listener)
            if not _listeners:
                _restore_methods()


def _wrap_methods() -> None:
    for name in (*_SEEN, *_UNSEEN):
        if method := getattr(ort.InferenceSession, name, None):
            _replaced[name] = vars(ort.InferenceSession).get(name)
            wrapper = _seen(method, _SEEN[name]) if name in _SEEN else _unseen(method, name)
            setattr(ort.InferenceSession, name, wraps(method)(wrapper))


def _restore_methods() -> None:
    while _replaced:
        name, own = _replaced.popitem()
        if own is None:
            delattr(ort.InferenceSession, name)
        else:
            setattr(ort.InferenceSession, name, own)


def _seen(method: Callable[..., Any], keyword: str) -> Callable[..., Any]:
    def wrapper(session: Session, *arguments: Any, **keywords: Any) -> Any:
        results = method(session, *arguments, **keywords)
        given = dict(zip(("output_names", keyword), arguments, strict=False)) | keywords
        names: Sequence[str] = given["output_names"] or [o.name for o in session.get_outputs()]
        for listener in list(_listeners):
            listener.heard(session, given[keyword], dict(zip(names, results, strict=True)))
        return results

    return wrapper


def _unseen(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    def wrapper(session: Session, *arguments: Any, **keywords: Any) -> Any:
        for listener in list(_listeners):
            listener.missed(f"they went through {name}; use run or run_with_ort_values")
        return method(session, *arguments, **keywords)

    return wrapper
