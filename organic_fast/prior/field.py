"""The pixel field: a Gaussian process that is added to the logarithm of an image.

It is a sum of sine waves that vanish at the frame's edge. Their weights give it a Matern spectrum of order 1,

    S(k) = 4 pi l^2 / (1 + (2 pi l k)^2)^2,

and a variance of 1 when its coefficients are standard normal.
"""

import math

import torch
from torch import Tensor

from ..physics.frame import Frame

_CORRELATION = 6.0  # l, in lambda / 2B
_FINEST = 0.7  # cycles per lambda / 2B, of the shortest wave. The longest baseline measures 0.5.
_STIFF = 0.03  # the root of S(k) / l^2 beyond which steps shrink
_TAPER = 0.12  # of the frame's width, over which `coefficients` fades values out at each edge


class Field:
    def __init__(self, frame: Frame, resolution: float) -> None:
        npix, length = frame.npix, _CORRELATION * resolution
        self.waves = min(npix - 1, math.ceil(2 * frame.width * _FINEST / resolution))  # along each axis
        place, order = (torch.arange(npix).double() + 0.5) / npix, torch.arange(self.waves + 1).double()
        squared = (order**2 + order[:, None] ** 2) / (2 * frame.width) ** 2
        weights = math.sqrt(4 * math.pi) * length / frame.width / (1 + (2 * math.pi * length) ** 2 * squared)
        self.basis, self.weights = math.sqrt(2) * torch.sin(math.pi * place[:, None] * order[1:]), weights[1:, 1:]
        # The data hold the long waves far more tightly than the short. Steps of these sizes halve a fit's passes.
        self.steps = (1 + (self.weights * frame.width / length / _STIFF) ** 2) ** -0.25
        self._taper = torch.sin(math.pi / 2 * (torch.minimum(place, 1 - place) / _TAPER).clamp(max=1))
        ripples = torch.cos(math.pi / npix * torch.arange(npix)[:, None] * order) * torch.where(order > 0, 1, 0.5)
        self._by_lag = ripples @ weights.square() @ ripples.T

    def values(self, coefficients: Tensor) -> Tensor:
        """(..., waves, waves) -> (..., n, n)"""
        return self.basis @ (self.weights * coefficients) @ self.basis.T

    def coefficients(self, values: Tensor) -> Tensor:
        """The reverse of `values`, away from the edges."""
        tapered = self.basis * self._taper[:, None] / len(self.basis)
        return tapered.T @ values @ tapered / self.weights

    def at(self, frame: Frame, east: Tensor, north: Tensor) -> Tensor:
        """(places, waves * waves): what each coefficient adds to the values at these offsets."""
        order, firsts = torch.arange(1, self.waves + 1), (axis[0] for axis in frame.axes)
        places = (
            (x - first).abs() / frame.width + 0.5 / frame.npix for x, first in zip((east, north), firsts, strict=True)
        )
        columns, rows = (math.sqrt(2) * torch.sin(math.pi * place[:, None] * order) for place in places)
        return (rows[:, :, None] * columns[:, None] * self.weights).flatten(1)

    def covariance(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Between the values at these pixels, as it is far from the edges."""
        return self._by_lag[(rows[:, None] - rows).abs(), (columns[:, None] - columns).abs()]
