"""How tightly the planes are tied, and what the errors are, by the evidence.

Many planes are judged a few at a time, each part with its own data alone, so that the cost grows with their number and
not with its cube. The evidences of the parts are added.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor

from ...physics.noise import Bars
from ...physics.units import Indices
from ...threads import side_by_side
from ..auto.laplace import Posterior, Weights
from ..auto.learning import Learned, learn
from .layers import FLUX, KNOT, SHARED, Stack
from .linear import StackLinear
from .model import Model
from .variation import Variation

_PART = 24  # planes of a line that are judged together. An epoch's continuum counts for two.
_ROUNDS, _TRUSTED = 4, 3.0  # of an amplitude's update, and the factor by which the linear model may change it
_LARGEST = 8.0  # amplitude
_KNOT_NEEDED = 4.0  # sigma


@dataclass(frozen=True, eq=False)
class Part:
    points: Indices
    model: Model

    def bars(self, whole: Bars) -> Bars:
        return Bars(*(getattr(whole, field.name)[self.points] for field in fields(Bars)))


def parts_of(model: Model, variation: Variation) -> list[Part]:
    data, axes = model.problem.data, model.axes
    wave = data.column("wave")
    within_epoch = np.where(variation.in_lines(wave), 1 + np.searchsorted(axes.wavelengths, wave), 0)
    pairs = np.column_stack([axes.epochs(data.column("mjd")), within_epoch])
    cells, cell = np.unique(pairs, axis=0, return_inverse=True)
    ends = np.where(cells[:, 1] > 0, 1, 2).cumsum()
    if (count := -(-ends[-1] // _PART)) == 1:
        return [Part(np.arange(len(data)), model)]
    number, found = ((ends - 1) * count // ends[-1])[cell.ravel()], []
    for own in (number == each for each in np.unique(number)):
        chosen = {name: data.used[name][which] for name, which in data.split(own).items()}
        some = replace(data, **chosen, use=tuple(name for name in chosen if len(chosen[name])))  # type: ignore[arg-type]
        found.append(Part(np.flatnonzero(own), Model(replace(model.problem, data=some), axes)))
    return found


def _joined(parts: Sequence[Part], learned: Sequence[Learned]) -> Learned:
    """The errors of all the data. Where the parts' levels differ, each is listed."""
    order = np.concatenate([part.points for part in parts]).argsort()
    bars = Bars(*(np.concatenate([getattr(x.bars, field.name) for x in learned])[order] for field in fields(Bars)))
    levels = tuple(dict.fromkeys(level for each in learned for level in each.levels))
    doubt = block_diag(*(np.empty((len(x.bars.own), 0)) if x.doubt is None else x.doubt for x in learned))[order]
    suspects = tuple(suspect for each in learned for suspect in each.distrusted)
    return Learned(bars, levels, suspects, doubt if doubt.size else None, sum(each.cost for each in learned))


class _Linearised(NamedTuple):
    system: tuple[Tensor, Tensor, Tensor]  # J^T W J, J^T W d, and the columns' ties
    squares: Tensor  # for each tie, of its fitted values that the data can see
    chi2: float
    volume: float
    learned: Learned


def _linearised(part: Part, stack: Stack, bars: Bars, learn_noise: bool) -> _Linearised:
    errors, count = Learned(part.bars(bars)), len(stack.ties) + 1
    linear = StackLinear(part.model, stack, errors.bars)
    errors, posterior = learn(linear) if learn_noise else (errors, Posterior(linear, errors.bars))
    owners = torch.nn.functional.pad(linear.owners, (0, len(posterior.pull) - len(linear.owners)), value=-1)
    squares = linear.now.new_zeros(count).index_add_(0, linear.owners % count, linear.now**2)
    weights = Weights(errors.bars, linear.blocks)
    chi2 = weights.chi2(linear.residuals + torch.from_numpy(errors.bars.offset))
    return _Linearised((posterior.curvature, posterior.pull, owners), squares, chi2, weights.volume(), errors)


class Evidence:
    """Of one fitted stack, for other amplitudes of its ties. It learns the errors first, if it is asked to."""

    def __init__(self, parts: Sequence[Part], stack: Stack, bars: Bars, learn_noise: bool) -> None:
        found = side_by_side(lambda part: _linearised(part, stack, bars, learn_noise), parts)
        self.stack, self.systems = stack, [each.system for each in found]
        self.cost, self.volume = stack.cost + sum(each.chi2 for each in found) / 2, sum(each.volume for each in found)
        self.scales = torch.ones(len(stack.ties) + 1, dtype=torch.float64)  # the last is for columns of no tie
        self._squares = torch.stack([each.squares for each in found]).sum(dim=0)
        self.learned = _joined(parts, [each.learned for each in found])
        self._solve()
        self._first = self.fitted

    def _solve(self) -> None:
        self.solved, self.fitted, self.occam = list[tuple[Tensor, Tensor]](), 0.0, 0.0
        for curvature, pull, owners in self.systems:
            scales = self.scales[owners].to(pull)
            precision = curvature * scales * scales[:, None]
            precision.diagonal().add_(1).mul_(1 + 1e-13)  # against rounding, where the data are extremely precise
            root = torch.linalg.cholesky(precision)
            covariance = torch.cholesky_inverse(root)
            mean = covariance @ (pull * scales)
            self.solved.append((mean.cpu(), covariance))
            self.fitted += float(mean @ (pull * scales)) / 2
            self.occam -= float(root.diagonal().log().sum())

    @property
    def value(self) -> float:
        """Its logarithm. It rests on the fit that was reached, and on the linear model for a change of amplitudes."""
        return self.after(self.cost - self.fitted + self._first)

    def after(self, cost: float) -> float:
        """The same, for a further fit under these errors and amplitudes that reached this cost."""
        return self.occam - self.volume - self.learned.cost - cost

    def choose_amplitudes(self) -> None:
        """MacKay's (1992) rule: a tie's variance is its sum of squares over the number of values that the data fix.

        The linear model can make dark pixels negative, and would ask for any amplitude to do so. An amplitude therefore
        moves only in the direction that the fitted values themselves ask for, and at most twice as far in logarithm.
        """
        ties, ends = self.stack.ties, None
        for _ in range(_ROUNDS):
            sums = torch.zeros(len(self.scales), 2, dtype=torch.float64)
            for (_, _, owners), (mean, covariance) in zip(self.systems, self.solved, strict=True):
                sums.index_add_(0, owners % len(sums), torch.stack([mean**2, 1 - covariance.diagonal().cpu()], dim=1))
            squares, fixed = (sums + 1).T  # one imagined value steadies a tie of which the data fix few
            if ends is None:
                most = torch.tensor([_LARGEST / tie.amplitude for tie in ties] + [1.0], dtype=torch.float64)
                reach = torch.minimum((self._squares + 1) / fixed, most).clamp(1 / _TRUSTED, _TRUSTED)
                reach = torch.where(torch.tensor([tie.is_learned for tie in ties] + [False]), reach, 1)
                ends = reach.clamp(max=1), reach.clamp(min=1)
            before, self.scales = self.scales, (self.scales * (squares / fixed).sqrt()).clamp(*ends)
            self._solve()
            if (self.scales / before).log().abs().max() < 0.1:
                break

    def gain(self, ties: Collection[int]) -> float:
        """What these ties add to the logarithm of the evidence, by the ratio of Savage and Dickey."""
        gain = 0.0
        for (_, _, owners), (mean, covariance) in zip(self.systems, self.solved, strict=True):
            own = torch.isin(owners, torch.tensor(list(ties), dtype=torch.int64))
            root = torch.linalg.cholesky(covariance[own][:, own].cpu())
            white = torch.linalg.solve_triangular(root, mean[own, None], upper=False)
            gain += float(white.square().sum() / 2 + root.diagonal().log().sum())
        return gain

    def tied(self) -> Stack:
        """The stack with the amplitudes that were chosen."""
        scaled = zip(self.stack.ties, self.scales.tolist(), strict=False)
        return self.stack.with_ties([tie.with_amplitude(tie.amplitude * scale) for tie, scale in scaled])

    def needless_knots(self) -> list[int]:
        """The layers that are knots whose flux is not significant."""
        first, found = 0, []
        for number, layer in enumerate(self.stack.layers):
            for place, tie in enumerate(layer.ties, first):
                if layer.kind == KNOT and (tie.name, tie.acts_on) == (SHARED, FLUX):
                    pairs = zip(self.systems, self.solved, strict=True)
                    known = sum(
                        float((1 / c.diagonal().cpu()[owners == place] - 1).sum()) for (*_, owners), (_, c) in pairs
                    )
                    found += [number] * (known < (_KNOT_NEEDED * tie.amplitude) ** 2)
            first += len(layer.ties)
        return found
