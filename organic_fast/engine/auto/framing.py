"""Choosing the frame that the source needs, and carrying solutions over to it."""

import math

import numpy as np
import torch

from ...physics.frame import Frame
from ..combine import origin_is_free
from .problem import Problem
from .solution import EAST, FLUX, NORTH, Solution

# In lambda / 2B: the survey's pixels, the range of the final ones, and the narrowest frame.
_SURVEY_PIXEL, _PIXELS, _NARROWEST = 0.57, (0.15, 0.45), 14.0
_SURVEY_NPIX, _GIVEN_NPIX, _MOST_NPIX = 112, 128, 160
_HELD, _MARGIN = 0.985, 1.35  # the frame is wider by this factor than the square that holds this share of the flux
_ACROSS = 10  # pixels in the half-light radius


def survey_frame(resolution: float) -> Frame:
    return Frame(_SURVEY_NPIX, _SURVEY_PIXEL * resolution)


def centre(problem: Problem, solution: Solution) -> tuple[float, float]:
    """Where the origin belongs: on the source, unless a star or the user fixes it."""
    settings = problem.settings
    if not origin_is_free(problem.data, solution.scene) or settings.start or settings.support:
        return 0.0, 0.0
    if len(knots := solution.knots) and knots[:, FLUX].max() > solution.smooth_flux:
        east, north = knots[knots[:, FLUX].argmax(), [EAST, NORTH]]
        return east, north
    image = problem.image(solution)
    return problem.frame.centroid(image * (image > 0.05 * image.max()))


def _extents(problem: Problem, solution: Solution) -> tuple[float, float]:
    """Half the widths of the squares that hold half of the smooth flux, and nearly all of the image's."""
    east, north = (axis - middle for axis, middle in zip(problem.frame.axes, centre(problem, solution), strict=True))
    distance, order = torch.maximum(east.abs(), north.abs()[:, None]).flatten().sort()
    within = problem.image(solution).flatten()[order].cumsum(0)
    levels = torch.tensor([0.5, max(0, 1 - (1 - _HELD) / max(solution.smooth_flux, 1e-9))], dtype=within.dtype)
    half, whole = distance[torch.searchsorted(within, levels).clamp(max=len(within) - 1)].tolist()
    return half, whole


def final_frame(problem: Problem, solution: Solution) -> Frame:
    """The user's pixel size and number are obeyed. What they left open follows from the source's size."""
    settings, unit = problem.settings, problem.resolution
    if settings.ps is not None:
        return Frame(settings.npix or _GIVEN_NPIX, settings.ps)
    half, whole = _extents(problem, solution)
    width = min(max(2 * _MARGIN * whole, _NARROWEST * unit), problem.frame.width)
    if settings.npix is not None:
        return Frame(settings.npix, float(f"{min(width / settings.npix, 0.9 * unit):.2g}"))
    ps = float(f"{max(unit * np.clip(half / unit / _ACROSS, *_PIXELS), width / _MOST_NPIX):.2g}")
    return Frame(16 * math.ceil(width / ps / 16), ps)
