"""Applications: models that only make sense inside a loop. Each has a folder with its files.

`warm_up` is a user's own inference code on a few inputs. `run` does the same work on other inputs
whatever the model answers, so it can be timed.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime as ort
from scipy.signal import stft
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from .feeds import Feed
from .scores import Outputs

Sessions = Sequence[ort.InferenceSession]


def _step(session: ort.InferenceSession, feed: Feed) -> Feed:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def _empty_cache(session: ort.InferenceSession) -> Feed:
    pasts = (each for each in session.get_inputs() if each.name.startswith("past"))
    return {p.name: np.zeros((1, p.shape[1], 0, p.shape[3]), np.float32) for p in pasts}


def _present(result: Feed, name: str) -> np.ndarray:
    return result[name.replace("past_key_values", "present")]


def _sentences(folder: Path, part: str) -> list[list[int]]:
    return json.loads((folder / "sentences.json").read_text())[part]


def judge_tokens(want: Outputs, got: Outputs) -> dict[str, float]:
    """Of the next-token distributions. Each model ran on its own cache, over the same tokens."""
    p, q = (log_softmax(np.stack(rows), -1) for rows in (want, got))
    return {
        "agreement": 100 * float(np.mean(p.argmax(-1) == q.argmax(-1))),
        "kl": float((np.exp(p) * (p - q)).sum(-1).mean()),
    }


@dataclass(frozen=True)
class Decoding:
    """This is the loop around a merged decoder, whose If switches its cache on.

    `end` is the token that stops it, and only the first `scored` tokens can be chosen.
    """

    prompt: Sequence[int]
    end: int
    longest: int
    scored: int | None = None

    def run(self, decoder: ort.InferenceSession, source: Feed, forced: Sequence[int]) -> Outputs:
        """Return each step's logits, going on with the `forced` tokens or else the likeliest."""
        cache, ids, rows = _empty_cache(decoder), self.prompt, []
        for step in range(len(forced) or self.longest):
            feed = {"input_ids": np.array([ids]), "use_cache_branch": np.array([step > 0])}
            result = _step(decoder, feed | cache | source)
            rows.append(result["logits"][0, -1, : self.scored])
            ids = (forced[step] if forced else int(rows[-1].argmax()),)
            if ids[0] == self.end:
                break
            cache |= {n: _present(result, n) for n in cache if step == 0 or "decoder" in n}
        return rows


class Whisper:
    """warmup.npy and eval.npy hold log-mel clips, and tokens.json the latter's float tokens."""

    models, rival = ("encoder.onnx", "decoder.onnx"), "ort-dynamic"
    judge = staticmethod(judge_tokens)
    decoding = Decoding(prompt=(50258, 50259, 50359, 50363), end=50257, longest=40, scored=50258)

    def decode(self, sessions: Sessions, mel: np.ndarray, forced: Sequence[int] = ()) -> Outputs:
        encoder, decoder = sessions
        heard = encoder.run(None, {"input_features": mel[None]})[0]
        return self.decoding.run(decoder, {"encoder_hidden_states": heard}, forced)

    def warm_up(self, sessions: Sessions, folder: Path) -> None:
        for mel in np.load(folder / "warmup.npy"):
            self.decode(sessions, mel)

    def run(self, sessions: Sessions, folder: Path, count: int | None = None) -> Outputs:
        spoken = json.loads((folder / "tokens.json").read_text())
        clips = list(zip(np.load(folder / "eval.npy"), spoken, strict=True))[::-1][:count]
        return [row for mel, tokens in clips for row in self.decode(sessions, mel, tokens)]


class Translator:
    """sentences.json holds a T5's prompts as tokens, under "warmup" and "eval".

    tokens.json holds the float model's answers to the latter.
    """

    models, rival = ("encoder_model.onnx", "decoder_model_merged.onnx"), "ort-dynamic"
    judge = staticmethod(judge_tokens)
    decoding = Decoding(prompt=(0,), end=1, longest=32)

    def translate(self, sessions: Sessions, ids: list[int], forced: Sequence[int] = ()) -> Outputs:
        encoder, decoder = sessions
        mask = np.ones((1, len(ids)), np.int64)
        read = encoder.run(None, {"input_ids": np.array([ids]), "attention_mask": mask})[0]
        source = {"encoder_hidden_states": read, "encoder_attention_mask": mask}
        return self.decoding.run(decoder, source, forced)

    def warm_up(self, sessions: Sessions, folder: Path) -> None:
        for ids in _sentences(folder, "warmup"):
            self.translate(sessions, ids)

    def run(self, sessions: Sessions, folder: Path, count: int | None = None) -> Outputs:
        answers = json.loads((folder / "tokens.json").read_text())
        pairs = list(zip(_sentences(folder, "eval"), answers, strict=True))[::-1][:count]
        return [row for ids, tokens in pairs for row in self.translate(sessions, ids, tokens)]


class Embedder:
    """sentences.json holds tokens: short sentences under "warmup", and passages under "eval"."""

    models, rival = ("model.onnx",), "ort-dynamic"

    def embed(self, session: ort.InferenceSession, tokens: list[int]) -> np.ndarray:
        ids = np.array([tokens])
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        return session.run(None, {each.name: known[each.name] for each in session.get_inputs()})[0][
            0
        ]

    def warm_up(self, sessions: Sessions, folder: Path) -> None:
        for ids in _sentences(folder, "warmup"):
            self.embed(sessions[0], ids)

    def run(self, sessions: Sessions, folder: Path, count: int | None = None) -> Outputs:
        return [self.embed(sessions[0], ids) for ids in _sentences(folder, "eval")[:count]]

    @staticmethod
    def judge(want: Outputs, got: Outputs) -> dict[str, float]:
        """Return the SQNR of the hidden states, over all the passages."""
        a, b = np.concatenate(want), np.concatenate(got)
        return {"sqnr_db": float(10 * np.log10(np.square(a).sum() / np.square(a - b).sum()))}


class LanguageModel:
    """warmup.npy and eval.npy hold rows of tokens: a prompt of 32, and then one for each call."""

    models, rival = ("model.onnx",), "ort-dynamic"
    judge = staticmethod(judge_tokens)
    PROMPT = 32

    def read(self, session: ort.InferenceSession, text: np.ndarray) -> Outputs:
        cache, rows, start = _empty_cache(session), [], 0
        for end in range(self.PROMPT, len(text) + 1):
            feed = {
                "input_ids": text[None, start:end],
                "position_ids": np.arange(start, end)[None],
                "attention_mask": np.ones((1, end), np.int64),
            }
            result, start = _step(session, feed | cache), end
            cache = {name: _present(result, name) for name in cache}
            rows.append(result["logits"][0, -1])
        return rows

    def warm_up(self, sessions: Sessions, folder: Path) -> None:
        for text in np.load(folder / "warmup.npy"):
            self.read(sessions[0], text)

    def run(self, sessions: Sessions, folder: Path, count: int | None = None) -> Outputs:
        texts = np.load(folder / "eval.npy")[:count]
        return [row for text in texts for row in self.read(sessions[0], text)]


class Voice:
    """phonemes.json holds a Piper voice's sentences, under "warmup" and "eval"."""

    models, rival = ("model.onnx",), None

    def speak(self, session: ort.InferenceSession, ids: list[int], noise: float) -> np.ndarray:
        feed = {"input": np.array([ids]), "input_lengths": np.array([len(ids)])}
        scales = np.array([0.667 * noise, 1, 0.8 * noise], np.float32)
        return session.run(None, feed | {"scales": scales})[0].ravel()

    def warm_up(self, sessions: Sessions, folder: Path) -> None:
        for ids in json.loads((folder / "phonemes.json").read_text())["warmup"]:
            self.speak(sessions[0], ids, noise=1)

    def run(self, sessions: Sessions, folder: Path, count: int | None = None) -> Outputs:
        lines = json.loads((folder / "phonemes.json").read_text())["eval"][:count]
        return [self.speak(sessions[0], ids, noise=0) for ids in lines]

    @staticmethod
    def judge(want: Outputs, got: Outputs) -> dict[str, float]:
        """The mean distance of the spectra in dB, once aligned in time; with the noise off."""
        distances = [_warped(_bands(a), _bands(b)) for a, b in zip(want, got, strict=True)]
        return {"spectrum_db": float(np.mean(distances))}


def _bands(signal: np.ndarray) -> np.ndarray:
    """Levels in 40 bands, narrower at low pitch, down to 80 dB below full scale."""
    power = np.abs(stft(signal, nperseg=1024, noverlap=768)[2]) ** 2
    edges = np.geomspace(16, 528, 41)[:-1].astype(int) - 15
    return 10 * np.log10(np.add.reduceat(power, edges).T + 1e-8)


def _warped(a: np.ndarray, b: np.ndarray) -> float:
    """Dynamic time warping: the cheapest path's mean cost."""
    cost = cdist(a, b, "cityblock") / a.shape[1]
    total = np.full((len(a) + 1, len(b) + 1), np.inf)
    total[0, 0] = 0
    for i, j in np.ndindex(cost.shape):
        total[i + 1, j + 1] = cost[i, j] + min(total[i, j], total[i, j + 1], total[i + 1, j])
    return float(total[-1, -1] / max(cost.shape))


App = Whisper | Translator | Embedder | LanguageModel | Voice
APPS: dict[str, App] = {
    "whisper_tiny": Whisper(),
    "smollm2": LanguageModel(),
    "t5_small": Translator(),
    "e5_long": Embedder(),
    "piper_voice": Voice(),
}
