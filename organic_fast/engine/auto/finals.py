"""The finals: the survey's best solutions against the generators', on the frame that the source needs."""

import math
from dataclasses import replace

from ...errors import InputError
from ...physics.noise import Bars
from ...physics.observations import Observations
from ...prior.outlines import FORMULAS
from .framing import centre, final_frame
from .generators import entrants, proposals
from .knots import without_needless
from .laplace import AMPLITUDES, Linear
from .learning import Learned, learn
from .problem import Problem
from .ranking import Entry, annealed, fitted, posterior_of, ranked, relearned
from .solution import Solution

_PASSES, _ROUNDS, _FROM_SURVEY = 192, 3, 2
# How far below the best a solution's log evidence may be for it to come from the survey, and to go on in the finals.
_QUALIFYING, _CONTENDING = 25.0, 40.0
_SETBACK = 200.0, 10.0  # the fall in log evidence at which a fit is undone: under the same errors, and under new ones
_FAINTEST = 0.005  # the least smooth flux that generators are tried on
_LATENT_FLOORS = 0.25, 0.08  # of the generators' first fits
# After them, the field's amplitude is this share of the survey's, within this range.
_SHARE, _AMPLITUDES = 0.45, AMPLITUDES[3:6]


def finals(
    rough: Problem, surveyed: list[Entry], learned: Learned, whole: Observations
) -> tuple[Problem, list[Entry], Learned]:
    """Every finalist, best first. The contenders among them end with a fit to the `whole` of the data."""
    settings, passes = rough.settings, rough.settings.recipe.steps
    problem = replace(rough, frame=final_frame(rough, surveyed[0].solution))
    qualified = [each.solution for each in surveyed if each.evidence >= surveyed[0].evidence - _QUALIFYING]
    plain = [problem.carried(each, rough, centre(rough, each)).redrawn() for each in qualified[:_FROM_SURVEY]]
    kinds = {each.solution.outline.kind for each in surveyed}
    like, plain = plain[0], [each for each in plain if settings.formulas or each.outline.kind not in FORMULAS]
    plain = plain[: max(settings.formulas, settings.recipe.nrestart - bool(settings.priors))]
    solutions = plain + _from_generators(problem, like, learned, settings.recipe.nrestart - len(plain), kinds)
    solutions = annealed(problem, solutions, learned.bars, (0.05,))[0]
    entries, beaten = ranked(problem, fitted(problem, solutions, learned.bars, _PASSES), learned.bars), list[Entry]()

    for number in range(_ROUNDS):
        beaten += [each for each in entries if each.evidence < entries[0].evidence - _CONTENDING]
        before, (learned, best, changed) = (entries, learned), relearned(entries[0], learned)
        solutions = [best, *(each.solution for each in entries[1:] if each not in beaten)]
        if pruned := len(best.knots) and without_needless(posterior_of(entries[0], learned.bars)):
            solutions.append(replace(pruned, amplitude=best.amplitude))
        last = number == _ROUNDS - 1 or not (
            changed or abs(math.log(best.amplitude / entries[0].linear.solution.amplitude)) > 0.6
        )
        entries = ranked(problem, fitted(problem, solutions, learned.bars, passes), learned.bars, final=last)
        # Errors learned from a solution that fits the noise come out too small, and the next fit would chase it.
        # On very precise data, a fit can also be thrown off when its outline is drawn afresh.
        if entries[0].evidence - learned.cost < before[0][0].evidence - before[1].cost - _SETBACK[changed]:
            entries = [replace(each, solution=each.linear.solution) for each in before[0] if each not in beaten]
            learned = before[1]
            break
        if last:
            break
    if whole is not problem.data:
        problem = replace(problem, data=whole)
        learned = _relearned_on_whole(problem, entries[0].solution, learned)
        solutions = fitted(problem, [each.solution for each in entries], learned.bars, passes)
        entries = [replace(each, solution=solution) for each, solution in zip(entries, solutions, strict=True)]
    least = entries[0].evidence - _CONTENDING
    beaten = [replace(each, evidence=min(each.evidence, least)) for each in beaten]
    return problem, (entries + beaten)[: settings.recipe.nrestart], learned


def _relearned_on_whole(problem: Problem, solution: Solution, learned: Learned) -> Learned:
    return replace(learned, bars=Bars.quoted(problem.data)) if learned.is_final else learn(Linear(problem, solution))[0]


def _from_generators(problem: Problem, like: Solution, learned: Learned, count: int, kinds: set[str]) -> list[Solution]:
    """The generators' best proposals, after a first fit."""
    settings = problem.settings
    needed = count > 0 and (like.smooth_flux * like.scene.image_flux > _FAINTEST or not settings.formulas)
    priors = entrants(settings, like, kinds) if needed else {}
    if not (solutions := proposals(problem, like, learned.bars, priors, count) if priors else []):
        if priors and not problem.settings.formulas:
            raise InputError("No image of the prior gives a finite chi2. Look for absurd numbers among the data.")
        return []
    for level in _LATENT_FLOORS:
        solutions = [each.redrawn() for each in annealed(problem, solutions, learned.bars, (level,))[0]]
    amplitude = min(_AMPLITUDES, key=lambda each: abs(each - _SHARE * like.amplitude))
    return [replace(each, amplitude=amplitude) for each in solutions]
