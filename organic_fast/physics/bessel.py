"""The Bessel functions that the visibilities of round sources need, with derivatives."""

from typing import Any

import torch
from scipy import special
from torch import Tensor

_SERIES_TERMS = 12  # which reach double precision up to |x| = 2


def _first_kind(order: float, x: Tensor) -> Tensor:
    """J0 or J1. torch's are good to only 5e-7, too little for finite differences, but they run on a card."""
    if x.is_cpu:
        return torch.from_numpy((special.j1 if order else special.j0)(x.numpy(force=True)))
    return (torch.special.bessel_j1 if order else torch.special.bessel_j0)(x)


def _upwards(order: float, x: Tensor) -> Tensor:
    """By recurrence from the lowest whole or half orders. SciPy's functions of any order take ten times as long."""
    if order in (-0.5, 0):
        return x.cos() if order else _first_kind(0, x)
    if order in (0.5, 1):
        return (2 * _first_kind(1, x) if order == 1 else x.sin()) / x
    return 4 * order * (order - 1) * (_upwards(order - 1, x) - _upwards(order - 2, x)) / x**2


def _values(order: float, x: Tensor) -> Tensor:
    """Near zero the recurrence cancels, or divides by zero, so there a power series takes its place."""
    if order <= 1:
        return torch.where(x == 0, 1, _upwards(order, x))
    series, square = torch.ones_like(x), x * x
    for k in range(_SERIES_TERMS - 1, 0, -1):
        series.mul_(square).mul_(-0.25 / (k * (order + k))).add_(1)
    return torch.where(square < 4, series, _upwards(order, x))


class _Normalised(torch.autograd.Function):
    @staticmethod
    def forward(order: float, x: Tensor) -> Tensor:
        return _values(order, x.double()).to(x.dtype)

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
