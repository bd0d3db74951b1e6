"""Draws of all the planes together, by randomising and then optimising as `auto.posterior` does."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ... import rng
from ...physics.noise import Bars
from ...physics.scene import Scene
from ..auto.laplace import Posterior, chi2_under
from ..auto.posterior import WIDER, is_astray
from ..combine import best_match, origin_is_free
from ..result import Reconstruction
from ..settings import Settings
from .building import with_continuum
from .descent import descend
from .drawing import all_drawn
from .evidence import Part, parts_of
from .fitting import fitted
from .layers import FIELD, Stack
from .linear import StackLinear
from .model import all_residuals, residuals
from .reconstruction import model_of

_PASSES = 90
_AS_GOOD = 50.0  # the most by which another outline's chi2 may pass the delivered one's
_GOLDEN = (5**0.5 - 1) / 2  # its multiples, less their whole parts, share the draws evenly among the solutions
_FIRST_STREAM = 8  # of the ties' random numbers


class _LinearStart:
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
            mends = posterior.mends(noise[:, points].T, linear.parameters(moves).T).T.split(linear.widths, dim=1)
            for block, mend in zip(linear.parts, mends, strict=False):
                moves[block.tie][:, block.row] += block.values(mend)
        pairs = list(zip(self.stack.ties, moves, strict=True))
        moved = ([replace(tie, values=tie.values + x[run].numpy()) for tie, x in pairs] for run in range(len(noise)))
        return list(map(self.stack.with_ties, moved))


class PlaneSampler:
    def __init__(self, settings: Settings, result: Reconstruction) -> None:
        assert result.ensemble and result.planes and result.planes.stack and settings.vary
        self.ensemble, self.stack, self.frame = result.ensemble, result.planes.stack, result.frame
        self.reference = result.planes.light(np.ones(result.planes.axes.shape))
        self.model = model_of(settings, self.ensemble.frame)
        self.problem = self.model.problem
        self.parts, self._starts = parts_of(self.model, settings.vary), dict[tuple[int, bool], _LinearStart]()
        self._lock = threading.Lock()

    def _chi2(self, stack: Stack) -> float:
        return chi2_under(self.ensemble.bars, self.problem.data, torch.from_numpy(residuals(self.model, stack)))

    @cached_property
    def solutions(self) -> list[tuple[Stack, float]]:
        """The stack that was delivered, and those on other outlines that fit as well, each with its weight.

        Outlines differ where the data leave the image free, so draws about one alone would scatter too little.
        """
        first, *others = self.ensemble.members
        found, most = [(self.stack, first.weight)], self._chi2(self.stack) + _AS_GOOD
        for member in others:
            stack = with_continuum(self.problem, self.stack, member.solution)
            if self._chi2(stack := fitted(self.model, stack, self.ensemble.bars, 2 * _PASSES)) < most:
                found.append((stack, member.weight))
        return found

    def _start(self, solution: int, widened: bool) -> _LinearStart:
        if (solution, widened) not in self._starts:
            stack = self.solutions[solution][0]
            ties = [x.with_amplitude(x.amplitude * WIDER) if widened and x.acts_on == FIELD else x for x in stack.ties]
            self._starts[solution, widened] = _LinearStart(self.parts, stack.with_ties(ties), self.ensemble.bars)
        return self._starts[solution, widened]

    @torch.no_grad()
    def __call__(self, numbers: Sequence[int], counts: Tensor | None = None) -> list[tuple[np.ndarray, Scene, float]]:
        """Each draw's planes, stars and reduced chi2. The arguments are those of the grey image's `Sampler`."""
        given, errors = torch.tensor(numbers), self.problem.data.column("error")
        made: dict[int, tuple[np.ndarray, Scene, float]] = {}
        with self._lock:
            ends = np.cumsum([weight for _, weight in self.solutions])
            which = np.searchsorted(ends / ends[-1], np.clip(numbers, 0, None) * _GOLDEN % 1)
            starts = [self._start(int(solution), number > 0) for solution, number in zip(which, numbers, strict=True)]
        for start in dict.fromkeys(starts):
            own = torch.tensor([each is start for each in starts])
            stacks = self._draws(start, given[own], None if counts is None else counts[own])
            scenes = [stack.scene for stack in stacks]
            planes = map(self._aligned, all_drawn(self.model, stacks, self.frame), scenes)
            chi2 = ((all_residuals(self.model, stacks).numpy() / errors) ** 2).mean(axis=1).tolist()
            made |= dict(zip(given[own].tolist(), zip(planes, scenes, chi2, strict=True), strict=True))
        return [made[number] for number in numbers]

    def _aligned(self, light: np.ndarray, scene: Scene) -> np.ndarray:
        """Where no star fixes the position, all the planes move together onto those that were delivered."""
        problem = self.problem
        if problem.settings.support is not None or not origin_is_free(problem.data, scene):
            return light
        offset = best_match(light.sum(axis=(0, 1), dtype=np.float64), self.reference, True, False)[1]
        planes = (ndimage.shift(plane, offset, mode="grid-wrap") for plane in light.reshape(-1, *light.shape[2:]))
        return np.reshape(list(planes), light.shape).clip(min=0)

    def _draws(self, start: _LinearStart, numbers: Tensor, counts: Tensor | None) -> list[Stack]:
        """All of one sign."""
        problem, is_free = self.problem, bool(numbers[0] > 0)
        keys = rng.derive(problem.settings.seed, numbers, rng.Stream.POSTERIOR)
        noise, loss = self.ensemble.perturbed(problem.data, keys, counts)
        centres = [
            rng.normal(rng.derive(keys, stream), tie.values.size).view(-1, *tie.values.shape) * is_free
            for stream, tie in enumerate(start.stack.ties, _FIRST_STREAM)
        ]
        stacks = descend(self.model, start(noise, centres), loss, _PASSES, centres)
        # Now and then the linear model's answer is far out. Such a draw starts again from the solution itself.
        usual = torch.from_numpy(residuals(self.model, self.stack))
        misses = all_residuals(self.model, stacks) if counts is None else ()
        if rows := [row for row, own in enumerate(misses) if is_astray(own, usual, self.ensemble.bars, problem.data)]:
            again = descend(self.model, [start.stack] * len(rows), loss[rows], 3 * _PASSES, [x[rows] for x in centres])
            for row, stack in zip(rows, again, strict=True):
                stacks[row] = stack
        return stacks
