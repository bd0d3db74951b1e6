"""Fitting a scene's values with the image: which can be, within what limits, and the mix table's tangents."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .components import Image
from .geometry import Geometry
from .observations import Observations
from .parameters import FRACTION, INCLINATION, SIZE
from .sampling import Sampling
from .scene import Scene

LEAST_IMAGE_FLUX = 1e-6
_CACHED = 1 << 16  # samples of all the tables that are worked out together
_DIFFERENCE = 1e-8  # the step of a finite difference, in a value's natural size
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
    for name in [names] if isinstance(names, str) else () if names is None else names:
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


@dataclass(frozen=True, eq=False)
class Free:
    """The values in `names`, as shifts from given vectors in units of each value's natural size."""

    scene: Scene
    names: tuple[str, ...]
    geometry: Geometry

    @cached_property
    def sizes(self) -> Tensor:
        return _natural_sizes(self.scene, self.names, self.geometry.data)

    def moved(self, vectors: Tensor, shifts: Tensor) -> Tensor:
        """(..., values) after (..., free) shifts, kept within their limits against rounding."""
        low, high = self._range(vectors)
        moved, places = vectors.clone(), self.scene.places(self.names)
        now = vectors[..., places]
        moved[..., places] = (now + shifts.double().nan_to_num(0) * self.sizes).clamp(low, high)
        return moved

    def limits(self, vectors: Tensor) -> Tensor:
        """(..., 2, free) the lowest and the highest shifts."""
        now = vectors[..., self.scene.places(self.names)]
        return torch.stack([(end - now) / self.sizes for end in self._range(vectors)], dim=-2)

    def _range(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Each free flux fraction may take an equal part of what the image has left."""
        kinds, now = [self.scene.kinds[name] for name in self.names], vectors[..., self.scene.places(self.names)]
        low, high = (now.new_tensor([getattr(kind, end) for kind in kinds]).expand_as(now) for end in ("low", "high"))
        is_fraction = torch.tensor([kind == FRACTION for kind in kinds], dtype=torch.bool)
        left = 1 - LEAST_IMAGE_FLUX - vectors[..., self.scene.places(self.scene.fractions)].sum(dim=-1, keepdim=True)
        return low, torch.where(is_fraction, now + left.clamp(min=0) / is_fraction.sum().clamp(min=1), high)

    def linearised(self, vectors: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """(runs, 1 + free, 3, samples): each run's mix table, then its change for a unit of each shift.

        Where the runs' vectors are all the same, the first axis has a length of 1.
        """
        if (vectors == self.scene.vector()).all():
            return self._at_start.to(dtype)
        vectors = vectors[:1] if (vectors == vectors[0]).all() else vectors
        together = max(1, _CACHED // ((1 + len(self.names)) * len(self.geometry.data.sampling)))
        return torch.cat([self._differences(part).to(dtype) for part in vectors.split(together)])

    @cached_property
    def _at_start(self) -> Tensor:
        return self._differences(self.scene.vector()[None])

    def _differences(self, vectors: Tensor) -> Tensor:
        places, kinds = self.scene.places(self.names), (self.scene.kinds[name] for name in self.names)
        is_even = torch.tensor([kind in (SIZE, INCLINATION) for kind in kinds], dtype=torch.bool)
        steps = vectors.new_full((len(vectors), len(places)), _DIFFERENCE)
        steps[is_even & (vectors[:, places] < _STEP_OFF_ZERO * self.sizes)] = _STEP_OFF_ZERO
        probes = vectors[:, None].repeat(1, 1 + len(places), 1)
        probes[:, 1:, places] += torch.diag_embed(steps * self.sizes)
        tables = self.geometry.mix(self.scene, probes)
        tables[:, 1:].sub_(tables[:, :1]).mul_(1 / steps[..., None, None])
        return tables

    def on_limits(self, vector: Tensor, margin: float = 1e-4) -> list[str]:
        """The values that ended where they could go no further."""
        low, high = self.limits(vector)
        return [name for name, room in zip(self.names, torch.minimum(-low, high), strict=True) if room < margin]
