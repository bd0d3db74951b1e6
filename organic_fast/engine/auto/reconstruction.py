"""A whole reconstruction by the "auto" recipe: the survey, the finals, and the result."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ...backends.likelihood import Evaluator
from ...physics.noise import Noise
from ...physics.observations import Observations
from ...physics.units import Array
from ...threads import by_tasks
from ..notes import notes
from ..result import KEPT, OUTRANKED, RIVAL, Fit, Mode, Reconstruction, Record, Restarts, versions_of
from ..runner import progress_bar
from ..scoring import frgl_of, measure
from ..settings import Settings
from . import reduction
from .choices import choices, prior_of
from .delivery import Group, chi2_of, choose_canvas, distance, members_of, modes_of
from .ensemble import Ensemble, Member
from .finals import finals
from .framing import survey_frame
from .generators import bodies
from .hints import hints
from .learning import Learned
from .problem import Problem
from .ranking import Entry
from .survey import survey


@torch.no_grad()
@by_tasks()
def reconstruction(settings: Settings) -> Reconstruction:
    rough, whole = survey_problem(settings)
    with progress_bar("imaging", 2, settings.progress, "stages") as bar:
        surveyed = survey(rough)
        bar.update()
        return delivered(*finals(rough, *surveyed, whole))


def survey_problem(settings: Settings) -> tuple[Problem, Observations]:
    """With the data for the final fit."""
    whole = reduction.reduced(settings)
    sample = reduction.thinned(whole, reduction.SURVEYED)
    return Problem(settings, sample, survey_frame(settings.data.resolution), bodies(settings, sample)), whole


def delivered(problem: Problem, entries: Sequence[Entry], learned: Learned) -> Reconstruction:
    settings = problem.settings
    members, views = members_of(problem, entries)
    canvas = choose_canvas(problem, entries[0].solution, learned.bars)
    first, *others = modes_of(canvas, members, views, learned.bars)

    judge = replace(problem, data=settings.data, frame=canvas.frame).likelihood
    prior = None if settings.formulas else settings.prior
    images, scenes = zip(*map(canvas, members), strict=True)
    fits = [measure(judge, image, scene, None, 0) for image, scene in zip(images, scenes, strict=True)]
    fit, cube = measure(judge, first.image, first.scene, prior, 0), np.array(images, np.float32)
    restarts = _restarts(entries, members, first, fits, frgl_of(prior, cube))
    rivals = tuple(
        Mode(
            each.image,
            measure(judge, each.image, each.scene, None, 0),
            prior_of(members[each.numbers[0]].solution),
            each.weight,
            distance(views[0], views[each.numbers[0]]),
        )
        for each in others
    )
    chi2 = chi2_of(replace(problem, frame=canvas.frame), learned.bars, first.image, first.scene) / len(problem.data)
    supported = tuple(member for member in members if member.weight)
    result = Reconstruction(
        settings.data,
        canvas.frame.ps,
        first.image,
        cube[first.numbers],
        fit,
        min((fits[number] for number in first.numbers), key=lambda each: each.fdata),
        restarts,
        _record(settings, judge, entries, restarts),
        choices=choices(canvas, entries, first),
        modes=rivals,
        noise=Noise(learned.levels, learned.distrusted, chi2),
        ensemble=Ensemble(problem.frame, supported, learned.bars, learned.doubt, canvas.knots_apart),
    )
    return replace(result, notes=(*notes(judge, result, settings.fit), *hints(problem, entries[0], learned, fit.fdata)))


def _rows(rows: Sequence[Array]) -> Array:
    """Side by side, with NaN after the end of the shorter."""
    table = np.full((len(rows), max(map(len, rows))), np.nan)
    for row, values in zip(table, rows, strict=True):
        row[: len(values)] = values
    return table


def _restarts(
    entries: Sequence[Entry], members: Sequence[Member], best: Group, fits: Sequence[Fit], frgl: Array
) -> Restarts:
    status = tuple(KEPT if n in best.numbers else RIVAL if each.weight else OUTRANKED for n, each in enumerate(members))
    fdata, count = np.array([fit.fdata for fit in fits]), len(best.scene.named)
    values = _rows([*(fit.scene.vector().numpy()[:count] for fit in fits), np.zeros(count)])[:-1]
    costs = _rows([2 * each.solution.costs / len(each.linear.problem.data) for each in entries])
    costs = costs[:, : entries[0].linear.problem.settings.recipe.steps]  # a beaten finalist's last fit may be longer
    losses = np.stack([costs, np.zeros_like(costs)], axis=-1).astype(np.float32)
    return Restarts(status, fdata, frgl, fdata, _rows([each.solution.latents for each in entries]), values, losses)


def _record(settings: Settings, likelihood: Evaluator, entries: Sequence[Entry], restarts: Restarts) -> Record:
    return Record(
        recipe=settings.recipe.name,
        stages=({"steps": restarts.losses.shape[1], "limit": settings.recipe.passes, "optimiser": "L-BFGS"},),
        nrestart=len(entries),
        mu=0.0,
        seed=settings.seed,
        fourier=settings.fourier,
        use_low_cp_approx=settings.use_low_cp_approx,
        fit=entries[0].solution.free,
        prior=settings.prior_name,
        prior_digest=settings.prior_digest,
        backend=likelihood.name,
        backend_reason="It is the fastest that can run this." if settings.backend == "auto" else "It was asked for.",
        precision="fp64" if likelihood.dtype == torch.float64 else "fp32",
        device=str(likelihood.device),
        versions=versions_of(likelihood.name),
        smearing=settings.smearing,
    )
