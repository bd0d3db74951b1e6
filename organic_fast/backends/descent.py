"""Fitting images of the form outline * exp(field), several at once, by L-BFGS. Each run minimises

    chi2 / 2 + |field coefficients - means|^2 / 2 + |latent values|^2 / 2

A run's vector holds the field's coefficients, the nudges of the outline's latent values, and the shifts of the mix
table. Each is in units that make the cost about equally stiff in all directions.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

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

    @abstractmethod
    def vectors(self) -> list[Tensor]: ...


class PlainDescent(Descent):
    """In PyTorch, on the likelihood's device, which `advance` never waits for. Runs are padded to one size."""

    def __init__(self, likelihood: Evaluator, basis: Tensor, terms: Sequence[Terms], reach: float, passes: int) -> None:
        self.likelihood, self.reach, self.passes = likelihood, reach, passes
        self.basis, self.terms = self._batch([basis])[0], Terms(*map(self._batch, zip(*terms, strict=True)))
        self.latents = [len(each.modes) for each in terms]
        self.optimiser: Lbfgs | None = None

    def _batch(self, parts: Sequence[Tensor]) -> Tensor:
        """What the runs share crosses to the device once."""
        device, dtype = self.likelihood.device, self.likelihood.dtype
        if all(part is parts[0] for part in parts):
            return parts[0].to(device, dtype).expand(len(parts), *parts[0].shape)
        return pad_sequence(list(parts), batch_first=True).to(device, dtype)

    def begin(self, vectors: Sequence[Tensor], mixes: Sequence[Mix]) -> None:
        self.mix = Mix(*map(self._batch, zip(*mixes, strict=True)))
        self.unknowns, field = [len(each.slopes) for each in mixes], self.terms.weights[0].numel()
        parts = (x.split([field, *sizes]) for x, *sizes in zip(vectors, self.latents, self.unknowns, strict=True))
        x = torch.cat([self._batch(part) for part in zip(*parts, strict=True)], dim=1)
        self.sizes = [field, max(self.latents), max(self.unknowns)]
        self.optimiser = self.optimiser or Lbfgs(x, self.reach, self.passes)
        self.optimiser.x = x
        self.optimiser.begin(self.cost)

    def advance(self, passes: int, runs: Sequence[int]) -> Tensor:
        assert self.optimiser is not None
        moving = torch.zeros(len(self.latents), dtype=torch.bool).index_fill_(0, torch.tensor(runs), True)
        on_device = moving.to(self.likelihood.device)
        return torch.stack([self.optimiser.step(on_device) for _ in range(passes)], dim=1).cpu()[moving]

    def vectors(self) -> list[Tensor]:
        assert self.optimiser is not None
        runs = zip(*self.optimiser.x.cpu().split(self.sizes, dim=1), self.latents, self.unknowns, strict=True)
        return [torch.cat([waves, nudges[:n], shifts[:m]]) for waves, nudges, shifts, n, m in runs]

    def cost(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """(runs,) values and their gradients."""
        t, basis, modes = self.terms, self.basis, self.terms.modes.flatten(2)
        waves, nudges, shifts = x.split(self.sizes, dim=1)
        waves, bent = waves.view(t.weights.shape), (nudges * t.rates).tanh()
        nudges, mix, slopes = bent * t.limits, self.mix.table, self.mix.slopes.flatten(2)
        logarithm = t.logarithm + basis @ (waves * t.weights) @ basis.T + (nudges[:, None] @ modes).view_as(t.logarithm)
        images = logarithm.clamp_(-_BRIGHTEST, _BRIGHTEST).exp_()
        mix = mix + (shifts.clamp(self.mix.low, self.mix.high)[:, None] @ slopes).view_as(mix)
        wanted = BOTH_GRADIENTS if self.sizes[2] else GRADIENT
        chi2, of_images, of_mix = self.likelihood("fdata", images, Tables(mix, t.loss.contiguous()), wanted)

        of_logarithm, coefficients, latents = of_images * images, waves * t.stretch - t.means, nudges + t.offsets
        of_waves = coefficients * t.stretch + basis.T @ of_logarithm @ basis * t.weights
        pull = latents + (of_logarithm.flatten(1)[:, None] @ modes.mT)[:, 0]
        gradients = [of_waves.flatten(1), pull * t.rates * (t.limits - nudges * bent)]
        if self.sizes[2]:
            slope = (of_mix.flatten(1)[:, None] @ slopes.mT)[:, 0]
            # A value on a limit feels no pull beyond it.
            gradients.append(slope * torch.where(slope > 0, shifts > self.mix.low, shifts < self.mix.high))
        return chi2 + (coefficients.square().sum(dim=(1, 2)) + latents.square().sum(dim=1)) / 2, torch.cat(gradients, 1)
