"""The quantizers under comparison, each as a function (float file, feeds, output file).

They import their library when called, so that a process pays only for the one that it runs.
Temporary files go in the current folder.
"""

from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from .feeds import Feed
from .machine import describe_machine

PER_CHANNEL_OPSET = 13
TRANSFORMERS = ("vit_base", "distilbert_sst2", "minilm_stsb")


class Tool(NamedTuple):
    #: Imported before the clock starts.
    library: str
    quantize: Callable[[Path, list[Feed], Path], dict[str, Any] | None]

    @property
    def is_ours(self) -> bool:
        return self.library == "quantizer"

    @property
    def is_installed(self) -> bool:
        return find_spec(self.library.partition(".")[0]) is not None


def ours(model: Path, feeds: Iterable[Feed], out: Path, **options: Any) -> dict[str, Any]:
    """Returns what the passes alone give the float model, by the product's own clock."""
    from quantizer import QuantizerConfig, quantize

    result = quantize(model, QuantizerConfig(progress=False, **options), feeds)
    result.save(out)
    # to_dict() would also weigh the sessions, which is no part of making the file.
    return {"float_speedup": result._findings.float_speedup}


def ort_static(
    model: Path, feeds: list[Feed], out: Path, op_types: list[str] | None = None
) -> None:
    """MinMax, per-channel weights, uint8 activations and Q/DQ, after the advised pre-processing."""
    from onnxruntime import quantization

    remaining = iter(feeds)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Feed | None:
            return next(remaining, None)

    source, prepared = _with_per_channel_opset(model), Path("prepared.onnx")
    try:
        quantization.quant_pre_process(source, prepared)
    except Exception:  # Symbolic shape inference gives up on some models, with any kind of error.
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        out,
        Reader(),
        quant_format=quantization.QuantFormat.QDQ,
        op_types_to_quantize=op_types,
        per_channel=True,
        reduce_range=_needs_7_bits(),
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        calibrate_method=quantization.CalibrationMethod.MinMax,
    )


def ort_dynamic(model: Path, feeds: list[Feed], out: Path) -> None:
    from onnxruntime import quantization

    # Given a path, it would write a temporary file into the workload's folder.
    quantization.quantize_dynamic(
        onnx.load(model),
        out,
        per_channel=True,
        reduce_range=_needs_7_bits(),
        weight_type=quantization.QuantType.QInt8,
        extra_options={"EnableSubgraph": True},
    )


def nncf_default(model: Path, feeds: list[Feed], out: Path) -> None:
    source = onnx.load(_with_per_channel_opset(model))
    onnx.save(_nncf(source, model, feeds), out)


def nncf_on_openvino(model: Path, feeds: list[Feed], out: Path) -> None:
    import openvino

    quantized = _nncf(openvino.Core().read_model(model), model, feeds)
    openvino.save_model(quantized, out, compress_to_fp16=False)


def _nncf(graph: Any, model: Path, feeds: list[Feed]) -> Any:
    """With its preset for transformers on those, as it advises."""
    import nncf

    kind = nncf.ModelType.TRANSFORMER if model.parent.name in TRANSFORMERS else None
    return nncf.quantize(graph, nncf.Dataset(feeds), subset_size=len(feeds), model_type=kind)


def _needs_7_bits() -> bool:
    """Without VNNI, the peer's 8-bit weights saturate, and it advises 7."""
    return not describe_machine()["vnni"]


def _with_per_channel_opset(path: Path) -> Path:
    model = onnx.load(path)
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset >= PER_CHANNEL_OPSET:
        return path
    raised = Path("raised.onnx")
    onnx.save(onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET), raised)
    return raised


TOOLS = {
    "ours": Tool("quantizer", ours),
    "ours-timed": Tool("quantizer", partial(ours, timing=True)),
    "ours-fast": Tool("quantizer", partial(ours, effort="fast")),
    "ort-static": Tool("onnxruntime.quantization", ort_static),
    "ort-heavy": Tool(
        "onnxruntime.quantization", partial(ort_static, op_types=["Conv", "MatMul", "Gemm"])
    ),
    "ort-dynamic": Tool("onnxruntime.quantization", ort_dynamic),
    "nncf": Tool("nncf", nncf_default),
}


OPENVINO_TOOLS = {
    "ours-openvino": Tool("quantizer", partial(ours, target="openvino")),
    "nncf-openvino": Tool("nncf", nncf_on_openvino),
}
