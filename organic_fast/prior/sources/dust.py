"""A ray-traced, axisymmetric dust disc, batched over models. Lengths are in inner radii.

Starlight is attenuated along straight rays from a point star. Grey dust takes its temperature from what is left, emits
thermally, and scatters the starlight once. docs/priors.md lists what a full radiative-transfer code adds to this.
"""

import math
from dataclasses import dataclass, fields

import torch
import torch.nn.functional as F
from torch import Tensor

INNERMOST, OUTERMOST = 0.4, 40.0  # the radii between which dust is followed
_BREAK = 3.0  # where the surface density changes slope
_HC_OVER_K = 14387.77  # micron kelvin
_RADII, _HEIGHTS, _DEPTHS = 160, 48, 112  # samples of the starlight table, and along each line of sight
_WARP = 0.15  # the table's radii are evenly spaced in asinh((r - 1) / _WARP), so that they crowd at the rim
_HIGHEST = 6.0  # its latitudes reach this many scale heights at the outer edge


@dataclass(frozen=True)
class DustDisc:
    """Each field is a (models, 1, 1) tensor."""

    cos_i: Tensor
    aspect: Tensor  # scale height over radius, at the inner radius
    flaring: Tensor  # the scale height goes as R ** flaring
    rim_width: Tensor  # over which the density rises at the rim
    rounding: Tensor  # how far the rim recedes, in scale heights, at one scale height above the midplane
    rho_in: Tensor  # the surface density goes as R ** -rho_in out to three inner radii,
    rho_out: Tensor  # and as R ** -rho_out beyond
    tau: Tensor  # vertical optical depth of that power law at the inner radius
    wave: Tensor  # micron
    t_rim: Tensor  # kelvin, of dust at the inner radius in full starlight
    t_star: Tensor
    albedo: Tensor
    anisotropy: Tensor  # Henyey-Greenstein g
    diffuse: Tensor  # the share of the starlight that still heats shadowed dust, standing in for re-emission

    def __getitem__(self, models: slice) -> "DustDisc":
        return DustDisc(*(getattr(self, field.name)[models] for field in fields(self)))

    def scale_height(self, radius: Tensor) -> Tensor:
        return self.aspect * radius.clamp(min=INNERMOST) ** self.flaring

    def opacity(self, radius: Tensor, height: Tensor) -> Tensor:
        """Extinction per unit length at a cylindrical radius and a height."""
        log_radius = radius.clamp(min=INNERMOST).log()
        beyond = (log_radius - math.log(_BREAK)).clamp(min=0)
        log_column = (self.rho_in - self.rho_out) * beyond - self.rho_in * log_radius
        scale = self.aspect * (self.flaring * log_radius).exp()
        level = (height / scale) ** 2
        inside = ((1 + self.rounding * self.aspect * level - radius) / self.rim_width).clamp(min=0)
        density = (log_column - (level + inside**2) / 2).clamp(min=-40).exp() / scale
        return density * (radius < OUTERMOST) * (self.tau / math.sqrt(2 * math.pi))

    def _highest_sine(self) -> Tensor:
        return torch.atan(_HIGHEST * self.aspect * OUTERMOST ** (self.flaring - 1)).sin()

    def starlight(self) -> Tensor:
        """(models, latitudes, radii) optical depth from the star, on the table that `trace` looks up."""
        first, last = (math.asinh((r - 1) / _WARP) for r in (INNERMOST, OUTERMOST))
        r = 1 + _WARP * torch.linspace(first, last, _RADII).to(self.tau).sinh()
        sine = torch.linspace(0, 1, _HEIGHTS).to(r)[:, None] * self._highest_sine()
        opacity = self.opacity(r * (1 - sine**2).sqrt(), r * sine)
        return F.pad(torch.cumulative_trapezoid(opacity, r), (1, 0))

    def planck(self, temperature: Tensor) -> Tensor:
        """In units of 2 h c^2 / wave^5."""
        return 1 / torch.expm1((_HC_OVER_K / self.wave / temperature).clamp(max=40))

    def source(self, r: Tensor, light: Tensor, cos_scattering: Tensor) -> Tensor:
        """The source function at distance `r` from the star, where the share `light` of its flux arrives."""
        dilution = r**-2
        thermal = self.planck(self.t_rim * (dilution * torch.lerp(light, torch.ones_like(r), self.diffuse)) ** 0.25)
        g = self.anisotropy
        phase = (1 - g**2) * (1 + g**2 - 2 * g * cos_scattering).rsqrt() ** 3
        # Grey dust at t_rim balances a mean intensity of (t_rim / t_star)^4 times the star's.
        mean_intensity = (self.t_rim / self.t_star) ** 4 * self.planck(self.t_star) * dilution * light
        return (1 - self.albedo) * thermal + self.albedo * phase * mean_intensity

    def trace(self, near: Tensor, across: Tensor) -> Tensor:
        """(models, rays) intensity along the lines of sight that cross the midplane at (1, rays, 1) points.

        `near` runs toward the disc's near side, so on the sky it is foreshortened by `cos_i`.
        """
        sin_i = (1 - self.cos_i**2).sqrt()
        # Steps of a tenth of a scale height at the midplane, widening outward; the first is nearest the observer.
        edges = 2 * torch.linspace(3.4, -3.4, _DEPTHS + 1).to(near).sinh()
        unit = self.scale_height(torch.hypot(near, across).clamp(min=1)) / self.cos_i
        depth, step = unit * ((edges[1:] + edges[:-1]) / 2), unit * -edges.diff()
        x, height = near + depth * sin_i, depth * self.cos_i
        radius = (x**2 + across**2).sqrt()
        r = (radius**2 + height**2).sqrt().clamp(min=INNERMOST)

        first, last = (math.asinh((edge - 1) / _WARP) for edge in (INNERMOST, OUTERMOST))
        excess = (r - 1) / _WARP
        column = ((excess + (excess**2 + 1).sqrt()).log() - first) / (last - first)
        where = 2 * torch.stack([column, height.abs() / r / self._highest_sine()], dim=-1) - 1
        table = (self.starlight() + 1e-3).log()[:, None]  # its logarithm is far smoother
        shade = F.grid_sample(table, where, padding_mode="border", align_corners=True)[:, 0].exp() - 1e-3
        source = self.source(r, (-shade).clamp(min=-30).exp(), (near * sin_i + depth) / r)

        thickness = self.opacity(radius, height) * step
        in_front = F.pad(thickness[..., :-1].cumsum(dim=-1), (1, 0))
        return (source * (-in_front).clamp(min=-30).exp() * -torch.expm1(-thickness)).sum(dim=-1)
