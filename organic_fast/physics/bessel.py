"""The Bessel functions that the visibilities of round sources need, with derivatives. torch's are good to only 5e-7."""

import math
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

_SERIES_TERMS = 12  # which reach double precision up to |x| = 2


def _upwards(order: float, x: np.ndarray) -> np.ndarray:
    """By recurrence from the lowest whole or half orders. SciPy's functions of any order take ten times as long."""
    if order in (-0.5, 0):
        return np.cos(x) if order else special.j0(x)
    if order in (0.5, 1):
        return (2 * special.j1(x) if order == 1 else np.sin(x)) / x
    return 4 * order * (order - 1) * (_upwards(order - 1, x) - _upwards(order - 2, x)) / x**2


def _values(order: float, x: np.ndarray) -> np.ndarray:
    small = np.abs(x) < 2 if order > 1 else x == 0  # where the recurrence cancels, or divides by zero
    values = np.empty_like(x)
    values[~small] = _upwards(order, x[~small])
    if small.any():
        series = [1 / math.prod(-4 * i * (order + i) for i in range(1, k + 1)) for k in range(_SERIES_TERMS)]
        values[small] = np.polynomial.polynomial.polyval(x[small] ** 2, series)
    return values


class _Normalised(torch.autograd.Function):
    @staticmethod
    def forward(order: float, x: Tensor) -> Tensor:
        return torch.from_numpy(_values(order, x.double().numpy(force=True))).to(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[float, Tensor], output: Tensor) -> None:
        ctx.order = inputs[0]
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[None, Tensor]:
        (x,) = ctx.saved_tensors
        return None, slope * x / (-2 * (ctx.order + 1)) * bessel(ctx.order + 1, x)


def bessel(order: float, x: Tensor) -> Tensor:
    """J_order(x) / x^order, scaled to 1 at zero, for a whole or half order.

    Order 0 is a thin ring's visibility, and order 1 a uniform disc's.
    """
    return _Normalised.apply(order, x) if x.requires_grad else _Normalised.forward(order, x)
