"""The likelihood, its parts and the prior as differentiable operators, for other imagers and for model fits."""

from .likelihood import Likelihood
from .misfit import Misfit
from .penalty import PriorPenalty

__all__ = ["Likelihood", "Misfit", "PriorPenalty"]
