"""Settings in which nothing is left to choose, bound to a backend."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .. import rng
from ..backends.choice import choose_backend, choose_device
from ..backends.interface import Backend, Job, Runs, Stage
from ..physics.geometry import Geometry
from .runner import Runner
from .settings import Settings


@dataclass(frozen=True, eq=False)
class Task:
    settings: Settings
    draw: int = 0  # which resample of the data `weights` is; 0 is the data themselves
    weights: Tensor | None = None  # (points,)

    @cached_property
    def geometry(self) -> Geometry:
        s = self.settings
        assert s.ps is not None
        return Geometry(s.data, s.prior.npix, s.ps, s.fourier, s.use_low_cp_approx, s.smearing)

    def bound(self, stage: Stage) -> Stage:
        """`stage` in absolute terms."""
        if not self.settings.recipe.relative:
            return stage
        # Where the data term is log(fdata), the errors' scale is in effect fitted too.
        stage = replace(stage, latent_penalty=stage.latent_penalty * 2 / len(self.settings.data))
        if not stage.rates.features:
            return stage
        spread = self.settings.prior.feature_spread
        rates = replace(stage.rates, features=stage.rates.features * spread)
        return replace(stage, rates=rates, eps=stage.eps / spread)

    @cached_property
    def job(self) -> Job:
        s, recipe = self.settings, self.settings.recipe
        stages, device = tuple(map(self.bound, recipe.all_stages)), choose_device(s.device, s.backend)
        given = s.prior, self.geometry, s.scene, stages, s.fit, recipe.chained, recipe.keep_optimiser, s.precision
        return Job(*given, device, may_use_cpu=s.device is None)

    @cached_property
    def _choice(self) -> tuple[type[Backend], str]:
        return choose_backend(self.job, self.settings.backend)

    @property
    def backend_reason(self) -> str:
        return self._choice[1]

    @cached_property
    def runner(self) -> Runner:
        return Runner(self._choice[0](self.job))

    def varied(self, **changes: Any) -> "Task":
        """Another task on the same backend, so only with other values, weights, numbers of steps, restarts or `mu`."""
        task = copy.copy(self)
        vars(task).update(changes, runner=self.runner, geometry=self.geometry, job=self.job, _choice=self._choice)
        return task

    def keys(self, restarts: Tensor) -> Tensor:
        return rng.derive(self.settings.seed, self.draw, restarts)

    def random_latents(self, restarts: Tensor, candidate: Tensor | int = 0) -> Tensor:
        keys = rng.derive(self.keys(restarts), rng.Stream.LATENT, candidate)
        return rng.normal(keys, self.settings.prior.generator.spec.latent)

    def images(self, latents: Tensor) -> Tensor:
        """The prior's own images of these vectors, in generator orientation."""
        runs, backend = self.runs(torch.arange(len(latents)), latents, self.values(len(latents))), self.runner.backend
        return torch.cat([backend.prepare(runs[piece]).images("frozen") for piece in self.runner.pieces(len(latents))])

    def values(self, count: int) -> Tensor:
        return self.settings.scene.vector().repeat(count, 1)

    def runs(self, restarts: Tensor, latents: Tensor, values: Tensor) -> Runs:
        """The runs with these restart numbers."""
        weights = torch.ones(len(self.settings.data)) if self.weights is None else self.weights
        mu = torch.full(restarts.shape, self.settings.recipe.mu, dtype=torch.float64)
        return Runs(latents, mu, values, weights.float().expand(len(restarts), -1), self.keys(restarts))
