"""Fitting images of the form outline * exp(field), several at once, by L-BFGS. Each run minimises

    chi2 / 2 + |field coefficients - means|^2 / 2 + |latent values|^2 / 2

A run's vector holds the field's coefficients, the nudges of the outline's latent values, and the shifts of the mix
table. Each is in units that make the cost about equally stiff in all directions.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..torch_state import exact_products
from .lbfgs import Lbfgs
from .likelihood import BOTH_GRADIENTS, GRADIENT, Evaluator, Tables

_BRIGHTEST = 60.0  # the logarithm of a pixel, beyond which single precision would overflow


class Terms(NamedTuple):
    """What stays fixed through a run, as CPU tensors. With `x` for each part of its vector,

    log image = logarithm + basis @ (weights * x) @ basis.T + sum of nudges * modes, nudges = limits * tanh(rates * x)
    """

    logarithm: Tensor  # (n, n)
    modes: Tensor  # (latent, n, n)
    weights: Tensor  # (waves, waves)
    stretch: Tensor  # (waves, waves): the field's coefficients are `stretch * x`
    means: Tensor  # (waves, waves)
    rates: Tensor  # (latent,)
    limits: Tensor
    offsets: Tensor  # (latent,): the latent values, less the prior's mean, are `offsets + nudges`
    loss: Tensor  # (rows, points)


class Mix(NamedTuple):
    """The mix table is `table` plus the sum of shifts * `slopes`, with each shift held between `low` and `high`."""

    table: Tensor  # (3, samples)
    slopes: Tensor  # (unknowns, 3, samples)
    low: Tensor  # (unknowns,)
    high: Tensor


class Descent(ABC):
    """No run affects another. Vectors go in and come out as CPU tensors."""

    @abstractmethod
    def __init__(self, likelihood: Evaluator, basis: Tensor, terms: Sequence[Terms], reach: float, passes: int) -> None:
        """No step is longer than `reach`. Room is made for about this many `passes`."""

    @abstractmethod
    def begin(self, vectors: Sequence[Tensor], mixes: Sequence[Mix]) -> None:
        """Go on from these vectors, under these tables. What is known of the curvature stays."""

    @abstractmethod
    def advance(self, passes: int, runs: Sequence[int]) -> Tensor:
        """Move only these runs, and return their (runs, passes) costs."""

    def advance_where(self, passes: int, moving: Tensor) -> Tensor:
        """The same, with a mask of the runs and the costs of them all on the likelihood's device."""
        costs = self.advance(passes, moving.nonzero()[:, 0].tolist())
        return costs.new_zeros(len(moving), passes).index_put_((moving,), costs)

    @abstractmethod
    def vectors(self) -> list[Tensor]: ...


class PlainDescent(Descent):
    """In PyTorch, on the likelihood's device, which `advance_where` never waits for."""

    fixed = False  # whether every pass does the same operations

    def __init__(self, likelihood: Evaluator, basis: Tensor, terms: Sequence[Terms], reach: float, passes: int) -> None:
        self.cost, self.device = Cost(likelihood, basis, terms), likelihood.device
        self.reach, self.passes = reach, passes
        self.optimiser: Lbfgs | None = None

    def begin(self, vectors: Sequence[Tensor], mixes: Sequence[Mix]) -> None:
        self.cost.take(mixes)
        x = self.cost.joined(vectors)
        self.optimiser = self.optimiser or Lbfgs(x, self.reach, self.passes, self.fixed)
        self.optimiser.x.copy_(x)
        with exact_products(self.device):
            self.optimiser.begin(self.cost)

    def advance(self, passes: int, runs: Sequence[int]) -> Tensor:
        moving = torch.isin(torch.arange(len(self.cost.places)), torch.tensor(runs))
        return self.advance_where(passes, moving.to(self.device)).cpu()[moving]

    def advance_where(self, passes: int, moving: Tensor) -> Tensor:
        assert self.optimiser is not None
        self.optimiser.moving.copy_(moving)
        with exact_products(self.device):
            return torch.stack([self._step(self.optimiser) for _ in range(passes)], dim=1)

    def _step(self, optimiser: Lbfgs) -> Tensor:
        return optimiser.step()

    def vectors(self) -> list[Tensor]:
        assert self.optimiser is not None
        return self.cost.parted(self.optimiser.x)


class Cost:
    """Of all the runs, whose vectors are padded to one size. Its tensors never move, so a card can replay it.

    The modes of each distinct outline are held once, in rows of their own. A run has no say in the other rows.
    """

    def __init__(self, likelihood: Evaluator, basis: Tensor, terms: Sequence[Terms]) -> None:
        self.likelihood, self.unknowns = likelihood, list[int]()
        distinct = {id(each.modes): each.modes for each in terms}
        firsts = dict(zip(distinct, accumulate(map(len, distinct.values()), initial=0), strict=False))
        self.places = [slice(first := firsts[id(each.modes)], first + len(each.modes)) for each in terms]
        self.basis, self.modes = self._put(basis), self._put(torch.cat(list(distinct.values())).nan_to_num_(0))

        def placed(each: Terms, place: slice) -> Terms:
            rates, limits, offsets = (F.pad(part, (place.start, 0)) for part in (each.rates, each.limits, each.offsets))
            return each._replace(modes=torch.empty(0), rates=rates, limits=limits, offsets=offsets)

        self.terms = Terms(*map(self._batch, zip(*map(placed, terms, self.places), strict=True)))

    def _put(self, values: Tensor) -> Tensor:
        return values.to(self.likelihood.dtype).to(self.likelihood.device)

    def _batch(self, parts: Sequence[Tensor]) -> Tensor:
        """What the runs share crosses to the device once."""
        if all(part is parts[0] for part in parts):
            return self._put(parts[0]).expand(len(parts), *parts[0].shape)
        return self._put(pad_sequence(list(parts), batch_first=True))

    def take(self, mixes: Sequence[Mix]) -> None:
        parts = (self._put(pad_sequence(list(part), batch_first=True)) for part in zip(*mixes, strict=True))
        self.mix: Mix = Mix(*(map(Tensor.copy_, self.mix, parts) if self.unknowns else parts))
        self.unknowns = [len(each.slopes) for each in mixes]
        self.sizes = [self.terms.weights[0].numel(), len(self.modes), max(self.unknowns)]

    def _own_parts(self, x: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        runs = zip(*x.split(self.sizes, dim=1), self.places, self.unknowns, strict=True)
        return [(waves, nudges[place], shifts[:count]) for waves, nudges, shifts, place, count in runs]

    def joined(self, vectors: Sequence[Tensor]) -> Tensor:
        x = torch.zeros(len(vectors), sum(self.sizes), dtype=self.likelihood.dtype)
        for parts, vector in zip(self._own_parts(x), vectors, strict=True):
            for part, values in zip(parts, vector.split(list(map(len, parts))), strict=True):
                part.copy_(values)
        return self._put(x)

    def parted(self, x: Tensor) -> list[Tensor]:
        return list(map(torch.cat, self._own_parts(x.cpu())))

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """(runs,) values and their gradients."""
        t, basis, modes = self.terms, self.basis, self.modes.flatten(1)
        waves, nudges, shifts = x.split(self.sizes, dim=1)
        waves, bent = waves.view(t.weights.shape), (nudges * t.rates).tanh()
        nudges, mix, slopes = bent * t.limits, self.mix.table, self.mix.slopes.flatten(2)
        logarithm = t.logarithm + basis @ (waves * t.weights) @ basis.T + (nudges @ modes).view_as(t.logarithm)
        images = logarithm.clamp_(-_BRIGHTEST, _BRIGHTEST).exp_()
        mix = mix + (shifts.clamp(self.mix.low, self.mix.high)[:, None] @ slopes).view_as(mix)
        wanted = BOTH_GRADIENTS if self.sizes[2] else GRADIENT
        chi2, of_images, of_mix = self.likelihood("fdata", images, Tables(mix, t.loss.contiguous()), wanted)

        of_logarithm, coefficients, latents = of_images * images, waves * t.stretch - t.means, nudges + t.offsets
        of_waves = coefficients * t.stretch + basis.T @ of_logarithm @ basis * t.weights
        pull = latents + of_logarithm.flatten(1) @ modes.T
        gradients = [of_waves.flatten(1), pull * t.rates * (t.limits - nudges * bent)]
        if self.sizes[2]:
            slope = (of_mix.flatten(1)[:, None] @ slopes.mT)[:, 0]
            # A value on a limit feels no pull beyond it.
            gradients.append(slope * torch.where(slope > 0, shifts > self.mix.low, shifts < self.mix.high))
        return chi2 + (coefficients.square().sum(dim=(1, 2)) + latents.square().sum(dim=1)) / 2, torch.cat(gradients, 1)
