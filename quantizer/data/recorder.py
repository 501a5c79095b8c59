"""Adds calls to a recording, within a bound on its memory.

A state is noted as the output that it came from, and equal arrays are stored once. Past the bound,
every other sequence of the largest track goes, so that those left are evenly spaced.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.graphs import Array
from .recording import Call, Place, Recording, Track, keys_of
from .sequences import may_be_state

_OPEN_SEQUENCES = 64  # of one model, that a call may continue
_PLACE_BYTES, _ARRAY_BYTES = 150, 400  # Python's own, for each input of a call and for each array


def key_of(array: Array) -> str:
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:32]


@dataclass(eq=False)
class _Open:
    """A sequence that may go on. `calls` is None if it is not kept.

    `outputs` and `states` are the keys of its last call's, by name.
    """

    calls: list[Call] | None
    outputs: dict[str, str] = field(default_factory=dict)
    states: dict[str, str] = field(default_factory=dict)

    def place_of(self, name: str, key: str) -> Place | None:
        if self.states.get(name) == key:
            return "state", None
        return next((("output", own) for own, each in self.outputs.items() if each == key), None)


@dataclass
class _Tape:
    track: Track
    open: list[_Open] = field(default_factory=list)
    offered: int = 0
    stride: int = 1


class Recorder:
    """One thread at a time may call it."""

    def __init__(self, most_bytes: int) -> None:
        self.recording = Recording()
        self._most_bytes, self._size = most_bytes, 0
        self._tapes: dict[object, _Tape] = {}
        self._uses = Counter[str]()

    def add(self, model: Track, feed: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """`model` has no calls of its own. A sequence input is a list of arrays."""
        tape = self._tape_of(model)
        keys = {name: key_of(value) for name, value in feed.items() if may_be_state(value)}
        sequence, call = self._continued(tape, keys)
        sequence.states = {name: keys[name] for name in call}
        ranks = {np.ndim(value) for value in feed.values() if isinstance(value, np.ndarray)}
        sequence.outputs = {
            name: key_of(v) for name, v in outputs.items() if may_be_state(v) and v.ndim in ranks
        }
        tape.open = [*tape.open[1 - _OPEN_SEQUENCES :], sequence]
        if sequence.calls is not None:
            for name, value in feed.items():
                call[name] = call.get(name) or self._store(value, keys.get(name))
            sequence.calls.append(call)
            self._size += _PLACE_BYTES * len(call)
            self._make_room(sequence)

    def _tape_of(self, model: Track) -> _Tape:
        key = model.fingerprint or (model.name, *model.inputs, *model.outputs)
        if key not in self._tapes:
            self._tapes[key] = _Tape(
                Track(model.name, model.fingerprint, model.inputs, model.outputs)
            )
            self.recording.tracks.append(self._tapes[key].track)
        return self._tapes[key]

    def _continued(self, tape: _Tape, keys: Mapping[str, str]) -> tuple[_Open, Call]:
        """The sequence that a call belongs to, and the places of the states that it takes."""
        for sequence in reversed(tape.open):
            call = {name: at for name, key in keys.items() if (at := sequence.place_of(name, key))}
            if any(kind == "output" for kind, _ in call.values()):
                tape.open.remove(sequence)
                return sequence, call
        sequence = _Open([] if tape.offered % tape.stride == 0 else None)
        tape.offered += 1
        if sequence.calls is not None:
            tape.track.sequences.append(sequence.calls)
        return sequence, {}

    def _store(self, value: Any, key: str | None = None) -> Place:
        if isinstance(value, list):
            return "arrays", [self._store(part)[1] for part in value]
        key = key or key_of(value)
        if not self._uses[key]:
            self.recording.arrays[key] = value.copy()
            self._size += value.nbytes + _ARRAY_BYTES
        self._uses[key] += 1
        return "array", key

    def _make_room(self, current: _Open) -> None:
        while self._size > self._most_bytes:
            tapes = [tape for tape in self._tapes.values() if len(tape.track.sequences) > 1]
            if not tapes:  # an endless stream: its start stands for it
                self._end(current)
                return
            tape = max(tapes, key=lambda tape: self._bytes_of(tape.track))
            sequences, tape.stride = tape.track.sequences, 2 * tape.stride
            for calls in sequences[1::2]:
                for sequence in tape.open:
                    sequence.calls = None if sequence.calls is calls else sequence.calls
                self._forget(calls)
            del sequences[1::2]

    def _end(self, sequence: _Open) -> None:
        """A first call stays, however large it is."""
        if sequence.calls is not None and len(sequence.calls) > 1:
            self._forget([sequence.calls.pop()])
        sequence.calls = None

    def _bytes_of(self, track: Track) -> int:
        calls = [call for each in track.sequences for call in each]
        keys = {key for call in calls for key in keys_of(call)}
        return _PLACE_BYTES * sum(map(len, calls)) + sum(
            self.recording.arrays[k].nbytes for k in keys
        )

    def _forget(self, calls: list[Call]) -> None:
        for call in calls:
            self._size -= _PLACE_BYTES * len(call)
            for key in keys_of(call):
                self._uses[key] -= 1
                if not self._uses[key]:
                    self._size -= self.recording.arrays.pop(key).nbytes + _ARRAY_BYTES
                    del self._uses[key]
