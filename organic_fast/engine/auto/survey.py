"""The survey: a first image on a wide, coarse frame, which finds the star, the knots, the source's size and the errors.

It uses no random numbers, so that no seed can change what it chooses.
"""

from dataclasses import replace

from ...physics.noise import Bars, NoiseLevel
from ...prior.outlines import HALO
from . import knots, stars
from .laplace import AMPLITUDES, chi2_under
from .learning import Learned
from .problem import Problem
from .ranking import LEVEL_PASSES, Entry, annealed, fitted, posterior_of, ranked, relearned
from .ridges import has_ridge
from .sketches import FIRST_AMPLITUDES, sketches
from .solution import Solution

_PASSES = 192
_CONTENDING = 60.0  # how far below the best a solution's log evidence may be under floors, and it still go on
_DETECTION = 5.0  # sigma of a knot that is worth a trial
_COLOUR_NEEDED = 0.3  # log evidence for each point
_NEW_ERRORS = 0.04  # the gain in log evidence for each point, below which the errors that were learned still hold
_FITS = 1.3  # the reduced chi2 under quoted errors at which a thin source explains the rows that looked wild
_STAR_NEEDED = 40.0  # the lead in log evidence that a star needs if it blends in with the image
_TAPERS = (0.3, 0.2), (0.2, 0.32), (0.15, 0.5), (0.1, 0.8)  # floors, and shares of the longest baseline
_ROUNDS = 4


def survey(problem: Problem) -> tuple[list[Entry], Learned]:
    """The solutions, best first, and the errors."""
    wide, quoted = replace(problem, frame=knots.search_frame(problem)), Bars.quoted(problem.data)
    starts = sketches(problem, wide, quoted)
    entries, learned = _with_errors(problem, *annealed(problem, starts, quoted, (1, 0.3, 0.1), sift=True))
    if problem.settings.learn_noise and has_ridge(entries[0].linear, learned):
        believed, _ = survey(replace(problem, settings=replace(problem.settings, learn_noise=False)))
        if chi2_under(quoted, problem.data, believed[0].linear.residuals) < _FITS * len(problem.data):
            levels = tuple(NoiseLevel(each.instrument, each.observable) for each in learned.levels)
            return believed, Learned(quoted, levels, is_final=True)
    best = entries[0].solution
    is_anchored = best.scene.shapes or (len(best.knots) and best.amplitude < AMPLITUDES[-1])
    # Data that were called wild may only be out of this solution's reach, and with no star a fit may go astray.
    if learned.distrusted or not is_anchored:
        second, its = _second_try(problem, best, starts)
        if second.evidence - its.cost > entries[0].evidence - learned.cost:
            entries, learned = ranked(problem, [second.solution, best], its.bars), its
    entries, learned = _with_knots_settled(problem, wide, entries, learned)
    if stars.blends_in(problem, entries[0].solution):
        plain = replace(problem, settings=replace(problem.settings, find_star=False))
        others, its = survey(plain)
        found_again = stars.has_core(plain, others[0].solution, entries[0].solution.scene.star.fstar)
        if not found_again and others[0].evidence - its.cost > entries[0].evidence - learned.cost - _STAR_NEEDED:
            return others, its
    return _with_stars_settled(problem, entries, learned.bars), learned


def _with_errors(problem: Problem, solutions: list[Solution], soft: Bars, keep: int = 3) -> tuple[list[Entry], Learned]:
    """Learn the errors from the best of these solutions, which were fitted under floors, and fit under those."""
    least = min(each.costs[-1] for each in solutions)
    entries = ranked(problem, [each for each in solutions if each.costs[-1] < 2 * least + _CONTENDING], soft)
    entries = [each for each in entries[:keep] if each.evidence >= entries[0].evidence - _CONTENDING]
    learned, best, _ = relearned(entries[0], Learned(soft))
    solutions = annealed(problem, [best, *(each.solution for each in entries[1:])], learned.bars, (0.03,))[0]
    return ranked(problem, fitted(problem, solutions, learned.bars, _PASSES), learned.bars), learned


def _second_try(problem: Problem, best: Solution, starts: list[Solution]) -> tuple[Entry, Learned]:
    """It believes all the data, and takes in the long baselines by degrees."""
    quoted = Bars.quoted(problem.data)
    halos = [each for each in starts if each.outline.kind == HALO and not each.scene.shapes]
    solutions = [replace(best, amplitude=1.5 * FIRST_AMPLITUDES[HALO]), *halos[:1]]
    for level, share in _TAPERS:
        tapered = quoted.softened(problem.data, level).tapered(problem.data, share)
        solutions = fitted(problem, solutions, tapered, LEVEL_PASSES, level)
    entries, learned = _with_errors(problem, *annealed(problem, solutions, quoted, (0.05,)), keep=1)
    return entries[0], learned


def _with_knots_settled(
    problem: Problem, wide: Problem, entries: list[Entry], learned: Learned
) -> tuple[list[Entry], Learned]:
    """Knots are added or dropped for as long as the evidence rises."""
    for _ in range(_ROUNDS):
        if not (trials := _other_knots(wide, entries[0], learned.bars)):
            break
        trials = fitted(problem, annealed(problem, trials, learned.bars, (0.2, 0.05))[0], learned.bars, _PASSES)
        rival = ranked(problem, trials, learned.bars)[0]
        if not (gain := rival.evidence - entries[0].evidence) > 0:
            break
        is_large = gain > _NEW_ERRORS * len(problem.data)
        learned, best, changed = relearned(rival, learned) if is_large else (learned, rival.solution, False)
        if changed:
            solutions = fitted(problem, [best, *(each.solution for each in entries)][:3], learned.bars, _PASSES)
            entries = ranked(problem, solutions, learned.bars)
        else:
            entries = [rival, *entries]
    return entries, learned


def _with_stars_settled(problem: Problem, entries: list[Entry], bars: Bars) -> list[Entry]:
    """A resolved or very faint star goes into the image. So does one of a group, unless a fit needs its colour."""
    best = entries[0]
    if (resolved := stars.is_no_star(problem, best.solution)) or stars.is_one_of_several(problem, best.solution):
        other = ranked(problem, fitted(problem, [stars.as_knot(problem, best.solution)], bars, _PASSES), bars)[0]
        if resolved or other.evidence > best.evidence - _COLOUR_NEEDED * len(problem.data):
            entries = [other, *(each for each in entries if not stars.has_found_star(problem, each.solution))]
    return sorted((each for each in entries if not stars.is_no_star(problem, each.solution)), key=lambda e: -e.evidence)


def _other_knots(wide: Problem, best: Entry, bars: Bars) -> list[Solution]:
    """Trials with fewer knots than the best solution, with more, or with one of them as the star."""
    posterior, solution = posterior_of(best, bars), best.solution
    trials = [knots.without_needless(posterior) if len(solution.knots) else None]
    trials.append(stars.promoted(best.linear.problem, solution))
    if len(solution.knots) < knots.MOST_KNOTS:
        new, sigmas = knots.in_residuals(wide, posterior)
        trials.append(solution.with_knots(new[:1]) if len(new) and sigmas[0] > _DETECTION else None)
        trials.append(knots.from_peaks(best.linear.problem, solution))
    return [replace(trial, amplitude=solution.amplitude) for trial in trials if trial is not None]
