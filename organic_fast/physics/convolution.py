"""Images seen through a Gaussian beam, on their own pixels or on others."""

import math
from collections.abc import Callable

import numpy as np
import torch

from .beam import Beam
from .components import Shape
from .frame import Frame
from .scene import Scene
from .units import Array, sky_offsets

_HIGHEST = 2.2  # cycles per FWHM, at which a Gaussian passes 3e-8


def waves(frame: Frame, u: Array, v: Array) -> tuple[np.ndarray, np.ndarray]:
    """`rows @ image @ columns` is its (v, u) grid of visibilities, for frequencies in cycles per mas."""
    east, north = sky_offsets(frame.npix, frame.ps)
    return np.exp(-2j * math.pi * np.outer(v, north)), np.exp(-2j * math.pi * np.outer(east, u))


def _moved(u: Array, v: Array, east: float, north: float) -> np.ndarray:
    return np.exp(-2j * math.pi * east * u) * np.exp(-2j * math.pi * north * v)


def of_shapes(scene: Scene, u: Array, v: Array, wanted: Callable[[float, float], bool]) -> np.ndarray:
    """The visibilities, times the fluxes at `wave0`, of the stars and components whose (east, north) is `wanted`."""
    grid = torch.broadcast_tensors(torch.from_numpy(u), torch.from_numpy(v))
    total = np.zeros(grid[0].shape, complex)
    for shape, names in scene.parts:
        p = {key: scene.named[name] for key, name in names.items()}
        if isinstance(shape, Shape) and p["flux"] and wanted(p["east"], p["north"]):
            centred = shape.centred({key: grid[0].new_tensor(value) for key, value in p.items()}, *grid).numpy()
            total += p["flux"] * centred * _moved(u, v, p["east"], p["north"])
    return total


class Convolution:
    """From (..., n, n) images on one frame to another, on which they lie `shift` mas further east and north.

    If `turned`, they are first turned by 180 degrees. It keeps the flux that lands on the new frame.
    """

    def __init__(
        self, beam: Beam, old: Frame, new: Frame, shift: tuple[float, float] = (0, 0), turned: bool = False
    ) -> None:
        # A sum over frequencies repeats on the sky. With this period, no repeat reaches the new frame.
        self.reach = max(old.width, new.width) / 2 + math.hypot(*shift) + 2 * min(beam.major, 2 * old.width)
        period, self.turned = 2 * self.reach, turned
        count = int(period * min(_HIGHEST / beam.minor, 0.5 / max(old.ps, new.ps)))
        self.u, self.v = np.arange(count + 1) / period, np.arange(-count, count + 1)[:, None] / period
        self.rows, self.columns = waves(old, self.u, self.v)
        self.back = [each.conj().T for each in waves(new, self.u, self.v)]
        mirrored = np.where(self.u > 0, 2, 1)  # each frequency stands for its opposite too
        self.transfer = (
            beam.transfer(self.u, self.v) * _moved(self.u, self.v, *shift) * mirrored * (new.ps / period) ** 2
        )

    def __call__(self, images: np.ndarray, scenes: list[Scene] | None = None) -> Array:
        """With a scene for each image, its stars and components are drawn in, and fluxes are shares of the total."""
        grids = self.rows @ (images @ self.columns.real + 1j * (images @ self.columns.imag))
        for grid, scene in zip(grids, scenes or (), strict=False):
            grid[:] = scene.image_flux * grid + of_shapes(
                scene, self.u, self.v, lambda *place: max(map(abs, place)) < self.reach
            )
        along = self.back[0] @ ((grids.conj() if self.turned else grids) * self.transfer)
        return along.real @ self.back[1].real - along.imag @ self.back[1].imag
