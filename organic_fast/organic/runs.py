"""The runs of one call to `image_reconstruction`: a folder for each grid point and bootstrap draw."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from ..analysis.resampling import resample
from ..api.reconstruct import prepare, result_bytes
from ..engine.reconstruction import execute, plan
from ..engine.result import Result
from ..engine.task import Task
from ..io import plots
from ..io.plots.losses import log_scale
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
    task: Task
    latents: Tensor | None
    draw: int  # 0 for the data themselves

    def execute(self) -> Result:
        data, draw = self.task.geometry.data, self.draw
        # A copy of the task, so that its backend's buffers go when the run ends.
        task = replace(self.task, draw=draw, weights=resample(data, self.task.seed, draw, "points") if draw else None)
        result = execute(task, plan(task, self.latents))
        origin = f"Fitted to bootstrap draw {draw}. METRICS scores that resample, and FDATA all of the data."
        return replace(result, notes=(origin, *result.notes)) if draw else result


def checked_runs(
    root: Path, data: Observations, star: SPARCO | None, axes: Mapping[str, Any], draws: int | range, **options: Any
) -> list[Run]:
    """Every run, with its settings checked. Lists in `axes` and `star`, and a range of `draws`, name the folders."""
    star = check_star(star, "sparco")
    runs, size = [], 0
    for point in combinations({**axes, **vars(star), "boot": draws}):
        task, latents = prepare(data, star.at(point), **{key: point.get(key, axes[key]) for key in axes}, **options)
        size += result_bytes(data, task.prior, task.recipe)
        runs.append(
            Run(root / (f"{FOLDER}_{label(point)}" if point else FOLDER), task, latents, point.get("boot", draws))
        )
    check_memory(f"{len(runs):,} runs", size)
    return runs


def save(result: Result, folder: Path, overwrite: bool, diagnostics: bool, log_v2: bool) -> None:
    result.save(folder, overwrite=overwrite)
    if overwrite:
        with staged(folder, overwrite, PRODUCTS):
            pass  # what `Cube` made of the earlier run goes with it
    if diagnostics:
        plots.diagnostics(result, folder)
    for name, figure in _log_v2_figures(result) if log_v2 else ():
        plots.save_figure(figure, folder / f"{name}.png", overwrite=True)


def _log_v2_figures(result: Result) -> Iterator[tuple[str, Figure]]:
    v2 = result.data.v2.value
    for name, figure in plots.run_figures(result):
        if name.endswith("_visibilities") and len(v2):
            log_scale(figure.axes[0], np.concatenate([v2, result.fit.model[: len(v2)]]))
            yield name, figure
