"""Builds small models, and runs them on plain onnxruntime."""

import tempfile
import warnings
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

from quantizer import QuantizerConfig, QuantizerWarning, quantize
from quantizer.runtime.clock import Latency, Timing


def build(text, opset=17, **constants):
    """A model from a graph in ONNX's text format, with `constants` as its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> {text}')
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def normal(*shape, seed=0, std=1.0):
    return (std * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(np.float32)


def weights(*shape, seed=0):
    """Values that keep a layer's output near 1: a matrix is [in, out], a filter [out, in, ...]."""
    fan_in = shape[0] if len(shape) == 2 else np.prod(shape[1:])
    return normal(*shape, seed=seed + 1000, std=fan_in**-0.5)


def batches(*shape, count=8, seed=0, name="x"):
    return [{name: normal(*shape, seed=seed + i)} for i in range(count)]


def session(model, options=None):
    options = options or ort.SessionOptions()
    options.log_severity_level = 3
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def sqnr(reference, model, feeds):
    """The SQNR of the worst output, in dB."""
    runs = [[s.run(None, feed) for feed in feeds] for s in (session(reference), session(model))]
    ratios = []
    for i in range(len(reference.graph.output)):
        want, got = (np.concatenate([out[i].ravel() for out in run]).astype(float) for run in runs)
        ratios.append(np.sum(want**2) / max(np.sum((want - got) ** 2), 1e-300))
    return 10 * np.log10(np.min(ratios))


def op_types(model):
    """How often each op type occurs, subgraphs included."""

    def count(graph):
        inner = (count(a.g) for node in graph.node for a in node.attribute if a.HasField("g"))
        return sum(inner, Counter(node.op_type for node in graph.node))

    return count(model.graph)


def kernels(model):
    """The op types that onnxruntime really runs, after its fusions."""
    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(Path(folder, "optimized.onnx"))
        session(model, options)
        return op_types(onnx.load(options.optimized_model_filepath))


def untimed(model, feeds, speedups=(), **options):
    """The result, whose report holds any warning. Its speed over float is given, not timed."""
    config = QuantizerConfig(**{"progress": False, **options})
    # A second speedup is that of the float model after the passes.
    ratios = [*speedups[:1], *(speedups[0] / speedup for speedup in speedups[1:])]
    timings = [Timing(Latency(1, 1), Latency(1, 1), ratio) for ratio in ratios]
    with (
        warnings.catch_warnings(action="ignore", category=QuantizerWarning),
        patch("quantizer.api.quantizing.time_against", return_value=timings),
    ):
        return quantize(model, config, feeds)


def first_outputs(models, feed):
    return [session(model).run(None, feed)[0] for model in models]
