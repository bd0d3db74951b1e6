"""The runs of one call to `image_reconstruction`: a folder for each grid point and bootstrap draw."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from .. import plots
from ..analysis.resampling import resample
from ..api.result import Result
from ..engine.reconstruction import execute, execute_chains, plan, settle
from ..engine.settings import Settings, check_settings
from ..engine.task import Task
from ..io.results.folder import staged
from ..lists import combinations, label
from ..machine import check_memory
from ..physics.observations import Observations
from ..physics.sparco import SPARCO, check_star
from .cube import PRODUCTS

FOLDER = "img_rec"


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    settings: Settings
    draw: int  # 0 for the data themselves

    def resampled(self, task: Task) -> Task:
        weights = resample(self.settings.data, self.settings.seed, self.draw, "points") if self.draw else None
        return task.varied(draw=self.draw, weights=weights)


def results(runs: Sequence[Run]) -> Iterator[Result]:
    """In order. The draws of a grid point share a backend, on which their chains go side by side."""
    for settings, draws in groupby(runs, lambda run: run.settings):
        settled = settle(settings)
        tasks = [run.resampled(settled) for run in draws]
        plans = list(map(plan, tasks))
        made = execute_chains(tasks, plans) if settings.recipe.chained else map(execute, tasks, plans)
        for task, result in zip(tasks, map(Result.of, made), strict=True):
            origin = f"Fitted to bootstrap draw {task.draw}. METRICS scores that resample, and FDATA all of the data."
            yield replace(result, notes=(origin, *result.notes)) if task.draw else result


def checked_runs(
    root: Path, data: Observations, star: SPARCO | None, axes: Mapping[str, Any], draws: int | range, **options: Any
) -> list[Run]:
    """Every run, with its settings checked. Lists in `axes` and `star`, and a range of `draws`, name the folders."""
    star = check_star(star, "sparco")
    runs: list[Run] = []
    for point in combinations({**axes, **vars(star), "boot": draws}):
        if isinstance(draws, int) or point["boot"] == draws[0]:  # the draws change fastest
            here = star.at(point)
            here.wave0 = float(here.wave0)  # as if it were given: upstream's default holds in every band
            settings = check_settings(data, here, **{key: point.get(key, axes[key]) for key in axes}, **options)
        runs.append(Run(root / (f"{FOLDER}_{label(point)}" if point else FOLDER), settings, point.get("boot", draws)))
    check_memory(f"{len(runs):,} runs", sum(run.settings.result_bytes for run in runs))
    return runs


def save(result: Result, folder: Path, overwrite: bool, diagnostics: bool, log_v2: bool) -> None:
    result.save(folder, overwrite=overwrite, log_v2=log_v2)
    if overwrite:
        with staged(folder, overwrite, PRODUCTS):
            pass  # what `Cube` made of the earlier run goes with it
    if diagnostics:
        plots.diagnostics(result, folder)
