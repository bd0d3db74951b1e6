"""From an image to its visibilities, in plain PyTorch.

Images here are in generator orientation: north along rising rows, east along rising columns, the origin at
(n // 2, n // 2). Reversing the columns gives FITS orientation. V = sum I exp(-2 pi i (u x + v y)) / sum I.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..errors import InputError, check_choice, check_positive
from .sampling import Sampling
from .units import MAS, Array

MODES = ("exact", "bilinear")
_CHUNK = 1 << 22  # elements of a phase table; larger data are summed in pieces to bound memory
_CACHED = 1 << 16  # elements of a table that stays in a CPU's cache, which makes the sum several times as fast


def check_pixels(sampling: Sampling, ps: float) -> None:
    """Pixels of `ps` mas must be fine enough to carry the samples' frequencies."""
    highest = np.abs(sampling.uv).max() * MAS * check_positive("ps", ps)
    if highest > 0.5:
        limit = ps * 0.5 / highest
        step = 10.0 ** (math.floor(math.log10(limit)) - 2)
        raise InputError(
            f"Pixels of {ps:g} mas are too coarse for the longest baseline. "
            f"Use ps={math.floor(limit / step) * step:.3g} or smaller."
        )


class Fourier(torch.nn.Module):
    """(..., n, n) flux -> (..., samples) complex visibilities, at frequencies in cycles per pixel."""

    frequency: Tensor
    east: Tensor | None
    north: Tensor | None

    def __init__(self, frequency: Array, npix: int, mode: str, dtype: torch.dtype) -> None:
        super().__init__()
        check_choice("fourier", mode, MODES)
        self.npix, self.mode, self.dtype = npix, mode, dtype
        self.register_buffer("frequency", torch.tensor(frequency), persistent=False)
        fits_in_memory = mode == "exact" and len(frequency) * npix <= _CHUNK
        for name, table in zip(
            ("east", "north"), self._phasors(self.frequency) if fits_in_memory else (None, None), strict=True
        ):
            self.register_buffer(name, table, persistent=False)

    def forward(self, flux: Tensor) -> Tensor:
        flux = flux / flux.sum(dim=(-2, -1), keepdim=True)
        if self.mode == "bilinear":
            return self._bilinear(flux)
        if self.east is not None and self.north is not None:
            return _separable_sum(flux, self.east, self.north)
        pieces = self.frequency.split(max(1, _CHUNK // flux[..., 0].numel()))
        return torch.cat([checkpoint(self._piece, flux, piece, use_reentrant=False) for piece in pieces], dim=-1)

    def _piece(self, flux: Tensor, frequency: Tensor) -> Tensor:
        parts = frequency.split(_CACHED // self.npix) if flux.is_cpu else [frequency]
        return torch.cat([_separable_sum(flux, *self._phasors(part)) for part in parts], dim=-1)

    def _phasors(self, frequency: Tensor) -> tuple[Tensor, Tensor]:
        """exp(-2 pi i u x) and exp(-2 pi i v y), each (n, samples)."""
        pixel = torch.arange(self.npix, device=frequency.device) - self.npix // 2
        turns = pixel[:, None] * frequency.T[:, None, :]
        phase = (-2 * math.pi * (turns - turns.round())).to(self.dtype)
        east, north = torch.complex(phase.cos(), phase.sin())
        return east, north

    def _bilinear(self, flux: Tensor) -> Tensor:
        """The paper's method: the four nearest cells of the unpadded FFT."""
        n = self.npix
        spectrum = torch.fft.fft2(torch.fft.ifftshift(flux, dim=(-2, -1)))
        position = self.frequency.T * n
        column, row = position.floor().long()
        right, up = (position - position.floor()).to(self.dtype)

        def along(row: Tensor) -> Tensor:
            return spectrum[..., row % n, column % n] * (1 - right) + spectrum[..., row % n, (column + 1) % n] * right

        return along(row) * (1 - up) + along(row + 1) * up


def _separable_sum(flux: Tensor, east: Tensor, north: Tensor) -> Tensor:
    rows = torch.view_as_complex((flux @ torch.view_as_real(east).flatten(1)).unflatten(-1, (-1, 2)))
    return (rows * north).sum(dim=-2)
