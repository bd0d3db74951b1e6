"""The tables that take the kernels from complex visibilities to each point's observable.

A point is a signed sum of its samples' phases, or the exponential of a sum of their log amplitudes. A differential
point then has a trend replaced: the part of that sum which the data leave free is set to the data's own.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from .measurements import ABSOLUTE, MAX_ORDER, Measurements
from .observables import OBSERVABLES, Observable
from .observations import Observations
from .units import Array, Indices

RANK = MAX_ORDER + 1
FAINTEST = 1e-30  # of a squared modulus whose logarithm is taken
_NOISY_PHASE = 0.5  # radians; with larger errors, noise would now and then put neighbours half a turn apart


class Summed(IntEnum):
    """What is summed over a point's samples."""

    POWER = 0  # the squared modulus, for a point that is simply one sample's
    LOG_POWER = 1
    PHASE = 2


@dataclass(frozen=True, eq=False)
class Trends:
    """Group g is `members[starts[g] : starts[g + 1]]`. With d its members' sums less `target`,

        sums <- target + d - basis (dual^T d)

    For phases, each d is first put on the turn nearest to that of the last member before it that is `followed`. It
    is the difference that is unwrapped, as model and data may pass a null of the visibility on opposite sides.
    """

    starts: Indices
    members: Indices  # numbers of points
    basis: Array  # (members, RANK)
    dual: Array  # (members, RANK)
    target: Array  # (members,) the measured phases, or the logarithms of the amplitudes
    followed: np.ndarray  # (members,) true for a well measured phase, and for the first member of each group


@dataclass(frozen=True, eq=False)
class Links:
    """The points of one observable."""

    summed: Summed
    scale: float  # of the sum
    index: Indices  # (legs, points) samples
    negative: np.ndarray  # (legs, points) whether the sample's part is subtracted
    blocks: Indices  # block b, whose points may share an error, is `by_block[blocks[b] : blocks[b + 1]]`
    by_block: Indices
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
        by_block = np.argsort(points.block, kind="stable")
        return Links(summed, scale, index, negative, _starts(points.block[by_block]), by_block, trends)

    return tuple(table(OBSERVABLES[name], points) for name, points in data.used.items())


def _starts(*keys: np.ndarray) -> Indices:
    changes = np.logical_or.reduce([np.diff(key) != 0 for key in keys])
    return np.flatnonzero(np.concatenate([[True], changes, [True]]))


def group_numbers(starts: Indices) -> Indices:
    """The group of each member."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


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
    group, followed = group_numbers(starts), np.ones(len(own), dtype=bool)

    if observable.is_phase:
        again, followed = _unwrapping_order(own.error, starts)
        own, order = own[again], order[again]
        target, weight = own.value, own.error**-2
    else:
        floored = np.maximum(own.value, 0.1 * own.error)
        target, weight = np.log(floored), (floored / own.error) ** 2
    wavenumber = 1 / own.wave
    low, high = (end.reduceat(wavenumber, starts[:-1])[group] for end in (np.minimum, np.maximum))
    place = (2 * wavenumber - low - high) / np.maximum(high - low, 1e-30)
    basis = place[:, None] ** np.arange(RANK) * (np.arange(RANK) <= own.order.clip(min=0)[:, None])
    normal = np.add.reduceat(weight[:, None, None] * basis[:, :, None] * basis[:, None, :], starts[:-1])
    dual = weight[:, None] * np.einsum("mij,mj->mi", np.linalg.pinv(normal, 1e-12, hermitian=True)[group], basis)
    return Trends(starts, chosen[order], basis, dual, target, followed)


def _unwrapping_order(error: Array, starts: Indices) -> tuple[Indices, np.ndarray]:
    """An order in which each group begins with a phase that can be followed, and which phases then can be."""
    group, place, followed = group_numbers(starts), np.arange(len(error)), error < _NOISY_PHASE
    followed[np.lexsort((error, group))[starts[:-1]]] = True  # each group's best, however noisy
    place[np.minimum.reduceat(np.where(followed, place, len(place)), starts[:-1])] = -1
    order = np.lexsort((place, group))
    return order, followed[order]
