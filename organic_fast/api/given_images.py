"""The images that a user gives as `start` and `support`."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..engine.result import Reconstruction
from ..errors import InputError, check_positive
from ..physics.frame import Picture
from ..physics.pixels import MAX_NPIX


def with_given_images(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with each of those two as pixels and their size."""
    given = {name: options[name] for name in ("start", "support") if options.get(name) is not None}
    return {**options, **{name: _picture(name, value, options.get("ps")) for name, value in given.items()}}


def _picture(name: str, given: Any, ps: float | None) -> Picture:
    if isinstance(given, str | os.PathLike):
        from ..io.images import read_image

        given = read_image(given)
    elif isinstance(given, Reconstruction):
        given = given.image, given.ps
    if isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) == 2:
        given, ps = given[0], given[1] or ps
    pixels = np.asarray(given)
    if pixels.dtype.kind not in "fiub" or pixels.ndim != 2 or not 2 <= len(pixels) == pixels.shape[1] <= MAX_NPIX:
        raise InputError(f"{name} must be a square image of 2 to {MAX_NPIX} pixels, a FITS file or a result.")
    if not np.isfinite(pixels).all() or not (pixels > 0).any():
        raise InputError(f"{name} must be finite, and above zero somewhere.")
    if ps is None:
        raise InputError(f"{name} has no pixel size. Give ps too, or {name}=(image, ps).")
    return Picture(np.ascontiguousarray(pixels.clip(0), np.float64), check_positive(f"The pixel size of {name}", ps))
