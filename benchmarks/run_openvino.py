"""Quantize for OpenVINO, and judge the file there beside NNCF's result on OpenVINO's own graph."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import openvino

from .judge import SECONDS_PER_PAIR, agreement, sqnr_db, time_in_turn
from .machine import describe_machine
from .table import caption, table
from .worker import quantize_in_process
from .workloads import Workload, workload_names

FEEDS = 300
NAMES = (
    *("resnet18", "resnet50", "efficientnet_lite", "yolox_letters"),
    *("vit_base", "distilbert_sst2", "minilm_stsb"),
)
HEADINGS = ("workload", "tool", "SQNR", "agreement", "speed", "against NNCF", "time")


class Compiled:
    """On OpenVINO's CPU plugin, in float32, with the `run` of an onnxruntime session."""

    def __init__(self, model: str | Path, threads: int = 1) -> None:
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        self._model = openvino.Core().compile_model(model, "CPU", settings)

    def run(self, _: None, feed: dict[str, Any]) -> tuple[Any, ...]:
        return self._model(feed).to_tuple()


def first_outputs(model: Path, feeds: list[dict[str, Any]]) -> list[Any]:
    """Without the positions that an attention mask marks as padding."""
    session = Compiled(model, threads=2)
    outputs = [session.run(None, feed)[0] for feed in feeds]
    if outputs[0].ndim == 3 and "attention_mask" in feeds[0]:
        return [y[feed["attention_mask"] > 0] for y, feed in zip(outputs, feeds, strict=True)]
    return outputs


def measure(workload: Workload, kept: Path, seconds: float) -> list[list[str]]:
    kept.mkdir(parents=True, exist_ok=True)
    feeds, lines = workload.feeds[:FEEDS], []
    files = {"nncf-openvino": kept / "nncf-openvino.xml", "ours-openvino": kept / "openvino.onnx"}
    wanted = first_outputs(workload.model, feeds)
    for tool, file in files.items():
        cost = quantize_in_process(tool, workload.model, workload.warmup, file)
        got, rivals = first_outputs(file, feeds), [workload.model, files["nncf-openvino"]]
        speeds = [
            f"{time_in_turn(rival, file, feeds[0], seconds, opener=Compiled).speedup:.2f}x"
            if rival != file
            else ""
            for rival in rivals
        ]
        fidelity = f"{sqnr_db(wanted, got):.1f} dB", f"{agreement(wanted, got):.1f}%"
        name = tool.removesuffix("-openvino")
        lines.append([workload.name, name, *fidelity, *speeds, f"{cost['seconds']:.0f} s"])
        print(*lines[-1], sep="  ", file=sys.stderr)
    return lines


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run_openvino", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds a folder for each workload")
    add("names", nargs="*", metavar="NAME", help=f"(default: {', '.join(NAMES)})")
    add("--keep", type=Path, metavar="DIR", help="keep the INT8 files here")
    add("--seconds", type=float, default=SECONDS_PER_PAIR, help="to time each pair of models")
    args = parser.parse_args(argv)
    found, lines = workload_names(args.folder), []
    if not found or set(args.names) - set(found):
        parser.error(f"{args.folder} has these workloads: {', '.join(found) or 'none'}")
    for name in args.names or [name for name in NAMES if name in found]:
        with tempfile.TemporaryDirectory() as scratch:
            kept = Path(args.keep or scratch, name)
            lines += measure(Workload(args.folder / name), kept, args.seconds)
    print(f"{table(HEADINGS, lines)}\n\n{caption(describe_machine())}")


if __name__ == "__main__":
    main()
