"""Circumstellar discs: ray-traced dust rims and smooth rings, with haloes, lopsidedness and offsets."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .dust import OUTERMOST, DustDisc
from .family import (
    Family,
    Sampler,
    bell,
    between,
    deproject,
    log_between,
    pixel_grid,
    tilt,
    to_pixels,
    unit_peak,
    unit_sum,
)

_STEEPEST = 72.0  # degrees
_STRUCTURE = ("aspect", "flaring", "rim", "rho_in", "rho_out", "tau", "wave", "albedo", "anisotropy")

# A model is traced once, on a polar map of half its midplane, whose radii crowd at the rim. Its size and position angle
# then cost only a resampling.
_MAP_RADII, _MAP_ANGLES, _MAP_WARP = 128, 33, 0.35
_MAP_FIRST, _MAP_LAST = math.asinh(-1 / _MAP_WARP), math.asinh((OUTERMOST - 1) / _MAP_WARP)


class DiscFamily(Family):
    name = "disc"
    parameters = (
        *("tilt_east", "tilt_north", *_STRUCTURE),
        *("radius", "blur", "smooth_share", "smooth_width", "smooth_skew", "halo_share", "halo_size"),
        *("m1_cos", "m1_sin", "m2_cos", "m2_sin", "shift_east", "shift_north"),
    )

    def dust(self, latents: Tensor) -> DustDisc:
        z = self.named(latents)
        cos_i = tilt(z["tilt_east"], z["tilt_north"], _STEEPEST)[0]
        rho_in = between(z["rho_in"], -3.0, 0.6)
        return DustDisc(
            cos_i=cos_i,
            aspect=log_between(z["aspect"], 0.03, 0.18),
            flaring=between(z["flaring"], 1.0, 1.25),
            rim_width=log_between(z["rim"], 0.025, 0.1),
            rounding=log_between(z["rim"], 0.05, 0.6),
            rho_in=rho_in,
            rho_out=between(z["rho_out"], 0.5, 3.0),
            tau=log_between(z["tau"], 0.1, 30.0) * 2 ** rho_in.clamp(max=0),  # or a rising density hides the rim
            wave=1.5 * (12 / 1.5) ** (torch.special.ndtr(z["wave"]) ** 3),  # H to N band, and half of them below K
            t_rim=torch.full_like(cos_i, 1400.0),
            t_star=torch.full_like(cos_i, 7250.0),
            albedo=between(z["albedo"], 0.0, 0.7),
            anisotropy=between(z["anisotropy"], 0.0, 0.6),
            diffuse=torch.full_like(cos_i, 0.05),
        )

    def _maps(self, latents: Tensor) -> Tensor:
        """(count, angles, radii) intensity."""
        radius = 1 + _MAP_WARP * torch.linspace(_MAP_FIRST, _MAP_LAST, _MAP_RADII).to(latents).sinh()
        angle = torch.linspace(0, math.pi, _MAP_ANGLES).to(latents)[:, None]
        near, across = ((radius * side).reshape(1, -1, 1) for side in (angle.cos(), angle.sin()))
        dust = self.dust(latents)
        together = 1 if latents.is_cpu else 64  # one model's samples fill a CPU's cache
        maps = latents.new_empty(len(latents), _MAP_ANGLES * _MAP_RADII)  # a list of pieces would fragment the heap
        for first in range(0, len(latents), together):
            maps[first : first + together] = dust[first : first + together].trace(near, across)
        return unit_peak(maps.unflatten(1, (_MAP_ANGLES, _MAP_RADII)))

    def _compose(self, latents: Tensor, maps: Tensor, npix: int) -> Tensor:
        z = self.named(latents)
        cos_i, direction = tilt(z["tilt_east"], z["tilt_north"], _STEEPEST)
        size = log_between(z["radius"], 4.5, 32.0)
        east, north = pixel_grid(npix, npix * 3 // 2, latents)
        east, north = east / size - 0.06 * z["shift_east"], north / size - 0.06 * z["shift_north"]
        radius, azimuth = deproject(east, north, cos_i, direction)

        excess = (radius - 1) / _MAP_WARP
        column = ((excess + (excess**2 + 1).sqrt()).log() - _MAP_FIRST) / (_MAP_LAST - _MAP_FIRST)
        where = 2 * torch.stack([column, azimuth.abs() / math.pi], dim=-1) - 1
        rim = F.grid_sample(maps[:, None], where, align_corners=True)[:, 0]

        width = log_between(z["smooth_width"], 0.06, 0.55)
        offset = (radius - 1) / width
        # Outward, the profile passes from the same Gaussian to a longer, exponential tail.
        tail = (0.6 * z["smooth_skew"]).clamp(min=0) * offset.clamp(min=0)
        ring = bell(offset * (1 + tail).rsqrt())
        disc = torch.lerp(unit_sum(rim), unit_sum(ring), (0.4 + z["smooth_share"]).clamp(0, 1))

        angle = azimuth + direction
        cos, sin = angle.cos(), angle.sin()
        first = 0.3 * (z["m1_cos"] * cos + z["m1_sin"] * sin)
        second = 0.15 * (z["m2_cos"] * (cos**2 - sin**2) + z["m2_sin"] * 2 * cos * sin)
        disc = disc * F.softplus(1 + (first + second) * (2 * radius).clamp(max=1), beta=5)

        halo = bell(radius / log_between(z["halo_size"], 0.4, 3.0))
        image = torch.lerp(unit_sum(disc), unit_sum(halo), (0.3 * z["halo_share"]).clamp(0, 0.9))
        return unit_peak(to_pixels(image, npix, size * 0.1 * z["blur"].clamp(min=0)))

    def render(self, latents: Tensor, npix: int) -> Tensor:
        return self._compose(latents, self._maps(latents), npix)

    def sampler(self, npix: int, models: int, random: torch.Generator) -> Sampler:
        traced = self.draw(models, random)[:, : 2 + len(_STRUCTURE)]
        maps = self._maps(F.pad(traced, (0, len(self.parameters) - traced.shape[1])))

        def sample(count: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
            latents = self.draw(count, random)
            chosen = torch.randint(models, (count,), generator=random, device=random.device)
            latents[:, :2] = F.normalize(latents[:, :2]) * traced[chosen, :2].norm(dim=1, keepdim=True)
            latents[:, 2 : traced.shape[1]] = traced[chosen, 2:]
            return latents, self._compose(latents, maps[chosen], npix)

        return sample
