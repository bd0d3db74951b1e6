"""Whether what a grey, still image leaves unexplained is a colour or a change, and not a poor calibration.

Each row of the data asks for its own change of the image. Errors of calibration make those requests independent. A
source that changes makes them agree within a night, within a band, or in how they depend on wavelength. An error may
last for a whole track, which is one baseline or triangle through one night, so different tracks must agree as well.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse

from ...physics.fitting import spans_wavelengths
from ...physics.lines import find_lines
from ...physics.noise import Bars, phase_mask
from ...physics.observables import OBSERVABLES
from ...physics.planes import bands
from ...physics.units import Array, Indices
from .laplace import Linear, Weights
from .learning import Learned
from .problem import Problem
from .ranking import Entry

HINT = "Try vary={!r}."
_SIGNIFICANT, _CONFIRMED = 5.0, 2.2  # sigma among the rows, and among the tracks
_CELLS = 300  # the brightest


def hints(problem: Problem, best: Entry, learned: Learned, chi2: float) -> Iterator[str]:
    """`chi2` is the reduced one under the quoted errors."""
    data = problem.settings.data
    if chi2 < 1 + 3 * math.sqrt(2 / len(data)):
        return
    linear = best.linear if best.linear.problem.data is problem.data else Linear(problem, best.solution)
    colour, change = agreements(linear, learned.bars)
    if lines := find_lines(data):
        where = ", ".join(f"{1e6 * (low + high) / 2:.5g}" for low, high in lines[:4]) + ", ..." * (len(lines) > 4)
        yield f"The data show a line at {where} micron, which a grey image cannot. {HINT.format('wavelength')}"
    elif colour > _SIGNIFICANT:
        yield f"The residuals show colour, at {colour:.0f} sigma, which the image lacks. {HINT.format('wavelength')}"
    if change > _SIGNIFICANT:
        yield f"The residuals show a change between nights, at {change:.0f} sigma. {HINT.format('time')}"


def agreements(linear: Linear, bars: Bars) -> tuple[float, float]:
    """How many sigma the rows agree across wavelength, and within nights. It is zero unless the tracks agree too."""
    data = linear.problem.data
    kind = np.repeat(np.arange(len(data.used)), [len(points) for points in data.used.values()])
    setting = _numbered(kind, data.nights, data.column("instrument"))
    stations = np.sort(data.column("stations"), axis=1)
    track = _numbered(setting, *stations.T, np.where(stations[:, -1] < 0, data.blocks, 0))
    wave, weight = data.column("wave"), bars.own**-2.0
    middles = np.bincount(data.blocks, weight * np.log(wave)) / np.bincount(data.blocks, weight)
    colour, band = np.log(wave) - middles[data.blocks], np.searchsorted([high for _, high in bands(wave)], wave)
    residuals = _less_calibration(linear, bars, setting, colour)
    scores = Weights(bars, linear.blocks)(torch.from_numpy(residuals)[:, None])[:, 0].numpy()
    columns = np.ascontiguousarray(linear.columns[:, : min(linear.cells, _CELLS)].numpy())

    def among(unit: Indices) -> Array:
        first = np.unique(unit, return_index=True)[1]
        requests = (sparse.csr_array((x, (unit, np.arange(len(unit))))) @ columns for x in (scores, scores * colour))
        level, slope = (x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-300) for x in requests)
        own = _numbered(band[first])
        colours = _agreement(slope, own) * spans_wavelengths(data), _agreement(level, own) * bool(own.any())
        # Bands are often observed on different nights, so what a band's nights share is not counted as a change.
        level -= np.array([level[own == each].mean(axis=0) for each in range(own.max() + 1)])[own]
        return np.array([max(colours), _agreement(level, _numbered(own, data.nights[first]))])

    colours, nights = among(data.blocks) * (among(track) > _CONFIRMED)
    return float(colours), float(nights)


def _agreement(requests: Array, group: Indices) -> float:
    """The sum of the products of different requests within each group, over its scatter if their signs were random."""
    total = variance = 0.0
    for own in (requests[group == each] for each in np.unique(group)):
        gram, alone = own @ own.T if len(own) < _CELLS else own.T @ own, np.square(own).sum(axis=1)
        total += np.square(own.sum(axis=0)).sum() - alone.sum()
        variance += 2 * (np.square(gram).sum() - np.square(alone).sum())
    return total / math.sqrt(max(variance, 1e-9))


def _numbered(*keys: np.ndarray) -> Indices:
    number = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        number = np.unique(number * (int(key.max()) + 2) + key + 1, return_inverse=True)[1]
    return number


def _less_calibration(linear: Linear, bars: Bars, setting: Indices, colour: Array) -> Array:
    """The residuals, less what one night's calibration could share: a gain or an offset, its slope with wavelength,
    and the effect of a wrong diameter for the calibrator."""
    data, residuals = linear.problem.data, linear.residuals.numpy() + bars.offset
    is_phase, weight = phase_mask(data), 1 / np.hypot(bars.own, bars.common)
    squared = np.concatenate([np.square(x.legs(OBSERVABLES[name])).sum(axis=(0, 2)) for name, x in data.used.items()])
    shapes = np.column_stack([np.ones(len(data)), colour, squared / squared.max() * ~is_phase])
    shapes *= (np.where(is_phase, 1, linear.model.numpy()) * weight)[:, None]
    sums = sparse.csr_array((np.ones(len(data)), (setting, np.arange(len(data)))))
    normal = (sums @ (shapes[:, :, None] * shapes[:, None]).reshape(-1, 9)).reshape(-1, 3, 3)
    sizes = np.linalg.pinv(normal, 1e-10, hermitian=True) @ (sums @ (shapes * (residuals * weight)[:, None]))[..., None]
    return residuals - (shapes * sizes[setting, :, 0]).sum(axis=1) / weight
