"""A square grid of pixels about the origin, in FITS orientation, and smooth interpolation between such grids."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .units import Array, sky_offsets


class Picture(NamedTuple):
    pixels: Array  # (n, n)
    ps: float  # mas


@dataclass(frozen=True)
class Frame:
    npix: int
    ps: float  # mas

    @property
    def width(self) -> float:
        return self.npix * self.ps

    @property
    def axes(self) -> tuple[Tensor, Tensor]:
        """The east offset of each column and the north offset of each row, in mas."""
        east, north = sky_offsets(self.npix, self.ps)
        return torch.from_numpy(east), torch.from_numpy(north)

    def sample(self, images: Tensor, east: Tensor, north: Tensor) -> Tensor:
        """(..., n, n) images on this frame, at evenly spaced (..., columns) and (..., rows) offsets in mas.

        The interpolation is cubic (Keys 1981). Where the new pixels are larger it widens, and so averages over them.
        Beyond the frame the images are zero.
        """

        def taps(new: Tensor, old: Tensor) -> Tensor:
            reach = (new[..., 1] - new[..., 0]).abs().clamp(min=self.ps)[..., None, None]
            d = ((new[..., None] - old) / reach).abs().clamp(max=2)
            weights = torch.where(d < 1, (1.5 * d - 2.5) * d * d + 1, -0.5 * (d - 1) * (d - 2) ** 2)
            return (weights * (self.ps / reach)).to(images)

        return taps(north, self.axes[1]) @ images @ taps(east, self.axes[0]).mT

    def centroid(self, image: Tensor) -> tuple[float, float]:
        (east, north), total = self.axes, image.sum()
        return float((image.sum(0) * east).sum() / total), float((image.sum(1) * north).sum() / total)

    def radius(self, image: Tensor) -> float:
        """The root mean square distance from the centroid. Weighting by flux squared discounts a faint halo."""
        weight = image.double().square()
        east, north = (axis - middle for axis, middle in zip(self.axes, self.centroid(weight), strict=True))
        return float(((weight * (east**2 + north[:, None] ** 2)).sum() / weight.sum()).sqrt())
