"""What an interferometer would measure on an image and its stars."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..backends.planes import CubeModel
from ..errors import InputError, check_integer, check_number, check_positive, checks_flags
from ..io.oifits import read_oifits
from ..io.pixel_grid import PixelGrid
from ..io.sources import Source
from ..physics.components import Component
from ..physics.error_bars import ByObservable, by_observable
from ..physics.geometry import Geometry
from ..physics.likelihood import PlainMisfit
from ..physics.measurements import ABSOLUTE, Measurements
from ..physics.observables import OBSERVABLES
from ..physics.observations import Observations
from ..physics.pixels import MAX_NPIX
from ..physics.planes import Axes, given_shape
from ..physics.sampling import Sampling
from ..physics.scene import Scene
from ..physics.sparco import SPARCO
from ..physics.units import Array
from ..torch_state import default_torch_state
from .mock_errors import WORST_PHASE, HiddenErrors, fringe_variance, raised_at_nulls
from .tracks import tracks

_GREY = Axes.of(None, None)


@default_torch_state()
@checks_flags
def simulate(
    image: ArrayLike,
    ps: float,
    star: SPARCO | None = None,
    *,
    components: Iterable[Component] | Component = (),
    wavelengths: ArrayLike | None = None,
    mjds: ArrayLike | None = None,
    smearing: bool = True,
    like: Observations | Source | None = None,
    array: str | None = None,
    stations: str | Sequence[str] | None = None,
    dec: float | None = None,
    hour_angles: ArrayLike | None = None,
    channels: ArrayLike | None = None,
    v2_error: float | None = None,
    cp_error: float | None = None,
    visibility_error: float = 0.0,
    relative_error: ByObservable = None,
    keep_bars: bool = False,
    row_error: ByObservable = None,
    night_error: ByObservable = None,
    normalisation: float = 1.0,
    wild_rows: float = 0.0,
    seed: int = 0,
    noise: bool = True,
    name: str = "simulated",
) -> Observations:
    """Observe `image`, in FITS orientation with pixels of `ps` mas, together with `star` and `components`.

    The coverage and error bars are those of `like`, or else of `tracks` on `array`, "vlti" by default. Every observable
    of `like` is simulated. The noise is Gaussian, as the bars say.

    mjds, wavelengths: with either or both, `image` is a cube that has those axes first. Each point sees the nearest
        date, between the two nearest wavelengths. A plane's total, over that at `wave0`, multiplies the image's flux.
    v2_error, cp_error (degrees): replace the error bars.
    visibility_error: the noise on each complex visibility, which matters most near nulls. It adds to the bars.
    relative_error: a share of each amplitude that adds to its bar, as in {"v2": 0.02}.
    keep_bars: leave `like`'s bars on phases as they are. They otherwise grow where the mock's fringes are much fainter.

    No error bar shows these, which are added even without `noise`:
    row_error, night_error: a gain or an offset in degrees that each row or night shares, as in {"v2": 0.05, "cp": 1}.
    normalisation: multiplies every V2.
    wild_rows: the share of the rows whose amplitudes are halved, or whose phases are 25 degrees off.
    """
    axes, cube = Axes.of(wavelengths, mjds), _planes(image, given_shape(wavelengths, mjds))
    fringe_noise = check_number("visibility_error", visibility_error, 0, 1)
    random = np.random.default_rng(check_integer("seed", seed, 0, 2**63 - 1))
    if like is None:
        coverage = tracks("vlti" if array is None else array, stations, dec, hour_angles, channels)
    elif any(option is not None for option in (array, stations, dec, hour_angles, channels)):
        raise InputError("like fixes the coverage, so leave out array, stations, dec, hour_angles and channels.")
    else:
        coverage = like if isinstance(like, Observations) else read_oifits(like)

    scene, held = Scene.of(star, components, coverage.sampling.wave), coverage.held
    relative = _sizes("relative_error", relative_error, [key for key in held if not OBSERVABLES[key].is_phase])
    hidden = HiddenErrors(
        _sizes("row_error", row_error, held),
        _sizes("night_error", night_error, held),
        check_positive("normalisation", normalisation),
        check_number("wild_rows", wild_rows, 0, 1),
    )
    for key, error, unit in (("v2", v2_error, 1), ("cp", cp_error, math.radians(1))):
        if error is not None and key in held:
            bars = np.full(len(held[key]), unit * check_positive(f"{key}_error", error))
            held[key] = replace(held[key], error=bars)
    everything = replace(coverage, use=tuple(held), **{key: _blank(key, points) for key, points in held.items()})  # type: ignore[arg-type]
    axes.check_covers(everything.sampling.wave)
    gains = axes.gains(torch.from_numpy(cube.sum(axis=(1, 2))), scene.star.wave0).numpy()
    exact = everything.split(_exact(everything, cube, ps, scene, axes, smearing))
    exact = {key: _in_own_units(key, held[key], part, scene, axes, gains) for key, part in exact.items()}
    for key, points in held.items():
        kind, bars = OBSERVABLES[key], points.error
        borrowed = kind.is_phase and like is not None and not keep_bars and not (key == "cp" and cp_error)
        if borrowed or (fringe_noise and kind.normalised):
            squares = leg_squares(key, points, cube, ps, scene, axes)
            bars = raised_at_nulls(key, coverage, squares) if borrowed else bars
            more = np.sqrt(fringe_variance(key, exact[key], squares, fringe_noise))
            bars = np.minimum(np.hypot(bars, more), np.maximum(bars, WORST_PHASE) if kind.is_phase else np.inf)
        held[key] = replace(points, error=np.hypot(bars, relative.get(key, 0) * exact[key]))
    values = np.concatenate(list(exact.values()))
    if noise:
        own, common = np.hstack([points.error_parts for points in held.values()])
        values += random.normal(scale=own)
        values += common * random.normal(size=everything.blocks.max() + 1)[everything.blocks]
    for key, part in everything.split(values).items():
        turns = np.round(part / (2 * math.pi)) * OBSERVABLES[key].is_phase
        held[key] = replace(held[key], value=part - 2 * math.pi * turns)
    origin = coverage.provenance.simulated(str(name))
    mock = replace(coverage, provenance=origin, **held)  # type: ignore[arg-type]
    return mock if hidden == HiddenErrors() else hidden.added(mock, random)


def leg_squares(key: str, points: Measurements, image: Array, ps: float, scene: Scene, axes: Axes = _GREY) -> Array:
    """(legs, n) the squared visibility of a square image and its stars on each baseline that a point involves."""
    legs = points.legs(OBSERVABLES[key])
    wave, mjd = (np.tile(column, len(legs)) for column in (points.wave, points.mjd))
    sides = Observations(Measurements.of(np.ones(len(wave)), 1.0, legs.reshape(-1, 2), wave, mjd=mjd))
    return _exact(sides, image, ps, scene, axes, True).reshape(len(legs), -1)


def _exact(data: Observations, cube: Array, ps: float, scene: Scene, axes: Axes, smearing: bool) -> Array:
    """(points,) without noise, in double precision."""
    geometry = Geometry(axes.apart(data), cube.shape[-1], ps, smearing=smearing)
    images = torch.from_numpy(cube).reshape(1, -1, *cube.shape[-2:])
    model = CubeModel(geometry, axes, "reference", images.device, images.dtype)
    seen = model(images, axes.gains(images.sum(dim=(2, 3)), scene.star.wave0), geometry.mix(scene))[0]
    return PlainMisfit(geometry, torch.float64).observables(torch.complex(*seen.T)).numpy()


def _sizes(option: str, given: ByObservable, names: Collection[str]) -> dict[str, float]:
    sizes = by_observable(option, given)
    for key, size in sizes.items():
        if key not in names:
            raise InputError(f"{option} can be given for {', '.join(names) or 'nothing'} here, and not for {key}.")
        if size > 1 and not OBSERVABLES[key].is_phase:
            raise InputError(f"The {option} of {key} is a fraction of the value: {size:g}% is {size / 100:g}.")
    return sizes


def _unnormalised(key: str, points: Measurements) -> np.ndarray:
    """Correlated fluxes, and spectra whose unit is left free."""
    return points.correlated | ((points.order != ABSOLUTE) & (not OBSERVABLES[key].normalised))


def _blank(key: str, points: Measurements) -> Measurements:
    """A differential point keeps the trend of its data, so blank data leave it with none. Fluxes are made absolute."""
    value = np.full(len(points), float(not OBSERVABLES[key].is_phase))
    order = np.where(_unnormalised(key, points), ABSOLUTE, points.order).astype(points.order.dtype)
    return replace(points, value=value, order=order, correlated=np.zeros_like(points.correlated))


def _in_own_units(key: str, points: Measurements, values: Array, scene: Scene, axes: Axes, gains: Array) -> Array:
    """Fluxes follow the source's spectrum, at the level of the data whose error bars they get.

    Each instrument has one level, and each block that may have a level of its own has that.
    """
    chosen = _unnormalised(key, points)
    if not chosen.any():
        return values
    own, values = points[chosen], values.copy()
    if OBSERVABLES[key].normalised:
        of_image, of_others, _ = scene.mix(scene.vector(), Sampling.of_spectrum(own.wave), smearing=False).numpy()
        values[chosen] *= of_image * (gains @ axes.weights_at(own.wave, own.mjd)) + of_others
    owners = np.column_stack([own.instrument, np.where(own.order == ABSOLUTE, -1, own.block)])
    group = np.unique(owners, axis=0, return_inverse=True)[1].ravel()
    values[chosen] *= (np.bincount(group, abs(own.value)) / np.bincount(group, values[chosen]))[group]
    return values


def _planes(image: ArrayLike, shape: tuple[int, ...]) -> Array:
    """(planes, n, n)"""
    cube = np.asarray(image)
    if not shape:
        return _square(cube)[None].copy()
    if cube.shape[:-2] != shape:
        raise InputError(
            f"With these dates and wavelengths the cube's shape must begin {shape}, but it is {cube.shape}."
        )
    return np.array([_square(plane) for plane in cube.reshape(-1, *cube.shape[-2:])])


def _square(image: ArrayLike) -> Array:
    pixels = np.asarray(image)
    if pixels.ndim != 2 or pixels.dtype.kind not in "fiub":
        raise InputError(f"The image must be a 2-D array of real numbers, not {pixels.dtype} of shape {pixels.shape}.")
    if max(pixels.shape) > MAX_NPIX:
        raise InputError(f"The image is {max(pixels.shape):,} pixels wide, past the limit of {MAX_NPIX:,}.")
    pixels = pixels.astype(np.float64)
    if not np.isfinite(pixels).all() or pixels.sum() <= 0:
        raise InputError("The image's pixels must be finite, and their sum above zero.")
    return PixelGrid.ours(pixels.shape).reorient(pixels)
