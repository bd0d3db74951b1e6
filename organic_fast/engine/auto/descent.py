"""Fitting solutions to the data: each is put in the terms of `backends.descent`, and taken back from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ...backends.choice import descent_for
from ...backends.descent import Mix, Terms
from .problem import Problem, mixed
from .solution import Solution
from .unknowns import Unknowns

_CHUNK = 24  # passes after which the mix table is worked out afresh
_WINDOW, _SETTLED = 12, 0.45  # a run has settled if so many passes lower its cost by less than this
_REACH = 3.0  # the longest step, in sigmas of the prior
# L-BFGS is quickest when no direction is much stiffer than the field's own. For each unit of the field's amplitude, a
# unit step changes the logarithm of the image, or else the visibilities, by at most this much in root mean square.
_LATENT_STEP, _UNKNOWN_STEP = 0.02, 0.006


@dataclass(frozen=True, eq=False)
class Centre:
    """The mean of the prior, which is zero except in a draw from the posterior."""

    waves: Tensor  # (waves, waves)
    latents: Tensor


def descend(
    problem: Problem, solutions: Sequence[Solution], loss: Tensor, passes: int, centres: Sequence[Centre] = ()
) -> list[Solution]:
    """Where at most `passes` of L-BFGS lead.

    `loss` is a (rows, points) table, or one for each run. Except for draws, a run ends once it has settled.
    """
    if not passes:
        return list(solutions)
    losses = [loss] * len(solutions) if loss.ndim == 2 else loss
    runs = [Run(problem, *own) for own in zip(solutions, losses, centres or [None] * len(solutions), strict=True)]
    descent = descent_for(problem.likelihood)(
        problem.likelihood, problem.field.basis, [run.terms for run in runs], _REACH, passes
    )
    moving, is_fitting = list(range(len(runs))), any(len(run.unknowns) for run in runs)
    stride = passes if centres else _WINDOW  # a draw starts so near its end that one mix table serves
    for done in range(0, passes, stride):
        if done and done % _CHUNK == 0 and is_fitting:
            vectors = descent.vectors()
            for number in moving:
                runs[number].relinearise(vectors[number])
            descent.begin(vectors, [run.mix for run in runs])
        elif not done:
            descent.begin([run.start for run in runs], [run.mix for run in runs])
        for number, costs in zip(moving, descent.advance(min(stride, passes - done), moving).tolist(), strict=True):
            runs[number].costs += costs
        if not (moving := [number for number in moving if centres or not runs[number].has_settled]):
            break
    return [run.solution_at(x) for run, x in zip(runs, descent.vectors(), strict=True)]


class Run:
    """One solution's fit."""

    def __init__(self, problem: Problem, solution: Solution, loss: Tensor, centre: Centre | None) -> None:
        self.problem, self.costs, field, amplitude = problem, list[float](), problem.field, solution.amplitude
        (logarithm, modes), anchor = problem.drawn(solution.outline), torch.from_numpy(solution.outline.latents)
        scales, limits = _latent_units(problem, solution)
        centre = centre or Centre(0 * field.steps, 0 * anchor)
        weights, offsets = field.weights * field.steps * amplitude, anchor - centre.latents
        self.terms = Terms(logarithm, modes, weights, field.steps, centre.waves, scales / limits, limits, offsets, loss)
        self.seen = problem.seen(solution) if solution.free or len(solution.knots) else None
        self._linearise(solution)

        waves = 0 * field.steps if solution.waves is None else torch.from_numpy(solution.waves) / amplitude
        nudges = ((torch.from_numpy(solution.latents) - anchor) / limits).clamp(-0.99, 0.99).atanh() / self.terms.rates
        self.start = torch.cat([(waves / field.steps).flatten(), nudges, 0 * self.steps])

    @property
    def has_settled(self) -> bool:
        return len(self.costs) >= 2 * _WINDOW and not self.costs[-_WINDOW - 1] - self.costs[-1] >= _SETTLED

    def _linearise(self, solution: Solution) -> None:
        self.unknowns = unknowns = Unknowns(self.problem, solution)
        self.steps = torch.empty(0, dtype=torch.float64)
        if self.seen is not None:
            effect = mixed(self.seen, unknowns.slopes).square().sum(dim=1).mean(dim=1).sqrt()
            self.steps = _UNKNOWN_STEP * solution.amplitude / effect.clamp(min=1e-9)
        slopes = unknowns.slopes * self.steps[:, None, None]
        self.mix = Mix(unknowns.mix, slopes, unknowns.low / self.steps, unknowns.high / self.steps)

    def _shifted(self, x: Tensor) -> Solution:
        count = len(self.unknowns)
        return self.unknowns.moved(x[-count:] * self.steps) if count else self.unknowns.solution

    def relinearise(self, x: Tensor) -> None:
        """Take the shifts out of `x` and into the mix table."""
        if count := len(self.unknowns):
            self._linearise(self._shifted(x))
            x[-count:] = 0

    def solution_at(self, x: Tensor) -> Solution:
        solution, t = self._shifted(x), self.terms
        waves, nudges, _ = x.double().split([t.stretch.numel(), len(t.rates), len(self.unknowns)])
        return replace(
            solution,
            waves=(waves.view_as(t.stretch) * t.stretch).numpy() * solution.amplitude,
            nudges=((nudges * t.rates).tanh() * t.limits).numpy(),
            costs=np.array(self.costs),
        )


def _latent_units(problem: Problem, solution: Solution) -> tuple[Tensor, Tensor]:
    """For each latent value, the size of a unit step, and the largest nudge that is taken as linear."""
    # Every other row and column is enough for these rough sizes.
    modes, shares = problem.drawn(solution.outline)[1][:, ::2, ::2].flatten(1), problem.image(solution)[::2, ::2]
    shares = (shares / shares.sum().clamp(min=1e-300)).float().flatten()
    spread = (modes.square() @ shares - (modes @ shares) ** 2).clamp(min=0).sqrt()
    scales = (1 + (spread.double() / (_LATENT_STEP * solution.amplitude)) ** 2).rsqrt()
    steepest = modes[:, shares >= 0.01 * shares.max()].abs().amax(dim=1).double()
    return scales, (problem.bodies[solution.outline.kind].linear_reach / steepest).clamp(max=1e3)
