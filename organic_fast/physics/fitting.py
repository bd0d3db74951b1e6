"""Fitting a scene's values with the image: which can be, within what limits, and the mix table's tangents."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..lists import several
from .components import Image
from .geometry import Geometry
from .observations import Observations
from .parameters import FRACTION, INCLINATION, SIZE
from .sampling import Sampling
from .scene import Scene

LEAST_IMAGE_FLUX = 1e-6
_CACHED, _ON_CARD = 1 << 16, 1 << 21  # samples of all the tables that are worked out together
# The step of a finite difference, in a value's natural size. A card's Bessel functions jump by 5e-7 at one argument,
# which the smaller step would turn into a steep slope.
_DIFFERENCE, _DIFFERENCE_ON_CARD = 1e-8, 1e-6
# Visibilities depend on the square of a size or an inclination, so at zero they have no slope, and a fit could never
# leave. Within this step of zero, the slope is taken over the whole step.
_STEP_OFF_ZERO = 1e-3
# A narrower range of wavelength changes a flux ratio by under 2% for each unit of spectral index, and the image takes
# up so small a change as easily as the spectrum does.
_NARROWEST = 0.02
_PROBES = 2000  # samples on which values are tried for their effect


def check_fit(names: Iterable[str] | str | None, scene: Scene, data: Observations) -> tuple[str, ...]:
    """The values to fit, without repeats. A component's name stands for all of its values."""
    chosen: dict[str, None] = {}
    for name in () if names is None else several(names):
        matches = [known for known in scene.kinds if name in (known, known.partition(".")[0])]
        if not matches:
            raise InputError(f"Cannot fit {name!r}. The values that can be fitted are {', '.join(scene.kinds)}.")
        chosen |= dict.fromkeys(matches)
    for name in chosen:
        if reason := _unconstrained(name, tuple(chosen), scene, data):
            raise InputError(f"Cannot fit {name}{reason}")
    if tied := _degenerate(tuple(chosen), scene, data):
        raise InputError(
            f"Cannot fit {' and '.join(tied)} together: the data tell only a combination of them. Give one a value."
            if len(tied) > 1
            else f"Cannot fit {tied[0]}: with the other values as they are, it has no effect."
        )
    return tuple(chosen)


def spans_wavelengths(data: Observations) -> bool:
    """Whether the data can tell a colour."""
    return math.log(data.sampling.wave.max() / data.sampling.wave.min()) >= _NARROWEST


def _unconstrained(name: str, fit: tuple[str, ...], scene: Scene, data: Observations) -> str | None:
    """Why the data can say nothing about a value, which would stay at its start or follow the noise."""
    shining = {fraction for fraction in scene.fractions if scene.named[fraction] or fraction in fit}
    owner = next((part for part in scene.parts if name in part[1].values()), None)
    if owner is None:
        return ": the Image among the components gives the image its spectrum."
    component, names = owner
    if isinstance(component, Image):
        if not shining and "flux" not in data.used:
            return ": with no star or background beside it, the image's colour has no effect."
    elif (fraction := names["flux"]) not in shining:
        return f" while {fraction} is 0. Give {fraction} a value, or fit it too."
    if scene.kinds[name].spectral and not spans_wavelengths(data):
        span = np.ptp(data.sampling.wave) * 1e9
        return f": the data span only {span:.3g} nm, which cannot tell a colour. Give it a value."
    return None


def _degenerate(fit: tuple[str, ...], scene: Scene, data: Observations) -> list[str]:
    """The values of a combination that leaves the model as it is: the angle of a round source, or all the colours.

    The slopes are taken away from the start, which may be a special place that a fit would leave at once.
    """
    if not fit:
        return []
    sampling, random = data.sampling, np.random.default_rng(0)
    shuffled, tells_colour = random.permutation(len(sampling)), "flux" in data.used and data.flux.order.min() < 1
    visibilities, fluxes = (shuffled[sampling.normalised[shuffled] == kind][:_PROBES] for kind in (True, False))
    some = np.concatenate([visibilities, fluxes]) if tells_colour else visibilities
    probes = Sampling(sampling.uv[some], sampling.wave[some], sampling.band[some], sampling.normalised[some], {}, {})
    steps = torch.zeros(len(fit), len(scene.named), dtype=torch.float64)
    steps[:, scene.places(fit)] = _natural_sizes(scene, fit, data).diag()
    away = random.uniform(0.1, 0.3, len(fit)) * [0.1 if scene.kinds[name] == FRACTION else 1 for name in fit]
    near = scene.vector() + torch.from_numpy(away) @ steps
    above, below = (scene.mix(near + step * steps, probes, smearing=False).flatten(1) for step in (1e-5, -1e-5))
    changes = above - below
    lengths = changes.norm(dim=1)
    if lengths.min() < 1e-13:  # which is rounding
        return [fit[int(lengths.argmin())]]
    directions, strengths, _ = torch.linalg.svd(changes / lengths[:, None], full_matrices=False)
    weakest = directions[:, -1].abs() * (strengths[-1] < 1e-6)
    return [name for name, part in zip(fit, weakest, strict=True) if part > 1e-3]


def _natural_sizes(scene: Scene, names: tuple[str, ...], data: Observations) -> Tensor:
    resolution, kinds = data.resolution, (scene.kinds[name] for name in names)
    return torch.tensor([kind.size * (resolution if kind.angular else 1) for kind in kinds], dtype=torch.float64)


class _Layout(NamedTuple):
    """Each but the last has an entry for each free value."""

    places: Tensor  # in a vector
    sizes: Tensor
    low: Tensor
    high: Tensor
    is_fraction: Tensor
    is_even: Tensor  # the visibilities depend on its square
    fractions: Tensor  # the places of all the flux fractions, free or not


@dataclass(frozen=True, eq=False)
class Free:
    """The values in `names`, as shifts from given vectors in units of each value's natural size.

    Vectors may be on a card, where nothing here makes the host wait.
    """

    scene: Scene
    names: tuple[str, ...]
    geometry: Geometry

    @cached_property
    def sizes(self) -> Tensor:
        return _natural_sizes(self.scene, self.names, self.geometry.data)

    @cached_property
    def _layouts(self) -> dict[torch.device, _Layout]:
        return {}

    def _layout(self, device: torch.device) -> _Layout:
        if device not in self._layouts:
            scene, kinds = self.scene, [self.scene.kinds[name] for name in self.names]
            columns = (
                np.array(scene.places(self.names), np.int64),
                self.sizes.numpy(),
                np.array([kind.low for kind in kinds], np.float64),
                np.array([kind.high for kind in kinds], np.float64),
                np.array([kind == FRACTION for kind in kinds], bool),
                np.array([kind in (SIZE, INCLINATION) for kind in kinds], bool),
                np.array(scene.places(scene.fractions), np.int64),
            )
            self._layouts[device] = _Layout(*(torch.from_numpy(column).to(device) for column in columns))
        return self._layouts[device]

    def moved(self, vectors: Tensor, shifts: Tensor) -> Tensor:
        """(..., values) after (..., free) shifts, kept within their limits against rounding."""
        free, (now, low, high) = self._layout(vectors.device), self._range(vectors)
        moved = vectors.clone()
        moved[..., free.places] = (now + shifts.double().nan_to_num(0) * free.sizes).clamp(low, high)
        return moved

    def limits(self, vectors: Tensor) -> Tensor:
        """(..., 2, free) the lowest and the highest shifts."""
        now, *ends = self._range(vectors)
        return torch.stack([end - now for end in ends], dim=-2) / self._layout(vectors.device).sizes

    def _range(self, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The free values and their ends. Each free flux fraction may take an equal part of what the image has left."""
        free = self._layout(vectors.device)
        now, left = vectors[..., free.places], 1 - LEAST_IMAGE_FLUX - vectors[..., free.fractions].sum(-1, keepdim=True)
        highest = now + left.clamp(min=0) / free.is_fraction.sum().clamp(min=1)
        return now, free.low, torch.where(free.is_fraction, highest, free.high)

    def reach(self, vectors: Tensor) -> float:
        """A bound on `Scene.reach` in a fit from `vectors`, which may move a source by half the image's width."""
        moves = any(self.scene.kinds[name].angular for name in self.names)
        return self.scene.reach(vectors) + moves * self.geometry.ps * self.geometry.npix / 2

    def linearised(self, vectors: Tensor, dtype: torch.dtype = torch.float32, reach: float | None = None) -> Tensor:
        """(runs, 1 + free, 3, samples): each run's mix table, then its change for a unit of each shift.

        Where the runs' vectors are on the CPU and all the same, the first axis has a length of 1. `reach` is for
        `Scene.mix`.
        """
        if vectors.is_cpu and (vectors == self.scene.vector()).all():
            return self._at_start.to(dtype)
        vectors = vectors[:1] if vectors.is_cpu and (vectors == vectors[0]).all() else vectors
        samples = (1 + len(self.names)) * len(self.geometry.data.sampling)
        together = max(1, (_CACHED if vectors.is_cpu else _ON_CARD) // samples)
        return torch.cat([self._differences(part, reach).to(dtype) for part in vectors.split(together)])

    @cached_property
    def _at_start(self) -> Tensor:
        return self._differences(self.scene.vector()[None], None)

    def _differences(self, vectors: Tensor, reach: float | None) -> Tensor:
        free, geometry = self._layout(vectors.device), self.geometry
        now = vectors[:, free.places]
        steps = torch.full_like(now, _DIFFERENCE if vectors.is_cpu else _DIFFERENCE_ON_CARD)
        steps.masked_fill_(free.is_even & (now < _STEP_OFF_ZERO * free.sizes), _STEP_OFF_ZERO)
        probes = vectors[:, None].repeat(1, 1 + len(self.names), 1)
        probes[:, 1:, free.places] += torch.diag_embed(steps * free.sizes)
        tables = self.scene.mix(probes, geometry.data.sampling, geometry.smearing, reach)
        tables[:, 1:].sub_(tables[:, :1]).mul_(1 / steps[..., None, None])
        return tables

    def on_limits(self, vector: Tensor, margin: float = 1e-4) -> list[str]:
        """The values that ended where they could go no further."""
        low, high = self.limits(vector)
        return [name for name, room in zip(self.names, torch.minimum(-low, high), strict=True) if room < margin]
