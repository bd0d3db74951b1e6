"""The stars and other components beside the image, as one vector of values and as the kernels' mix table.

Each component has a flux at every wavelength, and the total visibility is their flux-weighted mean:

    V = (f_image V_image + sum_k f_k V_k) / (f_image + sum_k f_k) = share * V_image + offset

The mix table is (..., 3, samples): the share, then the real and the imaginary part of the offset.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..lists import several
from .components import Background, Component, Image, Point, Shape, UniformDisc
from .device_sampling import DeviceSampling
from .parameters import FRACTION, SIZE, Kind
from .sampling import Sampling
from .smearing import node_count
from .sparco import KINDS, PARAMETERS, SPARCO, NotGiven, check_star
from .spectra import Values

_H_BAND = (1.4e-6, 1.9e-6)  # metres
_BANDS = (1.25e-6, 2.2e-6, 3.5e-6, 4.7e-6, 10e-6)  # J, K, L, M and N
# A batch shares its smearing nodes. At this tolerance, the other vectors in it change a table only by rounding.
_SMEARING_TOLERANCE = 1e-7

# SPARCO's components, each with the names under which SPARCO holds its values.
SPARCO_PARTS: tuple[tuple[Component, Mapping[str, str]], ...] = (
    (Image(), {"index": "denv"}),
    (UniformDisc(0, 0), {"flux": "fstar", "east": "xstar", "north": "ystar", "diameter": "udstar", "index": "dstar"}),
    (Point(0), {"flux": "fsec", "east": "xsec", "north": "ysec", "index": "dsec"}),
    (Background(0), {"flux": "fbkg", "index": "dbkg"}),
)


def _kinds(component: Component) -> dict[str, Kind]:
    return component.kinds() | component.spectrum.kinds()


@dataclass(frozen=True)
class Scene:
    """The vector holds SPARCO's 13 values, then those of each component in turn."""

    star: SPARCO
    components: tuple[Component, ...] = ()

    @classmethod
    def of(cls, star: object, components: object = (), wave: np.ndarray | None = None) -> "Scene":
        """From what a user gave. `wave` holds the data's wavelengths, which settle a `wave0` that was not given."""
        checked = check_star(star)
        checked.values()  # refuses a grid
        if isinstance(checked.wave0, NotGiven):
            in_h = wave is None or ((wave > _H_BAND[0]) & (wave < _H_BAND[1])).any()
            checked.wave0 = float(checked.wave0) if wave is None or in_h else _middle(wave)
        seen, named = Counter[str](), []
        for component in several(components):
            if not isinstance(component, Component):
                raise InputError(f"components must be such as Point or Gaussian, not {component!r:.80}.")
            seen[kind := type(component).__name__.lower()] += 1
            named.append(replace(component, name=component.name or f"{kind}{seen[kind]}"))
        if len({component.name for component in named}) < len(named) or seen["image"] > 1:
            raise InputError("Each component needs a name of its own, and only one can be the Image.")
        scene = cls(checked, tuple(named))
        if (left := scene.image_flux) <= 1e-9:
            raise InputError(f"The stars and components hold {1 - left:g} of the flux. They must leave the image some.")
        return scene

    @cached_property
    def parts(self) -> tuple[tuple[Component, Mapping[str, str]], ...]:
        """Every component, the image first, with the name in the vector of each of its values."""
        own = [(c, {key: f"{c.name}.{key}" for key in _kinds(c)}) for c in self.components]
        image = next((part for part in own if isinstance(part[0], Image)), SPARCO_PARTS[0])
        return (image, *SPARCO_PARTS[1:], *(part for part in own if part is not image))

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """Of the values that can be fitted: all but the first, `wave0`."""
        return KINDS | {f"{c.name}.{key}": kind for c in self.components for key, kind in _kinds(c).items()}

    @cached_property
    def named(self) -> dict[str, float]:
        holders = [(c.name, holder) for c in self.components for holder in (c, c.spectrum)]
        own = {f"{name}.{key}": getattr(holder, key) for name, holder in holders for key in holder.kinds()}
        return vars(self.star) | own

    def places(self, names: Iterable[str]) -> list[int]:
        order = list(self.named)
        return [order.index(name) for name in names]

    def vector(self) -> Tensor:
        return torch.tensor(list(self.named.values()), dtype=torch.float64, device="cpu")

    def at(self, vector: Sequence[float] | np.ndarray | Tensor) -> "Scene":
        """The same components with other values."""
        new = dict(zip(self.named, map(float, vector), strict=True))

        def moved(c: Component) -> Component:
            spectrum = replace(c.spectrum, **{key: new[f"{c.name}.{key}"] for key in c.spectrum.kinds()})
            return replace(c, spectrum=spectrum, **{key: new[f"{c.name}.{key}"] for key in c.kinds()})  # type: ignore[arg-type]

        return Scene(SPARCO(*(new[name] for name in PARAMETERS)), tuple(map(moved, self.components)))

    def changed(self, **values: float) -> "Scene":
        return self.at(list((self.named | values).values()))

    @property
    def fractions(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind == FRACTION]

    @property
    def image_flux(self) -> float:
        """The image's fraction at `wave0`."""
        return 1 - sum(self.named[name] for name in self.fractions)

    @property
    def shapes(self) -> list[dict[str, float]]:
        """The values of each component that shines and has a position, which ties the image down."""
        found = [
            {key: self.named[name] for key, name in names.items()} for c, names in self.parts if isinstance(c, Shape)
        ]
        return [values for values in found if values["flux"]]

    def text(self, name: str, value: str | None = None) -> str:
        """A value by name, for printing. A flux fraction means nothing without its wavelength."""
        where = f" at {self.star.wave0 * 1e6:.4g} micron" if self.kinds[name] == FRACTION else ""
        return f"{name} = {value or format(self.named[name], '.4g')}{where}"

    def fluxes_text(self) -> str:
        """Empty if the image has all the flux."""
        shining = "".join(f"{name} {self.named[name]:.4g}, " for name in self.fractions if self.named[name])
        return shining and f"{shining}image {self.image_flux:.4g}, at {self.star.wave0 * 1e6:.4g} micron"

    def reach(self, vectors: Tensor) -> float:
        """The furthest that any shape extends from the origin in any of (..., values) `vectors`, in mas."""
        named = dict(zip(self.named, vectors.unbind(-1), strict=True))
        parts = ((c, {key: named[name] for key, name in names.items()}) for c, names in self.parts)
        return max(_reaches([part for part in parts if isinstance(part[0], Shape)]))

    def mix(self, vector: Tensor, sampling: Sampling, smearing: bool, reach: float | None = None) -> Tensor:
        """(..., values) -> the (..., 3, samples) table, in the vector's dtype. It is differentiable but for `wave0`.

        Looking at a value on a card makes the host wait, so there only smearing does, once, to count its nodes.
        A caller who knows a bound on the shapes' `reach` spares it that.
        """
        may_look = vector.is_cpu and not vector.requires_grad
        named = dict(zip(self.named, _columns(vector.double(), may_look), strict=True))
        on_device = DeviceSampling.of(sampling, vector.device)
        wave, normalised, channel = on_device.channels
        wave0, (first, *others) = named["wave0"].detach(), (named[name] for name in self.fractions)
        left = 1 - sum(others, first)
        shining, fluxes = [], []
        for component, names in self.parts:
            p = {"flux": left} | {key: named[name] for key, name in names.items()}
            if not may_look or isinstance(component, Image) or p["flux"].any():
                colour = component.spectrum.log_flux(p, wave) - component.spectrum.log_flux(p, wave0)
                shining.append((component, p))
                fluxes.append(p["flux"] * colour.exp())
        total = torch.where(normalised, sum(fluxes[1:], fluxes[0]), 1)

        def at_samples(flux: Tensor) -> Tensor:
            return (flux / total).gather(-1, channel.expand(*total.shape[:-1], -1))

        share = at_samples(fluxes[0])
        real = imaginary = share.new_zeros(())
        shapes = [part for part in shining if isinstance(part[0], Shape)]
        counts = iter(_node_counts(shapes, sampling, smearing, reach))
        for (component, p), flux in zip(shining, fluxes, strict=True):
            if isinstance(component, Shape):
                own, (cosines, sines) = at_samples(flux), _visibility(component, p, *on_device.nodes(next(counts)))
                real, imaginary = real.addcmul(own, cosines), imaginary.addcmul(own, sines)
            elif isinstance(component, Background) and not sampling.channels[1].all():
                real = real + at_samples(flux * ~normalised)
        rows = (row.to(vector.dtype).expand(*vector.shape[:-1], len(channel)) for row in (share, real, imaginary))
        return torch.stack(list(rows), dim=-2)


def _columns(vectors: Tensor, may_look: bool) -> Sequence[Tensor]:
    """Each value as (..., 1), or as (1,) where the whole batch shares it, so that what it decides is found once."""
    columns = vectors[..., None].unbind(-2)
    if not may_look or vectors.ndim == 1:
        return columns
    flat = vectors.flatten(0, -2)
    varied = (flat != flat[0]).any(dim=0).tolist()
    return [own if varies else shared for own, shared, varies in zip(columns, flat[0, :, None], varied, strict=True)]


def _middle(wave: np.ndarray) -> float:
    """The usual wavelength of the data's band, which binning does not move. Failing that, their median, rounded."""
    middle = float(np.median(wave))
    usual = min(_BANDS, key=lambda centre: abs(math.log(centre / middle)))
    rounded = (float(f"{middle:.{digits}g}") for digits in (2, 3))
    return next((w for w in (usual, *rounded) if wave.min() <= w <= wave.max()), middle)


@torch.no_grad()
def _reaches(shapes: Sequence[tuple[Component, Values]]) -> list[float]:
    reaches = [
        torch.hypot(p["east"], p["north"]) + sum(p[key].abs() for key, kind in c.kinds().items() if kind == SIZE)
        for c, p in shapes
    ]
    return torch.stack([reach.nan_to_num(0, 0).max() for reach in reaches]).tolist()


def _node_counts(
    shapes: Sequence[tuple[Component, Values]], sampling: Sampling, smearing: bool, bound: float | None
) -> list[int]:
    """The smearing nodes that each shape needs, by how far it reaches from the origin."""
    if not (smearing and sampling.widest_channel and shapes):
        return [1] * len(shapes)
    reaches = _reaches(shapes) if bound is None else [bound] * len(shapes)
    return [node_count(sampling, reach, _SMEARING_TOLERANCE) for reach in reaches]


def _visibility(shape: Shape, p: Values, u: Tensor, v: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """(..., samples) real and imaginary parts, averaged over the smearing nodes."""
    p = {key: value[..., None] for key, value in p.items()}
    weighted = shares[:, None] * shape.centred(p, u, v)
    phase = torch.addcmul(u * (-2 * math.pi * p["east"]), v, p["north"], value=-2 * math.pi)
    return (weighted * phase.cos()).sum(dim=-2), (weighted * phase.sin()).sum(dim=-2)
