"""Fitting one model to many images at once, at the spatial frequencies of the data.

An image is known best there, and no beam has to be taken out of a size. A model is a sum of patterns. Their strengths
follow from linear least squares, so only the values that shape them are searched for. A clump or a spot would pull the
model toward it, so the strongest few get patterns of their own.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize

from ...engine.result import Reconstruction
from ...physics.beam import Beam
from ...physics.convolution import waves
from ...physics.units import MAS, Array
from ..symmetry import Ellipses

# From (count, values) and the (cells,) frequencies u and v, to (count, patterns, cells) visibilities.
Patterns = Callable[[Array, Array, Array], np.ndarray]
_CELLS = 20  # from the middle of the uv plane to its edge
# The most clumps, and the share of the remaining misfit that each must explain. Each is a sum of Gaussians of these
# FWHMs, in lambda / 2B.
_CLUMPS, _EXPLAINS, _CLUMP_SIZES = 4, 0.15, (1.5, 3.0)
_EXACT = 0.01  # of the visibilities: a smaller misfit hides no clump
_NUDGE, _RIDGE = 1e-5, 1e-10
_STRETCHES = ((0, 0), (0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5))
LEAST_FLUX = 0.15  # of the image's, in a ring or a stellar disc


class Fitted(NamedTuple):
    values: Array  # (count, values)
    strengths: Array  # (count, patterns)
    misses: Array  # (count, 2 * cells)

    @property
    def cost(self) -> Array:
        return np.nan_to_num(np.square(self.misses).sum(axis=1), nan=np.inf)


class Fitter:
    """It takes one of the data's frequencies from each cell of the uv plane. `scales` are the values' natural sizes.

    With `mixtures`, the strengths must be a sum of those (mixtures, patterns) rows with no weight below zero.
    """

    def __init__(
        self, result: Reconstruction, patterns: Patterns, scales: list[float], mixtures: Array | None = None
    ) -> None:
        uv, step = result.data.sampling.uv * MAS, 0.5 / result.data.resolution / _CELLS
        uv = np.where(uv[:, :1] < 0, -uv, uv)
        cells = np.round(uv / step)
        self.u, self.v = uv[np.unique(cells[:, 0] * 4 * _CELLS + cells[:, 1], return_index=True)[1]].T.copy()
        self.rows, self.columns = waves(result.frame, self.u, self.v)
        self.patterns, self.mixtures, self.scales, self.width = patterns, mixtures, np.array(scales), result.frame.width
        self.unit, self.clumps = result.data.resolution, np.empty((0, 2 * len(self.u)))  # orthonormal rows

    def _without_clumps(self, vectors: Array) -> Array:
        return vectors - (vectors.reshape(-1, vectors.shape[-1]) @ self.clumps.T @ self.clumps).reshape(vectors.shape)

    def _add_clump(self, misses: Array) -> bool:
        """Where the misfit is strongest, bright or dark, if it is strong enough."""
        blurs = np.array(
            [Beam(size * self.unit, size * self.unit, 0).transfer(self.u, self.v) for size in _CLUMP_SIZES]
        )
        places = np.arange(-self.width / 2, self.width / 2, self.unit / 2)
        east, north = (np.exp(2j * np.pi * np.outer(places, axis)) for axis in (self.u, self.v))
        dirty = ((north * misses.view(complex) * blurs[0]) @ east.T).real
        row, column = np.unravel_index(abs(dirty).argmax(), dirty.shape)
        # The last two let it move a little.
        patterns = (
            np.array([*blurs, 1j * self.u * blurs[0], 1j * self.v * blurs[0]]) * (east[column] * north[row]).conj()
        )
        clumps = np.linalg.qr(np.concatenate([self.clumps, patterns.view(np.float64)]).T)[0].T
        if len(clumps) > len(self.u) / 2 or np.square(clumps @ misses).sum() < _EXPLAINS * np.square(misses).sum():
            return False
        self.clumps = clumps
        return True

    def visibilities(self, images: np.ndarray) -> Array:
        """(count, 2 * cells): each one's real and imaginary part."""
        along = (images @ self.columns.view(np.float64)).view(np.complex128)
        return np.ascontiguousarray(np.einsum("knc,cn->kc", along, self.rows)).view(np.float64)

    def at(self, values: Array, targets: Array) -> Fitted:
        basis = np.ascontiguousarray(self.patterns(values, self.u, self.v), np.complex128).view(np.float64)
        basis, targets = self._without_clumps(basis), self._without_clumps(targets)
        normal = basis @ basis.swapaxes(1, 2) + _RIDGE * np.eye(basis.shape[1])
        strengths = np.linalg.solve(normal, basis @ targets[..., None])[..., 0].astype(np.float64)
        if self.mixtures is not None:
            roots = np.linalg.cholesky(normal).swapaxes(1, 2)
            weights = [
                optimize.nnls(root @ self.mixtures.T, root @ free)[0]
                for root, free in zip(roots, strengths, strict=True)
            ]
            strengths = np.array(weights) @ self.mixtures
        return Fitted(values, strengths, targets - (strengths[:, None] @ basis)[:, 0])

    def refined(self, starts: Array, targets: Array, steps: int) -> Fitted:
        """By Levenberg and Marquardt's method. One start, or one target, serves for all of the others."""
        starts = np.broadcast_to(starts, (max(len(starts), len(targets)), len(self.scales)))
        best, damping, unit = self.at(starts, targets), np.full(len(starts), 1e-5), np.eye(len(self.scales))
        for _ in range(steps):
            nudged = (self.at(best.values + _NUDGE * self.scales * axis, targets) for axis in unit)
            slopes = np.stack([each.misses - best.misses for each in nudged], axis=1) / _NUDGE
            normal = slopes @ slopes.swapaxes(1, 2)
            normal += (damping * normal.trace(axis1=1, axis2=2) + _RIDGE)[:, None, None] * unit
            step = np.linalg.solve(normal, slopes @ best.misses[..., None])[..., 0]
            trial = self.at(best.values - step * self.scales, targets)
            better = trial.cost < best.cost
            best = Fitted(*(np.where(better[:, None], new, old) for new, old in zip(trial, best, strict=True)))
            damping = np.where(better, damping / 10, np.maximum(damping * 30, 1e-3))
        return best

    def search(self, starts: Array, target: Array, allowed: Callable[[Fitted], np.ndarray]) -> tuple[Fitted, float]:
        """The best allowed fit from these starts, and the root mean square share of the visibilities that it misses."""

        def ranked(fitted: Fitted, count: int) -> Fitted:
            order = np.lexsort((fitted.cost, ~allowed(fitted)))[:count]
            return Fitted(*(column[order] for column in fitted))

        best = ranked(self.refined(ranked(self.at(starts, target), 12).values, target, 6), 2)
        best = ranked(self.refined(best.values, target, 20), 1)
        missed = float(np.sqrt(best.cost[0] / np.square(target).sum()))
        for _ in range(_CLUMPS):
            if best.cost[0] < _EXACT**2 * np.square(target).sum() or not self._add_clump(best.misses[0]):
                break
            best = self.refined(best.values, target, 8)
        return best, missed


def starting_values(result: Reconstruction, image: Array, sizes: Array) -> Array:
    """Rows of east, north, two stretches and a size."""
    pixels = torch.from_numpy(image)
    centres = ((0, 0), result.frame.centroid(pixels), result.frame.centroid(pixels.square()))
    return np.array([(*centre, *stretch, size) for centre, stretch, size in product(centres, _STRETCHES, sizes)])


def orientations(values: Array) -> tuple[Array, Array]:
    """The inclination and the position angle of each such row."""
    ellipses = [Ellipses(*row[:4]) for row in values]
    return np.array([each.inclination for each in ellipses]), np.array([each.pa for each in ellipses])


def shifted(values: Array, u: Array, v: Array) -> np.ndarray:
    """(count, 1, cells) the phases of sources whose first two values are their offsets east and north."""
    return np.exp(-2j * np.pi * (values[:, :1] * u + values[:, 1:2] * v))[:, None]


def unstretched(along: Array, across: Array, east: Array, north: Array) -> tuple[Array, Array]:
    """Frequencies as they are for the circles of the same area as `Ellipses` with this stretch.

    The same map takes a direction on those circles to the direction on the sky.
    """
    mean = np.sqrt(1 + along**2 + across**2)
    norm = np.sqrt(2 * mean + 2)
    return ((mean + 1 - along) * east - across * north) / norm, ((mean + 1 + along) * north - across * east) / norm
