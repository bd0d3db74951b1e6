"""Coverage, error bars and noise for a simulated source."""

import math
from dataclasses import dataclass, replace

import numpy as np

import organic_fast as of
from organic_fast.analysis.mock_errors import WORST_PHASE, HiddenErrors, fringe_variance, wrapped
from organic_fast.analysis.simulation import leg_squares
from organic_fast.analysis.tracks import tracks
from organic_fast.physics.scene import Scene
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
DIRT = HiddenErrors(row={"v2": 0.05, "cp": 1.0}, wild_rows=0.02)


def observe(
    truth: Array, ps: float, star: of.SPARCO, coverage: of.Observations, quality: Precision, random: np.random.Generator
) -> of.Observations:
    """Error bars follow the source's own visibilities and vary from row to row. The noise is what they say."""
    exact = of.simulate(truth, ps, star, like=coverage, keep_bars=True, noise=False)
    sides = leg_squares("cp", coverage.cp, truth.astype(np.float64), ps, Scene.of(star, (), coverage.sampling.wave))

    def noisy(points: of.Measurements, variance: Array, limit: float) -> of.Measurements:
        weather = np.exp(random.normal(0, 0.25, points.block.max() + 1))[points.block]
        error = np.minimum(np.sqrt(variance) * weather, limit)
        return replace(points, value=points.value + random.normal(0, error), error=error)

    v2, noise = exact.v2.value, quality.noise
    v2_variance = fringe_variance("v2", v2, v2[None], noise) + (quality.v2_share * v2) ** 2 + quality.v2_floor**2
    cp_variance = fringe_variance("cp", exact.cp.value, sides, noise) + math.radians(quality.cp_floor) ** 2
    return replace(exact, v2=noisy(exact.v2, v2_variance, 1), cp=wrapped(noisy(exact.cp, cp_variance, WORST_PHASE)))
