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

    def __init__(self, x: Tensor, reach: float, passes: int, fixed: bool = False) -> None:
        """No step is longer than `reach`. Room is made for about this many `passes`.

        With `fixed`, every pass works on all of that room and so does the same operations, which a card can replay.
        """
        (runs, size), memory = x.shape, max(1, min(passes, MEMORY))
        self.x, self.gradient, self.reach, self.fixed = x.clone(), torch.empty_like(x), reach, fixed
        self.value, self.length = x.new_empty(2, runs)
        self.moving = x.new_ones(runs, dtype=torch.bool)
        # How many pairs are in use, and the place of the next.
        self.known, self.slot = memory if fixed else 0, x.new_zeros(1, dtype=torch.int64)
        # Each step s with the change y in the gradient, and their products with the gradient.
        self.pairs = (x.new_zeros if fixed else x.new_empty)(runs, memory, 2, size)
        self.along = x.new_zeros(runs, 2 * memory, 1, dtype=torch.float64)
        # The inverse of the upper triangle of s_i . y_j, which is zero for a pair that is not there, and y_i . y_j.
        self.inverse, self.changes = x.new_zeros(2, runs, memory, memory, dtype=torch.float64)
        self.curvatures = x.new_zeros(runs, memory, 1, dtype=torch.float64)  # s_i . y_i
        self.scale = x.new_zeros(runs, 1, 1, dtype=torch.float64)  # of the first guess at the inverse Hessian

    def begin(self, objective: Objective) -> None:
        """Go on from `x` under an objective that is new, or slightly changed. What is known of the curvature stays."""
        self.objective, (value, gradient) = objective, objective(self.x)
        self.value.copy_(value), self.gradient.copy_(gradient), self.length.fill_(1)
        cautious = 0.1 / gradient.norm(dim=1).clamp(min=1e-30).double()[:, None, None]
        torch.where(self.scale > 0, self.scale, cautious, out=self.scale)
        self.along[:, : 2 * self.known] = torch.bmm(gradient[:, None], self._pairs().mT).mT

    def step(self) -> Tensor:
        """One pass of the runs that are `moving`. Returns the (runs,) values reached."""
        step = self._direction()
        length = torch.minimum(self.length, self.reach / step.norm(dim=1))
        slope = torch.linalg.vecdot(step.mul_(length[:, None]), self.gradient)
        trial = self.x + step
        value, gradient = self.objective(trial)
        rise = value - self.value
        good = rise <= torch.add(_ROUNDING * self.value.abs(), slope.clamp(max=0), alpha=_SUFFICIENT)
        good &= self.moving
        # The parabola through the two values and the slope has its lowest point at this share of the step.
        shorter = (slope / (slope - rise)).nan_to_num_(0).clamp_(0.1, 1).mul_(0.5 * length)
        value, x = torch.where(good, value, self.value), torch.where(good[:, None], trial, self.x)
        gradient = torch.where(good[:, None], gradient, self.gradient)
        self._remember(x - self.x, gradient - self.gradient, gradient)
        self.x.copy_(x), self.gradient.copy_(gradient), self.value.copy_(value)
        self.length.copy_(shorter.masked_fill_(good, 1))
        return value

    def _pairs(self) -> Tensor:
        return self.pairs[:, : self.known].flatten(1, 2)

    def _remember(self, step: Tensor, change: Tensor, gradient: Tensor) -> None:
        slot, memory = self.slot, self.pairs.shape[1]
        self.known = k = min(self.known + 1, memory)
        self.pairs.index_copy_(1, slot, torch.stack([step, change], dim=1)[:, None])
        products = torch.bmm(torch.stack([gradient, change], dim=1), self._pairs().mT).double().mT
        self.along[:, : 2 * k], of_steps, of_changes = products[..., :1], products[:, ::2, 1:], products[:, 1::2, 1:]
        self.changes[:, :k, :k].index_copy_(2, slot, of_changes).index_copy_(1, slot, of_changes.mT)
        self.curvatures.index_copy_(1, slot, curvature := of_steps.index_select(1, slot))
        # A pair without positive curvature, as a failed step leaves, is given an infinite one and so has no effect.
        usable, inverse = curvature > 0, self.inverse[:, :k, :k]
        column = (inverse @ of_steps).index_fill_(1, slot, -1).mul_(torch.where(usable, -1 / curvature, 0))
        inverse.index_copy_(2, slot, column)
        bolder = torch.where(curvature < 0, 4 * self.scale, self.scale)  # the ground falls away ever more steeply
        torch.where(usable, curvature / of_changes.index_select(1, slot), bolder, out=self.scale)
        inverse.masked_fill_(slot.add_(1).remainder_(memory) == 0, 0)  # once the room is full, all is forgotten
        if k == memory and not self.fixed:
            self.known = 0

    def _direction(self) -> Tensor:
        k, start = self.known, self.gradient * -self.scale[:, 0].to(self.gradient)
        inverse, along = self.inverse[:, :k, :k], self.along[:, : 2 * k]
        first = inverse @ along[:, ::2]
        rest = torch.baddbmm(along[:, 1::2], self.changes[:, :k, :k], first, alpha=-1).mul_(self.scale)
        second = inverse.mT @ rest.addcmul_(self.curvatures[:, :k], first, value=-1)
        weights = torch.cat([second, self.scale * first], dim=2).view(len(start), 1, 2 * k)
        return start[:, None].baddbmm_(weights.to(start), self._pairs())[:, 0]
