"""What an interferometer would measure on an image and its stars."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..errors import InputError, check_integer, check_positive, checks_flags
from ..io.grid import Grid
from ..io.oifits import read_oifits
from ..io.sources import Source
from ..physics.likelihood import Geometry, PlainLikelihood
from ..physics.observations import Observations
from ..physics.pixels import MAX_NPIX
from ..physics.sparco import SPARCO, check_star
from ..physics.units import Array
from .tracks import tracks


@checks_flags
def simulate(
    image: ArrayLike,
    ps: float,
    star: SPARCO | None = None,
    *,
    like: Observations | Source | None = None,
    array: str | None = None,
    stations: str | Sequence[str] | None = None,
    dec: float | None = None,
    hour_angles: ArrayLike | None = None,
    channels: ArrayLike | None = None,
    v2_error: float | None = None,
    cp_error: float | None = None,
    seed: int = 0,
    noise: bool = True,
    name: str = "simulated",
) -> Observations:
    """Observe `image`, in FITS orientation with pixels of `ps` mas, together with `star`.

    The coverage and error bars are those of `like`, or else of `tracks` on `array`, "vlti" by default. `v2_error` and
    `cp_error` (degrees) replace the error bars. The noise is Gaussian and independent from point to point.
    """
    flux = _square(image)
    random = np.random.default_rng(check_integer("seed", seed, 0, 2**63 - 1))
    star = check_star(star)
    if like is None:
        coverage = tracks("vlti" if array is None else array, stations, dec, hour_angles, channels)
    elif any(option is not None for option in (array, stations, dec, hour_angles, channels)):
        raise InputError("like fixes the coverage, so leave out array, stations, dec, hour_angles and channels.")
    else:
        coverage = like if isinstance(like, Observations) else read_oifits(like)

    v2, cp = coverage.v2, coverage.cp
    if v2_error is not None:
        v2 = replace(v2, error=np.full(len(v2), check_positive("v2_error", v2_error)))
    if cp_error is not None:
        cp = replace(cp, error=np.full(len(cp), math.radians(check_positive("cp_error", cp_error))))
    values = _observables(flux, ps, star, coverage)
    if noise:
        values += random.normal(scale=np.concatenate([v2.error, cp.error]))
    phase = values[len(v2) :]
    phase -= 2 * math.pi * np.round(phase / (2 * math.pi))
    origin = replace(coverage.provenance, target=str(name), aliases=(), files=(), dropped_v2={}, dropped_cp={})
    return Observations(replace(v2, value=values[: len(v2)]), replace(cp, value=phase), origin)


def _square(image: ArrayLike) -> Array:
    pixels = np.asarray(image)
    if pixels.ndim != 2 or pixels.dtype.kind not in "fiub":
        raise InputError(f"The image must be a 2-D array of real numbers, not {pixels.dtype} of shape {pixels.shape}.")
    if max(pixels.shape) > MAX_NPIX:
        raise InputError(f"The image is {max(pixels.shape):,} pixels wide, past the limit of {MAX_NPIX:,}.")
    pixels = pixels.astype(np.float64)
    if not np.isfinite(pixels).all() or pixels.sum() <= 0:
        raise InputError("The image's pixels must be finite, and their sum above zero.")
    return Grid.ours(pixels.shape).reorient(pixels)


def _observables(flux: Array, ps: float, star: SPARCO, coverage: Observations) -> Array:
    model = PlainLikelihood(Geometry(coverage, len(flux), ps), torch.float64)
    stars = model.stars(torch.tensor(star.values(), dtype=torch.float64))
    return model.observables(model.visibilities(torch.from_numpy(flux).flip(-1), stars)).numpy()
