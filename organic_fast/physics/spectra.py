"""How a component's flux per unit wavelength changes with wavelength."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from scipy import constants
from torch import Tensor

from ..errors import InputError, check_wavelength
from .parameters import INDEX, TEMPERATURE, Parametric, parameter

Values = Mapping[str, Tensor]  # each parameter, shaped to broadcast against the samples


@dataclass(frozen=True)
class Spectrum(Parametric, ABC):
    @abstractmethod
    def log_flux(self, p: Values, wave: Tensor) -> Tensor:
        """The logarithm of the flux at `wave` metres, up to a constant."""


@dataclass(frozen=True)
class PowerLaw(Spectrum):
    """Flux goes as `wavelength ** index`, so a hot star has -4."""

    index: float = parameter(INDEX, 0.0)

    def log_flux(self, p: Values, wave: Tensor) -> Tensor:
        return p["index"] * wave.log()


@dataclass(frozen=True)
class BlackBody(Spectrum):
    """Planck's law at `temperature` kelvin."""

    temperature: float = parameter(TEMPERATURE)

    def log_flux(self, p: Values, wave: Tensor) -> Tensor:
        return log_planck(wave, p["temperature"])


def log_planck(wave: Tensor, temperature: Tensor) -> Tensor:
    x = constants.h * constants.c / constants.k / (wave * temperature)
    return -5 * wave.log() - x - torch.log(-torch.expm1(-x))


@dataclass(frozen=True)
class Tabulated(Spectrum):
    """`flux` per unit wavelength, in any unit, at `wave` metres. It is interpolated linearly, and never extended."""

    wave: tuple[float, ...]
    flux: tuple[float, ...]

    def __post_init__(self) -> None:
        try:
            table = np.array([self.wave, self.flux], dtype=np.float64)
        except (TypeError, ValueError):
            table = np.empty(0)
        if table.ndim != 2 or table.shape[1] < 2 or not (np.isfinite(table) & (table > 0)).all():
            raise InputError("A tabulated spectrum needs two or more wavelengths and as many fluxes, all above zero.")
        check_wavelength(table[0].max())
        wave, flux = table[:, table[0].argsort()].tolist()
        vars(self).update(wave=tuple(wave), flux=tuple(flux))

    def log_flux(self, p: Values, wave: Tensor) -> Tensor:
        """Looking at wavelengths on a card would make the host wait, so there those beyond the table give NaN."""
        rounding = 1e-6  # files hold wavelengths in single precision
        covered = (wave >= self.wave[0] * (1 - rounding)) & (wave <= self.wave[-1] * (1 + rounding))
        if wave.is_cpu and not covered.all():
            raise InputError(
                f"A tabulated spectrum covers {self.wave[0]:.4g} to {self.wave[-1]:.4g} m, but the data and wave0 "
                f"need {wave.min():.4g} to {wave.max():.4g}."
            )
        (waves, fluxes), wanted = _placed(self, wave.device), wave.detach().double().contiguous()
        above = torch.searchsorted(waves, wanted, right=True).clamp(1, len(waves) - 1)
        low, high = waves.take(above - 1), waves.take(above)
        share = ((wanted - low) / (high - low)).nan_to_num(1).clamp(0, 1)
        flux = torch.lerp(fluxes.take(above - 1), fluxes.take(above), share)
        return flux.log().where(covered, torch.nan).to(wave.dtype)


@lru_cache(16)
def _placed(spectrum: Tabulated, device: torch.device) -> tuple[Tensor, ...]:
    """Its wavelengths and its fluxes, which are sent to a device once."""
    return torch.tensor([spectrum.wave, spectrum.flux], dtype=torch.float64, device=device).unbind()
