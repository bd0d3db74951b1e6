"""The rings that best match an image."""

import math
from itertools import pairwise

import numpy as np
from scipy import linalg, special

from ...engine.result import Reconstruction
from ...errors import InputError
from ...physics.beam import FWHM_PER_SIGMA
from ...physics.units import Array
from .correction import measurement
from .fitting import LEAST_FLUX, Fitted, Fitter, orientations, shifted, starting_values, unstretched
from .points import Apertures
from .profiles import Plane, annuli
from .quantities import Measurement, near

_VALUES, _PATTERNS = 6, 5  # of each ring
_HALOES = 2.0, 3.0, 4.5  # FWHMs in the brightest ring's radii. Their sum stands for a halo of any such size.
_HOLLOW = 0.8  # a ring's hole, or the gap beside it, is less than this bright
_MOST_MISSED = 0.6  # of the visibilities
_MOST_RINGS = 3
_FURTHER_FLUX, _FURTHER_MISSED = 0.08, 0.7  # each of several rings has this flux, and they miss this much less
UNITS = dict.fromkeys(("radius", "width", "east", "north"), "mas") | dict.fromkeys(("inclination", "pa"), "deg")
UNITS |= {"flux": "", "lopsidedness": "", "brightest": "deg"}
_PLANE, _PA, _BRIGHTEST = slice(2, 6), 5, 8  # places among those


def _gaussian(fwhm_squared: Array, frequency_squared: Array) -> Array:
    return np.exp(np.minimum(-2 * (math.pi / FWHM_PER_SIGMA) ** 2 * fwhm_squared * frequency_squared, 3))


def _patterns(values: Array, u: Array, v: Array) -> np.ndarray:
    """Each `Ring` with its two lowest modulations in azimuth (Lazareff et al. 2017), then a halo and a central point.

    The width enters as its square, so that a fit passes smoothly through a ring of no width.
    """
    rings, others = [], list[np.ndarray]()
    for own in np.split(values, values.shape[1] // _VALUES, axis=1):
        (along, across, radius, width_squared), phases = own.T[2:, :, None], shifted(own, u, v)
        east, north = unstretched(along, across, u, v)
        rho = np.hypot(east, north) + 1e-12
        x, blur = 2 * math.pi * (abs(radius) + 1e-9) * rho, _gaussian(width_squared, rho**2)
        even, odd, sin, cos = special.j0(x) * blur, special.j1(x) * blur, east / rho, north / rho
        second = even - 2 * odd / x  # -J2
        patterns = [even, -1j * odd * sin, -1j * odd * cos, second * (cos**2 - sin**2), second * sin * cos]
        rings.append(np.stack(patterns, 1) * phases)
        others = others or [np.stack([_gaussian((size * radius) ** 2, rho**2) for size in (*_HALOES, 0)], 1) * phases]
    return np.concatenate(rings + others, axis=1)


def _mixtures(rings: int) -> Array:
    """Strengths whose sums are nowhere darker than the sky. Without this, a ring of negative light fits an arc best.

    Every such ring is a sum of those that go as (cos(azimuth - toward) - level)^2. The central point may be of either
    sign, since it mends the star's flux.
    """
    toward, level = (x.ravel() for x in np.meshgrid(np.radians(np.arange(0, 360, 15)), [0, 0.4, 0.75, 1]))
    first, second = -2 * level * [np.sin(toward), np.cos(toward)], [np.cos(2 * toward) / 2, np.sin(2 * toward)]
    ring = np.column_stack([0.5 + level**2, *first, *second])
    return linalg.block_diag(*[ring] * rings, np.eye(len(_HALOES)), [[1], [-1]])


def _fluxes(fitted: Fitted) -> Array:
    """(count, rings)"""
    return fitted.strengths[:, : -len(_HALOES) - 1 : _PATTERNS]


def _columns(values: Array, strengths: Array) -> Array:
    """(count, rings, quantities)"""
    east, north, along, across, radius, width_squared = (own := values.reshape(-1, _VALUES)).T
    flux, eastward, northward, *_ = strengths[:, : -len(_HALOES) - 1].reshape(-1, _PATTERNS).T
    inclination, pa = orientations(own)
    major = np.cos(np.radians(inclination)) ** -0.5  # from the circle of the same area to the major axis
    brightest = np.degrees(np.arctan2(*unstretched(along, across, eastward, northward))) % 360
    sizes = abs(radius) * major, width_squared.clip(0) ** 0.5 * major
    lopsidedness = np.hypot(eastward, northward) / flux.clip(1e-12)
    columns = np.column_stack([*sizes, east, north, inclination, pa, flux, lopsidedness, brightest])
    return columns.reshape(len(values), -1, len(UNITS))


def _search(result: Reconstruction, image: Array, starts: Array, least_flux: float) -> tuple[Fitter, Fitted, float]:
    """From (starts, rings, 5) rows of `starting_values`."""
    unit, widths = result.data.resolution, 0.4 * starts[..., 4:] / starts.shape[1]
    starts = np.concatenate([starts, widths**2], axis=2)
    fitter = Fitter(
        result, _patterns, [unit, unit, 0.3, 0.3, unit, unit**2] * starts.shape[1], _mixtures(starts.shape[1])
    )
    target = fitter.visibilities(image[None])
    return fitter, *fitter.search(
        starts.reshape(len(starts), -1), target, lambda x: _fluxes(x).min(axis=1) > least_flux
    )


def _peaks(result: Reconstruction, image: Array, plane: Plane) -> Array:
    """The radii of the brightest rings in the radial profile that have gaps between them, brightest first."""
    from scipy.signal import find_peaks  # it is slow to load

    edges = np.arange(0, plane.reach(result.frame), max(result.data.resolution / 2, result.ps))
    if len(edges) < 2:
        return np.empty(0)
    profile, radii = annuli(result.frame, plane, edges) @ image.ravel(), (edges[1:] + edges[:-1]) / 2
    peaks = find_peaks(np.log(profile.clip(1e-30)), prominence=-math.log(_HOLLOW))[0]
    gaps = [inner + profile[inner:outer].argmin() for inner, outer in pairwise(peaks)]
    shares = np.add.reduceat(profile * radii, [0, *gaps])[: len(peaks)] / max(profile @ radii, 1e-30)
    return radii[peaks[np.argsort(-shares)][: min((shares > _FURTHER_FLUX).sum(), _MOST_RINGS)]]


def _has_hole(result: Reconstruction, image: Array, ring: Array) -> bool:
    """`ring` is a row of `_columns`."""
    edges = ring[0] * np.array([0.3, 0.5, 0.9, 1.1])
    inside, _, on = annuli(result.frame, Plane(*ring[_PLANE]), edges) @ image.ravel()
    return bool(inside < _HOLLOW * on)


def _best(result: Reconstruction, image: Array) -> tuple[Fitter, Fitted]:
    """One ring or, where the profile in its plane has several peaks and they fit far better, a ring for each."""
    unit, edge = result.data.resolution, result.frame.width / 2
    starts = starting_values(result, image, np.geomspace(0.7 * unit, max(edge / 1.25, unit), 16))
    fitter, best, missed = _search(result, image, starts[:, None], LEAST_FLUX)
    alone = _columns(*best[:2])[0, 0]
    found = [(fitter, best, missed)] * bool(_fluxes(best).min() > LEAST_FLUX)
    if len(radii := _peaks(result, image, Plane(*alone[_PLANE]))) > 1:
        starts = np.array([[[*best.values[0, :4], radius * abs(best.values[0, 4]) / alone[0]] for radius in radii]])
        fitter, best, fewer = _search(result, image, starts, _FURTHER_FLUX)
        parted = np.diff(np.sort(_columns(*best[:2])[0, :, 0])).min() > unit
        if parted and fewer < _FURTHER_MISSED * missed and _fluxes(best).min() > _FURTHER_FLUX:
            found.insert(0, (fitter, best, fewer))
    for fitter, best, missed in found:
        each = _columns(*best[:2])[0]
        if missed < _MOST_MISSED and each[:, 0].max() < edge and _has_hole(result, image, each[each[:, 0].argmin()]):
            return fitter, best
    raise InputError("The image shows no ring with a hole. See its profile(), or fit a Ring component to the data.")


def rings(result: Reconstruction) -> Measurement:
    """It gives (count, rings, quantities), brightest first. Compact sources that were found are first taken out."""
    apertures = Apertures(result, result.knots[:, 1:])
    fitter, best = _best(result, apertures.without(result.image[None])[0])
    order = np.argsort(-_fluxes(best)[0])
    found = _columns(*best[:2])[0, order]

    def columns(values: Array, strengths: Array) -> Array:
        each = _columns(values, strengths)[:, order]
        for place, period in ((_PA, 180), (_BRIGHTEST, 360)):
            each[..., place] = near(each[..., place], found[:, place], period)
        return each

    def targets(images: np.ndarray, _: Array) -> Array:
        return fitter.visibilities(apertures.without(images))

    return measurement(result, fitter, best, targets, columns, UNITS)
