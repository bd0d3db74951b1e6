"""A whole reconstruction: settle where restarts begin and stop, run them, and combine them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..backends.interface import Stage
from ..errors import InputError
from .auto import reconstruction as auto
from .combine import Cube, align, half_turn_is_free, mean_scene, median_image, origin_is_free, strays
from .notes import notes
from .pixel_size import choose_pixel_size
from .planes import reconstruction as planes
from .result import KEPT, NOT_FINITE, STRAY, Reconstruction, Record, Restarts, versions_of
from .runner import Outcome, progress_bar
from .scoring import frgl_of, measure, total_loss
from .search import Starts, tournament
from .settings import Settings
from .stopping import cross_validate
from .task import Task


@dataclass(frozen=True, eq=False)
class Plan:
    """All that is decided by looking at the data. What remains is to run it."""

    starts: Starts
    stages: tuple[Stage, ...]  # in absolute terms

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)


def reconstruction(settings: Settings) -> Reconstruction:
    if settings.vary:
        return planes.reconstruction(settings)
    if settings.recipe.is_auto:
        return auto.reconstruction(settings)
    task = settle(settings)
    return execute(task, plan(task))


def settle(settings: Settings) -> Task:
    """Choose what the user left open."""
    return Task(replace(settings, ps=settings.ps or choose_pixel_size(settings)))


def find_starts(task: Task) -> Starts:
    recipe, latents = task.settings.recipe, task.settings.latents
    if latents is None and recipe.search is not None:
        return tournament(task, recipe.search, recipe.nrestart)[0]
    latents = task.random_latents(torch.arange(recipe.nrestart)) if latents is None else latents
    return Starts(latents, task.values(len(latents)))


def plan(task: Task) -> Plan:
    recipe, starts = task.settings.recipe, find_starts(task)
    if recipe.folds and recipe.stages[-1].steps:
        recipe = recipe.ending_after(cross_validate(task, starts))
    return Plan(starts, tuple(map(task.bound, recipe.stages)))


def execute(task: Task, planned: Plan) -> Reconstruction:
    if task.settings.recipe.chained:
        return next(execute_chains([task], [planned]))
    count, runs = len(planned.starts), partial(planned.starts.runs, task)
    with progress_bar("imaging", count * planned.steps, task.settings.progress) as bar:
        return collect(task, planned, task.runner.run(runs, count, planned.stages, bar))


def execute_chains(tasks: Sequence[Task], plans: Sequence[Plan]) -> Iterator[Reconstruction]:
    """Chained tasks on one backend, side by side. Their plans differ only in where the restarts begin."""
    runner, first = tasks[0].runner, plans[0]
    length, together = len(first.starts), runner.chain_capacity(len(first.starts))
    for start in range(0, len(tasks), together):
        pairs = list(zip(tasks[start : start + together], plans[start : start + together], strict=True))
        sources = [partial(planned.starts.runs, task) for task, planned in pairs]
        with progress_bar("imaging", len(pairs) * length * first.steps, tasks[0].settings.progress) as bar:
            chains = runner.run_chains(sources, length, first.stages, bar)
            results = [collect(*pair, outcomes) for pair, outcomes in zip(pairs, chains, strict=True)]
        yield from results


def as_planes(flux: Tensor) -> Cube:
    """Generator orientation -> FITS orientation, each image summing to 1."""
    planes = flux.numpy()[..., ::-1]
    with np.errstate(invalid="ignore", divide="ignore"):
        return (planes / planes.sum(axis=(1, 2), keepdims=True, dtype=np.float64)).astype(np.float32)


def collect(task: Task, planned: Plan, outcomes: Iterable[Outcome]) -> Reconstruction:
    """The result of a plan's restarts, whose outcomes arrive in order."""
    settings, likelihood, count = task.settings, task.runner.backend.likelihood, len(planned.starts)
    data, prior, mu, npix = settings.data, settings.prior, settings.recipe.mu, settings.prior.npix
    cube, losses = np.empty((count, npix, npix), np.float32), np.empty((count, planned.steps, 2), np.float32)
    latents, values = np.empty(planned.starts.latents.shape), np.empty(planned.starts.values.shape)
    fdata, rows = np.empty(count), slice(0, 0)
    for outcome in outcomes:
        rows = slice(rows.stop, rows.stop + len(outcome.flux))
        cube[rows], losses[rows] = as_planes(outcome.flux), outcome.losses.numpy()
        latents[rows], values[rows] = outcome.latents.numpy(), outcome.values.numpy()
        fdata[rows] = outcome.fdata.numpy()
    frgl = frgl_of(prior, cube)
    ftot = total_loss(fdata, frgl, mu)

    finite = np.isfinite(ftot) & np.isfinite(cube.sum(axis=(1, 2)))
    if not finite.any():
        raise InputError(
            "Every restart went non-finite. Look for absurdly large or small numbers among the data, their error bars, "
            "the stars and any latents, and lower mu."
        )
    status = np.where(finite, KEPT, NOT_FINITE)
    cube, scene = cube if finite.all() else cube[finite], mean_scene(settings.scene, values[finite])
    reference = cube[ftot[finite].argmin()].copy()
    align(cube, reference, shift=origin_is_free(data, scene), turn=half_turn_is_free(data, scene))
    if settings.recipe.reject_strays:
        stray = strays(cube, fdata[finite])
        cube, status[np.flatnonzero(finite)[stray]] = cube[~stray], STRAY

    restarts = Restarts(tuple(status.tolist()), fdata, frgl, ftot, latents, values, losses)
    image, best = median_image(cube), ftot[restarts.kept].argmin()
    fit = measure(likelihood, image, mean_scene(scene, values[restarts.kept]), prior, mu)
    best_fit = measure(likelihood, cube[best], scene.at(values[restarts.kept[best]]), prior, mu)
    result = Reconstruction(data, task.geometry.ps, image, cube, fit, best_fit, restarts, _record(task, planned))
    return replace(result, notes=tuple(notes(likelihood, result, settings.fit)))


def _record(task: Task, planned: Plan) -> Record:
    settings, backend = task.settings, task.runner.backend
    return Record(
        recipe=settings.recipe.name,
        stages=tuple(map(asdict, planned.stages)),
        nrestart=len(planned.starts),
        mu=settings.recipe.mu,
        seed=settings.seed,
        fourier=settings.fourier,
        use_low_cp_approx=settings.use_low_cp_approx,
        fit=settings.fit,
        prior=settings.prior.name,
        prior_digest=settings.prior.digest,
        backend=backend.name,
        backend_reason=task.backend_reason,
        precision=backend.precision,
        device=str(backend.job.device),
        versions=versions_of(backend.name),
        smearing=settings.smearing,
    )
