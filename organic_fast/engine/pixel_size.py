"""Choosing the pixel size, so that the source appears at the size that the prior knows best."""

from dataclasses import replace

import numpy as np
import torch

from ..errors import InputError
from ..physics.frame import Frame
from .recipes import RECIPES
from .search import tournament
from .settings import Settings
from .task import Task

# Trial sizes, as shares of lambda / 2B. Finer pixels than the last would add no detail, and cost field.
_LADDER = (0.8, 0.4, 0.2)
_SAMPLES = 64


def choose_pixel_size(settings: Settings) -> float:
    """Fit the prior's models at a few trial sizes, and measure the best."""
    resolution, fast = settings.data.resolution, RECIPES["fast"]
    assert fast.search is not None
    trials, frame = [], Frame(settings.prior.npix, 1)
    for share in _LADDER:
        trial = Task(replace(settings, recipe=fast, ps=share * resolution))
        starts, fdata = tournament(trial, fast.search, winners=2, fewest=4)
        trials.append((float(fdata[0]), frame.radius(trial.images(starts.latents[:1])[0]) * trial.geometry.ps))
    lowest, radius = min(trials)
    if not np.isfinite(lowest):
        raise InputError("No model of the prior gives a finite chi2, so the pixel size cannot be chosen. Give ps.")
    typical = torch.tensor(
        [frame.radius(image) for image in trial.images(trial.random_latents(torch.arange(_SAMPLES)))]
    )
    ps = np.clip(radius / float(typical.median()), _LADDER[-1] * resolution, _LADDER[0] * resolution)
    return float(f"{ps:.2g}")
