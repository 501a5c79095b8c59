"""Checks, by running both, that a model computes the same at the opset that it is moved to."""

import logging

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from ..config import QuantizerConfig
from ..core.errors import ModelError, QuantizerError
from ..data.feeds import fit_feed
from ..evaluation.checker import Checker
from ..evaluation.values import thinned
from ..graph.basics import Feed, name_of, sorted_copy
from ..graph.protos import to_proto
from ..graph.schemas import NEWEST_OPSET, OLDEST_OPSET
from ..runtime.draws import draws_numbers
from ..runtime.drivers import Outputs
from .prepare import normalize

logger = logging.getLogger(__name__)


def must_keep_opset(model: ir.Model, config: QuantizerConfig, feed: Feed) -> bool:
    """Return whether moving the model to a supported opset would change its outputs."""
    opset = model.opset_imports.get("", OLDEST_OPSET)
    if OLDEST_OPSET <= opset <= NEWEST_OPSET:
        return False
    kept = sorted_copy(model)
    moved = kept.clone()
    normalize(kept, keep_opset=True)
    normalize(moved)
    if moved.opset_imports[""] == opset or draws_numbers(moved):
        return False
    feed = fit_feed(feed, kept.graph.inputs)
    try:
        return bool(Checker(kept, config, [feed]).refusal(lambda: moved))
    except QuantizerError:  # the runtime does not know the model's own opset
        wanted = _by_reference(kept, feed) if opset > NEWEST_OPSET else None
    if wanted and (refusal := Checker(kept, config, [feed], [wanted]).refusal(lambda: moved)):
        raise ModelError(
            f"onnxruntime cannot load opset {opset}, and lowering the model to {NEWEST_OPSET} "
            f"goes wrong: {refusal}. Export it at opset {NEWEST_OPSET} or below."
        )
    return False


def _by_reference(model: ir.Model, feed: Feed) -> Outputs | None:
    """Return the outputs by ONNX's own evaluator, or None if it fails, as on custom ops."""
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(to_proto(model)).run(None, feed)
    except Exception as error:  # its errors share no base class
        logger.debug("the change of opset is unchecked: %s", error)
        return None
    return thinned(dict(zip(map(name_of, model.graph.outputs), results, strict=True)))
