"""Runs this package with any options in a process of its own, fed from a generator."""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from .feeds import read_feeds
from .tools import ours
from .worker import measure_process, record_cost


def cost_of_ours(model: Path, warmup: Path, repeats: int = 1, **options: Any) -> dict[str, float]:
    """Return the cost from model file to model file."""
    files = [str(path.absolute()) for path in (model, warmup)]
    return measure_process("benchmarks.cost_worker", *files, str(repeats), json.dumps(options))


def _work(model: str, warmup: str, repeats: str, options: str) -> None:
    feeds = read_feeds(Path(warmup))
    # Fresh arrays, so that any batch which the quantizer holds on to counts against it.
    stream = (
        {name: array.copy() for name, array in feed.items()}
        for _ in range(int(repeats))
        for feed in feeds
    )
    import_module("quantizer")
    record_cost(lambda: ours(Path(model), stream, Path("int8.onnx"), **json.loads(options)))


if __name__ == "__main__":
    _work(*sys.argv[1:])
