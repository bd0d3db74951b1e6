"""Reconstructions of the same data with different stars or pixels, made so that their evidence compares.

Left to itself, a fit with a wrong star would learn larger errors and look as good as any. So one point leads: the one
that makes the data most likely, with the size of its errors counted against it. All are then fitted under its errors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from ...prior.outlines import FORMULAS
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
class _Surveyed:
    solution: Solution
    likelihood: float  # the logarithm of the evidence, which here compares between different errors


@torch.no_grad()
def compared(points: Sequence[Settings]) -> Iterator[tuple[Reconstruction, float]]:
    """Each point's result and the logarithm of its evidence. Points with no pixel size take the leader's frame."""
    first, whole = survey_problem(points[0])
    with progress_bar("grid", 2 * len(points) + 1, points[0].progress, "stages") as bar:
        surveys: list[_Surveyed] = []
        for settings in points:
            entries, learned = survey(rough := replace(first, settings=settings))
            surveys.append(_Surveyed(entries[0].solution, entries[0].evidence - learned.cost))
            if surveys[-1] is max(surveys, key=lambda each: each.likelihood):
                leading = rough, entries, learned
            bar.update()
        leader, entries, learned = finals(*leading, whole)
        shared = [each.solution for each in entries if each.evidence >= entries[0].evidence - _CONTENDING]
        bar.update()

        for settings, own in zip(points, (each.solution for each in surveys), strict=True):
            rough = replace(first, settings=settings)
            frame = final_frame(rough, own) if settings.ps else leader.frame
            problem = replace(leader, settings=replace(settings, ps=frame.ps, npix=frame.npix), frame=frame)
            starts = [each if frame == leader.frame else problem.carried(each, leader, (0, 0)) for each in shared]
            if not settings.find_star:
                starts = [replace(each, scene=own.scene) for each in starts]
            if settings.formulas or own.outline.kind not in FORMULAS:
                starts.append(problem.carried(own, rough, centre(rough, own)).redrawn())
            entries = _refitted(problem, starts, learned)
            result = delivered(problem, entries, learned)
            yield _with_reasons(result, settings), entries[0].evidence
            bar.update()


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
