"""The Bessel functions that the visibilities of round sources need, with derivatives. torch's are good to only 5e-7."""

from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor


def _values(order: float, x: np.ndarray) -> np.ndarray:
    if order == 0:
        return special.j0(x)
    if order == 1:
        return np.divide(2 * special.j1(x), x, out=np.ones_like(x), where=x != 0)
    return special.hyp0f1(order + 1, -(x**2) / 4)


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
    """J_order(x) / x^order, scaled to 1 at zero. Order 0 is a thin ring's visibility, and order 1 a uniform disc's."""
    return _Normalised.apply(order, x)
