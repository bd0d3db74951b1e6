"""Learning the true errors from what no image can explain.

Each point, row and night is compared with what all the other data predict for it, under the image's prior. So a
structure that the data agree on is never taken for noise. Maximising the likelihood of those residuals maximises the
evidence (Tipping and Faul 2003). A term is kept only if it is significant, so clean data keep their quoted errors.
"""

import math
import re
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from ...physics.closures import redundancy
from ...physics.noise import Bars, NoiseLevel, Suspect, phase_mask
from ...physics.observables import OBSERVABLES
from ...physics.observations import Observations
from ...physics.units import Array, Indices
from .laplace import Linear, Posterior, Test

_SETTING = re.compile(r"\(.*\).*|_v\d+$")  # what tells one night's table of wavelengths from another's
_COST = 7.0  # what a term must add to the logarithm of the likelihood
_FALSE_ALARMS = 0.003  # the chance that any member of a clean set is called wild
_SCALES = 2 ** (np.arange(1, 41) / 4)  # of the bars, up to 1024. Bars are never made smaller.
_SIZES = np.append(0, 2.0 ** (np.arange(-22, 2) / 2))  # of a floor or a shared error, from 0.0005 to 1.4
_KNOWN_GAIN = 0.03  # how well the other data must predict a night, or a normalisation, for it to be corrected
_LARGEST_GAIN = 0.7, 0.25  # of a night, and of a normalisation
_MOST_NIGHTS = 200  # with more, each has so few rows that their own terms serve
_MOST_POINTS = 3000  # from which a level is estimated
_SETTLED = 0.1  # the root mean square change in the logarithm of the errors, below which they have converged


@dataclass(frozen=True, eq=False)
class Learned:
    bars: Bars
    levels: tuple[NoiseLevel, ...] = ()
    distrusted: tuple[Suspect, ...] = ()
    # (points, count): the bars' offsets are uncertain by this times a standard normal vector.
    doubt: Array | None = None
    spreads: Array = field(default_factory=lambda: np.empty(0))  # one sigma of each of the `_Nights` terms


def change(old: Bars, new: Bars) -> float:
    """How different two sets of errors are: 0 if they are the same, and about 1 if they differ by their own size."""
    before, after = (np.hypot(bars.own, bars.common) for bars in (old, new))
    squares = np.log(new.own / old.own) ** 2 + np.log(after / before) ** 2 + ((new.offset - old.offset) / after) ** 2
    return math.sqrt(squares.mean())


def learn(linear: Linear, learned: Learned, rounds: int = 5) -> tuple[Learned, Posterior]:
    """Improve on `learned`. The posterior has the best amplitude under the errors of the last round."""
    data = linear.problem.data
    groups, model, is_phase = _groups(data), linear.model.numpy(), phase_mask(data)
    # A shared error is an offset in a phase, and a gain in an amplitude.
    shape = np.where(is_phase, 1, np.hypot(model, data.column("error")))
    nights = _Nights(data, groups, np.where(is_phase, 1, model))
    excess = np.ones(len(data))
    for name, _, points in groups:
        if name == "cp":
            excess[points] = redundancy(data, points, linear.residuals.numpy()[points] / learned.bars.own[points])
    if len(learned.spreads) != len(nights):
        learned = replace(learned, spreads=np.zeros(len(nights)))

    posterior = None
    for number in range(rounds):
        amplitude = linear.solution.amplitude if posterior is None else posterior.amplitude
        posterior = Posterior(linear, learned.bars, nights.scaled(learned.spreads))
        posterior.amplitude = amplitude
        if number:  # errors that are still far out would drag the amplitude with them
            posterior.choose_amplitude()
        before, learned = learned, _Round(data, posterior, learned, shape, excess).improved(groups, nights)
        if change(before.bars, learned.bars) < _SETTLED and np.allclose(before.spreads, learned.spreads, rtol=0.5):
            break
    assert posterior is not None
    amplitude, posterior = posterior.amplitude, Posterior(linear, learned.bars, nights.scaled(learned.spreads))
    posterior.amplitude = amplitude
    posterior.choose_amplitude()
    return nights.calibrated(learned, posterior), posterior


def _groups(data: Observations) -> list[tuple[str, str, Indices]]:
    """The observable, instrument and points of each set that shares its errors' sizes."""
    names = np.array([*(_SETTING.sub("", name) for name in data.provenance.instruments), ""])
    numbers, instrument = data.split(np.arange(len(data))), names[data.column("instrument").clip(max=len(names) - 1)]
    return [
        (name, str(each), points[instrument[points] == each])
        for name, points in numbers.items()
        for each in np.unique(instrument[points])
    ]


def _threshold(count: int) -> float:
    """The squared deviation, in sigmas, beyond which one of `count` is wild."""
    return 2 * math.log(count / _FALSE_ALARMS)


def _costs(squares: Array, variances: Array) -> Array:
    """(...) the negative log likelihood of (members,) squared residuals under (..., members) variances.

    Beyond the threshold it grows only as a Student's t does, so that a few wild members cannot set the level.
    """
    limit, deviations = _threshold(len(squares)), squares / variances
    return 0.5 * (np.log(variances) + np.minimum(deviations, limit) + np.log(np.maximum(deviations / limit, 1))).sum(-1)


def _best(squares: Array, rest: Array, first: Array, second: Array) -> tuple[int, int]:
    """Which of two lists of (options, members) variances, added to `rest`, explain the squared residuals best.

    The first option of each is the default, and any other has to pay for itself.
    """
    some = slice(None, None, math.ceil(len(squares) / _MOST_POINTS))
    squares, rest, first, second = squares[some], rest[some], first[:, some], second[:, some]
    found = []
    for lead in (0, 1):
        i = j = 0
        for turn in range(lead, lead + 4):  # along each list in turn, beginning with either
            if turn % 2:
                i = int((_costs(squares, rest + first + second[j]) + _COST * (np.arange(len(first)) > 0)).argmin())
            else:
                j = int((_costs(squares, rest + first[i] + second) + _COST * (np.arange(len(second)) > 0)).argmin())
        found.append((float(_costs(squares, rest + first[i] + second[j])) + _COST * ((i > 0) + (j > 0)), i, j))
    return min(found)[1:]


def _left_out(test: Test, assumed: Array) -> tuple[Array, Array]:
    """The squared residuals, and the part of their variance that is not the term's own."""
    variance = test.variance.numpy()
    return test.size.numpy() ** 2, np.maximum(variance - assumed, 1e-6 * variance)


def _wild(squares: Array, rest: Array, variances: Array | float) -> np.ndarray:
    return squares > _threshold(len(squares)) * (rest + variances)


class _Nights:
    """The terms that many rows share: one for each group of amplitudes, and one for each night of each group."""

    def __init__(self, data: Observations, groups: list[tuple[str, str, Indices]], shape: Array) -> None:
        self.terms: list[tuple[int, bool, Indices]] = []  # the group, whether it is the whole of it, and the points
        for number, (name, _, points) in enumerate(groups):
            nights = np.unique(data.nights[points])
            if not OBSERVABLES[name].is_phase:
                self.terms.append((number, True, points))
            if 1 < len(nights) <= _MOST_NIGHTS:
                self.terms += [(number, False, points[data.nights[points] == night]) for night in nights]
        self.columns = torch.zeros(len(data), len(self), dtype=torch.float64)
        for column, (_, _, points) in enumerate(self.terms):
            self.columns[points, column] = torch.from_numpy(shape[points])

    def __len__(self) -> int:
        return len(self.terms)

    def of(self, group: int, whole: bool) -> list[int]:
        return [i for i, term in enumerate(self.terms) if term[:2] == (group, whole)]

    def scaled(self, spreads: Array) -> torch.Tensor:
        return self.columns[:, torch.from_numpy(spreads > 0)] * torch.from_numpy(spreads[spreads > 0])

    def calibrated(self, learned: Learned, posterior: Posterior) -> Learned:
        """With the terms at their most likely sizes."""
        active, columns = np.flatnonzero(learned.spreads), self.scaled(learned.spreads)
        which = torch.arange(len(posterior.mean) - len(active), len(posterior.mean))
        sizes, levels = posterior.mean[which], list(learned.levels)
        for term, size in zip(active, sizes.tolist(), strict=True):
            group, whole, _ = self.terms[term]
            if whole:
                levels[group] = replace(levels[group], normalisation=1 + size * float(learned.spreads[term]))
        doubt = (columns @ torch.linalg.cholesky(posterior.covariance(which))).numpy() if len(active) else None
        bars = replace(learned.bars, offset=(columns @ sizes).numpy())
        return replace(learned, bars=bars, levels=tuple(levels), doubt=doubt)


class _Round:
    """One improvement of every error. `excess` multiplies the variances of points that repeat each other."""

    def __init__(self, data: Observations, posterior: Posterior, learned: Learned, shape: Array, excess: Array) -> None:
        self.data, self.posterior, self.learned, self.shape, self.excess = data, posterior, learned, shape, excess
        self.quoted, self.own, self.common = data.column("error"), np.empty(len(data)), np.zeros(len(data))
        self.sizes, self.suspects = np.bincount(data.blocks), list[Suspect]()
        self.points = _left_out(posterior.test_points(), learned.bars.own**2)
        assumed = np.bincount(data.blocks, learned.bars.common**2) / np.bincount(data.blocks, shape**2)
        self.rows = _left_out(posterior.test_rows(torch.from_numpy(shape)), assumed)

    def improved(self, groups: list[tuple[str, str, Indices]], nights: _Nights) -> Learned:
        levels, spreads = [], np.zeros(len(nights))
        shared = _left_out(self.posterior.test(nights.columns), self.learned.spreads**2)
        for number, (name, instrument, points) in enumerate(groups):
            self.level, unit = NoiseLevel(instrument, name), math.degrees(1) if OBSERVABLES[name].is_phase else 1
            own, row = self._own(points), self._rows(points)
            night = 0.0
            for whole in (True, False):
                if terms := nights.of(number, whole):
                    # A gain that only the prior asks for would weaken the source's real structure.
                    squares, rest = shared[0][terms], shared[1][terms]
                    squares = np.where((rest < _KNOWN_GAIN**2) & (squares < _LARGEST_GAIN[whole] ** 2), squares, rest)
                    night = 0.0 if whole else _SIZES[_best(squares, rest, *self._ladders(len(terms), 0))[1]]
                    wild = _wild(squares, rest, night**2)
                    spreads[terms] = np.where(wild, np.sqrt(squares), night)
                    for term in np.array(terms)[wild] if not whole else ():
                        self._suspect("night", nights.terms[term][2][0], self._off_by(shared[0][term]))
            sizes = {"floor": unit * own[1], "row": unit * row[0], "night": unit * night}
            sizes |= {"scale": own[0], "relative": own[2], "row_share": row[1], "redundancy": self.excess[points[0]]}
            levels.append(replace(self.level, **{key: float(size) for key, size in sizes.items()}))  # type: ignore[arg-type]
        bars = Bars(self.own * np.sqrt(self.excess), self.common * np.sqrt(self.excess), self.learned.bars.offset)
        return Learned(bars, tuple(levels), tuple(self.suspects), None, spreads)

    @staticmethod
    def _ladders(count: int, bars: Array | float) -> tuple[Array, Array]:
        """Variances of a shared error: in proportion to the bars, and of a fixed size."""
        return np.append(0, 0.42 * _SCALES[::2])[:, None] ** 2 * np.full(count, bars) ** 2, _SIZES[
            :, None
        ] ** 2 * np.ones(count)

    def _own(self, points: Indices) -> tuple[float, float, float]:
        """Set the points' own errors, and return their scale, floor and relative floor."""
        squares, rest, quoted, shape = (x[points] for x in (*self.points, self.quoted, self.shape))
        scales, floors = np.append(1, _SCALES), _SIZES[:, None] * shape
        if not OBSERVABLES[self.level.observable].is_phase:
            floors = np.concatenate([floors, 0.1 * _SIZES[:, None] * np.full(len(points), shape.max())])
        i, j = _best(squares, rest, (scales[:, None] * quoted) ** 2, floors**2)
        variances = (scales[i] * quoted) ** 2 + floors[j] ** 2
        nights = self.data.nights[points]
        for night in np.unique(nights) if np.ptp(nights) else ():
            its = nights == night
            factors = np.append(1, _SCALES[_SCALES >= 2])
            costs = _costs(squares[its], rest[its] + factors[:, None] ** 2 * variances[its])
            if (best := int((costs + 2 * _COST * (factors > 1)).argmin())) and its.sum() > 1:
                variances[its] *= factors[best] ** 2
                self._suspect("night", points[its][0], f"its bars are {factors[best]:.2g} times too small")
        wild = _wild(squares, rest, variances)
        self.own[points] = np.sqrt(np.where(wild, squares, variances))
        for point in np.flatnonzero(wild):
            self._suspect("point", points[point], f"{math.sqrt(squares[point]) / quoted[point]:.0f} sigma off")
        is_relative = j < len(_SIZES) and not OBSERVABLES[self.level.observable].is_phase
        return (scales[i], 0, _SIZES[j]) if is_relative else (scales[i], floors[j, 0], 0)

    def _rows(self, points: Indices) -> tuple[float, float]:
        """Set the errors that rows share, and return their fixed size and their size in bars."""
        points = points[self.sizes[self.data.blocks[points]] > 1]
        if not len(points):
            return 0, 0
        rows, first, row = np.unique(self.data.blocks[points], return_index=True, return_inverse=True)
        squares, rest = self.rows[0][rows], self.rows[1][rows]
        bars = (np.bincount(row, (self.shape / self.quoted)[points]) / self.sizes[rows]) ** -1
        by_bars, fixed = self._ladders(len(rows), bars)
        i, j = _best(squares, rest, by_bars, fixed)
        wild = _wild(squares, rest, variances := by_bars[i] + fixed[j])
        self.common[points] = np.sqrt(np.where(wild, squares, variances))[row] * self.shape[points]
        for number in np.flatnonzero(wild):
            self._suspect("row", points[first[number]], self._off_by(squares[number]))
        return _SIZES[j], math.sqrt(by_bars[i, 0]) / bars[0]

    def _off_by(self, square: float) -> str:
        size = math.sqrt(square)
        return (
            f"{math.degrees(size):.2g} degrees off"
            if OBSERVABLES[self.level.observable].is_phase
            else f"{size:.1%} off"
        )

    def _suspect(self, kind: str, point: int, reason: str) -> None:
        name, origin = self.level.observable, self.data.provenance
        points = self.data.used[name]
        place = point - int(self.data.split(np.arange(len(self.data)))[name][0])
        stations = "-".join(origin.station(n).name for n in points.stations[place] if n >= 0 and kind != "night")
        mjd, wave = float(points.mjd[place]), float(points.wave[place])
        self.suspects.append(Suspect(kind, self.level.instrument, name, mjd, stations, wave, reason))
