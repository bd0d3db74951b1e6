"""Choosing the pixel size, so that the source appears at the size that the prior knows best."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .recipes import RECIPES
from .search import Starts, tournament
from .settings import Settings
from .task import Task

# Trial sizes, as shares of lambda / 2B. Finer pixels than the last would add no detail, and cost field.
_LADDER = (0.8, 0.4, 0.2)
_SAMPLES = 64


def _radius(flux: Tensor) -> Tensor:
    """Each image's root mean square radius in pixels. Weighting by flux squared discounts a faint halo."""
    weight, axis = flux.double().square(), torch.arange(flux.shape[-1])
    variance = weight.new_zeros(len(flux))
    for profile in (weight.sum(dim=1), weight.sum(dim=2)):
        profile = profile / profile.sum(dim=1, keepdim=True)
        variance = variance + (profile * (axis - (profile * axis).sum(dim=1, keepdim=True)) ** 2).sum(dim=1)
    return variance.sqrt()


def _images(task: Task, starts: Starts) -> Tensor:
    runner = task.runner
    return torch.cat(
        [runner.backend.prepare(starts.runs(task, p)).images("frozen") for p in runner.pieces(len(starts))]
    )


def choose_pixel_size(settings: Settings) -> float:
    """Fit the prior's models at a few trial sizes, and measure the best."""
    resolution, fast = settings.data.resolution, RECIPES["fast"]
    assert fast.search is not None
    trials = []
    for share in _LADDER:
        trial = Task(replace(settings, recipe=fast, ps=share * resolution))
        starts, fdata = tournament(trial, fast.search, winners=2, fewest=4)
        trials.append((float(fdata[0]), float(_radius(_images(trial, starts))[0]) * trial.geometry.ps))
    lowest, radius = min(trials)
    if not np.isfinite(lowest):
        raise InputError("No model of the prior gives a finite chi2, so the pixel size cannot be chosen. Give ps.")
    typical = _radius(_images(trial, Starts(trial.random_latents(torch.arange(_SAMPLES)), trial.values(_SAMPLES))))
    ps = np.clip(radius / float(typical.median()), _LADDER[-1] * resolution, _LADDER[0] * resolution)
    return float(f"{ps:.2g}")
