"""Resolved stars: limb-darkened, slightly oblate discs with spots, large convective cells and an envelope."""

import torch
from torch import Tensor

from .family import REFERENCE_NPIX, Family, bell, between, log_between, pixel_grid, unit_peak

_SPOTS = range(2)
# Wave vectors of the cells, in radians per stellar radius: each has a cosine and a sine amplitude.
_CELLS = ((2.0, 0.0), (0.0, 2.0), (3.0, 3.0), (3.0, -3.0), (5.0, 0.0), (0.0, 5.0))


class StarFamily(Family):
    name = "star"
    parameters = (
        *("radius", "darkening", "edge", "envelope", "oblate_plus", "oblate_cross"),
        *(f"spot{i}_{what}" for i in _SPOTS for what in ("east", "north", "contrast", "size")),
        *(f"cell{i}_{part}" for i in range(len(_CELLS)) for part in ("cos", "sin")),
    )

    def render(self, latents: Tensor, npix: int) -> Tensor:
        z = self.named(latents)
        size = log_between(z["radius"], 10.0, 46.0)
        east, north = (axis / size for axis in pixel_grid(npix, npix, latents))
        plus, cross = 0.04 * z["oblate_plus"], 0.04 * z["oblate_cross"]
        x, y = east * (1 + plus) + north * cross, north * (1 - plus) + east * cross
        radius = torch.hypot(x, y)

        edge = log_between(z["edge"], 0.01, 0.12) + 0.3 * REFERENCE_NPIX / npix / size
        mu = (1 - radius**2).clamp(min=0).sqrt()
        surface = 1 - between(z["darkening"], 0.0, 0.9) * (1 - mu)  # the linear law
        pattern = torch.zeros_like(radius)
        for i in _SPOTS:
            distance = torch.hypot(x - 0.4 * z[f"spot{i}_east"], y - 0.4 * z[f"spot{i}_north"])
            pattern += 0.35 * z[f"spot{i}_contrast"] * bell(distance / log_between(z[f"spot{i}_size"], 0.1, 0.35))
        for i, (along_east, along_north) in enumerate(_CELLS):
            phase = along_east * x + along_north * y
            pattern += 0.06 * (z[f"cell{i}_cos"] * phase.cos() + z[f"cell{i}_sin"] * phase.sin())
        inside = torch.sigmoid(((1 - radius) / edge).clamp(min=-30))
        envelope = (0.06 * z["envelope"]).clamp(min=0) * bell(radius / 1.2)
        return unit_peak(surface * pattern.exp() * inside + envelope)
