"""What the leading axes of a radiative-transfer cube hold.

MCFOST writes (flux type, azimuth, inclination, y, x). The flux types are I, then optionally Q, U and V, then optionally
direct starlight, scattered starlight, direct thermal and scattered thermal emission. RADMC-3D writes wavelengths, and
Stokes parameters on an axis that its header names.
"""

import math
from collections.abc import Iterator

import numpy as np
from astropy.io import fits

from ..physics.units import Array

_STAR_CONTRAST = 100  # a central pixel this much brighter than all around it is an unresolved star


def mend_centre(data: np.ndarray, header: fits.Header) -> Array:
    """Correct MCFOST's CRPIX in place, and return how far it moved in (rows, columns).

    MCFOST centres its images on (n + 1) / 2, but writes n // 2 + 1, which for even n is half a pixel away.
    """
    moved = np.zeros(2)
    for axis in (1, 2) if "FLUX_1" in header or _is_mcfost(data, header) else ():
        if header.get(f"CRPIX{axis}") == data.shape[-axis] / 2 + 1:
            moved[-axis] = -0.5
            header[f"CRPIX{axis}"] -= 0.5
    return moved


def intensity(data: np.ndarray, header: fits.Header) -> np.ndarray:
    """(planes, rows, columns) Stokes I."""
    if _is_mcfost(data, header):
        data = data[:1]
    for axis in range(3, data.ndim + 1):
        if str(header.get(f"CTYPE{axis}")).upper() == "STOKES":
            data = data.take([0], axis=-axis)
    return data.reshape(-1, *data.shape[-2:])


def without_star(data: np.ndarray, header: fits.Header) -> Iterator[Array]:
    """The planes of `intensity`, less the direct starlight."""
    if _is_mcfost(data, header) and len(data) in (5, 8):
        # A sum of the other parts, since I minus the star would keep the star's float32 rounding.
        yield from data[-3:].sum(axis=0, dtype=np.float64).reshape(-1, *data.shape[-2:])
        return
    centre = [header.get(f"CRPIX{axis}", (data.shape[-axis] + 1) / 2) - 1 for axis in (2, 1)]
    window = tuple(slice(max(math.floor(index) - 1, 0), max(math.ceil(index) + 2, 0)) for index in centre)
    for plane in intensity(data, header):
        pixels = plane.astype(np.float64)
        _remove_spike(pixels[window])
        yield pixels


def _is_mcfost(data: np.ndarray, header: fits.Header) -> bool:
    return data.ndim == 5 and ("FLUX_1" in header or "WAVE" in header)


def _remove_spike(patch: Array) -> None:
    """Fill inner pixels that outshine the patch's rim with the rim's median, in place."""
    core = patch[1:-1, 1:-1]
    if core.size:
        rim = np.concatenate([patch[0], patch[-1], patch[1:-1, 0], patch[1:-1, -1]])
        core[core > _STAR_CONTRAST * rim.max()] = np.median(rim)
