"""The best symmetric source: one whose brightness is the same all round each of a set of concentric ellipses.

With its profile free, it is an inclined ring, a halo or a limb-darkened surface as the image demands.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from ..physics.units import Array, sky_offsets

Smooth = Callable[[np.ndarray], Array]  # linear, on (..., n, n) images
_RINGS = 40  # the most that a profile has
_NUDGE = 1e-3


@dataclass(frozen=True)
class Ellipses:
    """Their centre in mas, and how they are stretched along the axes and along the diagonals."""

    east: float
    north: float
    along: float
    across: float

    def radii(self, npix: int, ps: float) -> Array:
        """Each pixel's ellipse, by its semi-major axis in mas."""
        east, north = sky_offsets(npix, ps)
        x, y, stretch = east - self.east, north[:, None] - self.north, math.hypot(self.along, self.across)
        mean = math.hypot(1, stretch)
        return np.sqrt(
            ((mean + self.along) * x**2 + (mean - self.along) * y**2 + 2 * self.across * x * y) * (mean + stretch)
        )

    @property
    def inclination(self) -> float:
        """In degrees, if they are circles seen at a slant."""
        return math.degrees(math.acos(math.exp(-math.asinh(math.hypot(self.along, self.across)))))

    @property
    def pa(self) -> float:
        """Of the major axis, in degrees east of north."""
        return math.degrees(math.atan2(-self.across, self.along) / 2) % 180


def _hats(ellipses: Ellipses, npix: int, ps: float, knots: Array) -> Array:
    """(knots, n, n) images that make up any profile which is linear between the knots."""
    place = np.interp(ellipses.radii(npix, ps), knots, np.arange(len(knots)))
    return (1 - abs(place - np.arange(len(knots))[:, None, None])).clip(0)


def _knots(image: Array, ps: float, resolution: float) -> Array:
    """Half a resolution apart at the centre, and more widely further out if the field needs it."""
    step, edge, numbers = max(resolution / 2, ps), 0.75 * len(image) * ps, np.arange(_RINGS)
    knots = step * numbers + max(0, edge - step * numbers[-1]) * (numbers / numbers[-1]) ** 4
    return knots[knots < edge + step]


def best_ellipses(image: Array, ps: float, resolution: float, smooth: Smooth) -> Ellipses:
    """Those on which the smoothed image is most nearly constant. A robust loss keeps a clump from pulling them."""
    npix, seen, knots = len(image), smooth(image), _knots(image, ps, resolution)
    east, north = np.meshgrid(*sky_offsets(npix, ps))
    weights = seen.clip(0.2 * seen.max(), 0.5 * seen.max()).ravel() - 0.2 * seen.max()
    places = np.stack([east.ravel(), north.ravel()])
    moments = np.cov(places, aweights=weights) + np.eye(2) * resolution**2 / 8
    shape = np.linalg.inv(moments) * math.sqrt(np.linalg.det(moments))
    start = [*np.average(places, axis=1, weights=weights), (shape[0, 0] - shape[1, 1]) / 2, shape[0, 1]]

    def misfit(values: Array) -> Array:
        radii = Ellipses(*values).radii(npix, ps)
        place = np.interp(radii, knots, np.arange(len(knots))).ravel()
        below, share = place.astype(int), place % 1
        # The least-squares profile of the image itself, from its tridiagonal normal equations.
        ends = [(below, 1 - share), (below + 1, share)]
        sums = sum(np.bincount(index, part * image.ravel(), len(knots) + 1) for index, part in ends)
        normal = np.diag(sum(np.bincount(index, part**2, len(knots) + 1) for index, part in ends) + 1e-6)
        beside = np.diag(np.bincount(below, share * (1 - share), len(knots)), 1)
        profile = np.linalg.solve(normal + beside + beside.T, sums)
        return (smooth(np.interp(radii, knots, profile[:-1])) - seen).ravel() / seen.max()

    scales = [resolution, resolution, 0.2, 0.2]
    return Ellipses(*least_squares(misfit, start, loss="soft_l1", f_scale=0.05, x_scale=scales, max_nfev=25).x)


def asymmetric_part(image: Array, ps: float, resolution: float, smooth: Smooth) -> Smooth:
    """The linear map from images near this one to their smoothed difference from their own best symmetric source."""
    ellipses, knots, npix = best_ellipses(image, ps, resolution, smooth), _knots(image, ps, resolution), len(image)
    basis = smooth(_hats(ellipses, npix, ps, knots)).reshape(len(knots), -1)
    profile = np.linalg.lstsq(basis.T, smooth(image).ravel(), rcond=1e-4)[0]
    values = np.array([*vars(ellipses).values()])
    moved = [
        np.interp(Ellipses(*each).radii(npix, ps), knots, profile) for each in (values, *values + _NUDGE * np.eye(4))
    ]
    basis = np.concatenate([basis, smooth(np.array(moved[1:]) - moved[0]).reshape(4, -1)])
    _, strengths, directions = np.linalg.svd(
        basis / (np.linalg.norm(basis, axis=1, keepdims=True) + 1e-300), full_matrices=False
    )
    directions = directions[strengths > 1e-4 * strengths[0]]

    def part(images: np.ndarray) -> Array:
        seen = smooth(images).reshape(*np.shape(images)[:-2], -1)
        return (seen - seen @ directions.T @ directions).reshape(np.shape(images))

    return part
