"""Reconstructions of the same data with different stars or pixels, made so that their evidence compares.

Left to itself, a fit with a wrong star would learn larger errors and look as good as any. So one point leads: the one
that makes the data most likely, with the size of its errors counted against it. All are then fitted under its errors.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from tqdm.auto import tqdm

from ...prior.outlines import FORMULAS
from ...threads import by_tasks, side_by_side, usable_threads
from ..result import Reconstruction
from ..runner import progress_bar
from ..settings import Settings
from .finals import finals
from .framing import centre, final_frame
from .learning import Learned
from .problem import Problem
from .ranking import Entry, annealed, fitted, ranked
from .reconstruction import delivered, survey_problem
from .solution import Solution
from .survey import survey

_CONTENDING = 25.0  # how far below the leader's best a solution's log evidence may be for other points to try it


@dataclass(frozen=True, eq=False)
class _Lead:
    rough: Problem  # of the surveys
    problem: Problem  # of the leader's finals
    solutions: list[Solution]
    learned: Learned


def compared(points: Sequence[Settings]) -> Iterator[tuple[Reconstruction, float]]:
    """Each point's result and the logarithm of its evidence. Points with no pixel size take the leader's frame."""
    with progress_bar("grid", 2 * len(points) + 1, points[0].progress, "stages") as bar:
        lead, surveyed = _lead(points, bar)
        pairs, size = list(zip(points, surveyed, strict=True)), usable_threads()
        for first in range(0, len(pairs), size):
            for point in side_by_side(lambda pair: _point(lead, *pair), pairs[first : first + size]):
                yield point
                bar.update()


@torch.no_grad()
@by_tasks()
def _lead(points: Sequence[Settings], bar: tqdm) -> tuple[_Lead, list[Solution]]:
    """With the best solution of each point's own survey."""
    (first, whole), surveyed, highest, size = survey_problem(points[0]), list[Solution](), -math.inf, usable_threads()
    for start in range(0, len(points), size):
        problems = [replace(first, settings=settings) for settings in points[start : start + size]]
        for rough, (entries, learned) in zip(problems, side_by_side(survey, problems), strict=True):
            # With their cost taken off, evidences compare between different errors.
            if not surveyed or entries[0].evidence - learned.cost > highest:
                highest, leading = entries[0].evidence - learned.cost, (rough, entries, learned)
            surveyed.append(entries[0].solution)
            bar.update()
    leader, entries, learned = finals(*leading, whole)
    bar.update()
    shared = [each.solution for each in entries if each.evidence >= entries[0].evidence - _CONTENDING]
    return _Lead(first, leader, shared, learned), surveyed


def _point(lead: _Lead, settings: Settings, own: Solution) -> tuple[Reconstruction, float]:
    rough, leader = replace(lead.rough, settings=settings), lead.problem
    frame = final_frame(rough, own) if settings.ps else leader.frame
    problem = replace(leader, settings=replace(settings, ps=frame.ps, npix=frame.npix), frame=frame)
    starts = [each if frame == leader.frame else problem.carried(each, leader, (0, 0)) for each in lead.solutions]
    if not settings.find_star:
        starts = [replace(each, scene=own.scene) for each in starts]
    if settings.formulas or own.outline.kind not in FORMULAS:
        starts.append(problem.carried(own, rough, centre(rough, own)).redrawn())
    entries = _refitted(problem, starts, lead.learned)
    return _with_reasons(delivered(problem, entries, lead.learned), settings), entries[0].evidence


def _refitted(problem: Problem, solutions: Sequence[Solution], learned: Learned) -> list[Entry]:
    bars, recipe = learned.bars, problem.settings.recipe
    solutions = annealed(problem, solutions, bars, (0.1, 0.03))[0]
    for final in (False, True):
        entries = ranked(problem, fitted(problem, solutions, bars, recipe.steps), bars, final)[: recipe.nrestart]
        solutions = [each.solution for each in entries]
    return entries


def _with_reasons(result: Reconstruction, given: Settings) -> Reconstruction:
    chosen = () if given.ps else [name for name in ("ps", "npix") if not getattr(given, name)]
    reasons = {name: replace(result.choices[name], reason="The whole grid has one frame.") for name in chosen}
    return replace(result, choices={**result.choices, **reasons})
