"""Adds calls to a recording, within a bound on its memory.

A state is noted as the output that it came from, and equal arrays are stored once. Past the bound,
the largest kind of call of the largest model gives way, and keeps a random sample of its sequences.
"""

import hashlib
import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core.graphs import Array
from .recording import Call, Place, Recording, Track, keys_of
from .sample import loudness_of
from .sequences import may_be_state

_OPEN_SEQUENCES = 64  # of one model, that a call may continue
_PLACE_BYTES, _ARRAY_BYTES = 150, 400  # Python's own, for each input of a call and for each array
_LONGEST = 1 / 16  # of the bound. Past that a stream starts anew, so all of it can be sampled
_AFTER_THINNING = 0.9  # of the bound, so that not every call has to make room
_MOST_KINDS, _MOST_FLAG_VALUES = 128, 8  # Past these, a flag is a counter or an ID.


def key_of(array: Array) -> str:
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:32]


@dataclass(eq=False)
class _Kind:
    """Each sequence draws a lot, and is kept while that is below `cut`. `kept` is a heap."""

    kept: list[tuple[float, "_Sequence"]] = field(default_factory=list)
    cut: float = 1.0
    size: int = 0


@dataclass(eq=False)
class _Sequence:
    """`fed`, `outputs` and `states` are keys of its last call, by name. `size` is what it added."""

    kind: _Kind
    is_recorded: bool
    calls: list[Call] = field(default_factory=list)
    fed: Mapping[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    states: dict[str, str] = field(default_factory=dict)
    size: int = 0
    offered: int = 0  # bytes of the calls after its first, stored or not

    def place_of(self, name: str, key: str) -> Place | None:
        if self.states.get(name) == key:
            return "state", None
        return next((("output", own) for own, each in self.outputs.items() if each == key), None)


@dataclass
class _Tape:
    track: Track
    open: list[_Sequence] = field(default_factory=list)
    kinds: dict[Hashable, _Kind] = field(default_factory=lambda: defaultdict(_Kind))
    flags: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))  # by input

    def kind_of(self, arrays: list[Array]) -> _Kind:
        """Calls differ by their rough shapes; and up to a limit, by their flags and loudness."""
        shapes = tuple(
            size.bit_length() // 2 if size > 1 else -size for a in arrays for size in a.shape
        )
        key = shapes, tuple(map(self._look, range(len(arrays)), arrays))
        return self.kinds[key if key in self.kinds or len(self.kinds) < _MOST_KINDS else shapes]

    def _look(self, position: int, array: Array) -> int | None:
        if array.size != 1 or array.dtype.kind not in "biu":
            return loudness_of(array)
        known = self.flags[position]
        known.update([array.item()] * (len(known) < _MOST_FLAG_VALUES))
        return array.item() if array.item() in known else None


class Recorder:
    """One thread at a time may call it."""

    def __init__(self, most_bytes: int) -> None:
        self.recording = Recording()
        self._most_bytes, self._size = most_bytes, 0
        self._tapes: dict[str, _Tape] = {}
        self._uses, self._lots = Counter[str](), random.Random(0)

    def add(self, model: Track, feed: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """A sequence input is a list of arrays. Of an unknown model, only the name is kept."""
        tape = self._tape_of(model)
        if model.fingerprint is None:
            return
        keys = {name: key_of(value) for name, value in feed.items() if may_be_state(value)}
        sequence, call = self._continued(tape, feed, keys) or (self._start(tape, feed), {})
        sequence.fed, sequence.states = keys, {name: keys[name] for name in call}
        ranks = {np.ndim(value) for value in feed.values() if isinstance(value, np.ndarray)}
        sequence.outputs = {
            name: key_of(v) for name, v in outputs.items() if may_be_state(v) and v.ndim in ranks
        }
        tape.open = [*tape.open[1 - _OPEN_SEQUENCES :], sequence]
        if sequence.is_recorded:
            before = self._size
            for name, value in feed.items():
                call[name] = call.get(name) or self._store(value, keys.get(name))
            sequence.calls.append(call)
            self._size += _PLACE_BYTES * len(call)
            _charge(sequence, self._size - before)
            if self._size > self._most_bytes:
                self._thin_out()

    def _tape_of(self, model: Track) -> _Tape:
        key = model.fingerprint or model.name
        if key not in self._tapes:
            self._tapes[key] = _Tape(replace(model, sequences=[]))
            self.recording.tracks.append(self._tapes[key].track)
        return self._tapes[key]

    def _continued(
        self, tape: _Tape, feed: Mapping[str, Any], keys: Mapping[str, str]
    ) -> tuple[_Sequence, Call] | None:
        """The sequence that a call goes on with, and the places of the states that it takes."""
        for sequence in reversed(tape.open):
            call = {name: at for name, key in keys.items() if (at := sequence.place_of(name, key))}
            if any(kind == "output" for kind, _ in call.values()):
                tape.open.remove(sequence)
                # What a call repeats, such as an encoder's result, is stored only once.
                same = {name for name, key in keys.items() if sequence.fed.get(name) == key}
                fresh = [name for name in feed if name not in call and name not in same]
                sequence.offered += sum(a.nbytes + _ARRAY_BYTES for a in _arrays(feed, fresh))
                return (sequence, call) if sequence.offered <= _LONGEST * self._most_bytes else None
        return None

    def _start(self, tape: _Tape, feed: Mapping[str, Any]) -> _Sequence:
        kind = tape.kind_of(list(_arrays(feed, sorted(feed))))
        lot = self._lots.random() if tape.track.sequences else 0  # the first call always stays
        sequence = _Sequence(kind, is_recorded=lot < kind.cut)
        if sequence.is_recorded:
            heapq.heappush(kind.kept, (-lot, sequence))
            tape.track.sequences.append(sequence.calls)
        return sequence

    def _store(self, value: Any, key: str | None = None) -> Place:
        if isinstance(value, list):
            return "arrays", [self._store(part)[1] for part in value]
        key = key or key_of(value)
        if not self._uses[key]:
            self.recording.arrays[key] = value.copy()
            self._size += value.nbytes + _ARRAY_BYTES
        self._uses[key] += 1
        return "array", key

    def _thin_out(self) -> None:
        while self._size > _AFTER_THINNING * self._most_bytes and (kind := self._greediest()):
            lot, sequence = kind.kept[0]
            # A kind's last sequence loses its end first, and a model's first call stays.
            is_cut = len(kind.kept) == 1 and len(sequence.calls) > 1
            self._forget(sequence, keep=len(sequence.calls) // 2 if is_cut else 0)
            if not is_cut:
                heapq.heappop(kind.kept)
                kind.cut = -lot
        for track in self.recording.tracks:
            track.sequences = [calls for calls in track.sequences if calls]

    def _greediest(self) -> _Kind | None:
        """The kind to take from. One with a single call left comes last, among those of a model."""
        models = (
            [kind for kind in tape.kinds.values() if kind.kept and _is_spare(*kind.kept[0])]
            for tape in self._tapes.values()
        )
        kinds = max(filter(None, models), key=lambda own: sum(k.size for k in own), default=[])
        return max(kinds, key=lambda kind: (_has_several(kind), kind.size), default=None)

    def _forget(self, sequence: _Sequence, keep: int) -> None:
        for call in sequence.calls[keep:]:
            self._size -= _PLACE_BYTES * len(call)
            for key in keys_of(call):
                self._uses[key] -= 1
                if not self._uses[key]:
                    self._size -= self.recording.arrays.pop(key).nbytes + _ARRAY_BYTES
                    del self._uses[key]
        _charge(sequence, sequence.size * keep // len(sequence.calls) - sequence.size)
        del sequence.calls[keep:]
        sequence.is_recorded = False


def _charge(sequence: _Sequence, size: int) -> None:
    sequence.size += size
    sequence.kind.size += size


def _is_spare(lot: float, sequence: _Sequence) -> bool:
    return bool(lot) or len(sequence.calls) > 1


def _has_several(kind: _Kind) -> bool:
    return len(kind.kept) > 1 or len(kind.kept[0][1].calls) > 1


def _arrays(feed: Mapping[str, Any], names: list[str]) -> Iterator[Array]:
    for name in names:
        yield from feed[name] if isinstance(feed[name], list) else [feed[name]]
