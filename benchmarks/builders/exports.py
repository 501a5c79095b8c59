"""Exports one output of a model of the transformers library."""

from pathlib import Path
from typing import Any

from ..feeds import Feed


def export(net: Any, path: Path, feed: Feed, output: str, dynamo: bool = False) -> None:
    """torch's newer exporter, `dynamo`, fixes the shapes here; the older one does not."""
    import torch

    class OneOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.net = net

        def forward(self, *values: torch.Tensor) -> torch.Tensor:
            return getattr(self.net(**dict(zip(feed, values, strict=True))), output)

    axes = {n: {0: "batch", 1: "tokens"} if v.ndim == 2 else {0: "batch"} for n, v in feed.items()}
    options = {"external_data": False} if dynamo else {"dynamic_axes": axes, "opset_version": 17}
    names = {"input_names": list(feed), "output_names": [output]}
    example = tuple(map(torch.from_numpy, feed.values()))
    torch.onnx.export(OneOutput().eval(), example, str(path), dynamo=dynamo, **names, **options)
