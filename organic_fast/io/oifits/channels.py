"""An OI_WAVELENGTH table, with the widths that pipelines get plainly wrong mended."""

from dataclasses import dataclass

import numpy as np
from astropy.io import fits

from ...errors import LONGEST_WAVE, InputError
from ...physics.measurements import channel_spacing
from ...physics.units import Array
from .columns import Columns, card_text
from .standard import TRUE_BAND

# MATISSE's pipeline gives the width of a detector pixel. Its slit spreads one wavelength over five to seven of them,
# so that the low-resolution prisms resolve only this well, in L and M and in N.
_MATISSE_LOW = {"ESO INS DIL NAME": (0.0, 6.5e-6, 34.0), "ESO INS DIN NAME": (6.5e-6, 15e-6, 30.0)}


@dataclass(frozen=True, eq=False)
class Channels:
    insname: str
    wave: Array  # (channels,) metres, or NaN
    band: Array  # (channels,) metres, or zero
    notes: tuple[str, ...]


def read_channels(columns: Columns, primary: fits.Header, ours: bool) -> Channels:
    wave = columns.scalars("EFF_WAVE")
    wave = np.where(np.isfinite(wave) & (wave > 0), wave, np.nan)
    if (wave > LONGEST_WAVE).any():
        raise InputError(f"{columns.label}: EFF_WAVE reaches {np.nanmax(wave):g}, but it must be in metres.")
    band = columns.optional(TRUE_BAND if TRUE_BAND in columns else "EFF_BAND")[:, 0]
    band = np.where(np.isfinite(band + wave), np.abs(band), 0.0)  # differences of falling wavelengths are negative
    if ours or not band.any():
        return Channels(columns.insname, wave, np.where(band <= wave, band, 0.0), ())

    notes, spacing, known = [], channel_spacing(wave), band > 0
    whole_filter = (band > 2.5 * spacing) & (band > 0.75 * (np.nanmax(wave) - np.nanmin(wave))) & (spacing > 0)
    if (wrong := (band > wave / 2) | (whole_filter & whole_filter[known].all())).any():
        band = np.where(wrong, spacing, band)
        notes.append("EFF_BAND is far wider than a channel can be, so the spacing of the channels stands in for it.")
    elif (band < spacing / 3)[known].all() and (band > 1e-3 * wave)[known].all():
        notes.append(
            "EFF_BAND is under a third of the spacing of the channels. If they were resampled without widening it, "
            "bandwidth smearing is underestimated."
        )
    for key, (low, high, power) in _MATISSE_LOW.items():
        if card_text(primary, "INSTRUME") == "MATISSE" and card_text(primary, key) == "LOW":
            band = np.where((wave > low) & (wave < high), np.maximum(band, (wave / power).astype(np.float32)), band)
    return Channels(columns.insname, wave, band, tuple(notes))
