"""Finding spectral lines: runs of channels in which the rows of the data leave their smooth continua together."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.interpolate import BSpline

from .measurements import Measurements
from .observables import OBSERVABLES
from .observations import Observations
from .selecting import Bounds, within
from .units import Array

_RESOLUTION, _FEWEST_CHANNELS = 300, 12  # that an instrument needs, to show a line
_SMOOTH = 0.03  # in the logarithm of wavelength: the distance between the knots of a continuum
_DETECTION, _WING = 7.0, 2.5  # sigma of the channels in a line's core, and of its last
_CORE, _AMPLITUDES_CORE = 2, 4  # channels. Bad pixels and the air's lines leave narrow spikes in amplitudes.
_NEARBY = 61  # channels
_MOST_ROWS, _ROUNDS = 300, 4
_WILD_SHARE = 0.05  # of the rows, which are ignored in each channel as they may hold a bad pixel


def find_lines(data: Observations) -> Bounds:
    """The first and last wavelength of each line that the visibilities show, or a clean spectrum shows in emission."""
    found = []
    for name, points in data.used.items():
        for wave, value, error in _tables(points):
            is_spectrum = not OBSERVABLES[name].normalised
            if OBSERVABLES[name].is_phase:
                turns = np.exp(1j * value)
                value = np.angle(turns * (turns / error**2).sum(axis=1, keepdims=True).conj())
            sigmas, mean = _departures(wave, value, error, is_spectrum)
            runs = list(_runs(sigmas, _CORE if is_spectrum or OBSERVABLES[name].is_phase else _AMPLITUDES_CORE))
            # Between the bands in which the air absorbs, a spectrum's continuum would pass for emission.
            if not is_spectrum or all(mean[run].sum() > 0 for run in runs):
                found += [(wave[max(run.start - 1, 0)], wave[min(run.stop, len(wave) - 1)]) for run in runs]
    return merged(found)


def excess(flux: Measurements, low: float, high: float) -> float:
    """How much brighter the spectra typically are in this range than beside it. It is zero if they cannot tell."""
    block, line = np.unique(flux.block, return_inverse=True)[1], within(flux.wave, [(low, high)])
    around = within(flux.wave, [(2 * low - high, 2 * high - low)]) & ~line
    inside, count, outside, others = (np.bincount(block, x * y) for x in (line, around) for y in (flux.value, 1))
    both = (count > 0) & (others > 0)
    return float(np.median(inside[both] / count[both] - outside[both] / others[both])) if both.any() else 0.0


def merged(ranges: Bounds) -> Bounds:
    joined: Bounds = []
    for low, high in sorted(ranges):
        if joined and low <= joined[-1][1]:
            low, high = joined[-1][0], max(high, joined.pop()[1])
        joined.append((float(low), float(high)))
    return joined


def _tables(points: Measurements) -> Iterator[tuple[Array, Array, Array]]:
    """Each instrument's channels, and its (rows, channels) values and errors. A missing point has an infinite error.

    Files whose wavelengths differ by a part of a channel are put on one grid.
    """
    for instrument in np.unique(points.instrument):
        own = np.flatnonzero(points.instrument == instrument)
        row, wave = np.unique(points.block[own], return_inverse=True)[1], points.wave[own]
        channels = np.unique(wave[row == np.bincount(row).argmax()])
        if len(channels) < _FEWEST_CHANNELS or np.median(np.diff(np.log(channels))) > 1 / _RESOLUTION:
            continue
        stride = row.max() // _MOST_ROWS + 1
        own, row, wave = (x[row % stride == 0] for x in (own, row // stride, wave))
        column = np.searchsorted((channels[1:] + channels[:-1]) / 2, wave)
        value, error = (np.full((row.max() + 1, len(channels)), empty) for empty in (0.0, np.inf))
        value[row, column], error[row, column] = points.value[own], points.error[own]
        yield channels, value, error


def _departures(wave: Array, value: Array, error: Array, is_spectrum: bool) -> tuple[Array, Array]:
    """How many sigma each channel stands out from the others, and its mean residual.

    The continua are fitted to the channels that stand out least. Sigmas come from the scatter, not from the bars.
    """
    x = np.log(wave / wave[0]) / np.log(wave[-1] / wave[0])
    pieces, degree = max(1, round(np.log(wave[-1] / wave[0]) / _SMOOTH)), 2 if len(wave) > 60 else 1
    basis = BSpline.design_matrix(x, np.pad(np.linspace(0, 1, pieces + 1), degree, "edge"), degree).toarray()
    products, seen = (basis[:, :, None] * basis[:, None]).reshape(len(x), -1), np.isfinite(error)
    trust, weight, rows = np.ones(len(x)), error**-2.0, np.maximum(seen.sum(axis=0), 1)
    for _ in range(_ROUNDS):
        normal = ((weight * trust) @ products).reshape(len(value), len(basis.T), -1)
        solution = np.linalg.pinv(normal, 1e-10, hermitian=True) @ ((weight * trust * value) @ basis)[..., None]
        residual = (value - solution[..., 0] @ basis.T) / error
        typical = np.ma.median(np.ma.array(abs(residual), mask=~seen), axis=1, keepdims=True).filled(1)
        residual /= np.maximum(1.48 * typical, 0.5)
        if is_spectrum:  # all the rows show the same, so their signs agree
            power = abs(residual.sum(axis=0)) / np.sqrt(rows)
        else:
            squares = np.sort(residual**2, axis=0)[: len(value) - int(np.ceil(_WILD_SHARE * (len(value) - 3)))]
            power = np.sqrt(2 * squares.sum(axis=0)) * np.sqrt(len(value) / rows)
        low, middle = np.percentile(power[seen.any(axis=0)], [16, 50])
        sigmas = (power - middle) / max(middle - low, 1.48 * middle * is_spectrum, 1)
        trust = np.maximum(1 + sigmas, 1) ** -4.0
    # Among the air's many narrow lines, a line has to stand out further.
    sigmas /= np.maximum(ndimage.median_filter(abs(np.diff(sigmas, append=sigmas[-1])), _NEARBY) / 1.5, 1)
    return sigmas, residual.sum(axis=0)


def _runs(sigmas: Array, core: int) -> Iterator[slice]:
    for (run,) in ndimage.find_objects(ndimage.label(sigmas > _WING)[0]):
        if ndimage.minimum_filter1d(sigmas[run], core, mode="constant").max() > _DETECTION:
            yield run
