"""Draws from the posterior, by randomising and then optimising (Bardsley et al. 2014).

Each draw takes one of the solutions, as often as its weight says. It adds the noise that was learned to the data, moves
the prior's mean by a draw from the prior, and fits again. For a linear model that would be exact.
"""

import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ... import rng
from ...physics.frame import Frame
from ...physics.noise import Bars
from ...physics.observations import Observations
from ...physics.scene import Scene
from ...physics.units import Array
from ..result import Reconstruction
from ..settings import Settings
from . import reduction
from .delivery import Canvas, Overlay
from .descent import Centre, descend
from .ensemble import Member
from .generators import bodies
from .laplace import Linear, Posterior, chi2_under
from .problem import Problem
from .solution import Solution

_PASSES = 48
# Real sources have sharper features than a Gaussian field of the same power, and more of their flux lies where the data
# cannot see it. With the field this much wider, the errors hold the truth (benchmarks/calibration.py).
WIDER = 2.0
_ASTRAY = 1.5, 50.0  # a draw whose chi2 is past this many times its solution's, plus this, has not converged
_GOLDEN = (math.sqrt(5) - 1) / 2


def is_astray(residuals: Tensor, usual: Tensor, bars: Bars, data: Observations) -> bool:
    """Whether a draw has not converged, by its residuals and those of its solution."""
    return (
        not chi2_under(bars, data, residuals) < _ASTRAY[0] * max(chi2_under(bars, data, usual), len(data)) + _ASTRAY[1]
    )


class _Start:
    """The linear model's answer to a draw, from which the true one is a short way off."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.linear = posterior, posterior.linear
        problem, solution = self.linear.problem, self.linear.solution
        self.at_cells = (problem.field.at(problem.frame, *self.linear.places) * solution.amplitude).float()
        covariance = (self.at_cells @ self.at_cells.T).double()
        self.root = torch.linalg.cholesky(covariance + 1e-3 * solution.amplitude**2 * torch.eye(len(covariance)))

    def __call__(self, noise: Tensor, waves: Tensor, latents: Tensor) -> list[Solution]:
        """For (draws, points) changes of the data, and (draws, ...) means of the prior."""
        linear, posterior, solution, cells = self.linear, self.posterior, self.linear.solution, self.linear.cells
        moves = torch.cat([(waves.flatten(1).float() @ self.at_cells.T).double(), latents], dim=1).T
        mends = posterior.mends(noise.T, moves)
        waves = waves + (torch.cholesky_solve(mends[:cells], self.root).T.float() @ self.at_cells).view_as(waves)
        nudges, shifts = latents + mends[cells : len(moves)].T, mends[len(moves) :].T
        return [
            replace(
                linear.unknowns.moved(shift * torch.from_numpy(linear.unknowns.spread)),
                waves=(0 if solution.waves is None else solution.waves) + solution.amplitude * wave.numpy(),
                nudges=solution.latents - solution.outline.latents + nudge.numpy(),
            )
            for wave, nudge, shift in zip(waves, nudges, shifts, strict=True)
        ]


class Sampler:
    def __init__(self, settings: Settings, result: Reconstruction) -> None:
        assert result.ensemble is not None
        self.ensemble, data = result.ensemble, reduction.reduced(settings)
        self.problem = Problem(settings, data, self.ensemble.frame, bodies(settings, data))
        self.canvas = Canvas(self.problem, Frame(len(result.image), result.ps), self.ensemble.knots_apart)
        self._starts, self._lock = dict[tuple[int, bool], _Start](), threading.Lock()

    @cached_property
    def overlay(self) -> Overlay:
        return Overlay(self.problem, [member.solution for member in self.ensemble.members])

    def _start(self, member: int, widened: bool) -> _Start:
        with self._lock:
            if (member, widened) not in self._starts:
                solution = self.ensemble.members[member].solution
                solution = replace(solution, amplitude=solution.amplitude * (WIDER if widened else 1))
                self._starts[member, widened] = _Start(Posterior(Linear(self.problem, solution), self.ensemble.bars))
        return self._starts[member, widened]

    def _residuals(self, solutions: Sequence[Solution]) -> list[Tensor]:
        problem = self.problem
        return list(map(problem.residuals, problem.all_seen(solutions), map(problem.mix, solutions)))

    @torch.no_grad()
    def __call__(self, numbers: Sequence[int], counts: Tensor | None = None) -> list[tuple[Array, Scene, float]]:
        """Each draw's image, stars and reduced chi2. A negative number is a draw of the noise alone.

        `counts` says how often each point was drawn in a resample of the data, which then stands for the noise.
        """
        problem, members, given = self.problem, self.ensemble.members, torch.tensor(numbers)
        keys, free = rng.derive(problem.settings.seed, given, rng.Stream.POSTERIOR), (given > 0).double()
        which = np.searchsorted(np.cumsum([m.weight for m in members[:-1]]), (given * free * _GOLDEN % 1).numpy())
        (noise, loss), side = self.ensemble.perturbed(problem.data, keys, counts), problem.field.waves
        waves = (rng.normal(rng.derive(keys, 3), side**2) * free[:, None]).view(-1, side, side)
        latents = [
            rng.normal(rng.derive(k, 4), len(members[m].solution.latents)) * f
            for k, m, f in zip(keys, which, free, strict=True)
        ]

        origins = [self._start(int(member), number > 0) for member, number in zip(which, numbers, strict=True)]
        starts: dict[int, Solution] = {}
        for origin in dict.fromkeys(origins):
            rows = [row for row, each in enumerate(origins) if each is origin]
            found = origin(noise[rows], waves[rows], torch.stack([latents[row] for row in rows]))
            starts |= dict(zip(rows, found, strict=True))
        centres = list(map(Centre, waves, latents))
        solutions = descend(problem, [starts[row] for row in range(len(given))], loss, _PASSES, centres)
        residuals = self._residuals(solutions)
        # Now and then the linear model's answer is far out. Such a draw starts again from the solution itself.
        astray = (
            is_astray(own, x.linear.residuals, self.ensemble.bars, problem.data)
            for own, x in zip(residuals, origins, strict=True)
        )
        if counts is None and (rows := np.flatnonzero(list(astray)).tolist()):
            centres = [centres[row] for row in rows]
            again = descend(problem, [origins[row].linear.solution for row in rows], loss[rows], 3 * _PASSES, centres)
            for row, solution, misses in zip(rows, again, self._residuals(again), strict=True):
                solutions[row], residuals[row] = solution, misses
        errors = torch.from_numpy(problem.data.column("error"))
        return [
            (*self.canvas(self.overlay(Member(solution, 0))), float((misses / errors).square().mean()))
            for solution, misses in zip(solutions, residuals, strict=True)
        ]
