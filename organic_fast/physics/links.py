"""The tables that take the kernels from complex visibilities to each point's observable.

A point is a signed sum of its samples' phases, or the exponential of a sum of their log amplitudes. A differential
point then has a trend replaced: the part of that sum which the data leave free is set to the data's own.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from .measurements import ABSOLUTE, MAX_ORDER, Measurements
from .observables import OBSERVABLES, Observable
from .observations import Observations
from .units import Array, Indices

RANK = MAX_ORDER + 1
FAINTEST = 1e-30  # of a squared modulus whose logarithm is taken
_NOISY_PHASE = 0.7  # radians; a phase with a larger error cannot be followed through a whole turn


class Summed(IntEnum):
    """What is summed over a point's samples."""

    POWER = 0  # the squared modulus, for a point that is simply one sample's
    LOG_POWER = 1
    PHASE = 2


@dataclass(frozen=True, eq=False)
class Trends:
    """Group g is `members[starts[g] : starts[g + 1]]`. With x its members' sums, and phases unwrapped in that order,

    x <- x - basis (dual^T x) + offset
    """

    starts: Indices
    members: Indices  # numbers of points
    basis: Array  # (members, RANK)
    dual: Array  # (members, RANK)
    offset: Array  # (members,)


@dataclass(frozen=True, eq=False)
class Links:
    """The points of one observable."""

    summed: Summed
    scale: float  # of the sum
    index: Indices  # (legs, points) samples
    negative: np.ndarray  # (legs, points) whether the sample's part is subtracted
    blocks: Indices  # where each stretch of points that may share an error starts, and the last one's end
    trends: Trends | None

    def __len__(self) -> int:
        return self.index.shape[1]

    @property
    def factors(self) -> Array:
        """(legs, points) what multiplies each sample's part."""
        return np.where(self.negative, -self.scale, self.scale)


def link(data: Observations) -> tuple[Links, ...]:
    def table(observable: Observable, points: Measurements) -> Links:
        index, trends = data.sampling.index[observable.name], _trends(observable, points)
        negative = (data.sampling.sign[observable.name] < 0) & observable.is_phase
        if observable.is_phase:
            summed, scale = Summed.PHASE, 1.0
        else:
            is_one_power = observable.power == 2 and len(index) == 1 and trends is None
            summed, scale = Summed.POWER if is_one_power else Summed.LOG_POWER, observable.power / 2
        return Links(summed, scale, index, negative, _starts(points.block), trends)

    return tuple(table(OBSERVABLES[name], points) for name, points in data.used.items())


def _starts(*keys: np.ndarray) -> Indices:
    changes = np.logical_or.reduce([np.diff(key) != 0 for key in keys])
    return np.flatnonzero(np.concatenate([[True], changes, [True]]))


def _trends(observable: Observable, points: Measurements) -> Trends | None:
    """A differential block loses a polynomial in wavenumber. Correlated fluxes lose one factor for each channel."""
    chosen = np.flatnonzero((points.order != ABSOLUTE) | points.correlated)
    if not len(chosen):
        return None
    own = points[chosen]
    by_channel = own.order == ABSOLUTE
    keys = own.order, np.where(by_channel, own.instrument, own.block), np.where(by_channel, own.wave, 0)
    order = np.lexsort((own.wave, *keys))
    own, starts = own[order], _starts(*(key[order] for key in keys))
    group = np.repeat(np.arange(len(starts) - 1), np.diff(starts))

    if observable.is_phase:
        target, weight = _unwrapped(own.value, own.error), own.error**-2
    else:
        floored = np.maximum(own.value, 0.1 * own.error)
        target, weight = np.log(floored), (floored / own.error) ** 2
    wavenumber = 1 / own.wave
    low, high = (end.reduceat(wavenumber, starts[:-1])[group] for end in (np.minimum, np.maximum))
    place = (2 * wavenumber - low - high) / np.maximum(high - low, 1e-30)
    basis = place[:, None] ** np.arange(RANK) * (np.arange(RANK) <= own.order.clip(min=0)[:, None])
    normal = np.add.reduceat(weight[:, None, None] * basis[:, :, None] * basis[:, None, :], starts[:-1])
    dual = weight[:, None] * np.einsum("mij,mj->mi", np.linalg.pinv(normal, 1e-12, hermitian=True)[group], basis)
    offset = (basis * np.add.reduceat(dual * target[:, None], starts[:-1])[group]).sum(axis=1)
    return Trends(starts, chosen[order], basis, dual, offset)


def _unwrapped(phase: Array, error: Array) -> Array:
    """Each phase on the turn nearest to the last well measured one before it. Whole turns between groups are free."""
    good = error < _NOISY_PHASE
    good[0] = True
    guide = np.unwrap(phase[good])[np.cumsum(good) - 1]
    return phase - 2 * math.pi * np.round((phase - guide) / (2 * math.pi))
