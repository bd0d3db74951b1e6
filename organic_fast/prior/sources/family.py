"""What a family of source models provides, and the pieces that families share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

# (count, random generator) -> (latents, images). Everything stays on the generator's device.
Sampler = Callable[[int, torch.Generator], tuple[Tensor, Tensor]]

REFERENCE_NPIX = 128  # sizes are stated in pixels of an image this wide, and scale with it


class Family(ABC):
    name: str
    parameters: tuple[str, ...]  # what each element of the latent vector controls

    @abstractmethod
    def render(self, latents: Tensor, npix: int) -> Tensor:
        """(count, npix, npix) images with a peak of 1, in generator orientation."""

    def sampler(self, npix: int, models: int, random: torch.Generator) -> Sampler:
        """Random members for training. A costly family may prepare `models` of them here, and vary those cheaply."""

        def sample(count: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
            latents = self.draw(count, random)
            return latents, self.render(latents, npix)

        return sample

    def draw(self, count: int, random: torch.Generator) -> Tensor:
        return torch.randn(count, len(self.parameters), generator=random, device=random.device)

    def named(self, latents: Tensor) -> dict[str, Tensor]:
        """Each parameter as (count, 1, 1), to broadcast over an image."""
        return dict(zip(self.parameters, latents.T[..., None, None], strict=True))


def between(z: Tensor, low: float, high: float) -> Tensor:
    """A standard normal made uniform on (low, high)."""
    return low + (high - low) * torch.special.ndtr(z)


def log_between(z: Tensor, low: float, high: float) -> Tensor:
    return between(z, math.log(low), math.log(high)).exp()


def tilt(east: Tensor, north: Tensor, steepest: float) -> tuple[Tensor, Tensor]:
    """cos(inclination), uniform down to `steepest` degrees, and the direction in which the near side lies.

    A normal 2-vector has no seam in position angle, and its origin is the face-on view, where the angle has no effect.
    """
    share = -torch.expm1(-(east**2 + north**2) / 2)
    return 1 - share * (1 - math.cos(math.radians(steepest))), torch.atan2(north, east)


def pixel_grid(npix: int, samples: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """East (1, samples) and north (samples, 1) coordinates of points spread over the field, in reference pixels."""
    axis = ((torch.arange(samples).to(like) + 0.5) * npix / samples - 0.5 - npix // 2) * REFERENCE_NPIX / npix
    return axis[None], axis[:, None]


def deproject(east: Tensor, north: Tensor, cos_i: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
    """Radius in an inclined plane, and azimuth from its near side in [-pi, pi]."""
    cos, sin = direction.cos(), direction.sin()
    near = east * (cos / cos_i) + north * (sin / cos_i)
    across = north * cos - east * sin
    return torch.hypot(near, across), torch.atan2(across, near)


def to_pixels(fine: Tensor, npix: int, blur: Tensor) -> Tensor:
    """Average `pixel_grid` samples into pixels through a Gaussian of sigma `blur` (count, 1, 1) reference pixels."""
    pixels, samples = pixel_grid(npix, npix, fine)[1], pixel_grid(npix, fine.shape[-1], fine)[0]
    pixel_sigma = 0.35 * REFERENCE_NPIX / npix  # a little wider than a square pixel's 0.29, against aliasing
    # The floor keeps the weights clear of denormal numbers, which are slow.
    weights = ((pixels - samples) ** 2 / (-2 * (blur**2 + pixel_sigma**2))).clamp(min=-30).softmax(dim=-1)
    return weights @ fine @ weights.mT


def bell(offset: Tensor) -> Tensor:
    """A Gaussian of unit sigma and height, floored clear of denormal numbers."""
    return (-0.5 * offset**2).clamp(min=-30).exp()


def unit_peak(images: Tensor) -> Tensor:
    return images / images.amax(dim=(-2, -1), keepdim=True)


def unit_sum(images: Tensor) -> Tensor:
    return images / images.sum(dim=(-2, -1), keepdim=True)
