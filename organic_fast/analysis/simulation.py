"""What an interferometer would measure on an image and its stars."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..errors import InputError, check_integer, check_positive, checks_flags
from ..io.grid import Grid
from ..io.oifits import read_oifits
from ..io.sources import Source
from ..physics.components import Component
from ..physics.geometry import Geometry
from ..physics.likelihood import PlainLikelihood
from ..physics.observables import OBSERVABLES
from ..physics.observations import Observations
from ..physics.pixels import MAX_NPIX
from ..physics.scene import Scene
from ..physics.sparco import SPARCO
from ..physics.units import Array
from .tracks import tracks


@checks_flags
def simulate(
    image: ArrayLike,
    ps: float,
    star: SPARCO | None = None,
    *,
    components: Iterable[Component] | Component = (),
    smearing: bool = True,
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
    """Observe `image`, in FITS orientation with pixels of `ps` mas, together with `star` and `components`.

    The coverage and error bars are those of `like`, or else of `tracks` on `array`, "vlti" by default. `v2_error` and
    `cp_error` (degrees) replace the error bars. Every observable of `like` is simulated. The noise is Gaussian and
    independent from point to point.
    """
    flux = _square(image)
    random = np.random.default_rng(check_integer("seed", seed, 0, 2**63 - 1))
    if like is None:
        coverage = tracks("vlti" if array is None else array, stations, dec, hour_angles, channels)
    elif any(option is not None for option in (array, stations, dec, hour_angles, channels)):
        raise InputError("like fixes the coverage, so leave out array, stations, dec, hour_angles and channels.")
    else:
        coverage = like if isinstance(like, Observations) else read_oifits(like)

    scene, held = Scene.of(star, components, coverage.sampling.wave), coverage.held
    for key, error, unit in (("v2", v2_error, 1), ("cp", cp_error, math.radians(1))):
        if error is not None and key in held:
            bars = np.full(len(held[key]), unit * check_positive(f"{key}_error", error))
            held[key] = replace(held[key], error=bars)
    # A differential phase or amplitude keeps the trend of the data, so blank data leave it with none.
    blank = {
        key: replace(points, value=np.full(len(points), float(not OBSERVABLES[key].is_phase)))
        for key, points in held.items()
    }
    everything = replace(coverage, use=tuple(held), **blank)  # type: ignore[arg-type]
    geometry = Geometry(everything, len(flux), ps, smearing=smearing)
    values = (
        PlainLikelihood(geometry, torch.float64)
        .observables(torch.from_numpy(flux).flip(-1), geometry.mix(scene))
        .numpy()
    )
    if noise:
        values += random.normal(scale=everything.column("error"))
    for key, part in everything.split(values).items():
        turns = np.round(part / (2 * math.pi)) * OBSERVABLES[key].is_phase
        held[key] = replace(held[key], value=part - 2 * math.pi * turns)
    origin = replace(coverage.provenance, target=str(name), aliases=(), files=(), dropped_v2={}, dropped_cp={})
    return replace(coverage, provenance=origin, **held)  # type: ignore[arg-type]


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
