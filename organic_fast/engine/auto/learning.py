"""Learning the true errors from what no image can explain.

Each point, row and night is compared with what all the other data predict for it, under the image's prior. So a
structure that the data agree on is never taken for noise. Maximising the likelihood of those residuals maximises the
evidence (Tipping and Faul 2003). A term is kept only if it is significant, so clean data keep their quoted errors.
"""

import math
import re
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch

from ...physics.closures import redundancy
from ...physics.noise import Bars, NoiseLevel, Suspect
from ...physics.observables import OBSERVABLES
from ...physics.observations import Observations
from ...physics.units import Array, Indices
from .laplace import Linear, Posterior, Test

_SETTING = re.compile(r"\(.*\).*|_v\d+$")  # what tells one night's table of wavelengths from another's
_COST = 7.0  # what a term must add to the logarithm of the likelihood
_FALSE_ALARMS = 0.003  # the chance that any member of a clean set is called wild
_BARS = np.append(0, 2 ** (np.arange(-4, 41) / 2))  # variances in units of the quoted ones, which are never reduced
_SIZES = 2.0 ** np.arange(-22, -2)  # variances of a gain or a phase: from 0.0005 to 0.35 in sigma
_KNOWN_GAIN = 0.025  # how well the other data must predict a night, or a normalisation, for it to be corrected
# Of few nights, each is often one array configuration, whose prediction from the others rests on the prior. Its
# variance is then doubted, by this over the number of nights.
_NIGHT_DOUBT = 9.0
_LARGEST_GAIN = 0.7, 0.25  # of a night, and of a normalisation
_SURE = 6.0, 5.0  # sigma of a normalisation, which the image could partly mimic: to take it, and to keep it
_MOST_NIGHTS = 200  # with more, each has so few rows that their own terms serve
_MOST_POINTS = 2000  # from which a level is estimated
# Every term would explain the same excess by itself, so each round goes only this share of the way.
_STEPS = 0.6, 0.5, 0.4, 0.3
# The places in a group's variances. Each set of three is in proportion to the bars, to the value, and fixed.
_OWN, _ROW, _NIGHT = slice(0, 3), slice(3, 6), 6


@dataclass(frozen=True, eq=False)
class Learned:
    bars: Bars
    levels: tuple[NoiseLevel, ...] = ()
    distrusted: tuple[Suspect, ...] = ()
    doubt: Array | None = None  # (points, count): the offsets are uncertain by this times a standard normal vector
    cost: float = 0.0  # what its terms and its wild data take from the logarithm of the evidence
    is_final: bool = False  # they are not to be learned again


def change(old: Bars, new: Bars) -> float:
    """How different two sets of errors are: 0 if they are the same, and about 1 if they differ by their own size."""
    before, after = (np.hypot(bars.own, bars.common) for bars in (old, new))
    squares = np.log(new.own / old.own) ** 2 + np.log(after / before) ** 2 + ((new.offset - old.offset) / after) ** 2
    return math.sqrt(squares.mean())


def learn(linear: Linear) -> tuple[Learned, Posterior]:
    """The errors, and the posterior under them with its best amplitude."""
    data, model = linear.problem.data, linear.model.numpy()
    names = np.array([*(_SETTING.sub("", name) for name in data.provenance.instruments), ""])
    instrument = names[data.column("instrument").clip(max=len(names) - 1)]
    groups = [
        _Group(data, name, str(each), points[instrument[points] == each], model)
        for name, points in data.split(np.arange(len(data))).items()
        for each in np.unique(instrument[points])
    ]
    # A shared error is an offset in a phase, and a gain in an amplitude.
    shape, nights = np.empty(len(data)), torch.cat([group.night_columns(model) for group in groups], dim=1)
    for group in groups:
        shape[group.points] = group.shape
    bars, spreads, amplitude = Bars.quoted(data), np.zeros(nights.shape[1]), linear.solution.amplitude

    firsts = np.cumsum([0, *(len(group.nights) for group in groups)])
    largest = max(range(len(groups)), key=lambda n: len(groups[n].points) * (not groups[n].is_phase))

    def under(bars: Bars, spreads: Array) -> Posterior:
        nuisances = (nights * torch.from_numpy(spreads))[:, torch.from_numpy(spreads > 0)]
        posterior = Posterior(linear, bars, nuisances if spreads.any() else None)
        posterior.amplitude = amplitude
        return posterior

    posterior = under(bars, spreads)
    for number, step in enumerate(_STEPS):
        if number > 1:  # errors that are still far out would drag the amplitude with them
            posterior.choose_amplitude()
            amplitude = posterior.amplitude
        assumed = np.bincount(data.blocks, bars.common**2) / np.bincount(data.blocks, shape**2)
        points = _left_out(posterior.test_points(), bars.own**2)
        rows = _left_out(posterior.test_rows(torch.from_numpy(shape)), assumed)
        test = posterior.test(nights)
        # Amplitudes that are all too low are what flux beyond the field gives, and that belongs in the image.
        test.size[firsts[largest]].clamp_(min=0)
        shared = np.split(_left_out(test, spreads**2), firsts[1:], axis=1)
        for group, its_nights in zip(groups, shared, strict=False):
            group.improve(points[:, group.points], rows[:, group.rows], its_nights, step, number == len(_STEPS) - 1)
        before, bars, spreads = (bars, spreads), _bars(data, groups), np.concatenate([g.spreads for g in groups])
        if change(before[0], bars) == 0 and np.array_equal(before[1], spreads):
            break
        posterior = under(bars, spreads)
    posterior.choose_amplitude()

    # The nights' terms are taken at their most likely sizes.
    which, gains = torch.arange(linear.columns.shape[1], len(posterior.mean)), np.zeros(len(spreads))
    columns, gains[spreads > 0] = posterior.nuisances, posterior.mean[which].numpy() * spreads[spreads > 0]
    spread = torch.linalg.cholesky(posterior.covariance(which))
    levels, excess = [], np.ones(len(data))
    for group, first in zip(groups, firsts, strict=False):
        if group.name == "cp":
            residuals = linear.residuals.numpy()[group.points] / np.hypot(group.own, group.common)
            excess[group.points] = redundancy(data, group.points, residuals)
        levels.append(group.level(1 + gains[first] * (not group.is_phase), excess[group.points[0]]))
    bars = Bars(bars.own * excess**0.5, bars.common * excess**0.5, (nights @ torch.from_numpy(gains)).numpy())
    suspects = tuple(suspect for group in groups for suspect in group.suspects)
    cost = _COST * (len(suspects) + sum(np.count_nonzero(group.variances) for group in groups))
    cost += _SURE[0] ** 2 / 2 * sum(group.normalisation > 0 for group in groups)
    cost += float(posterior.mean[which].square().sum() / 2 - spread.diagonal().log().sum())
    return Learned(bars, tuple(levels), suspects, (columns @ spread).numpy() if len(which) else None, cost), posterior


def _bars(data: Observations, groups: list["_Group"]) -> Bars:
    bars = Bars(*np.zeros((3, len(data))))
    for group in groups:
        bars.own[group.points], bars.common[group.points] = group.own, group.common
    return bars


def _threshold(count: int) -> float:
    """The squared deviation, in sigmas, beyond which one of `count` is wild."""
    return 2 * math.log(count / _FALSE_ALARMS)


def _costs(squares: Array, variances: Array) -> Array:
    """(...) the negative log likelihood of (members,) squared residuals under (..., members) variances.

    Beyond the threshold it grows only as a Student's t does, so that a few wild members cannot set the level.
    """
    limit, deviations = _threshold(len(squares)), squares / variances
    return 0.5 * (np.log(variances) + np.minimum(deviations, limit) + np.log(np.maximum(deviations / limit, 1))).sum(-1)


def _best(statistics: Array, kinds: Array) -> Array:
    """The (3,) multiples of three (members,) kinds of variance that best explain the (2, members) `_left_out`.

    Only one of the last two is used, and each that is has to pay for itself.
    """
    some = slice(None, None, math.ceil(kinds.shape[1] / _MOST_POINTS))
    (squares, rest), kinds = statistics[:, some], kinds[:, some]
    ladders = (
        np.outer(_BARS, [1, 0, 0]),
        np.concatenate([[[0, 0, 0]], np.kron([[0, 1, 0], [0, 0, 1]], _SIZES[:, None])]),
    )
    found = []
    for lead in (0, 1):
        chosen, cost = [np.zeros(3), np.zeros(3)], math.inf
        for turn in (lead, 1 - lead, lead):  # along each ladder in turn, beginning with either
            options = ladders[turn] + chosen[1 - turn]
            costs = _costs(squares, rest + np.einsum("ok,km->om", options, kinds)) + _COST * (options > 0).sum(axis=1)
            chosen[turn], cost = ladders[turn][costs.argmin()], costs.min()
        found.append((cost, chosen[0] + chosen[1]))
    return min(found, key=lambda pair: pair[0])[1]


def _left_out(test: Test, assumed: Array) -> Array:
    """(2, members) the squared residuals, and the part of their variance that is not the term's own."""
    variance = test.variance.numpy()
    return np.stack([test.size.numpy() ** 2, np.maximum(variance - assumed, 1e-6 * variance)])


class _Group:
    """The points of one observable from one instrument, whose errors have the same sizes."""

    def __init__(self, data: Observations, name: str, instrument: str, points: Indices, model: Array) -> None:
        self.data, self.name, self.instrument, self.points = data, name, instrument, points
        self.is_phase, quoted = OBSERVABLES[name].is_phase, Bars.quoted(data)
        self.quoted, self.quoted_common = quoted.own[points], quoted.common[points]
        self.shape = np.ones(len(points)) if self.is_phase else np.hypot(model[points], self.quoted)
        self.rows, self.firsts, self.row, sizes = np.unique(data.blocks[points], True, True, True)
        # A fixed error in an amplitude is measured against a tenth of the highest. For a phase, the last two are one.
        self.fixed = 0 if self.is_phase else 0.1 * self.shape.max()
        self.own_kinds = np.stack([self.quoted, self.shape, np.full(len(points), self.fixed)]) ** 2
        bars, level = (sizes / np.bincount(self.row, values) for values in (self.shape / self.quoted, self.shape))
        self.row_kinds, self.several = np.stack([bars, np.ones(len(sizes)), self.fixed * level]) ** 2, sizes > 1

        dates = np.unique(night := data.nights[points])
        self.each_night = [night == date for date in dates] if 1 < len(dates) <= _MOST_NIGHTS else []
        self.nights = [np.ones(len(points), bool), *self.each_night]  # the first term is the normalisation
        self.normalisation = 0.0  # one sigma of it
        self.variances, self.wanted = np.zeros(_NIGHT + 1), np.zeros(_NIGHT + 1, bool)

    def night_columns(self, model: Array) -> torch.Tensor:
        columns = np.zeros((len(self.data), len(self.nights)))
        columns[self.points] = np.transpose(self.nights) * (1 if self.is_phase else model[self.points, None])
        return torch.from_numpy(columns)

    def improve(self, points: Array, rows: Array, nights: Array, step: float, last: bool) -> None:
        """Each of the three is a `_left_out`."""
        # A gain that only the prior asks for would weaken the source's real structure.
        largest = np.append(_LARGEST_GAIN[1], np.full(len(self.each_night), _LARGEST_GAIN[0]))
        known = np.append(0, np.full(len(self.each_night), 2 * self.variances[_NIGHT])) + _KNOWN_GAIN**2
        nights[0] = np.where((nights[1] < known) & (nights[0] < largest**2), *nights)
        nights[1, 1:] *= 1 + _NIGHT_DOUBT / max(len(self.each_night), 1)
        rows[1] += np.bincount(self.row, self.quoted_common**2) / np.bincount(self.row, self.shape**2)
        aim = np.zeros(_NIGHT + 1)
        aim[_OWN] = _best(points + np.outer([0, 1], self.quoted**2), self.own_kinds)
        # A few bad nights must not put a floor under the good ones.
        by_night = self._night_factors(points, self.quoted**2)
        cost = _costs(points[0], points[1] + by_night * self.quoted**2) + _COST * (len(np.unique(by_night)) - 1)
        if by_night.min() == 1 and cost < _costs(points[0], points[1] + self.quoted**2 + aim[_OWN] @ self.own_kinds):
            aim[_OWN] = 0
        # It is tested in every round, since the errors that rows share may turn out to explain it.
        is_off = not self.is_phase and nights[0, 0] > _SURE[bool(self.normalisation)] ** 2 * nights[1, 0]
        if is_off and not self.normalisation:
            nights[0, 1:] = nights[1, 1:]  # the nights are tried again after it
        self.normalisation = is_off * (self.normalisation or nights[0, 0] ** 0.5)
        if self.several.any():
            aim[_ROW] = _best(rows[:, self.several], self.row_kinds[:, self.several])
        if self.each_night:
            aim[_NIGHT] = _best(nights[:, 1:], np.outer([0, 1, 0], np.ones(len(self.each_night))))[1]
        self.variances += np.where(self.variances.any() or (aim > 0).sum() > 1, step, 1) * (aim - self.variances)
        self.variances[last & ~self.wanted & (aim == 0)] = 0
        self.wanted, self.suspects = aim > 0, list[Suspect]()

        own = self.quoted**2 + self.variances[_OWN] @ self.own_kinds
        own *= (by_night := self._night_factors(points, own))
        for first in (int(its.argmax()) for its in self.each_night):
            if by_night[first] > 1:
                self._suspect("night", first, f"its bars are {by_night[first] ** 0.5:.2g} times too small")
        self.own = self._with_wild("point", points, own, np.arange(len(own)))
        common = self.variances[_ROW] @ self.row_kinds
        common = self._with_wild("row", rows * self.several, common * self.several, self.firsts)
        self.common = np.hypot(common[self.row] * self.shape, self.quoted_common)
        firsts = np.array([its.argmax() for its in self.each_night], int)
        spreads = self._with_wild("night", nights[:, 1:], np.full(len(firsts), self.variances[_NIGHT]), firsts)
        self.spreads = np.append(self.normalisation, spreads)

    def _night_factors(self, points: Array, variances: Array) -> Array:
        """What each point's variance must be multiplied by, for its night's bars to be true."""
        found, factors = np.ones(len(variances)), np.append(1, _BARS[_BARS >= 4])
        for its in (its for its in self.each_night if its.sum() > 1):
            some = np.flatnonzero(its)[:: math.ceil(its.sum() / _MOST_POINTS)]
            costs = _costs(points[0, some], points[1, some] + factors[:, None] * variances[some])
            found[its] = factors[(costs + 2 * _COST * (factors > 1)).argmin()]
        return found

    def _with_wild(self, kind: str, statistics: Array, variances: Array, places: Indices) -> Array:
        """One sigma for each member. A wild one gets its own residual, which leaves it almost no weight."""
        squares, rest = statistics
        wild = squares > _threshold(max(len(squares), 1)) * (rest + variances)
        for place, size in zip(places[wild], squares[wild] ** 0.5, strict=True):
            off = f"{math.degrees(size):.2g} degrees" if self.is_phase else f"{size:.1%}"
            self._suspect(
                kind, place, f"{size / self.quoted[place]:.0f} sigma off" if kind == "point" else f"{off} off"
            )
        return np.sqrt(np.where(wild, squares, variances))

    def _suspect(self, kind: str, place: int, reason: str) -> None:
        points, origin = self.data.used[self.name], self.data.provenance
        place = int(self.points[place]) - sum(
            len(each) for each in takewhile(lambda x: x is not points, self.data.used.values())
        )
        stations = "-".join(origin.station(n).name for n in points.stations[place] if n >= 0 and kind != "night")
        mjd, wave = float(points.mjd[place]), float(points.wave[place])
        self.suspects.append(Suspect(kind, self.instrument, self.name, mjd, stations, wave, reason))

    def level(self, normalisation: float, excess: float) -> NoiseLevel:
        more, relative, floor, share, row, row_floor, night = np.sqrt(self.variances).tolist()
        if self.is_phase:
            floor, relative, row, night = math.degrees(relative), 0, math.degrees(row), math.degrees(night)
        else:
            floor, row_floor = floor * self.fixed, row_floor * self.fixed
        sizes = math.hypot(1, more), floor, relative, row, share, row_floor, night, normalisation, excess
        return NoiseLevel(self.instrument, self.name, *map(float, sizes))
