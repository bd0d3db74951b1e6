"""Finding point sources, anywhere in the field of view, and dropping those that the data do not need."""

import math
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ...backends.likelihood import GRADIENT
from ...physics.frame import Frame
from ...physics.units import MAS, Array, Indices
from .laplace import Posterior
from .problem import Problem
from .solution import EAST, FLUX, NORTH, Solution

MOST_KNOTS = 12
# In lambda / 2B: the search's pixels, its least and greatest radius, a new knot's diameter, and how near it may be to
# a star or another knot.
_PIXEL, _RADII, _NEW_SIZE, _NEAREST = 0.5, (32, 96), 0.3, 0.8
_TRIED = 12  # peaks of the search's map that get an exact test
_APERTURE = 1.3  # lambda / 2B: the radius at which a peak's surroundings are measured
_STANDS_OUT = 3.0  # times the brightest part of its surroundings
_FAINTEST_PEAK = 0.004  # of the flux
_NEEDED = 4.0  # sigma
# The share of all the flux below which calibration errors can mimic a knot: in clean data, and where rows disagree.
_FAINTEST = 0.002, 0.01


def search_frame(problem: Problem) -> Frame:
    """As wide as the channels' widths and the shortest baselines let a source be seen."""
    data, unit = problem.data, problem.resolution
    coherent = 0.75 / max(data.sampling.widest_channel * MAS * unit, 1e-9) if problem.settings.smearing else math.inf
    radius = np.clip(min(coherent, 4 * data.largest_scale / unit), *_RADII)
    return Frame(32 * round(radius / _PIXEL / 16), _PIXEL * unit)


def _peaks(image: Tensor, frame: Frame, count: int) -> tuple[Indices, Indices, Array]:
    """The rows and columns of the highest maxima, and (count, 4) knots of no flux at their interpolated places."""
    inner = image[1:-1, 1:-1]
    heights = torch.where(inner >= F.max_pool2d(image[None], 3, 1)[0], inner, -math.inf).flatten().topk(count)
    rows, columns = (x + 1 for x in np.divmod(heights.indices[heights.values.isfinite()].numpy(), len(inner)))
    values, knots = image.numpy(), np.zeros((len(rows), 4))
    for column, axis, step, place in zip((EAST, NORTH), frame.axes, ((0, 1), (1, 0)), (columns, rows), strict=True):
        before, here, after = (values[rows + k * step[0], columns + k * step[1]] for k in (-1, 0, 1))
        fraction = (before - after) / np.minimum(2 * (before - 2 * here + after), -1e-30)
        knots[:, column] = axis.numpy()[place] + fraction * float(axis[1] - axis[0])
    return rows, columns, knots


def _apart(problem: Problem, solution: Solution, knots: Array) -> np.ndarray:
    """Which of these lie within the support, and clear of the stars and the other knots."""
    stars = [(s["east"], s["north"]) for s in solution.scene.shapes]
    taken = np.concatenate([np.reshape(stars, (-1, 2)), solution.knots[:, [EAST, NORTH]]])
    distance = np.linalg.norm(knots[:, None, [EAST, NORTH]] - taken, axis=-1).min(axis=1, initial=math.inf)
    allowed = problem.allows(*torch.from_numpy(knots[:, [EAST, NORTH]].T.copy())).diagonal().numpy()
    return allowed & (distance > _NEAREST * problem.resolution)


def _faintest(posterior: Posterior) -> float:
    """As a share of the image's flux."""
    return _FAINTEST[bool(np.mean(posterior.bars.common > 0) > 0.2)] / posterior.linear.solution.scene.image_flux


def in_residuals(wide: Problem, posterior: Posterior) -> tuple[Array, Array]:
    """The knots that would most improve the fit, best first, and how many sigma each is.

    `wide` has the search's frame. The map is the slope of chi2 with the flux at each place: a dirty map of residuals.
    """
    linear, likelihood = posterior.linear, wide.likelihood
    slopes = linear.tangents.transposed(posterior.scores) * linear.problem.stars(linear.solution.scene)[0]
    flat, slopes = (x[None].to(likelihood.device, likelihood.dtype) for x in (torch.ones_like(wide.barred), slopes.T))
    dirty = likelihood("visibilities", flat, wide.alone, GRADIENT, slopes.contiguous()).of_input[0].cpu()
    knots = _peaks(torch.where(wide.barred < 0, dirty.min(), dirty), wide.frame, _TRIED)[2]
    knots = knots[_apart(wide, linear.solution, knots)] + [0, 0, 0, _NEW_SIZE * wide.resolution]
    if not len(knots):
        return knots, np.empty(0)
    test = posterior.test(linear.knot_columns(knots))
    sigmas = test.sigmas.numpy() * (test.size.numpy() > _faintest(posterior))
    knots[:, FLUX], order = test.size.clamp(1e-4, 0.4), np.argsort(-sigmas, kind="stable")
    return knots[order], sigmas[order]


def from_peaks(problem: Problem, solution: Solution) -> Solution | None:
    """The solution with knots in place of the smooth image's isolated, unresolved peaks; None if it has none."""
    image, frame, radius = problem.image(solution), problem.frame, _APERTURE * problem.resolution
    rows, columns, knots = _peaks(image, frame, MOST_KNOTS - len(solution.knots))
    turn, pixels = np.linspace(0, 2 * math.pi, 12, endpoint=False), image.numpy()
    circles = [x[:, None] + radius / frame.ps * along for x, along in ((rows, np.sin(turn)), (columns, np.cos(turn)))]
    around, cut = ndimage.map_coordinates(pixels, circles, order=1), pixels.copy()
    isolated = _apart(problem, solution, knots) & (pixels[rows, columns] > _STANDS_OUT * np.sort(around)[:, -3])
    east, north = (axis.numpy() for axis in frame.axes)
    for number in np.flatnonzero(isolated):
        inside = np.hypot(east - knots[number, EAST], north[:, None] - knots[number, NORTH]) < radius
        excess = (cut - np.median(around[number])).clip(0) * inside
        if excess.sum() * solution.smooth_flux > _FAINTEST_PEAK:
            knots[number, FLUX], cut = excess.sum() * solution.smooth_flux, cut - excess
    if not len(knots := knots[knots[:, FLUX] > 0] + [0, 0, 0, _NEW_SIZE * problem.resolution]):
        return None
    change = problem.field.coefficients(torch.from_numpy(np.log((cut + 1e-30) / (pixels + 1e-30)))).numpy()
    waves = change if solution.waves is None else solution.waves + change
    return replace(solution, knots=np.concatenate([solution.knots, knots]), waves=waves)


def without_needless(posterior: Posterior) -> Solution | None:
    """The solution less the knots whose flux is not significant; None if all are needed."""
    linear = posterior.linear
    solution, count = linear.solution, len(linear.solution.knots)
    places = linear.columns.shape[1] - 4 * torch.arange(count, 0, -1)
    errors = posterior.covariance(places).diagonal().sqrt().numpy() * linear.unknowns.spread[len(solution.free) :: 4]
    least = np.maximum(_NEEDED * errors, _faintest(posterior))
    needed = (solution.knots[:, FLUX] > least) | (np.arange(count) == linear.unknowns.anchor)
    return None if needed.all() else replace(solution, knots=solution.knots[needed])
