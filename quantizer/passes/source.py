"""The user's model, taken through the stages that keep it float: load, prepare, rewrite, import."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from ..config import QuantizerConfig
from ..core.graphs import Array, Feed
from ..core.loading import ModelSource, fingerprint, load_model, quick_size
from ..core.op_ids import SourceOp, tag_ops
from ..propagation import QuantParams
from .channel_groups import rescale_channels
from .imported_scales import import_constants
from .prepare import prepare
from .rewrite import Rewrite, apply_rules, load_rules, replay_rules


@dataclass(frozen=True)
class Source:
    """`ops`, `fingerprint` and `size` are those of the user's model; `model` is what it became."""

    model: ir.Model
    ops: list[SourceOp]
    fingerprint: str
    size: int  # in bytes, external data included
    rewrites: tuple[Rewrite, ...] = ()
    imported: dict[str, QuantParams] = field(default_factory=dict)
    equalization: dict[str, Array] = field(default_factory=dict)  # by channel group


def load_source(model: ModelSource) -> Source:
    loaded = load_model(model)
    digest, ops, size = fingerprint(loaded), tag_ops(loaded), quick_size(model, loaded)
    return Source(prepare(loaded), ops, digest, size)


def rewrite_source(source: Source, config: QuantizerConfig, feeds: Sequence[Feed]) -> Source:
    """Apply the rules that leave the outputs on `feeds` as they are."""
    rules = load_rules(config.rewrite_files, config.rewrites)
    model, rewrites = apply_rules(source.model, rules, feeds, config.custom_op_libraries)
    return _finish(source, model, rewrites)


def replay_source(source: Source, rewrites: Sequence[Rewrite]) -> Source:
    """Apply the rules that an earlier run accepted."""
    return _finish(source, replay_rules(source.model, rewrites), rewrites)


def equalize_source(source: Source, factors: dict[str, Array]) -> Source:
    return replace(source, model=rescale_channels(source.model, factors), equalization=factors)


def _finish(source: Source, model: ir.Model, rewrites: Sequence[Rewrite]) -> Source:
    # Last, so that no folding changes a weight whose grid is fixed.
    imported = import_constants(model)
    return replace(source, model=model, rewrites=tuple(rewrites), imported=imported)
