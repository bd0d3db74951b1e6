"""A batch of runs, and the buffers and graphs that outlive it."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..interface import Backend, Batch, Job, Runs, Stage, dropout_masks
from .adam import Adam, StepKind
from .discriminator import FusedDiscriminator
from .generator import FusedGenerator
from .launch import Launch, Memory, Replay, run
from .layout import Layout
from .likelihood import FusedLikelihood
from .schedule import CHUNK, Schedule
from .shifts import Shifts


class Workspace:
    """Every buffer for `size` runs. A step allocates nothing, so its graph holds for any batch that uses them."""

    def __init__(self, job: Job, layout: Layout, dtype: torch.dtype, size: int, memory: Memory) -> None:
        self.job, self.size, self.memory, network = job, size, memory, job.prior.discriminator
        self.schedule = Schedule(memory, size, sum(network.spec.widths) if network else 0)
        self.adam = Adam(memory, job, self.schedule.now)
        self.likelihood = FusedLikelihood(layout, size, 2 if job.geometry.common is None else 3, memory)
        self.shifts = Shifts(memory, self.adam, self.likelihood.mix, len(job.fit)) if job.fit else None
        flux = self.likelihood.flux
        self.generator = FusedGenerator(memory, self.adam, job, flux, dtype)
        self.critic = FusedDiscriminator(memory, network, flux, self.schedule.mask, dtype) if network else None
        self.steps: dict[StepKind, Replay] = {}
        self._scorings: dict[str, Replay] = {}

    def step(self, kind: StepKind) -> Replay:
        if kind not in self.steps:
            if not self.adam.covers(kind):
                raise ValueError("This stage needs optimiser state that none of the job's stages asked for.")
            self.steps[kind] = Replay(self._launches(kind), self.memory.device)
        return self.steps[kind]

    def scoring(self, norm: str) -> Replay:
        """From the features to the likelihood's `flux` and `fdata`."""
        if norm not in self._scorings:
            launches = self.generator.forward(norm) + self.likelihood.to_visibilities() + self.likelihood.to_loss()
            self._scorings[norm] = Replay(launches, self.memory.device)
        return self._scorings[norm]

    def _launches(self, kind: StepKind) -> list[Launch]:
        likelihood, critic = self.likelihood, self.critic if kind.critic else None
        shifts = self.shifts if "sparco" in kind.groups else None
        launches = [self.schedule.begin(kind.critic), *self.generator.forward(kind.norm)]
        launches += [self.shifts.forward()] if self.shifts else []
        launches += likelihood.to_visibilities() + likelihood.to_loss()
        launches += critic.forward if critic else []
        if kind.groups:
            launches += [*likelihood.back_to_visibilities(kind.log_data), likelihood.back_through_mix(bool(shifts))]
        if shifts:
            launches += shifts.update(kind, likelihood.mix_grad)
        if kind.groups - {"sparco"}:
            launches += likelihood.back_to_flux() + (critic.backward if critic else [])
            launches += self.generator.backward(kind, likelihood.flux_grad, critic.flux_grad if critic else None)
        return [*launches, self.schedule.end(likelihood.fdata, critic.frgl if critic else None)]


class TritonBatch(Batch):
    def __init__(
        self, backend: Backend, workspace: Workspace, step_rows: Callable[[Stage], Tensor], runs: Runs
    ) -> None:
        self.workspace, self.step_rows = workspace, step_rows
        workspace.generator.reset()
        workspace.adam.reset()
        super().__init__(backend, runs)

    def _begin(self, runs: Runs, loss: Tensor) -> None:
        work = self.workspace
        if len(runs) != work.size:
            raise ValueError(f"A batch of {work.size} runs cannot restart as {len(runs)}.")
        work.generator.dense.begin(runs.latents.detach())
        work.likelihood.loss.copy_(loss)
        self.steps_taken, self.regularised = 0, work.critic is not None and bool(runs.mu.any())
        if work.critic is not None and self.regularised:
            self.keys = runs.keys.to(work.memory.device, copy=True)
            work.critic.mu.copy_(runs.mu.detach())

    def _set_mix(self, tables: Tensor, limits: Tensor) -> None:
        self.workspace.likelihood.mix.copy_(tables[:, 0])
        if self.workspace.shifts:
            self.workspace.shifts.load(tables, limits)

    def _shifts(self) -> Tensor:
        assert self.workspace.shifts is not None
        return self.workspace.shifts.values

    def _steps(self, stage: Stage, start: int, count: int) -> Tensor:
        work, kind = self.workspace, StepKind.of(self.workspace.job, stage, self.regularised)
        step, network = work.step(kind), work.job.prior.discriminator
        if start == 0:
            work.adam.reset()
        if "dense" in kind.groups:
            work.generator.dense.collapse()
        losses = torch.empty(work.size, count, 2, dtype=torch.float32, device=work.memory.device)
        for first in range(0, count, CHUNK):
            steps = min(CHUNK, count - first)
            masks = dropout_masks(network, self.keys, self.steps_taken, steps) if network and kind.critic else None
            work.schedule.load(self.step_rows(stage).narrow(0, start + first, steps), masks)
            step(steps)
            losses[:, first : first + steps] = work.schedule.losses[:, :steps]
            self.steps_taken += steps
        if "latent" in kind.groups:
            work.generator.dense.refresh()
        return losses

    def _score(self, norm: str, loss: Tensor) -> tuple[Tensor, Tensor]:
        likelihood = self.workspace.likelihood
        likelihood.loss.copy_(loss)
        self.workspace.scoring(norm)(1)
        likelihood.loss.copy_(self._loss)
        return likelihood.flux, likelihood.fdata

    def images(self, norm: str) -> Tensor:
        run(self.workspace.generator.forward(norm), self.workspace.memory.device)
        return self.workspace.likelihood.flux.to("cpu", copy=True)

    def latents(self) -> Tensor:
        return self.workspace.generator.dense.z.to("cpu", torch.float64)
