"""L-BFGS for a batch of independent problems, in which every pass costs one evaluation of each."""

from collections.abc import Callable

import torch
from torch import Tensor

Objective = Callable[[Tensor], tuple[Tensor, Tensor]]  # (runs, size) -> (runs,) values and their gradients

# Precise data make hundreds of directions stiff. Remembering 96 steps halves the passes that 24 need, at little cost.
MEMORY = 128
_SUFFICIENT = 1e-4  # of the decrease that the slope promises
_ROUNDING = 1e-6  # of a value, in single precision


class Lbfgs:
    """A run whose trial step fails tries a shorter one in the next pass, while the others go on. Nothing waits for a
    device, and no run affects another. The inverse Hessian has the compact form of Byrd, Nocedal and Schnabel (1994).
    """

    def __init__(self, x: Tensor, reach: float, passes: int) -> None:
        """No step is longer than `reach`. Room is made for about this many `passes`."""
        (runs, size), memory = x.shape, max(1, min(passes, MEMORY))
        self.x, self.reach, self.known = x, reach, 0
        self.pairs = x.new_empty(runs, 2 * memory, size)  # each step s, and after it the change y in the gradient
        # The inverse of the upper triangle of s_i . y_j, and y_i . y_j.
        self.inverse, self.changes = x.new_zeros(2, runs, memory, memory, dtype=torch.float64)
        self.curvatures = x.new_zeros(runs, memory, 1, dtype=torch.float64)  # s_i . y_i
        self.scale = x.new_zeros(runs, 1, 1, dtype=torch.float64)  # of the first guess at the inverse Hessian

    def begin(self, objective: Objective) -> None:
        """Go on from `x` under an objective that is new, or slightly changed. What is known of the curvature stays."""
        self.objective, (self.value, self.gradient) = objective, objective(self.x)
        cautious = 0.1 / self.gradient.norm(dim=1).clamp(min=1e-30).double()[:, None, None]
        self.scale, self.length = torch.where(self.scale > 0, self.scale, cautious), torch.ones_like(self.value)
        self.along = torch.bmm(self.gradient[:, None], self.pairs[:, : 2 * self.known].mT).double().mT

    def step(self, moving: Tensor | bool = True) -> Tensor:
        """One pass of the runs that are `moving`. Returns the (runs,) values reached."""
        if self.known == self.inverse.shape[1]:
            self.known, self.along = 0, self.along[:, :0]
        step = self._direction()
        length = torch.minimum(self.length, self.reach / step.norm(dim=1))
        slope = torch.linalg.vecdot(step.mul_(length[:, None]), self.gradient)
        trial = self.x + step
        value, gradient = self.objective(trial)
        rise = value - self.value
        good = rise <= torch.add(_ROUNDING * self.value.abs(), slope.clamp(max=0), alpha=_SUFFICIENT)
        good &= moving
        # The parabola through the two values and the slope has its lowest point at this share of the step.
        shorter = (slope / (slope - rise)).nan_to_num_(0).clamp_(0.1, 1).mul_(0.5 * length)
        self.length, self.value = torch.where(good, 1, shorter), torch.where(good, value, self.value)
        x, gradient = torch.where(good[:, None], trial, self.x), torch.where(good[:, None], gradient, self.gradient)
        self._remember(x - self.x, gradient - self.gradient, gradient)
        self.x, self.gradient = x, gradient
        return self.value

    def _remember(self, step: Tensor, change: Tensor, gradient: Tensor) -> None:
        k, self.known = self.known, self.known + 1
        self.pairs[:, 2 * k], self.pairs[:, 2 * k + 1] = step, change
        products = torch.bmm(torch.stack([gradient, change], dim=1), self.pairs[:, : 2 * k + 2].mT).double().mT
        self.along, of_steps, of_changes = products[..., :1], products[:, ::2, 1:], products[:, 1::2, 1]
        self.changes[:, k, : k + 1] = self.changes[:, : k + 1, k] = of_changes
        # A pair without positive curvature, as a failed step leaves, is given an infinite one and so has no effect.
        self.curvatures[:, k : k + 1] = curvature = of_steps[:, k:]
        usable = curvature > 0
        self.inverse[:, k : k + 1, k : k + 1] = weight = torch.where(usable, curvature.reciprocal(), 0)
        self.inverse[:, :k, k : k + 1] = (self.inverse[:, :k, :k] @ of_steps[:, :k]).mul_(-weight)
        bolder = torch.where(curvature < 0, 4 * self.scale, self.scale)  # the ground falls away ever more steeply
        self.scale = torch.where(usable, curvature / of_changes[:, k:, None], bolder)

    def _direction(self) -> Tensor:
        k, start = self.known, self.gradient * -self.scale[:, 0].to(self.gradient)
        inverse = self.inverse[:, :k, :k]
        first = inverse @ self.along[:, ::2]
        rest = torch.baddbmm(self.along[:, 1::2], self.changes[:, :k, :k], first, alpha=-1).mul_(self.scale)
        second = inverse.mT @ rest.addcmul_(self.curvatures[:, :k], first, value=-1)
        weights = torch.cat([second, self.scale * first], dim=2).view(len(start), 1, 2 * k)
        return start[:, None].baddbmm_(weights.to(start), self.pairs[:, : 2 * k])[:, 0]
