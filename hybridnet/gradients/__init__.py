"""The gradient of every op, itself written in ops, so that backward passes are planned as well."""

from hybridnet.gradients import elementwise, movement, products, reduction  # noqa: F401 (they register)
from hybridnet.gradients.reverse import backpropagate, rules, total

__all__ = ["backpropagate", "rules", "total"]
