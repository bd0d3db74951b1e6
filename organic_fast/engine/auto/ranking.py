"""Fitting rival solutions side by side, learning the errors from the best, and ranking them by their evidence."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ...physics.noise import Bars, Noise, phase_mask
from ...physics.observations import Observations
from ...physics.units import Array
from ...prior.outlines import FORMULAS, START
from ...threads import side_by_side
from .descent import descend
from .laplace import Linear, Posterior
from .learning import Learned, change, learn
from .problem import Problem
from .solution import Solution
from .stars import has_found_star

log = logging.getLogger("organic_fast")

LEVEL_PASSES = 60  # under each floor
_FAINT = 0.1  # the visibility whose phase has a floor of one radian, at a level of 1
_WILD = 6.0  # typical residuals
_REFIT = 0.25  # the `change` in the errors that calls for another fit
_POINT_COST = 4.0  # taken from it for each knot and for a star, so that none is invented
_START_FAVOUR = 5.0  # added to the logarithm of the evidence for the user's own starting image


@dataclass(frozen=True, eq=False)
class Entry:
    """A fitted solution, with its best amplitude and the logarithm of its evidence."""

    solution: Solution
    evidence: float
    linear: Linear

    def __str__(self) -> str:
        s = self.solution
        values = "".join(f", {name} {s.scene.named[name]:.3g}" for name in s.free)
        return f"{s.outline.kind} {self.evidence:.1f} (amplitude {s.amplitude:.2f}, {len(s.knots)} knots{values})"


def annealed(
    problem: Problem, solutions: Sequence[Solution], bars: Bars, levels: Sequence[float], sift: bool = False
) -> tuple[list[Solution], Bars]:
    """Fit under falling floors. Returns the solutions, and the last errors used.

    With `sift`, points that every solution misses widely are set aside as the floors fall, before they can bend a fit.
    """
    soft, misses = bars, None
    for level in levels:
        soft = bars.softened(problem.data, level)
        if misses is not None:
            soft = sifted(soft, misses)
        solutions = fitted(problem, solutions, soft, LEVEL_PASSES, level)
        if sift:
            misses = np.min([abs(problem.residuals_of(each).numpy()) for each in solutions], axis=0)
    return list(solutions), soft


def sifted(bars: Bars, misses: Array) -> Bars:
    typical = max(1, 1.5 * np.median(misses / bars.own))
    return replace(bars, own=np.where(misses > _WILD * typical * bars.own, misses, bars.own))


def entry(posterior: Posterior, final: bool) -> Entry:
    if not final:
        posterior.choose_amplitude()
    solution = replace(posterior.linear.solution, amplitude=posterior.amplitude)
    points = len(solution.knots) + has_found_star(posterior.linear.problem, solution)
    favour = _START_FAVOUR * (solution.outline.kind == START) - _POINT_COST * points
    return Entry(solution, posterior.evidence() + favour, posterior.linear)


def ranked(problem: Problem, solutions: Sequence[Solution], bars: Bars, final: bool = False) -> list[Entry]:
    """Best first. Unless this is the `final` ranking, each gets the amplitude that suits it for its next fit."""
    entries = side_by_side(lambda each: entry(Posterior(Linear(problem, each), bars), final), solutions)
    entries.sort(key=lambda each: -each.evidence)
    log.debug("ranked: %s", "; ".join(map(str, entries)))
    return entries


def posterior_of(best: Entry, bars: Bars) -> Posterior:
    posterior = Posterior(best.linear, bars)
    posterior.amplitude = best.solution.amplitude
    return posterior


def fitted(
    problem: Problem, solutions: Sequence[Solution], bars: Bars, passes: int, level: float = 0
) -> list[Solution]:
    """Under floors of this `level`. They are widest for the phases of visibilities that a solution has near zero, which
    turn so quickly with the image that they would bring the fit to a halt."""
    if len(solutions) > 1 and problem.likelihood.device.type == "cpu":  # where a batch gains nothing
        return side_by_side(lambda each: fitted(problem, [each], bars, passes, level)[0], solutions)
    solutions = [each.redrawn() if each.outline.kind in FORMULAS else each for each in solutions]  # which is cheap
    data, loss = problem.data, bars.loss(problem.data)
    if level:
        loss = torch.stack([floored_loss(data, bars, level, problem.faintest_legs(each)) for each in solutions])
    return descend(problem, solutions, loss, passes)


def floored_loss(data: Observations, bars: Bars, level: float, faintest: Array) -> torch.Tensor:
    return replace(bars, own=np.hypot(bars.own, level * _FAINT * phase_mask(data) / faintest)).loss(data)


def relearned(best: Entry, learned: Learned) -> tuple[Learned, Solution, bool]:
    """The errors that the best solution implies, that solution with its amplitude, and whether the errors changed."""
    problem = best.linear.problem
    if learned.is_final or not problem.settings.learn_noise:
        new, solution = Learned(Bars.quoted(problem.data), learned.levels, is_final=True), best.solution
    else:
        new, posterior = learn(best.linear)
        solution = replace(best.solution, amplitude=posterior.amplitude)
    log.debug("errors: %s; %d suspects", Noise(new.levels).lines(), len(new.distrusted))
    return new, solution, change(learned.bars, new.bars) > _REFIT
