"""Draws of all the planes together, by randomising and then optimising as `auto.posterior` does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ... import rng
from ...physics.noise import Bars
from ...physics.scene import Scene
from ..auto.laplace import Posterior
from ..auto.posterior import WIDER, is_astray
from ..combine import best_match, origin_is_free
from ..result import Reconstruction
from ..settings import Settings
from .descent import descend
from .drawing import drawn
from .evidence import Part, parts_of
from .layers import FIELD, Stack
from .linear import StackLinear
from .model import residuals
from .reconstruction import model_of

_PASSES = 90
_FIRST_STREAM = 8  # of the ties' random numbers


class _Start:
    """The linear model's answer to a draw, from which the true one is a short way off."""

    def __init__(self, parts: Sequence[Part], stack: Stack, bars: Bars) -> None:
        self.stack, self.parts = stack, []
        for part in parts:
            linear = StackLinear(part.model, stack, part.bars(bars))
            self.parts.append((part.points, linear, Posterior(linear, part.bars(bars))))

    def __call__(self, noise: Tensor, centres: list[Tensor]) -> list[Stack]:
        """For (draws, points) changes of the data, and each tie's (draws, ...) means of the prior."""
        moves = [centre.clone() for centre in centres]
        for points, linear, posterior in self.parts:
            misses = posterior.weights(noise[:, points].T - linear.columns @ linear.parameters(moves).T)
            mends = torch.cholesky_solve(linear.columns.T @ misses, posterior.root).T.split(linear.widths, dim=1)
            for block, mend in zip(linear.parts, mends, strict=False):
                moves[block.tie][:, block.row] += block.values(mend)
        pairs = list(zip(self.stack.ties, moves, strict=True))
        return [
            self.stack.with_ties([replace(tie, values=tie.values + x[run].numpy()) for tie, x in pairs])
            for run in range(len(noise))
        ]


class PlaneSampler:
    def __init__(self, settings: Settings, result: Reconstruction) -> None:
        assert result.ensemble and result.planes and result.planes.stack and settings.vary
        self.ensemble, self.stack, self.frame = result.ensemble, result.planes.stack, result.frame
        self.reference = result.planes.light(np.ones(result.planes.axes.shape))
        self.model = model_of(settings, self.ensemble.frame)
        self.parts, self._starts = parts_of(self.model, settings.vary), dict[bool, _Start]()

    def _start(self, widened: bool) -> _Start:
        if widened not in self._starts:
            wider = (
                x.with_amplitude(x.amplitude * WIDER) if widened and x.acts_on == FIELD else x for x in self.stack.ties
            )
            self._starts[widened] = _Start(self.parts, self.stack.with_ties(list(wider)), self.ensemble.bars)
        return self._starts[widened]

    @torch.no_grad()
    def __call__(self, numbers: Sequence[int], counts: Tensor | None = None) -> list[tuple[np.ndarray, Scene, float]]:
        """Each draw's planes, stars and reduced chi2. The arguments are those of the grey image's `Sampler`."""
        given, stacks, errors = torch.tensor(numbers), dict[int, Stack](), self.model.problem.data.column("error")
        for own in filter(torch.any, (given < 0, given > 0)):
            found = self._draws(given[own], None if counts is None else counts[own])
            stacks |= dict(zip(given[own].tolist(), found, strict=True))
        return [
            (self._drawn(x), x.scene, float(np.mean((residuals(self.model, x) / errors) ** 2)))
            for x in map(stacks.__getitem__, numbers)
        ]

    def _drawn(self, stack: Stack) -> np.ndarray:
        """Where no star fixes the position, all the planes move together onto those that were delivered."""
        light, problem = drawn(self.model, stack, self.frame), self.model.problem
        if problem.settings.support is not None or not origin_is_free(problem.data, stack.scene):
            return light
        offset = best_match(light.sum(axis=(0, 1), dtype=np.float64), self.reference, True, False)[1]
        planes = (ndimage.shift(plane, offset, mode="grid-wrap") for plane in light.reshape(-1, *light.shape[2:]))
        return np.reshape(list(planes), light.shape).clip(min=0)

    def _draws(self, numbers: Tensor, counts: Tensor | None) -> list[Stack]:
        """All of one sign."""
        problem, start = self.model.problem, self._start(is_free := bool(numbers[0] > 0))
        keys = rng.derive(problem.settings.seed, numbers, rng.Stream.POSTERIOR)
        noise, loss = self.ensemble.perturbed(problem.data, keys, counts)
        centres = [
            rng.normal(rng.derive(keys, stream), tie.values.size).view(-1, *tie.values.shape) * is_free
            for stream, tie in enumerate(self.stack.ties, _FIRST_STREAM)
        ]
        stacks = descend(self.model, start(noise, centres), loss, _PASSES, centres)
        # Now and then the linear model's answer is far out. Such a draw starts again from the solution itself.
        usual = torch.from_numpy(residuals(self.model, self.stack))
        for row, stack in enumerate(stacks if counts is None else ()):
            if is_astray(torch.from_numpy(residuals(self.model, stack)), usual, self.ensemble.bars, problem.data):
                own = [centre[row : row + 1] for centre in centres]
                (stacks[row],) = descend(self.model, [start.stack], loss[row], 3 * _PASSES, own)
        return stacks
