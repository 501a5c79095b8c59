"""Opens and profiles a model on the runtime of the config's target."""

import onnx_ir as ir

from ..config import QuantizerConfig
from ..data.sample import Sample
from ..runtime.kernels import Kernel
from ..runtime.sessions import Opener
from ..targets import TARGETS


def opener_for(config: QuantizerConfig) -> Opener:
    """Return a function that opens a model on so many threads."""
    runtime, libraries = TARGETS[config.target].runtime, config.custom_op_libraries
    return lambda model, threads: runtime.open(model, threads, libraries)


def kernels_of(config: QuantizerConfig, model: ir.Model, calls: Sample) -> tuple[Kernel, ...]:
    """Return the kernels that run the model, each with its share of the time."""
    runtime = TARGETS[config.target].runtime
    return runtime.kernels(model, config.threads, config.custom_op_libraries, calls)
