"""The errors that a fit assumes, and what was learned of them."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .dates import calendar_date
from .observables import OBSERVABLES
from .observations import Observations
from .units import Array, Mask

# The floors of `Bars.softened` at a level of 1: a share of an amplitude, the least amplitude that counts, and radians.
_SOFT_SHARE, _SOFT_AMPLITUDE, _SOFT_PHASE = 0.2, 0.003, 0.5
_NAMED = 4  # suspects in a summary


def phase_mask(data: Observations) -> Mask:
    return np.concatenate([np.full(len(points), OBSERVABLES[name].is_phase) for name, points in data.used.items()])


@dataclass(frozen=True, eq=False)
class Bars:
    """For each point that is fitted, in the unit of its value."""

    own: Array  # one sigma of its own error
    common: Array  # one sigma of an error that all the points of its row share
    offset: Array  # the miscalibration of its night and instrument, which is subtracted from it

    @classmethod
    def quoted(cls, data: Observations) -> "Bars":
        own, common = np.hstack([points.error_parts for points in data.used.values()])
        return cls(own, common, np.zeros(len(data)))

    def equals(self, other: "Bars") -> bool:
        return all(map(np.array_equal, vars(self).values(), vars(other).values()))

    def softened(self, data: Observations, level: float) -> "Bars":
        """With floors. A fit under wide floors finds the broad shape, and can pass through nulls of the visibility."""
        amplitude = _SOFT_SHARE * np.hypot(data.column("value"), _SOFT_AMPLITUDE)
        return replace(self, own=np.hypot(self.own, level * np.where(phase_mask(data), _SOFT_PHASE, amplitude)))

    def tapered(self, data: Observations, share: float) -> "Bars":
        """With little weight on baselines beyond this share of the longest."""
        legs = (points.legs(OBSERVABLES[name]) for name, points in data.used.items())
        reach = np.concatenate([np.linalg.norm(each, axis=-1).max(axis=0) for each in legs])
        return replace(self, own=self.own * (1 + (reach / (share * reach.max())) ** 4))

    def loss(self, data: Observations) -> Tensor:
        """The kernels' table, as `Geometry.loss` describes it, under which the loss is chi2 / 2."""
        rows = [data.column("value") - self.offset, 0.5 / self.own**2]
        return torch.from_numpy(np.stack([*rows, math.sqrt(2) * self.common] if self.common.any() else rows))


@dataclass(frozen=True)
class NoiseLevel:
    """The errors of one observable from one instrument. Those of phases are in degrees.

    A point's own error is `scale` times its bar, with `floor` and `relative` times its value added in quadrature.
    """

    instrument: str
    observable: str
    scale: float = 1.0
    floor: float = 0.0
    relative: float = 0.0
    row: float = 0.0  # the error that a row's channels share: a gain for amplitudes, an offset for phases
    row_share: float = 0.0  # and one of this many times the row's bars
    row_floor: float = 0.0  # and for amplitudes, one of this fixed size
    night: float = 0.0  # the error that a night's points share, likewise a gain or an offset
    normalisation: float = 1.0  # by which all the amplitudes were too high
    redundancy: float = 1.0  # how many closure phases say what one independent one would

    def __str__(self) -> str:
        def amount(value: float) -> str:
            return f"{value:.2g} degrees" if OBSERVABLES[self.observable].is_phase else f"{100 * value:.2g}%"

        floor = amount(self.floor) if OBSERVABLES[self.observable].is_phase else f"{self.floor:.2g}"
        parts = {
            f"bars times {self.scale:.2g}": self.scale != 1,
            f"a floor of {floor}": self.floor,
            f"a floor of {amount(self.relative)}": self.relative,
            f"{amount(self.row)} common to a row": self.row,
            f"{self.row_share:.2g} bars common to a row": self.row_share,
            f"{self.row_floor:.2g} common to a row": self.row_floor,
            f"{amount(self.night)} common to a night": self.night,
            f"all {abs(self.normalisation - 1):.1%} too {'high' if self.normalisation > 1 else 'low'}": (
                self.normalisation != 1
            ),
            f"{self.redundancy:.2g} count as one": self.redundancy != 1,
        }
        told = ", ".join(text for text, learned in parts.items() if learned) or "as quoted"
        return f"{self.instrument} {OBSERVABLES[self.observable].label}: {told}".strip()


@dataclass(frozen=True)
class Suspect:
    """Data that the fit distrusted."""

    kind: str  # "night", "row" or "point"
    instrument: str
    observable: str
    mjd: float
    stations: str
    wave: float  # metres; the first channel's, for a row or a night
    reason: str

    def __str__(self) -> str:
        date = calendar_date(self.mjd) if math.isfinite(self.mjd) else ""
        wave = f"at {self.wave * 1e6:.4g} micron" * (self.kind == "point")
        what = (self.kind, self.stations, date, wave, f"({OBSERVABLES[self.observable].label}, {self.reason})")
        return " ".join(part for part in what if part)


@dataclass(frozen=True)
class Noise:
    levels: tuple[NoiseLevel, ...] = ()
    distrusted: tuple[Suspect, ...] = ()
    chi2: float = math.nan  # the reduced chi2 of the image under these errors

    def lines(self) -> list[str]:
        """What was learned, for a summary."""
        lines = [str(level) for level in self.levels if level != NoiseLevel(level.instrument, level.observable)]
        if suspects := sorted(self.distrusted, key=lambda each: ("night", "row", "point").index(each.kind)):
            more = f"; and {len(suspects) - _NAMED} more" * (len(suspects) > _NAMED)
            lines.append(f"distrusted {'; '.join(map(str, suspects[:_NAMED]))}{more}")
        return lines or ["as quoted, which the data bear out"] * bool(self.levels)

    @property
    def as_quoted(self) -> bool:
        return not self.distrusted and all(x == NoiseLevel(x.instrument, x.observable) for x in self.levels)
