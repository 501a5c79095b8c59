"""From a prepared model, the config and histograms to a plan. Changes no graph."""

from .activation_scales import Ranges
from .planner import (
    first_form,
    first_forms,
    needs_data,
    plan_layer,
    plan_model,
    product_inputs,
    tensors_to_observe,
)
from .problem import Problem, opener_for, pose_problem
from .tied_tables import share_grid

__all__ = [
    "Problem",
    "Ranges",
    "first_form",
    "first_forms",
    "needs_data",
    "opener_for",
    "plan_layer",
    "plan_model",
    "pose_problem",
    "product_inputs",
    "share_grid",
    "tensors_to_observe",
]
