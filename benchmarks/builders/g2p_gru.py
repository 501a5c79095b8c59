"""Spelling to phonemes, by an encoder and a decoder with one large GRU each."""

import io

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..feeds import write_feeds
from ..workloads import Workload
from .sources import CMUDICT, dictionary, from_wheel, pad

SOURCES = f"""\
- Model: the weights in g2p-en 2.1.0 (Apache-2.0), written out as ONNX.
- Words and pronunciations: {CMUDICT}.
"""
WARMUP_FEEDS, EVALUATION_FEEDS = 128, 400

_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW"
_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
_STRESSED = [vowel + stress for vowel in _VOWELS.split() for stress in "012"]
_SOUNDS = sorted([*_STRESSED, *_CONSONANTS.split(), "UW"])
_PHONEMES = ["<pad>", "<unk>", "<s>", "</s>", *_SOUNDS]


def _model(checkpoint: bytes) -> bytes:
    """The encoder and the teacher-forced decoder, as two ONNX GRU nodes."""
    weights = np.load(io.BytesIO(checkpoint))
    hidden = weights["enc_w_hh"].shape[1]

    def gates(name: str) -> np.ndarray:
        reset, update, new = np.split(weights[name], 3)
        return np.concatenate([update, reset, new])

    constants = {
        "fc_w": weights["fc_w"].T,
        "fc_b": weights["fc_b"],
        "direction_axis": np.array([1], np.int64),
    }
    for p in ("enc", "dec"):
        constants[f"{p}_emb"] = weights[f"{p}_emb"]
        constants[f"{p}_W"] = gates(f"{p}_w_ih")[None]
        constants[f"{p}_R"] = gates(f"{p}_w_hh")[None]
        constants[f"{p}_B"] = np.hstack([gates(f"{p}_b_ih"), gates(f"{p}_b_hh")])[None]

    def gru(p: str, extra: list[str], results: list[str]) -> onnx.NodeProto:
        inputs = [f"{p}_x", f"{p}_W", f"{p}_R", f"{p}_B", *extra]
        return helper.make_node(
            "GRU", inputs, results, p, hidden_size=hidden, linear_before_reset=1
        )

    node, info = helper.make_node, helper.make_tensor_value_info
    graph = helper.make_graph(
        [
            node("Gather", ["enc_emb", "letters"], ["enc_x"], "embed_letters"),
            gru("enc", ["lengths"], ["", "summary"]),
            node("Gather", ["dec_emb", "previous"], ["dec_x"], "embed_phonemes"),
            gru("dec", ["", "summary"], ["dec_y"]),
            node("Squeeze", ["dec_y", "direction_axis"], ["states"], "squeeze"),
            node("MatMul", ["states", "fc_w"], ["product"], "fc"),
            node("Add", ["product", "fc_b"], ["logits"], "fc_bias"),
        ],
        "g2p",
        [
            info("letters", TensorProto.INT64, ["letter", "batch"]),
            info("lengths", TensorProto.INT32, ["batch"]),
            info("previous", TensorProto.INT64, ["step", "batch"]),
        ],
        [info("logits", TensorProto.FLOAT, ["step", "batch", len(_PHONEMES)])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def build(workload: Workload, _: object) -> str:
    """Four words to a feed. A label is the next phoneme, or -1 for padding."""
    (checkpoint,) = from_wheel("g2p-en==2.1.0", "g2p_en/checkpoint20.npz")
    steps, batch, start, end, end_of_word = 16, 4, 2, 3, 2
    words = [(w, p) for w, p in dictionary() if max(len(w), len(p)) < steps]
    feeds, labels = [], []
    for i in range(0, (WARMUP_FEEDS + EVALUATION_FEEDS) * batch, batch):
        group = words[i : i + batch]
        letters = [[ord(c) - ord("a") + 3 for c in w] + [end_of_word] for w, _ in group]
        sounds = [[_PHONEMES.index(s) for s in p] for _, p in group]
        previous = [pad([start, *s], steps, 0) for s in sounds]
        feeds.append(
            {
                "letters": np.array([pad(w, steps, 0) for w in letters], np.int64).T,
                "lengths": np.array([len(w) for w in letters], np.int32),
                "previous": np.array(previous, np.int64).T,
            }
        )
        labels.append(np.array([pad([*s, end], steps, -1) for s in sounds]).T)
    workload.model.write_bytes(_model(checkpoint))
    write_feeds(workload.warmup, feeds[:WARMUP_FEEDS])
    write_feeds(workload.evaluation, feeds[WARMUP_FEEDS:], np.stack(labels[WARMUP_FEEDS:]))
    return SOURCES
