"""From a prepared model, the config and histograms to a plan. Changes no graph."""

from .activation_scales import Ranges
from .planner import first_forms, needs_data, plan_layer, plan_model, tensors_to_observe
from .problem import Problem, pose_problem

__all__ = [
    "Problem",
    "Ranges",
    "first_forms",
    "needs_data",
    "plan_layer",
    "plan_model",
    "pose_problem",
    "tensors_to_observe",
]
