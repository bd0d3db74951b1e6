"""Outlines: the smooth images that the pixel field multiplies. Each is set by standard normal latent values.

An outline is a body, a wide Gaussian veil around it, and a faint even floor from which flux can grow anywhere. The
body is a halo, a ring, a stellar surface, a generator's image or a user's starting image.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..physics.frame import Frame
from ..physics.units import Array

HALO, RING, SURFACE, START = "halo", "ring", "surface", "start"
# Every outline's latent values begin with these: its size, its place east and north, the veil's flux and width, and
# the floor's flux.
SHARED = 6
_FLOOR, _VEIL = 0.003, 0.03  # typical fluxes, beside a body of 1
_STEEPEST = 2.0
_EDGE = 0.22  # pixels over which a limb fades, which is enough to keep it from aliasing
_STEP = 2e-3  # of a finite difference


@dataclass(frozen=True, eq=False)
class Outline:
    kind: str  # HALO, RING, SURFACE, START or a prior's name
    size: float  # mas: a formula's radius, or a picture's pixel size
    latents: Array
    east: float = 0.0
    north: float = 0.0


class Body(ABC):
    """Its coordinates are in units of the outline's size."""

    latent: int  # how many values of its own it has
    step = _STEP
    radius = 1.0  # of its bright part
    linear_reach = 1e3  # the change in its logarithm up to which a change of one latent value is taken as linear
    zoom, wander = 1.0, 0.5  # one sigma of the logarithm of its size, and of its place in radii

    @abstractmethod
    def draw(self, latents: Tensor, east: Tensor, north: Tensor) -> Tensor:
        """(count, latent), (count, columns) and (count, rows) -> (count, rows, columns), of any brightness."""


def _squared_radius(stretch: Tensor, east: Tensor, north: Tensor) -> Tensor:
    """In an ellipse of unit area, stretched along the axes and along the diagonals by these (count, 2) amounts."""
    along, across = stretch[:, :, None, None].unbind(1)
    mean, x, y = (1 + along**2 + across**2).sqrt(), east[:, None], north[:, :, None]
    return torch.addcmul((mean + along) * x**2 + (mean - along) * y**2, 2 * across * x, y)


class Halo(Body):
    """An elliptical Moffat profile, which runs from a Gaussian to a core with wide wings."""

    latent = 3

    def draw(self, latents: Tensor, east: Tensor, north: Tensor) -> Tensor:
        power = 1 + torch.exp(1 + latents[:, 2, None, None])
        depth = power * torch.log1p(_squared_radius(0.7 * latents[:, :2], east, north) / (2 * power))
        return torch.exp(-depth.clamp(max=40))  # numbers too small for single precision are slow


class Ring(Body):
    """An elliptical ring, whose inner and outer sides fall off as powers of the radius."""

    latent = 4
    wander = 0.2

    def draw(self, latents: Tensor, east: Tensor, north: Tensor) -> Tensor:
        log_radius = 0.5 * torch.log(_squared_radius(0.5 * latents[:, :2], east, north) + 0.05)
        inner, outer = (4.5 * torch.exp(0.5 * latents[:, 2:, None, None])).unbind(1)
        return 1 / (
            torch.exp((-inner * log_radius).clamp(-40, 40)) + torch.exp(((outer + 1) * log_radius).clamp(-40, 40))
        )


class Surface(Body):
    """An elliptical star, with linear limb darkening."""

    latent = 3
    linear_reach = 1.2  # beyond this, a limb that should move outward would grow a bright rim

    def draw(self, latents: Tensor, east: Tensor, north: Tensor) -> Tensor:
        squared, pixel = _squared_radius(0.2 * latents[:, :2], east, north), north.diff()[:, :1, None]
        darkening = 1 - 0.65 * torch.exp(-0.5 * latents[:, 2, None, None])
        cosine = ((1 - squared).clamp(min=0) + pixel / 4).sqrt()
        limb = torch.sigmoid(((1 - squared.sqrt()) / (_EDGE * pixel)).clamp(min=-40))
        return (1 - darkening + darkening * cosine).clamp(min=0) * limb


class Pictures(Body):
    """Images in FITS orientation that `make` gives for (count, latent) values."""

    step = 0.1  # a network's slope changes in small jumps, which a long step averages over

    def __init__(self, make: Callable[[Tensor], Tensor], latent: int, radius: float, movable: bool) -> None:
        self.make, self.latent, self.radius = make, latent, radius
        self.zoom, self.wander = (0.15, 0.15) if movable else (0.0, 0.0)

    def draw(self, latents: Tensor, east: Tensor, north: Tensor) -> Tensor:
        distinct, which = latents.unique(dim=0, return_inverse=True) if self.latent else (latents[:1], slice(None))
        pictures = self.make(distinct).float()[which]
        return Frame(pictures.shape[-1], 1.0).sample(pictures, east, north).clamp(min=0)


FORMULAS: dict[str, Body] = {HALO: Halo(), RING: Ring(), SURFACE: Surface()}


def log_images(body: Body, outline: Outline, latents: Tensor, frame: Frame, resolution: float) -> Tensor:
    """(count, n, n) logarithms of the outline with each of these (count, latent) values in place of its own."""
    zoom, east, north, veil, width, floor = latents[:, :SHARED, None].unbind(1)
    size, wander = outline.size * torch.exp(body.zoom * zoom), body.wander * body.radius * outline.size
    columns, rows = (axis.to(latents) for axis in frame.axes)
    x, y = columns - outline.east - wander * east, rows - outline.north - wander * north
    image = body.draw(latents[:, SHARED:], x / size, y / size)
    image = image / image.sum(dim=(1, 2), keepdim=True).clamp(min=1e-30)
    sigma = (2 * body.radius * size + 2 * resolution) * torch.exp(0.6 * width)
    across, up = (torch.softmax(-0.5 * (offset / sigma).square().clamp(max=60), dim=1) for offset in (x, y))
    image.addcmul_(across[:, None], (up * _VEIL * torch.exp(2 * veil))[..., None])
    return image.add_((_FLOOR * torch.exp(2 * floor) / frame.npix**2)[..., None]).log_()


def linearised(body: Body, outline: Outline, frame: Frame, resolution: float) -> tuple[Tensor, Tensor]:
    """The logarithm of an outline, and its (latent, n, n) slopes with the latent values, in single precision."""
    steps = torch.tensor([_STEP] * SHARED + [body.step] * body.latent, dtype=torch.float32)
    probes = torch.from_numpy(outline.latents).float() + torch.cat([0 * steps[None], steps.diag()])
    logs = log_images(body, outline, probes, frame, resolution)
    logarithm, slopes = logs[0] - logs[0].max(), (logs[1:] - logs[0]) / steps[:, None, None]
    if isinstance(body, Pictures):
        # In a dark pixel the logarithm's slope can be huge, and a fit would use it to light that pixel alone.
        steepest = _STEEPEST * (1 + 100 * logarithm.exp())
        slopes = steepest * torch.tanh(slopes / steepest)
    return logarithm, slopes
