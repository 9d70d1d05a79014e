"""From a recorded graph to a list of kernel calls over one arena, for any backend."""

from hybridnet.plan.backend import Target, Workspaces
from hybridnet.plan.program import Plan, StepTime
from hybridnet.plan.views import Region
from hybridnet.plan.weights import Weights

__all__ = ["Plan", "Region", "StepTime", "Target", "Weights", "Workspaces"]
