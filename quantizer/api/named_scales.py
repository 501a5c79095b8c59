"""The scales that a result shows, by tensor name."""

from ..core.graphs import name_of
from ..plan import Plan
from ..planning import Problem
from ..propagation import QuantParams


def named_scales(problem: Problem, plan: Plan) -> dict[str, QuantParams]:
    """A tied weight with scales along two axes has no one grid, so only the plan lists it."""
    scales, ambiguous = dict(plan.scales), set()
    for layer in plan.ops:
        for connection, params in layer.weights.items():
            name = name_of(problem.ops[layer.name].weights[connection])
            if name in scales and scales[name].axis != params.axis:
                ambiguous.add(name)
            scales[name] = params
    return {name: params for name, params in scales.items() if name not in ambiguous}
