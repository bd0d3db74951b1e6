"""A solution's model made linear, so that its posterior is Gaussian (Laplace's approximation).

    data = columns @ parameters + noise

The parameters are the field on the image's brightest cells, the outline's latent values, and the unknowns. From this
come the evidence, the field's best amplitude, and the test of any further term, be it a knot or an error.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...backends.sums import grouped_sums
from ...physics.noise import Bars
from ...physics.observations import Observations
from ...physics.tangents import Tangents
from ...physics.units import MAS, Array
from ...threads import side_by_side
from .problem import Problem, mixed
from .solution import Solution
from .unknowns import Unknowns

_CELLS = 0.6, 0.9  # lambda / 2B
_MOST_CELLS, _MOST_ENTRIES = 480, 6_000_000  # the second limits cells times points
_BRIGHT, _FAINTEST_CELL = 3e-3, 3e-5  # of the peak
_ROWS_TOGETHER = 700  # on one core
AMPLITUDES = [0.17 * 1.5**step for step in range(10)]  # that the field may have: from 0.17 to 6.5


class _Answer(NamedTuple):
    """At one amplitude."""

    root: Tensor  # of the posterior's precision
    whitened: Tensor  # its mean, times the transpose of that root
    occam: float  # the logarithm of the Occam factor
    evidence: float  # the logarithm of the linear model's, up to a constant


class _Solved(NamedTuple):
    bars: Bars
    curvature: Tensor
    pull: Tensor
    by_amplitude: dict[float, _Answer]


def cell_size(problem: Problem, image: Tensor) -> int:
    """Pixels across a cell. A source of few resolution elements can afford smaller cells."""
    across = problem.resolution / problem.frame.ps
    fine, coarse = (max(1, round(size * across)) for size in _CELLS)
    bright = int((image > _BRIGHT * image.max()).sum())
    return fine if bright < 1.5 * _MOST_CELLS * fine**2 else coarse


def point_visibilities(problem: Problem, places: Tensor) -> Tensor:
    """(2, count) offsets east and north -> (2, samples, count) real and imaginary parts."""
    sampling = problem.data.sampling
    phase = torch.from_numpy(-2 * math.pi * MAS * sampling.uv).float() @ places.float()
    parts = torch.stack([phase.cos(), phase.sin()])
    if problem.geometry.smearing and 30 * sampling.widest_channel * MAS * problem.resolution > 0.05:
        parts *= phase.mul_(torch.from_numpy(sampling.band / sampling.wave / (2 * math.pi)).float()[:, None]).sinc_()
    return parts


class Linear:
    solved: _Solved | None = None  # under the last errors that were tried, which the next step often tries again

    def __init__(self, problem: Problem, solution: Solution, with_field: bool = True) -> None:
        self.problem, self.unknowns = problem, Unknowns(problem, solution)
        self.solution, self.image, mix = self.unknowns.solution, problem.image(solution), self.unknowns.mix
        self.seen, self.blocks = problem.transform(self.image[None])[0], torch.from_numpy(problem.data.blocks)
        total = torch.complex(*mixed(self.seen, mix))
        self.model = problem.misfit.observables(total)
        self.residuals = problem.misfit.residuals(self.model, problem.measured)
        self.tangents = Tangents(problem.geometry, total, self.model)

        cells, values, covariance = (
            self._cells() if with_field else (mix.new_empty(2, mix.shape[1], 0), mix[0, :0], None)
        )
        self.cells, spread = len(values), torch.from_numpy(self.unknowns.spread)[:, None, None]
        others = torch.cat([mix[0] * self._latent_changes(), mixed(self.seen, self.unknowns.slopes) * spread])
        changes = torch.cat([cells.mul_(mix[0, :, None].to(cells)), others.permute(1, 2, 0).to(cells)], dim=2)
        self.columns = self.tangents(changes.flatten(0, 1))
        now = torch.cat([values, torch.from_numpy(solution.latents), mix.new_zeros(len(self.unknowns))])
        self.target = self.columns @ now - self.residuals
        root = torch.linalg.cholesky(mix.new_empty(0, 0) if covariance is None else covariance)
        self.field_precision, self.field_volume = torch.cholesky_inverse(root), float(root.diagonal().log().sum())

    @cached_property
    def on_device(self) -> tuple[Tensor, Tensor]:
        """`columns` and `field_precision`, where the algebra is done. With no field it is too little for a card."""
        device = self.problem.likelihood.device if self.cells else "cpu"
        return self.columns.to(device), self.field_precision.to(device)

    def _latent_changes(self) -> Tensor:
        """(latent, 2, samples). The transform needs positive images, so each slope is lifted, and that undone."""
        slopes = self.problem.drawn(self.solution.outline)[1]
        lifted = (slopes - slopes.amin(dim=(1, 2), keepdim=True) + 1e-9) * self.image.float()
        return lifted.sum(dim=(1, 2))[:, None, None] * (self.problem.transform(lifted) - self.seen)

    def _cells(self) -> tuple[Tensor, Tensor, Tensor]:
        """The (2, samples, cells) changes of the image's visibility, the field there, and its covariance."""
        problem, (east, north) = self.problem, self.problem.frame.axes
        pool, waves = cell_size(problem, self.image), self.solution.waves
        field = 0 * self.image if waves is None else problem.field.values(torch.from_numpy(waves))
        moments = torch.stack([self.image * factor for factor in (1, east, north[:, None], field)])
        sums = F.avg_pool2d(moments, pool, ceil_mode=True, divisor_override=1)
        most = min(
            _MOST_CELLS, _MOST_ENTRIES // len(problem.data), int((sums[0] > _FAINTEST_CELL * sums[0].max()).sum())
        )
        flux, chosen = sums[0].flatten().topk(most)
        means = sums[1:].flatten(1)[:, chosen] / flux
        self.places = means[0], means[1]  # east and north
        changes = point_visibilities(problem, means[:2])
        covariance = problem.field.covariance(chosen // sums.shape[2] * pool, chosen % sums.shape[2] * pool)
        covariance.diagonal().add_(1e-4)  # so that cells closer than the shortest wave can still differ
        return changes.sub_(self.seen.float()[..., None]).mul_(flux.float()), means[2], covariance

    def knot_columns(self, knots: Array) -> Tensor:
        """(points, knots) the change of the model for a unit of flux in each of these further knots."""
        stars, alone = self.problem.stars(self.solution.scene), self.problem.knot_visibilities(knots)
        whole = mixed(self.seen, self.unknowns.mix) - stars[1:]
        return self.tangents((stars[0] * alone - whole).flatten(1).T.contiguous())


class Weights:
    """The inverse N^-1 of the noise's covariance, which for each row is diagonal plus one of rank 1."""

    def __init__(self, bars: Bars, blocks: Tensor, device: torch.device | str = "cpu") -> None:
        self.blocks, self.count = blocks.to(device), int(blocks.max()) + 1
        self.own, self.shared = torch.from_numpy(np.stack([bars.own, bars.common / bars.own])).to(device)
        self.strength = 1 + self.sums(self.shared**2)
        self.any_shared = bool(bars.common.any())

    def sums(self, values: Tensor) -> Tensor:
        return grouped_sums(values, self.blocks, self.count)

    def _less_shared(self, columns: Tensor, factors: Tensor) -> Tensor:
        if not self.any_shared:
            return columns
        along = self.sums(self.shared[:, None] * columns) * factors[:, None]
        return columns.addcmul_(self.shared[:, None], along[self.blocks], value=-1)

    def whitened(self, columns: Tensor) -> Tensor:
        """(points, count), such that plain products of whitened columns are their products through N^-1."""
        return self._less_shared(columns / self.own[:, None], 1 / (self.strength + self.strength.sqrt()))

    def __call__(self, columns: Tensor) -> Tensor:
        return self._less_shared(columns / self.own[:, None], 1 / self.strength).div_(self.own[:, None])

    def diagonal(self) -> Tensor:
        return (1 - self.shared**2 / self.strength[self.blocks]) / self.own**2

    def volume(self) -> float:
        """Half the logarithm of the determinant of N."""
        return float(self.own.log().sum() + self.strength.log().sum() / 2)

    def chi2(self, residuals: Tensor) -> float:
        return float(self.whitened(residuals[:, None]).square().sum())


def chi2_under(bars: Bars, data: Observations, residuals: Tensor) -> float:
    """Of the model less the data as quoted, once the bars' offsets are taken off those."""
    return Weights(bars, torch.from_numpy(data.blocks)).chi2(residuals + torch.from_numpy(bars.offset))


@dataclass(frozen=True, eq=False)
class Test:
    """What the data say of some further terms, each tried alone with all else free."""

    size: Tensor  # the best value of each
    variance: Tensor

    @classmethod
    def of(cls, score: Tensor, information: Tensor) -> "Test":
        score, information = torch.stack([score, information.clamp(min=1e-100)]).cpu()
        return cls(score / information, 1 / information)

    @property
    def sigmas(self) -> Tensor:
        return self.size / self.variance.sqrt()


class Posterior:
    """`nuisances` are further (points, count) columns with standard normal priors. They replace the bars' offsets.

    Its matrices, such as `curvature`, and its `pull` stay on the linear model's device. Its methods take and give CPU
    tensors.
    """

    def __init__(self, linear: Linear, bars: Bars, nuisances: Tensor | None = None) -> None:
        self.linear, self.bars, (columns, self._field_precision) = linear, bars, linear.on_device
        self.nuisances = linear.columns[:, :0] if nuisances is None else nuisances
        self._weights = weights = Weights(bars, linear.blocks, columns.device)
        self._columns = columns if nuisances is None else torch.cat([columns, nuisances.to(columns)], dim=1)
        self._target = (linear.target - (torch.from_numpy(bars.offset) if nuisances is None else 0)).to(columns)
        if nuisances is not None or (solved := linear.solved) is None or not bars.equals(solved.bars):
            white = weights.whitened(self._columns)
            solved = _Solved(bars, _gram(white), (weights.whitened(self._target[:, None]).T @ white)[0], {})
            linear.solved = solved if nuisances is None else None
        _, self.curvature, self.pull, self._solved = solved
        self.amplitude = linear.solution.amplitude

    def _at(self, amplitude: float) -> _Answer:
        if amplitude not in self._solved:
            cells, precision = self.linear.cells, self.curvature.clone()
            precision[:cells, :cells].add_(self._field_precision, alpha=amplitude**-2)
            precision.diagonal()[cells:] += 1
            precision.diagonal().mul_(1 + 1e-13)  # against rounding, where the data are extremely precise
            root = torch.linalg.cholesky(precision)
            whitened = torch.linalg.solve_triangular(root, self.pull[:, None], upper=False)
            volume, squares = torch.stack([root.diagonal().log().sum(), whitened.square().sum()]).cpu().tolist()
            occam = -volume - self.linear.field_volume - cells * math.log(amplitude)
            self._solved[amplitude] = _Answer(root, whitened, occam, 0.5 * squares + occam)
        return self._solved[amplitude]

    def choose_amplitude(self) -> None:
        """Climb to the amplitude of greatest evidence. The linear model is trusted for three steps."""
        first = place = int(abs(np.log(np.array(AMPLITUDES) / self.amplitude)).argmin())
        for way in (-1, 1):
            while 0 <= place + way < len(AMPLITUDES) and abs(place - first) < 3:
                if self._at(AMPLITUDES[place + way]).evidence <= self._at(AMPLITUDES[place]).evidence:
                    break
                place += way
        self.amplitude = AMPLITUDES[place]

    def evidence(self) -> float:
        """The logarithm of the evidence, up to a constant that depends only on the data.

        It rests on the fit that was really reached, and on the linear model for a change of amplitude.
        """
        solution, weights = self.linear.solution, Weights(self.bars, self.linear.blocks)
        cost = weights.chi2(self.linear.residuals + torch.from_numpy(self.bars.offset)) + (solution.latents**2).sum()
        cost += 0 if solution.waves is None else (solution.waves**2).sum() / solution.amplitude**2
        gain = self._at(self.amplitude).evidence - self._at(solution.amplitude).evidence
        return float(self._at(solution.amplitude).occam - cost / 2 + gain - weights.volume())

    @property
    def _root(self) -> Tensor:
        return self._at(self.amplitude).root

    @cached_property
    def _mean(self) -> Tensor:
        return torch.linalg.solve_triangular(self._root.T, self._at(self.amplitude).whitened, upper=True)[:, 0]

    @cached_property
    def mean(self) -> Tensor:
        return self._mean.cpu()

    def covariance(self, which: Tensor) -> Tensor:
        """Of the parameters with these numbers."""
        half = torch.linalg.solve_triangular(
            self._root, F.one_hot(which, len(self._root)).T.to(self._root), upper=False
        )
        return (half.T @ half).cpu()

    def mends(self, noise: Tensor, moves: Tensor) -> Tensor:
        """(parameters, draws) how far the mean moves beyond the prior's, whose first values move by (count, draws)
        `moves`, when the data change by (points, draws) `noise`."""
        columns = self._columns
        misses = self._weights(noise.to(columns) - columns[:, : len(moves)] @ moves.to(columns))
        return torch.cholesky_solve(columns.T @ misses, self._root).cpu()

    @cached_property
    def _scores(self) -> Tensor:
        return self._weights((self._target - self._columns @ self._mean)[:, None])[:, 0]

    @property
    def scores(self) -> Tensor:
        """(points,) N^-1 times what the posterior's mean leaves unexplained."""
        return self._scores.cpu()

    def test(self, columns: Tensor) -> Test:
        """Of terms with these (points, count) columns."""
        weighted = self._weights(columns := columns.to(self._columns))
        absorbed = torch.linalg.solve_triangular(self._root, self._columns.T @ weighted, upper=False)
        return Test.of(self._scores @ columns, (columns * weighted).sum(dim=0) - absorbed.square().sum(dim=0))

    @cached_property
    def _absorbed(self) -> Tensor:
        root, weighted = self._root, self._weights(self._columns)
        pieces = weighted.split(_ROWS_TOGETHER if weighted.is_cpu else len(weighted))
        return torch.cat(side_by_side(partial(torch.linalg.solve_triangular, root.T, upper=True, left=False), pieces))

    def test_points(self) -> Test:
        """Of an error in each single point: its residual against the model that all the other points predict."""
        whole = self._weights.diagonal()
        return Test.of(self._scores, torch.maximum(whole - self._absorbed.square().sum(dim=1), 1e-9 * whole))

    def test_rows(self, shape: Tensor) -> Test:
        """Of an error of this (points,) shape in each row."""
        sums, shape = self._weights.sums, shape.to(self._columns)
        whole, absorbed = sums(shape * self._weights(shape[:, None])[:, 0]), sums(shape[:, None] * self._absorbed)
        return Test.of(sums(shape * self._scores), torch.maximum(whole - absorbed.square().sum(dim=1), 1e-9 * whole))


def _gram(columns: Tensor) -> Tensor:
    """columns.T @ columns, without working out most of its upper half twice."""
    gram, step = columns.new_empty(columns.shape[1], columns.shape[1]), 144

    def fill(first: int) -> None:
        gram[first:, first : first + step] = strip = columns[:, first:].T @ columns[:, first : first + step]
        gram[first : first + step, first:] = strip.T

    side_by_side(fill, range(0, len(gram), step))
    return gram
