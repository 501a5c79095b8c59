"""Replaces the estimated times of the options with measured ones."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from ..core.choices import Form
from ..core.progress import track
from ..forms import spec_of
from ..ops.op import Family
from ..plan import SMOOTHING, OpPlan
from ..planning import FloatGraph
from ..statistics.work import Work
from .candidates import Option, Unit
from .costs import BORDER, layer_time
from .op_times import Measured, can_measure, measure, signature

_NO_GAIN = 0.98  # of the float time


def time_options(graph: FloatGraph, units: Sequence[Unit], work: Mapping[str, Work]) -> float:
    """Returns the time that a value takes to cross the border of an integer region.

    All times are scaled so that those of the float layers add up to their estimates.
    """
    alike: dict[Hashable, list[Unit]] = defaultdict(list)
    for unit in units:
        if not unit.settled and can_measure(unit.ops[0], work):
            alike[signature(unit.ops, work)].append(unit)
    times: dict[Option, float] = {}
    estimated = in_float = borders = crossing = 0.0
    for group in track(list(alike.values()), "time layers", graph.config.progress):
        first, own = group[0], work[group[0].ops[0].name]
        found = _measure_variants(graph, group, own)
        times |= {o: found[_variant(graph, unit, o)].core for unit in group for o in unit.options}
        floats = _float_layers(first)
        estimated += sum(layer_time(*pair, own) for pair in zip(first.ops, floats, strict=True))
        in_float += found[None].core
        if first.ops[0].family is Family.CONV and len(found) > 1:
            borders += sum(each.border for each in found.values())
            crossing += own.inputs + own.outputs
    scale = estimated / in_float if in_float else 1
    for unit in (unit for group in alike.values() for unit in group):
        times |= _evened(unit, times)
    # Alone, a recurrent op lacks its lengths and any table before it, so its estimate counts too.
    recurrent = {o for u in units if u.ops[0].family is Family.RECURRENT for o in u.options}
    for option, time in times.items():
        option.time = (time * scale * option.time) ** 0.5 if option in recurrent else time * scale
    return borders * scale / crossing if crossing else BORDER


def _evened(unit: Unit, times: Mapping[Option, float]) -> dict[Option, float]:
    """Forms on one kernel differ by less than a timing can tell, so their estimates rank them.

    Chance must not choose between them: a rare input can be far worse in one than in another.
    """
    alike = [option for option in unit.options if spec_of(unit.ops[0], option.form).pair_safe]
    factor = sum(times[o] for o in alike) / (sum(option.time for option in alike) or 1)
    return {option: factor * option.time for option in alike}


def _variant(graph: FloatGraph, unit: Unit, option: Option) -> Hashable:
    """None for what runs as the float op does."""
    smooths = SMOOTHING in option.layers[0].arrays and not unit.smooths_for_free
    is_unfolded = option.form is Form.STORAGE and not graph.target.folds_storage
    differs = option.form.is_integer or (is_unfolded and unit.ops[0].family is Family.PRODUCT)
    return (option.form, smooths and option.form.is_integer) if differs else None


def _float_layers(unit: Unit) -> list[OpPlan]:
    return [replace(layer, form=Form.FLOAT, weights={}) for layer in unit.options[-1].layers]


def _measure_variants(
    graph: FloatGraph, group: Sequence[Unit], work: Work
) -> dict[Hashable, Measured]:
    """Each variant that any of these like units has, on the first one's ops."""
    variants: dict[Hashable, list[OpPlan]] = {}
    for unit in group:
        for option in unit.options:
            if (key := _variant(graph, unit, option)) is not None and key not in variants:
                arrays = {} if unit.smooths_for_free else option.layers[0].arrays
                pairs = zip(option.layers, group[0].ops, strict=True)
                variants[key] = [replace(x, name=op.name, arrays=arrays) for x, op in pairs]
    variants[None] = _float_layers(group[0])
    found = measure(graph, group[0].ops, list(variants.values()), work)
    return dict(zip(variants, found, strict=True))


def drop_slow_forms(unit: Unit) -> None:
    """Their noise then needs no measuring. A slow Conv may still pay, by keeping a region whole."""
    has_choice = not unit.settled and any(option.form.is_integer for option in unit.options)
    if has_choice and unit.ops[0].family is not Family.CONV:
        slowest = _NO_GAIN * unit.options[-1].time
        unit.options = [o for o in unit.options if not o.form.is_integer or o.time < slowest]
        if not any(option.form.is_integer for option in unit.options):
            unit.limit = "timed on this machine, its integer forms are no faster"
