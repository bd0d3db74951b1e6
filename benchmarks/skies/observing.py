"""Coverage, error bars and noise for a simulated source."""

import math
from dataclasses import dataclass, replace

import numpy as np

import organic_fast as of
from organic_fast.analysis.tracks import tracks
from organic_fast.physics.observables import OBSERVABLES
from organic_fast.physics.units import Array

_BAND = 1e-13  # metres: so narrow that no imager should smear the channels
_H, _K = (1.52e-6, 1.76e-6), (2.0e-6, 2.4e-6)
_VLTI = ("small", "medium", "large")


@dataclass(frozen=True)
class Campaign:
    array: str
    stations: tuple[str, ...]
    epochs: int  # of each configuration
    channels: int
    band: tuple[float, float] = _H

    def coverage(self, random: np.random.Generator) -> of.Observations:
        dec = random.uniform(-60, -15) if self.array == "vlti" else random.uniform(15, 60)
        hours = 6.5 * ((np.arange(self.epochs) + random.uniform(0.2, 0.8, self.epochs)) / self.epochs - 0.5)
        data = tracks(self.array, self.stations, dec, hours, np.linspace(*self.band, self.channels))
        v2, cp = (replace(points, band=np.full(len(points), _BAND)) for points in (data.v2, data.cp))
        return of.Observations(v2, cp, data.provenance)


CAMPAIGNS = (  # from 360 to 4,725 points
    Campaign("vlti", _VLTI, 7, 6),
    Campaign("chara", ("all",), 5, 8),
    Campaign("vlti", _VLTI, 2, 6),
    Campaign("chara", ("all",), 9, 15),
    Campaign("vlti", _VLTI, 4, 6),
    Campaign("chara", ("S1-S2-E1-W1-W2", "S2-E1-E2-W2"), 3, 5),
    Campaign("vlti", (*_VLTI, "A0-G1-J2-K0"), 6, 11, _K),
)


@dataclass(frozen=True)
class Precision:
    """Each complex visibility has a `noise`, which matters most near nulls. The other terms add in quadrature."""

    noise: float
    v2_share: float
    v2_floor: float
    cp_floor: float  # degrees


PRECISE, GOOD, FAIR = Precision(3e-4, 0.01, 0, 0.3), Precision(0.003, 0.02, 0, 0.6), Precision(0.004, 0.05, 0.005, 1.0)
_WORST_PHASE = math.radians(60)


def observe(
    truth: Array, ps: float, star: of.SPARCO, coverage: of.Observations, quality: Precision, random: np.random.Generator
) -> of.Observations:
    """Error bars follow the source's own visibilities and vary from row to row. The noise is what they say."""
    exact = of.simulate(truth, ps, star, like=coverage, noise=False)
    legs = coverage.cp.legs(OBSERVABLES["cp"]).reshape(-1, 2)
    sides = of.Observations(of.Measurements.of(np.ones(len(legs)), 1.0, legs, np.tile(coverage.cp.wave, 3)))
    sides_v2 = of.simulate(truth, ps, star, like=sides, noise=False).v2.value.reshape(3, -1)

    def noisy(points: of.Measurements, variance: Array, limit: float) -> of.Measurements:
        weather = np.exp(random.normal(0, 0.25, points.block.max() + 1))[points.block]
        error = np.minimum(np.sqrt(variance) * weather, limit)
        return replace(points, value=points.value + random.normal(0, error), error=error)

    v2, noise = exact.v2.value, quality.noise
    v2_variance = 4 * noise**2 * (v2 + noise**2) + (quality.v2_share * v2) ** 2 + quality.v2_floor**2
    cp_variance = (noise**2 / sides_v2).sum(axis=0) + math.radians(quality.cp_floor) ** 2
    return replace(exact, v2=noisy(exact.v2, v2_variance, 1), cp=_wrapped(noisy(exact.cp, cp_variance, _WORST_PHASE)))


def dirtied(data: of.Observations, random: np.random.Generator) -> of.Observations:
    """Errors that the bars do not show. Each row, a baseline or triangle at one time, gets a gain in V2 with a standard
    deviation of 5%, or an offset in phase of 1 degree. One row in fifty is wild: V2 halved, or 25 degrees off.
    """

    def rows(points: of.Measurements) -> tuple[Array, Array]:
        row = np.unique(points.block, return_inverse=True)[1]
        count = row.max() + 1
        return random.normal(size=count)[row], (random.permutation(count) < max(round(count / 50), 1))[row]

    (gain, halved), (offset, wild) = rows(data.v2), rows(data.cp)
    v2 = replace(data.v2, value=data.v2.value * (1 + 0.05 * gain) * np.where(halved, 0.5, 1))
    cp = replace(data.cp, value=data.cp.value + np.radians(offset + 25 * wild * np.sign(offset)))
    return replace(data, v2=v2, cp=_wrapped(cp))


def _wrapped(phases: of.Measurements) -> of.Measurements:
    return replace(phases, value=np.angle(np.exp(1j * phases.value)))
