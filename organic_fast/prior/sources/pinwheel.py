"""Pinwheel nebulae: the Archimedean dust spiral of a colliding-wind binary."""

import math

import torch
from torch import Tensor

from .family import Family, bell, between, deproject, log_between, pixel_grid, tilt, unit_peak, unit_sum


class PinwheelFamily(Family):
    name = "pinwheel"
    parameters = (
        *("tilt_east", "tilt_north", "phase_east", "phase_north", "sense"),
        *("step", "onset", "fading", "opening", "core_share"),
    )

    def render(self, latents: Tensor, npix: int) -> Tensor:
        z = self.named(latents)
        cos_i, direction = tilt(z["tilt_east"], z["tilt_north"], 55.0)
        radius, azimuth = deproject(*pixel_grid(npix, npix, latents), cos_i, direction)
        step = log_between(z["step"], 14.0, 48.0)  # between successive turns
        turns = radius / step
        phase = azimuth + direction - torch.atan2(z["phase_north"], z["phase_east"])
        behind = phase - torch.where(z["sense"] < 0, -2 * math.pi, 2 * math.pi) * turns
        arm = bell(2 * torch.sin(behind / 2) / between(z["opening"], 0.35, 0.9))  # the shock cone's half-angle
        onset = between(z["onset"], 0.08, 0.35)  # dust forms only at some distance downstream
        brightness = (turns / onset) ** 4 / (1 + (turns / onset) ** 4)
        spiral = arm * brightness * (-turns / log_between(z["fading"], 0.2, 0.8)).clamp(min=-30).exp()
        core = bell(radius / (0.1 * step))
        return unit_peak(torch.lerp(unit_sum(spiral), unit_sum(core), (0.06 * z["core_share"]).clamp(0, 0.3)))
