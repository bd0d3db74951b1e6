"""Sources of a known shape beside the image. Sizes and offsets are in mas, and angles in degrees east of north."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..errors import InputError
from .bessel import bessel
from .parameters import ANGLE, DARKENING, FRACTION, INCLINATION, OFFSET, SIZE, Parametric, parameter
from .spectra import PowerLaw, Spectrum, Values


@dataclass(frozen=True, kw_only=True)
class Component(Parametric, ABC):
    """`name` begins the names of its values in `fit`, as in "companion.east". By default it is such as "point1"."""

    spectrum: Spectrum = field(default_factory=PowerLaw)
    name: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.spectrum, Spectrum):
            raise InputError(f"spectrum must be a PowerLaw, a BlackBody or Tabulated, not {self.spectrum!r:.80}.")
        if not isinstance(self.name, str) or "." in self.name:
            raise InputError(f"A component's name must be text without a full stop, not {self.name!r:.80}.")


@dataclass(frozen=True)
class Image(Component):
    """The image itself, for giving it another spectrum than the power law of `denv`."""


@dataclass(frozen=True)
class Background(Component):
    """Flux so extended that no baseline sees it. `flux` is its fraction of the total at `wave0`."""

    flux: float = parameter(FRACTION)


@dataclass(frozen=True)
class Shape(Component):
    """`flux` is its fraction of the total at `wave0`."""

    flux: float = parameter(FRACTION)
    east: float = parameter(OFFSET, 0.0, kw_only=True)
    north: float = parameter(OFFSET, 0.0, kw_only=True)

    @abstractmethod
    def centred(self, p: Values, u: Tensor, v: Tensor) -> Tensor:
        """Its visibility if it stood at the origin, at frequencies in cycles per mas."""


@dataclass(frozen=True)
class Point(Shape):
    def centred(self, p: Values, u: Tensor, v: Tensor) -> Tensor:
        return torch.ones_like(u)


@dataclass(frozen=True)
class UniformDisc(Shape):
    diameter: float = parameter(SIZE)

    def centred(self, p: Values, u: Tensor, v: Tensor) -> Tensor:
        return bessel(1, math.pi * p["diameter"] * torch.hypot(u, v))


@dataclass(frozen=True)
class LimbDarkenedDisc(Shape):
    """The linear law, I(mu) = 1 - darkening (1 - mu)."""

    diameter: float = parameter(SIZE)
    darkening: float = parameter(DARKENING, 0.3)

    def centred(self, p: Values, u: Tensor, v: Tensor) -> Tensor:
        x, flat, domed = math.pi * p["diameter"] * torch.hypot(u, v), (1 - p["darkening"]) / 2, p["darkening"] / 3
        return (flat * bessel(1, x) + domed * bessel(1.5, x)) / (flat + domed)


def _in_plane(p: Values, u: Tensor, v: Tensor) -> Tensor:
    """The square of the frequency as an inclined plane sees it. Its major axis lies at `pa`."""
    pa, inclination = torch.deg2rad(p["pa"]), torch.deg2rad(p["inclination"])
    return (u * pa.sin() + v * pa.cos()) ** 2 + ((u * pa.cos() - v * pa.sin()) * inclination.cos()) ** 2


def _gaussian(fwhm: Tensor, frequency_squared: Tensor) -> Tensor:
    return torch.exp(-((math.pi * fwhm) ** 2) / (4 * math.log(2)) * frequency_squared)


@dataclass(frozen=True)
class Gaussian(Shape):
    """`fwhm` is along the major axis, which lies at `pa`. The minor axis is shorter by cos(inclination)."""

    fwhm: float = parameter(SIZE)
    inclination: float = parameter(INCLINATION, 0.0)
    pa: float = parameter(ANGLE, 0.0)

    def centred(self, p: Values, u: Tensor, v: Tensor) -> Tensor:
        return _gaussian(p["fwhm"], _in_plane(p, u, v))


@dataclass(frozen=True)
class Ring(Shape):
    """A thin ring, blurred in its own plane by a Gaussian whose FWHM is `width`. Its major axis lies at `pa`."""

    diameter: float = parameter(SIZE)
    width: float = parameter(SIZE, 0.0)
    inclination: float = parameter(INCLINATION, 0.0)
    pa: float = parameter(ANGLE, 0.0)

    def centred(self, p: Values, u: Tensor, v: Tensor) -> Tensor:
        squared = _in_plane(p, u, v)
        # The floor keeps the root's derivative finite on a baseline of zero length.
        return bessel(0, math.pi * p["diameter"] * squared.clamp(min=1e-30).sqrt()) * _gaussian(p["width"], squared)
