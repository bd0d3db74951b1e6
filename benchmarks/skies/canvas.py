"""What the sources are drawn on. Lengths are in beams: lambda / 2B of the longest baseline."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from organic_fast.physics.units import Array, sky_offsets

NPIX = 256
_FINE = 2  # samples along a pixel's side


class Canvas:
    """A field `width` beams across, whose axes `x` and `y` are turned and mirrored at random on the sky."""

    def __init__(self, width: float, random: np.random.Generator) -> None:
        self.random, self.uniform, self.step = random, random.uniform, width / NPIX / _FINE
        within = (np.arange(_FINE) - (_FINE - 1) / 2) * self.step
        east, north = sky_offsets(NPIX, width / NPIX)
        sky = (east[:, None] - within).ravel()[None] + 1j * (north[:, None] + within).ravel()[:, None]
        turned = sky * np.exp(1j * self.angle())
        self.x, self.y = turned.real, turned.imag * random.choice([-1, 1])
        self.r = np.abs(sky)

    def angle(self) -> float:
        return self.uniform(0, 2 * math.pi)

    def place(self, near: float, far: float) -> tuple[float, float]:
        """A point in a random direction."""
        distance, direction = self.uniform(near, far), self.angle()
        return distance * math.cos(direction), distance * math.sin(direction)

    def polar(self, inclination: float = 0, x: float = 0, y: float = 0) -> tuple[Array, Array]:
        """Radius and azimuth in a plane through (x, y) that is tilted about the x axis, by degrees."""
        along, across = self.x - x, (self.y - y) / math.cos(math.radians(inclination))
        return np.hypot(along, across), np.arctan2(across, along)

    def spot(self, x: float, y: float, sigma: float) -> Array:
        """A round Gaussian whose peak is 1."""
        return bell(np.hypot(self.x - x, self.y - y), sigma)

    def surface(self, radius: float, darkening: float, x: float = 0, y: float = 0) -> Array:
        """A star whose brightness goes as the cosine of the viewing angle to the power `darkening`."""
        r = self.polar(0, x, y)[0] / radius
        return (r < 1) * np.clip(1 - r**2, 0, None) ** (darkening / 2)

    def noise(self, scale: float, slope: float = 4.0) -> Array:
        """A Gaussian field of unit variance, whose power falls as frequency to the `-slope` below `scale` beams."""
        size = len(self.x)
        k = np.hypot(fft.fftfreq(size, self.step)[:, None], fft.rfftfreq(size, self.step))
        field = fft.irfft2(fft.rfft2(self.random.normal(size=self.x.shape)) * (1 + (k * scale) ** 2) ** (-slope / 4))
        return (field - field.mean()) / field.std()

    def blur(self, image: Array, sigma: float) -> Array:
        return ndimage.gaussian_filter(image.astype(np.float64), sigma / self.step, mode="constant")


def bell(distance: Array, sigma: Array | float) -> Array:
    return np.exp(-0.5 * (distance / sigma) ** 2)


def mix(main: Array, *others: tuple[float, Array]) -> Array:
    """Each of `others` holds the given share of the flux, and `main` the rest."""
    parts = [(1 - sum(share for share, _ in others), main), *others]
    return np.sum([share * image / image.sum() for share, image in parts], axis=0)


@dataclass(frozen=True)
class Family:
    draw: Callable[[Canvas], Array]
    width: float = 48.0  # of the truth's field, in beams

    def image(self, random: np.random.Generator) -> Array:
        """`NPIX` pixels in FITS orientation, with unit flux."""
        image = self.draw(Canvas(self.width, random)).reshape(NPIX, _FINE, NPIX, _FINE).sum(axis=(1, 3))
        return image / image.sum()
