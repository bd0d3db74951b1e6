"""The errors of a simulation: bars that follow its visibilities, and errors that no bar shows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ..physics.measurements import ABSOLUTE, Measurements
from ..physics.observables import OBSERVABLES
from ..physics.observations import Observations
from ..physics.units import Array

WORST_PHASE = math.radians(60)  # beyond this an error bar says no more
_TOLERATED = 2.0  # a phase keeps a real observation's bar while its fringes are at most this many times fainter
_WILD_GAIN, _WILD_PHASE = 0.5, 25.0  # degrees
_FAINTEST = 1e-30  # of a squared visibility that is divided by


def fringe_variance(name: str, values: Array, squares: Array, noise: float) -> Array:
    """What `noise` on each complex visibility gives points with these values and (legs, n) squared visibilities."""
    if name == "v2":
        return 4 * noise**2 * (values + noise**2)
    relative = (noise**2 / np.maximum(squares, _FAINTEST)).sum(axis=0)
    return relative if OBSERVABLES[name].is_phase else relative * values**2


def raised_at_nulls(name: str, like: Observations, squares: Array) -> Array:
    """The bars of a real observation's phases, for a mock with these (legs, n) squared visibilities.

    The error of a phase goes as the inverse of its fringes' amplitudes.
    """
    points = like.held[name]
    real = _squares_near(like, points.legs(OBSERVABLES[name]))
    real = np.full_like(squares, np.median(squares)) if real is None else real
    mock, real = ((1 / np.maximum(each, _FAINTEST)).sum(axis=0) for each in (squares, real))
    return np.maximum(points.error, np.minimum(points.error * np.sqrt(mock / real) / _TOLERATED, WORST_PHASE))


def _squares_near(data: Observations, uv: Array) -> Array | None:
    """The squared visibility that was measured nearest to each (..., 2) frequency; None if none was."""
    amplitudes = data.visamp[(data.visamp.order == ABSOLUTE) & ~data.visamp.correlated]
    points, power = (data.v2, 1) if len(data.v2) else (amplitudes, 2)
    if not len(points):
        return None
    nearest = KDTree(np.concatenate([points.uv, -points.uv]), balanced_tree=False).query(uv)[1] % len(points)
    return np.maximum(points.value, points.error)[nearest] ** power


@dataclass(frozen=True)
class HiddenErrors:
    """Sizes are one sigma, by observable: of a gain for amplitudes, and of an offset in degrees for phases."""

    row: Mapping[str, float] = field(default_factory=dict)
    night: Mapping[str, float] = field(default_factory=dict)
    normalisation: float = 1.0  # multiplies every V2
    wild_rows: float = 0.0  # the share of the rows whose amplitudes are halved, or whose phases are 25 degrees off

    def added(self, data: Observations, random: np.random.Generator) -> Observations:
        held: dict[str, Any] = data.held
        for name, points in held.items():
            row = np.unique(points.block, return_inverse=True)[1]
            count = row.max() + 1
            wild_count = max(round(count / (1 / self.wild_rows)), 1) if self.wild_rows else 0
            deviates, wild = random.normal(size=count)[row], (random.permutation(count) < wild_count)[row]
            if OBSERVABLES[name].is_phase:
                value = points.value + np.radians(
                    self.row.get(name, 0) * deviates + _WILD_PHASE * wild * np.sign(deviates)
                )
            else:
                value = points.value * (1 + self.row.get(name, 0) * deviates) * np.where(wild, _WILD_GAIN, 1)
            held[name] = replace(points, value=value)
        everything = data.using(tuple(held))
        for name, night in everything.split(everything.nights).items():
            shift = self.night.get(name, 0) * random.normal(size=night.max() + 1)[night]
            if OBSERVABLES[name].is_phase:
                held[name] = wrapped(replace(held[name], value=held[name].value + np.radians(shift)))
            else:
                gain = (1 + shift) * (self.normalisation if name == "v2" else 1)
                held[name] = replace(held[name], value=held[name].value * gain)
        return replace(data, **held)


def wrapped(phases: Measurements) -> Measurements:
    return replace(phases, value=np.angle(np.exp(1j * phases.value)))
