"""The plan by which the fused kernels reach the uv samples, in either Fourier mode.

The image is transformed onto a regular grid that covers only the observed band, by two matrix products, and each
sample is a weighted sum of `width` x `width` cells. "bilinear" has two linear taps on the FFT's own cells. "exact" has
eight Kaiser-Bessel taps on a finer grid, with the kernel's taper divided out of the image (Beatty et al. 2005).
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from .units import Array

# These give visibilities within 2e-6 of the direct sum in fp32, even for a point source in a corner.
_WIDTH = 8
_OVERSAMPLING = 1.6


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
        return self.taper * np.exp(-2j * math.pi / self.period * (np.outer(k, pixel) % self.period))


def plan_gridding(frequency: Array, npix: int, mode: str) -> Gridding:
    """`frequency` is (samples, 2), in cycles per pixel."""
    width, period = (2, npix) if mode == "bilinear" else (_WIDTH, math.ceil(_OVERSAMPLING * npix))
    position = frequency * period
    corner = np.floor(position) + 1 - width // 2
    distance = (corner - position)[..., None] + np.arange(width)
    if mode == "bilinear":
        taps, taper = 1 - np.abs(distance), np.ones(npix)
    else:
        beta = math.pi * math.sqrt((width * (1 - 0.5 / _OVERSAMPLING)) ** 2 - 0.8)
        argument = torch.from_numpy(distance).mul_(2 / width).square_().neg_().add_(1).clamp_(min=0).sqrt_().mul_(beta)
        taps = torch.special.i0(argument).numpy() / np.i0(beta)
        root = np.sqrt(beta**2 - (math.pi * width * (np.arange(npix) - npix // 2) / period) ** 2)
        taper = np.i0(beta) * root / (width * np.sinh(root))
    return Gridding(period, taper, corner.astype(np.int32), taps.astype(np.float32))
