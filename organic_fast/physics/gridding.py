"""The plan by which the fused kernels reach the uv samples, in either Fourier mode.

The image is transformed onto a regular grid that covers only the observed band, by two matrix products, and each
sample is a weighted sum of `width` x `width` cells. "bilinear" has two linear taps on the FFT's own cells. "exact" has
eight Kaiser-Bessel taps on a finer grid, with the kernel's taper divided out of the image (Beatty et al. 2005).
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from .units import Array

# These give visibilities within 2e-6 of the direct sum in fp32, even for a point source in a corner.
_WIDTH = 8
_OVERSAMPLING = 1.6
_BETA = math.pi * math.sqrt((_WIDTH * (1 - 0.5 / _OVERSAMPLING)) ** 2 - 0.8)
_DEGREE = 10  # of the polynomials that stand for the taps, whose error is then below fp32's rounding
_CHUNK = 4096  # positions at a time, whose powers stay in cache


@dataclass(frozen=True, eq=False)
class Gridding:
    """With `basis[k, x] = taper[x] * exp(-2 pi i k (x - n // 2) / period)` for any integer k:

    `grid[kv, ku] = sum_yx basis[kv, y] * flux[y, x] * basis[ku, x]`, and the unnormalised visibility of sample s is
    `sum_ab taps[s, 1, a] * taps[s, 0, b] * grid[corner[s, 1] + a, corner[s, 0] + b]`.
    """

    period: int
    taper: Array  # (npix,)
    corner: NDArray[np.int32]  # (samples, 2) the first cell's (ku, kv); ku >= 1 - width / 2
    taps: NDArray[np.float32]  # (samples, 2, width) along u, then along v

    @property
    def width(self) -> int:
        return self.taps.shape[-1]

    def basis(self, k: np.ndarray) -> NDArray[np.complex128]:
        """(len(k), npix)"""
        pixel = np.arange(len(self.taper)) - len(self.taper) // 2
        roots = np.exp(-2j * math.pi / self.period * np.arange(self.period))
        return self.taper * roots[np.outer(k, pixel) % self.period]


def _kaiser_bessel_polynomials() -> np.ndarray:
    """(degree + 1, width): each tap in powers of the position's fraction of a cell, less a half."""
    nodes = np.cos(math.pi * (np.arange(_DEGREE + 1) + 0.5) / (_DEGREE + 1)) / 2
    distance = np.arange(_WIDTH) - (_WIDTH - 1) / 2 - nodes[:, None]
    return polynomial.polyfit(nodes, np.i0(_BETA * np.sqrt(1 - (2 * distance / _WIDTH) ** 2)) / np.i0(_BETA), _DEGREE)


def plan_gridding(frequency: Array, npix: int, mode: str) -> Gridding:
    """`frequency` is (samples, 2), in cycles per pixel."""
    if mode == "bilinear":
        period, taper, polynomials = npix, np.ones(npix), np.array([[0.5, 0.5], [-1, 1]])
    else:
        period, polynomials = math.ceil(_OVERSAMPLING * npix), _kaiser_bessel_polynomials()
        root = np.sqrt(_BETA**2 - (math.pi * _WIDTH * (np.arange(npix) - npix // 2) / period) ** 2)
        taper = np.i0(_BETA) * root / (_WIDTH * np.sinh(root))
    (terms, width), along = polynomials.shape, frequency.ravel()
    corner, taps = np.empty(len(along), dtype=np.int32), np.empty((len(along), width), dtype=np.float32)
    for first in range(0, len(along), _CHUNK):
        piece = slice(first, first + _CHUNK)
        position = along[piece] * period
        cell = np.floor(position)
        corner[piece] = cell + 1 - width // 2
        taps[piece] = polynomial.polyvander(position - cell - 0.5, terms - 1) @ polynomials
    return Gridding(period, taper, corner.reshape(-1, 2), taps.reshape(-1, 2, width))
