"""Training examples: a family's random members, or the user's images turned, zoomed and flipped on the device."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from ..errors import InputError, check_choice, check_number, check_positive
from ..prior.sources.broad import draw_broad
from ..prior.sources.family import Family, Sampler, unit_peak


class Examples(ABC):
    """Images with a peak of 1 in generator orientation, and the latent vectors behind them if those are known."""

    name: str
    identity: str  # equal only for the same examples, so that a checkpoint is never resumed on others
    npix: int
    latent: int | None = None
    # Where the latent vectors are not known, an encoder finds them.
    encoded_latent = 24  # their usual length
    divergence_weight = 1.0  # how firmly they are held to a standard normal; less keeps more detail
    endless = False  # whether every example is a new one

    @abstractmethod
    def draw(self, count: int, random: torch.Generator) -> tuple[Tensor | None, Tensor]: ...


class Batches:
    """Numbered batches. Drawing an example costs about as much as learning from it, so a block of batches is shuffled
    and used several times. `random` gives the generator for a negative counter."""

    def __init__(self, examples: Examples, batch: int, random: Callable[[int], torch.Generator]) -> None:
        self.examples, self.batch, self.random = examples, batch, random
        self.length = max(1, min(32, 2048 // batch))  # batches in a block
        self.uses, self._block = min(3, self.length), -1

    def __getitem__(self, number: int) -> tuple[Tensor | None, Tensor]:
        block, place = divmod(number, self.length * self.uses)
        if block != self._block:
            random, size = self.random(-1 - block), self.length * self.batch
            self._block, (self._latents, self._images) = block, self.examples.draw(size, random)
            orders = [torch.randperm(size, generator=random, device=random.device) for _ in range(self.uses)]
            self._order = torch.cat(orders).view(-1, self.batch)
        rows = self._order[place]
        return None if self._latents is None else self._latents[rows], self._images[rows]


class FamilyExamples(Examples):
    def __init__(self, family: Family, npix: int, models: int, seed: int) -> None:
        self.family, self.npix, self.models, self.seed = family, npix, models, seed
        self.name, self.identity, self.latent = family.name, f"{models} {family.name} models", len(family.parameters)
        self._sample: Sampler | None = None

    def draw(self, count: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
        if self._sample is None:
            self._sample = self.family.sampler(
                self.npix, self.models, torch.Generator(random.device).manual_seed(self.seed)
            )
        together = 4 if random.device.type == "cpu" else count  # on a CPU, as many as stay in its cache
        latents, images = zip(
            *(self._sample(min(together, count - i), random) for i in range(0, count, together)), strict=True
        )
        return torch.cat(latents), torch.cat(images)


class BroadExamples(Examples):
    name = identity = "broad"
    encoded_latent, divergence_weight, endless = 48, 0.3, True

    def __init__(self, npix: int) -> None:
        self.npix = npix

    def draw(self, count: int, random: torch.Generator) -> tuple[None, Tensor]:
        numbers = np.random.default_rng(int(torch.randint(2**62, (), generator=random, device=random.device)))
        images = np.stack([draw_broad(self.npix, numbers) for _ in range(count)])
        return None, torch.from_numpy(images).to(random.device)


@dataclass(frozen=True)
class Augmentation:
    """Uniform random changes about the image's origin. The defaults are the paper's."""

    rotation: float = 180.0  # degrees, either way
    zoom: tuple[float, float] = (0.9, 1.1)  # of the field, so a factor above 1 shrinks the object
    stretch: bool = False  # each axis has a zoom of its own, as in Keras
    shift: tuple[float, float] = (0.0, 0.0)  # along columns and rows, either way, as a share of the image
    flip: tuple[bool, bool] = (False, False)  # of columns and of rows, half of the time
    fill: str = "zeros"  # beyond the image: "zeros", "border" or "reflection"

    def __post_init__(self) -> None:
        check_number("rotation", self.rotation, 0, 360)
        check_number("The largest zoom", self.zoom[1], check_positive("The smallest zoom", self.zoom[0]))
        for share in self.shift:
            check_number("shift", share, 0, 1)
        check_choice("fill", self.fill, ("zeros", "border", "reflection"))

    def __call__(self, images: Tensor, random: torch.Generator) -> Tensor:
        count, npix = images.shape[:2]
        turn, zoom, shift, flip = torch.rand(4, count, 2, generator=random, device=random.device)
        angle = math.radians(self.rotation) * (2 * turn[:, 0] - 1)
        rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1).view(count, 2, 2)
        zoom = self.zoom[0] + (self.zoom[1] - self.zoom[0]) * (zoom if self.stretch else zoom[:, :1])
        mirrored = torch.stack([(side < 0.5) & on for side, on in zip(flip.T, self.flip, strict=True)], dim=1)
        matrix = rotation * torch.where(mirrored, -zoom, zoom)[:, None]
        origin = (2 * (npix // 2) + 1) / npix - 1  # on grid_sample's scale, which spans -1 to 1
        moved = torch.stack([2 * most * (2 * side - 1) for side, most in zip(shift.T, self.shift, strict=True)], dim=1)
        affine = torch.cat([matrix, (origin * (1 - matrix.sum(dim=2)) + moved)[..., None]], dim=2)
        grid = F.affine_grid(affine, [count, 1, npix, npix], align_corners=False)
        return F.grid_sample(images[:, None], grid, padding_mode=self.fill, align_corners=False)[:, 0]


def _resized(plane: np.ndarray, npix: int) -> Tensor:
    """FITS orientation -> the same field on `npix` pixels in generator orientation, origin on origin."""
    side = len(plane)
    # Linear interpolation, widened to average when shrinking. Distances are in the larger of the two pixel sizes.
    distance = (np.arange(npix) - npix // 2)[:, None] / npix - (np.arange(side) - side // 2) / side
    weights = np.maximum(1 - np.abs(distance) * min(npix, side), 0)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
    return torch.from_numpy(weights @ plane[:, ::-1] @ weights.T)


class ImageExamples(Examples):
    def __init__(
        self, planes: Iterable[ArrayLike], npix: int, augmentation: Augmentation, name: str = "custom"
    ) -> None:
        """`planes` are square images in FITS orientation, of any size and flux unit. Negative pixels count as zero."""
        images = []
        for number, given in enumerate(planes, 1):
            plane = np.asarray(given, dtype=np.float64)
            if plane.ndim != 2 or plane.shape[0] != plane.shape[1]:
                raise InputError(f"Training image {number} has shape {plane.shape}, but must be square.")
            if not np.isfinite(plane).all() or plane.max() <= 0:
                raise InputError(f"Training image {number} holds NaN, infinity or no flux at all. Leave it out.")
            images.append(unit_peak(_resized(plane.clip(min=0), npix)).float())
        if not images:
            raise InputError("There are no images to train on.")
        self.images, self.npix, self.augmentation, self.name = torch.stack(images), npix, augmentation, name
        self.identity = (
            f"{len(images)} images {hashlib.sha256(self.images.numpy().data).hexdigest()[:16]}, {augmentation}"
        )

    def __len__(self) -> int:
        return len(self.images)

    def draw(self, count: int, random: torch.Generator) -> tuple[None, Tensor]:
        self.images = self.images.to(random.device)
        chosen = self.images[torch.randint(len(self), (count,), generator=random, device=random.device)]
        return None, unit_peak(self.augmentation(chosen, random).clamp(min=1e-20))
