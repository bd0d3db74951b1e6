"""Data on a frame, with all that is needed to draw a solution there and compare it with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from ...backends.choice import choose_device, make_likelihood
from ...backends.likelihood import Evaluator, Tables
from ...errors import InputError
from ...physics.components import UniformDisc
from ...physics.fitting import Free
from ...physics.frame import Frame
from ...physics.geometry import Geometry
from ...physics.likelihood import PlainMisfit
from ...physics.observations import Observations
from ...physics.scene import Scene
from ...physics.sparco import SPARCO
from ...physics.units import Array
from ...prior.field import Field
from ...prior.outlines import Body, Outline, linearised
from ..settings import Settings
from .solution import FLUX, Solution

_LONE_KNOT = Scene(SPARCO(fstar=0.0), (UniformDisc(1.0, 0.0, name="knot"),))
_KNOT_PLACES = _LONE_KNOT.places(["knot.east", "knot.north", "knot.diameter"])
_KEPT_SCENES = 8
_BARRED = -40.0  # the logarithm of a pixel outside the support


@dataclass(frozen=True, eq=False)
class Problem:
    """Its methods take and give CPU tensors. Only `likelihood` works on the device."""

    settings: Settings
    data: Observations  # the user's, or fewer that stand for them
    frame: Frame
    bodies: Mapping[str, Body]  # for each kind of outline

    @cached_property
    def resolution(self) -> float:
        return self.settings.data.resolution

    @cached_property
    def geometry(self) -> Geometry:
        s, frame = self.settings, self.frame
        return Geometry(self.data, frame.npix, frame.ps, s.fourier, s.use_low_cp_approx, s.smearing)

    @cached_property
    def likelihood(self) -> Evaluator:
        s = self.settings
        dtype = torch.float64 if s.precision == "fp64" else torch.float32
        return make_likelihood(self.geometry, s.backend, choose_device(s.device, s.backend), dtype, s.device is None)

    @cached_property
    def field(self) -> Field:
        return Field(self.frame, self.resolution)

    @cached_property
    def misfit(self) -> PlainMisfit:
        return PlainMisfit(self.geometry, torch.float64)

    @cached_property
    def measured(self) -> Tensor:
        return torch.from_numpy(self.data.column("value"))

    @cached_property
    def barred(self) -> Tensor:
        """What the support adds to the logarithm of an image."""
        allowed = self.allows(*self.frame.axes)
        if not allowed.any():
            raise InputError(
                f"support allows no flux on pixels of {self.frame.ps:.2g} mas within {self.frame.width / 2:.3g} mas of "
                "the origin. Check its pixel size, or widen it."
            )
        return torch.where(allowed, 0, _BARRED)

    def allows(self, east: Tensor, north: Tensor) -> Tensor:
        """(rows, columns) whether flux may lie at these offsets."""
        if (support := self.settings.support) is None:
            return torch.ones(len(north), len(east), dtype=torch.bool)
        mask = torch.nn.functional.pad(torch.from_numpy(support.pixels > 0), (1, 1, 1, 1))
        rows, columns = (
            ((x / support.ps).round() + len(mask) // 2).long().clamp(0, len(mask) - 1) for x in (north, east)
        )
        return mask.flip(1)[rows[:, None], columns]

    @cached_property
    def _drawn(self) -> WeakKeyDictionary[Outline, tuple[Tensor, Tensor]]:
        return WeakKeyDictionary()

    def drawn(self, outline: Outline) -> tuple[Tensor, Tensor]:
        """The logarithm of an outline, and its slopes with the latent values."""
        if outline not in self._drawn:
            logarithm, slopes = linearised(self.bodies[outline.kind], outline, self.frame, self.resolution)
            self._drawn[outline] = logarithm + self.barred, slopes
        return self._drawn[outline]

    def image(self, solution: Solution) -> Tensor:
        """The smooth part of a solution's image, summing to 1."""
        logarithm, slopes = self.drawn(solution.outline)
        if solution.nudges is not None:
            logarithm = logarithm + torch.tensordot(torch.from_numpy(solution.nudges).float(), slopes, 1)
        if solution.waves is not None:
            logarithm = logarithm + self.field.values(torch.from_numpy(solution.waves))
        return torch.softmax(logarithm.double().flatten(), 0).view_as(logarithm)

    def seen(self, solution: Solution) -> Tensor:
        """The (2, samples) visibilities of that image."""
        return self.transform(self.image(solution)[None])[0]

    def all_seen(self, solutions: Sequence[Solution]) -> Tensor:
        """The same for several, with one trip to the device."""
        return self.transform(torch.stack([self.image(each).to(self.likelihood.dtype) for each in solutions]))

    def carried(self, solution: Solution, old: "Problem", origin: tuple[float, float]) -> Solution:
        """A solution from another frame, with its point `origin` at the origin of this one."""
        (east, north), outline, waves = origin, solution.outline, solution.waves
        if waves is not None:
            values = old.field.values(torch.from_numpy(waves))
            values = old.frame.sample(values, self.frame.axes[0] + east, self.frame.axes[1] + north)
            # Only differences of the field matter, so it is measured from its level at the new edge.
            level = torch.cat([values[[0, -1]].flatten(), values[:, [0, -1]].flatten()]).mean()
            waves = self.field.coefficients(values - level).numpy()
        outline = replace(outline, east=outline.east - east, north=outline.north - north)
        return replace(solution, outline=outline, waves=waves, knots=solution.knots - [0, east, north, 0])

    def knot_visibilities(self, knots: Array) -> Tensor:
        """(knots, 2, samples) real and imaginary parts."""
        vectors = _LONE_KNOT.vector().repeat(len(knots), 1)
        vectors[:, _KNOT_PLACES] = torch.from_numpy(knots[:, FLUX + 1 :])
        return self.geometry.mix(_LONE_KNOT, vectors)[:, 1:]

    @cached_property
    def _freed(self) -> dict[tuple, Free]:
        return {}

    def free(self, scene: Scene, names: tuple[str, ...] = ()) -> Free:
        """The last few are kept with their tables, since stars that were given never change."""
        key = *scene.named.items(), names
        if (free := self._freed.get(key)) is None:
            if len(self._freed) >= _KEPT_SCENES:
                self._freed.clear()
            free = self._freed[key] = Free(scene, names, self.geometry)
        return free

    def stars(self, scene: Scene) -> Tensor:
        """The mix table of a scene, which must not be written to."""
        return self.free(scene).linearised(scene.vector()[None], torch.float64)[0, 0]

    def mix(self, solution: Solution) -> Tensor:
        """The kernels' table for the smooth image."""
        outer = self.stars(solution.scene)
        if not len(solution.knots):
            return outer
        return nested(outer, knot_table(solution, self.knot_visibilities(solution.knots)))

    def transform(self, images: Tensor) -> Tensor:
        """(count, n, n) -> (count, 2, samples) visibilities of the images alone."""
        likelihood = self.likelihood
        pairs = likelihood("visibilities", images.to(likelihood.device, likelihood.dtype), self.alone).value
        return pairs.cpu().double().mT

    @cached_property
    def alone(self) -> Tables:
        """The tables for an image with nothing beside it."""
        mix = torch.zeros(1, 3, len(self.data.sampling)).index_fill(1, torch.tensor(0), 1)
        return Tables(*(t.to(self.likelihood.device, self.likelihood.dtype) for t in (mix, self.geometry.loss()[None])))

    def residuals(self, visibilities: Tensor, mix: Tensor) -> Tensor:
        """(..., points) model less data, for an image's (..., 2, samples) visibilities."""
        model = self.misfit.observables(torch.complex(*mixed(visibilities, mix).unbind(-2)))
        return self.misfit.residuals(model, self.measured)

    def faintest_legs(self, solution: Solution) -> Array:
        """(points,) the lowest modulus among each point's visibilities."""
        return self.faintest_among(mixed(self.seen(solution), self.mix(solution)))

    def faintest_among(self, visibilities: Tensor) -> Array:
        moduli = visibilities.norm(dim=0).numpy() + 1e-9
        return np.concatenate([moduli[links.index].min(axis=0) for links in self.geometry.links])

    def residuals_of(self, solution: Solution) -> Tensor:
        return self.residuals(self.seen(solution), self.mix(solution))


def mixed(visibilities: Tensor, mix: Tensor) -> Tensor:
    return mix[..., :1, :] * visibilities + mix[..., 1:, :]


def knot_table(solution: Solution, visibilities: Tensor) -> Tensor:
    """The mix table that takes the smooth image to the whole image, given the knots' visibilities."""
    offset = torch.tensordot(torch.from_numpy(solution.knots[:, FLUX].copy()), visibilities, 1)
    return torch.cat([torch.full_like(offset[:1], solution.smooth_flux), offset])


def nested(outer: Tensor, inner: Tensor) -> Tensor:
    """The mix table that applies `inner` and then `outer`."""
    return torch.cat([outer[..., :1, :] * inner[..., :1, :], mixed(inner[..., 1:, :], outer)], dim=-2)
