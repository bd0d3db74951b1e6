"""The beam: a Gaussian fitted to the point spread function."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.ndimage import label
from scipy.optimize import least_squares

from .observations import Observations
from .units import MAS, Array

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
_MAX_SAMPLES = 20_000  # more change the main lobe by less than a per cent


@dataclass(frozen=True)
class Beam:
    """The FWHM along each axis in mas, and the major axis's position angle in degrees east of north."""

    major: float
    minor: float
    pa: float

    @property
    def area(self) -> float:
        """In square mas."""
        return 2 * math.pi * self.major * self.minor / FWHM_PER_SIGMA**2

    def transfer(self, u: Array, v: Array) -> Array:
        """The share of a visibility that it passes, at frequencies in cycles per mas."""
        sin, cos = math.sin(math.radians(self.pa)), math.cos(math.radians(self.pa))
        squared = ((u * sin + v * cos) * self.major) ** 2 + ((u * cos - v * sin) * self.minor) ** 2
        return np.exp(-2 * (math.pi / FWHM_PER_SIGMA) ** 2 * squared)

    def covering(self, other: "Beam") -> "Beam":
        """The smallest beam that holds both."""

        def squared(beam: Beam) -> Array:
            sin, cos = math.sin(math.radians(beam.pa)), math.cos(math.radians(beam.pa))
            axes = np.array([[sin, cos], [cos, -sin]]) * [beam.major, beam.minor]
            return axes @ axes.T

        # In the coordinates in which this beam is a unit circle, the other is widened to at least that circle.
        ratios, directions = eigh(squared(other), squared(self))
        axes = np.linalg.inv(directions).T * np.sqrt(np.maximum(ratios, 1))
        return _of_axes(axes)

    def __str__(self) -> str:
        return f"{self.major:.3g} x {self.minor:.3g} mas FWHM, major axis {self.pa:.0f} degrees east of north"


def fit_beam(data: Observations) -> Beam:
    """Fit the main lobe of the naturally weighted dirty beam, down to half its peak."""
    uv = data.sampling.uv * MAS
    if len(uv) > _MAX_SAMPLES:
        uv = np.random.default_rng(0).choice(uv, _MAX_SAMPLES, replace=False)
    # Along the principal axes of the coverage, in units of its spread, the lobe is nearly round with a sigma near 1.
    variance, axes = np.linalg.eigh(uv.T @ uv / len(uv))
    variance = np.maximum(variance, max(variance[1] * 1e-4, 1e-12))  # one baseline direction gives an endless lobe
    to_sky = axes / (2 * math.pi * np.sqrt(variance))
    offset = np.linspace(-3, 3, 41)
    first, second = np.exp(2j * math.pi * offset[:, None] * (uv @ to_sky).T[:, None, :])
    psf = (first @ second.T).real / len(uv)
    lobes = label(psf > 0.5)[0]
    lobe = lobes == lobes[20, 20]
    points = np.stack(np.meshgrid(offset, offset, indexing="ij"), axis=-1)[lobe]

    def root(p: np.ndarray) -> np.ndarray:
        return np.array([[p[0], 0], [p[1], p[2]]])

    fit = least_squares(
        lambda p: np.exp(-0.5 * ((points @ root(p)) ** 2).sum(axis=1)) - psf[lobe],
        [1.0, 0.0, 1.0],
        bounds=([0.1, -3, 0.1], 3),
    )
    return _of_axes(FWHM_PER_SIGMA * to_sky @ np.linalg.inv(root(fit.x).T))


def _of_axes(axes: Array) -> Beam:
    """The ellipse to which this matrix takes a circle of unit diameter."""
    directions, (major, minor), _ = np.linalg.svd(axes)
    return Beam(float(major), float(minor), math.degrees(math.atan2(*directions[:, 0])) % 180)
