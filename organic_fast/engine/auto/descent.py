"""Fitting solutions to the data: each is put in the terms of `backends.descent`, and taken back from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...backends.choice import descent_for
from ...backends.descent import Mix, Terms
from .problem import Problem, mixed
from .solution import Solution
from .unknowns import Unknowns

_CHUNK = 24  # passes after which the mix table is worked out afresh
_LINEAR = 5e-4  # unless the unknowns have changed the visibilities by less than this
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
    is_fitting = any(each.free or len(each.knots) for each in solutions)
    blank, likelihood = [None] * len(solutions), problem.likelihood
    given = solutions, losses, centres or blank, problem.all_seen(solutions) if is_fitting else blank
    runs = [Run(problem, *own) for own in zip(*given, strict=True)]
    descent = descent_for(likelihood)(likelihood, problem.field.basis, [run.terms for run in runs], _REACH, passes)
    descent.begin([run.start for run in runs], [run.mix for run in runs])

    # Which runs still move is decided on the device. The host looks only when it is time for a new mix table.
    moving = torch.ones(len(runs), dtype=torch.bool, device=likelihood.device)
    stride, costs, taken = passes if centres else _WINDOW, list[Tensor](), list[Tensor]()
    for done in range(0, passes, stride):  # a draw starts so near its end that one mix table serves
        if done and done % _CHUNK == 0:
            if not (unsettled := moving.cpu().nonzero()[:, 0].tolist()):
                break
            vectors = descent.vectors() if is_fitting else []
            if shifted := [number for number in unsettled if is_fitting and runs[number].has_shifted(vectors[number])]:
                for number in shifted:
                    runs[number].relinearise(vectors[number])
                descent.begin(vectors, [run.mix for run in runs])
        costs.append(descent.advance_where(min(stride, passes - done), moving).double())
        taken.append(moving[:, None].expand_as(costs[-1]))
        if done:
            moving = moving & (costs[-2][:, -1] - costs[-1][:, -1] >= _SETTLED)
    ends = zip(runs, descent.vectors(), *(torch.cat(x, dim=1).cpu().numpy() for x in (costs, taken)), strict=True)
    return [replace(run.solution_at(x), costs=own[moved]) for run, x, own, moved in ends]


class Run:
    """One solution's fit. If it has unknowns, it needs the visibilities of its image, as `seen`."""

    def __init__(
        self, problem: Problem, solution: Solution, loss: Tensor, centre: Centre | None, seen: Tensor | None
    ) -> None:
        self.problem, self.seen, field, amplitude = problem, seen, problem.field, solution.amplitude
        (logarithm, modes), anchor = problem.drawn(solution.outline), torch.from_numpy(solution.outline.latents)
        scales, limits = _latent_units(problem, solution)
        centre = centre or Centre(0 * field.steps, 0 * anchor)
        weights, offsets = field.weights * field.steps * amplitude, anchor - centre.latents
        self.terms = Terms(logarithm, modes, weights, field.steps, centre.waves, scales / limits, limits, offsets, loss)
        self._linearise(solution)

        waves = 0 * field.steps if solution.waves is None else torch.from_numpy(solution.waves) / amplitude
        nudges = ((torch.from_numpy(solution.latents) - anchor) / limits).clamp(-0.99, 0.99).atanh() / self.terms.rates
        self.start = torch.cat([(waves / field.steps).flatten(), nudges, 0 * self.steps])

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

    def has_shifted(self, x: Tensor) -> bool:
        """Whether the unknowns have moved too far for the mix table to be linear in them."""
        shifts = x[len(x) - len(self.unknowns) :]
        return float(shifts.norm()) * _UNKNOWN_STEP * self.unknowns.solution.amplitude > _LINEAR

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
        )


def _latent_units(problem: Problem, solution: Solution) -> tuple[Tensor, Tensor]:
    """For each latent value, the size of a unit step, and the largest nudge that is taken as linear."""
    # Every other row and column is enough for these rough sizes.
    modes, shares = problem.drawn(solution.outline)[1][:, ::2, ::2].flatten(1), problem.image(solution)[::2, ::2]
    shares = (shares / shares.sum().clamp(min=1e-300)).float().flatten()
    spread = (modes.square() @ shares - (modes @ shares) ** 2).clamp(min=0).sqrt()
    scales = (1 + (spread.double() / (_LATENT_STEP * solution.amplitude)) ** 2).rsqrt()
    steepest = (modes.abs() * (shares >= 0.01 * shares.max())).amax(dim=1).double()
    return scales, (problem.bodies[solution.outline.kind].linear_reach / steepest).clamp(max=1e3)
