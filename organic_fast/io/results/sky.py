"""The header cards by which other programs place an image on the sky, in time and in the spectrum."""

import math

import numpy as np

from ...physics.beam import Beam
from ...physics.dates import calendar_time
from ...physics.observations import Observations
from ...physics.summary import band_names
from ..images import Cards
from ..pixel_grid import origin

_MAS_PER_DEGREE = 3.6e6
PER_PIXEL = {"BUNIT": ("pixel-1", "share of the flux of the image")}


def beam_cards(beam: Beam) -> Cards:
    return {
        "BMAJ": (beam.major / _MAS_PER_DEGREE, "[deg] FWHM of the beam"),
        "BMIN": (beam.minor / _MAS_PER_DEGREE, "[deg] the same along the minor axis"),
        "BPA": (beam.pa, "[deg] major axis, east of north"),
        "BEAMMAJ": (2 * beam.major, "[mas] twice the FWHM, as in the ORGANIC paper"),
        "BEAMMIN": (2 * beam.minor, "[mas] the same along the minor axis"),
        "BEAMPA": (beam.pa, "[deg] major axis, east of north"),
    }


def coverage_cards(data: Observations) -> Cards:
    """When, and at which wavelengths, the points that were fitted were taken."""
    wave, mjd = data.column("wave"), data.column("mjd")
    cards: dict[str, object] = {
        "BAND": ", ".join(band_names(wave)),
        "WAVELMIN": (wave.min() * 1e9, "[nm] shortest channel"),
        "WAVELMAX": (wave.max() * 1e9, "[nm] longest channel"),
    }
    if len(dated := mjd[np.isfinite(mjd)]):
        for key, date, what in (
            ("OBS", dated.min(), "first"),
            ("AVG", dated.mean(), "mean"),
            ("END", dated.max(), "last"),
        ):
            cards |= {f"MJD-{key}": (date, f"[d] {what} date of the points"), f"DATE-{key}": calendar_time(date)}
    return cards


def celestial_cards(data: Observations, npix: int, ps: float, key: str = "A") -> Cards:
    """World coordinates that put the origin at the target's position in the OIFITS files; none if they gave none."""
    ra, dec = data.provenance.ra, data.provenance.dec
    if ra is None or dec is None or not math.isfinite(ra + dec) or abs(dec) > 90:
        return {}
    row, column = origin(npix, npix)
    cards: dict[str, object] = {f"RADESYS{key}": "ICRS", "MJDREF": 0.0}
    for axis, kind, pixel, value, step in ((1, "RA---SIN", column, ra % 360, -ps), (2, "DEC--SIN", row, dec, ps)):
        values = {"CTYPE": kind, "CUNIT": "deg", "CRPIX": pixel + 1.0, "CRVAL": value, "CDELT": step / _MAS_PER_DEGREE}
        cards |= {f"{name}{axis}{key}": each for name, each in values.items()}
    return cards
