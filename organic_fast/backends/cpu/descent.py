"""Fits of the pixel field on the C++ kernels, with a run on each core."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..descent import Descent, Mix, Terms
from ..lbfgs import MEMORY
from .layout import floats
from .likelihood import CpuEvaluator
from .pool import Pool

_TEAM_SAMPLES = 8000  # from which a pass is long enough for several cores to share it


class CpuDescent(Descent):
    def __init__(
        self, likelihood: CpuEvaluator, basis: Tensor, terms: Sequence[Terms], reach: float, passes: int
    ) -> None:
        module, sines = likelihood.module, floats(basis)
        self.pool = Pool(lambda: module.Cost(likelihood.plan, likelihood.mirrored, sines))
        self.terms = [tuple(map(floats, each)) for each in terms]
        self._new = lambda size: module.Descent(size, reach, max(1, min(passes, MEMORY)))
        self.runs: list[Any] = []
        self.teams = likelihood.samples > _TEAM_SAMPLES

    def begin(self, vectors: Sequence[Tensor], mixes: Sequence[Mix]) -> None:
        self.x, self.mixes = [floats(x).copy() for x in vectors], [tuple(map(floats, each)) for each in mixes]
        self.runs, self.afresh = self.runs or [self._new(len(x)) for x in self.x], [True] * len(self.x)

    def advance(self, passes: int, runs: Sequence[int]) -> Tensor:
        costs = np.empty((len(runs), passes), np.float32)

        def work(cost: Any, threads: int, i: int) -> None:
            run = runs[i]
            given = self.terms[run] + self.mixes[run]
            self.runs[run].advance(cost, threads, given, self.afresh[run], self.x[run], costs[i])
            self.afresh[run] = False

        self.pool.map(work, len(runs), teams=self.teams)
        return torch.from_numpy(costs)

    def vectors(self) -> list[Tensor]:
        return [torch.from_numpy(x.copy()) for x in self.x]
