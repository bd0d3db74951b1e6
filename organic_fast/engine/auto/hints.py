"""Whether what a grey, still image leaves unexplained is a colour or a change, and not a poor calibration.

Each baseline or triangle of each night asks for its own change of the image. Errors of calibration make those requests
independent. A source that changes makes them agree within a night, or in how they depend on wavelength.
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
from ...physics.units import Array, Indices
from .contest import Entry
from .laplace import Linear, Weights
from .learning import Learned
from .problem import Problem

HINT = "Try vary={!r}."
_SIGNIFICANT = 6.0  # sigma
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
    """In sigma: across wavelength, and within nights."""
    data = linear.problem.data
    kind = np.repeat(np.arange(len(data.used)), [len(points) for points in data.used.values()])
    setting = _numbered(kind, data.nights, data.column("instrument"))
    stations = np.sort(data.column("stations"), axis=1)
    unit = _numbered(setting, *stations.T, np.where(stations[:, -1] < 0, data.blocks, 0))
    colour = np.log(data.column("wave"))
    colour -= colour.mean()
    residuals = _less_calibration(linear, bars, setting, colour)
    scores = Weights(bars, linear.blocks)(torch.from_numpy(residuals)[:, None])[:, 0].numpy()
    columns, night = linear.columns[:, : min(linear.cells, _CELLS)].numpy(), np.zeros(unit.max() + 1, np.int64)
    night[unit] = data.nights

    def agreement(factor: Array | float, group: Indices) -> float:
        requests = sparse.csr_array((scores * factor, (unit, np.arange(len(unit))))) @ columns
        requests /= np.linalg.norm(requests, axis=1, keepdims=True) + 1e-300
        total = variance = 0.0
        for own in (requests[group == each] for each in np.unique(group)):
            gram, alone = own @ own.T if len(own) < _CELLS else own.T @ own, np.square(own).sum(axis=1)
            total += np.square(own.sum(axis=0)).sum() - alone.sum()
            variance += 2 * (np.square(gram).sum() - np.square(alone).sum())
        return total / math.sqrt(max(variance, 1e-9))

    return agreement(colour, 0 * night) * spans_wavelengths(data), agreement(1.0, night) * bool(night.any())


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
