"""A batch of runs, and the buffers and graphs that outlive it."""

import torch
from torch import Tensor

from ..interface import Batch, Job, Runs, Stage, dropout_masks
from .adam import Adam, Plan
from .discriminator import FusedDiscriminator
from .generator import FusedGenerator
from .launch import Launch, Memory, Replay, run
from .likelihood import FusedLikelihood
from .schedule import CHUNK, Schedule
from .tables import Tables


class Workspace:
    """Every buffer for `size` runs. A step allocates nothing, so its graph holds for any batch that uses them."""

    def __init__(self, job: Job, tables: Tables, size: int, dtype: torch.dtype) -> None:
        self.job, self.size, self.memory = job, size, Memory(tables.device)
        memory, network = self.memory, job.prior.discriminator
        self.schedule = Schedule(memory, size, sum(network.spec.widths) if network else 0)
        self.adam = Adam(memory, job.stages, self.schedule.now)
        self.likelihood = FusedLikelihood(tables, size, memory)
        self.adam.track("sparco", self.likelihood.sparco)
        flux = self.likelihood.flux
        self.generator = FusedGenerator(memory, self.adam, job, flux, dtype)
        self.critic = FusedDiscriminator(memory, network, flux, self.schedule.mask, dtype) if network else None
        self.steps: dict[Plan, Replay] = {}

    def step(self, plan: Plan) -> Replay:
        if plan not in self.steps:
            if not self.adam.covers(plan):
                raise ValueError("This stage needs optimiser state that none of the job's stages asked for.")
            self.steps[plan] = Replay(self._launches(plan), self.memory.device)
        return self.steps[plan]

    def _launches(self, plan: Plan) -> list[Launch]:
        likelihood, critic = self.likelihood, self.critic if plan.critic else None
        launches = [self.schedule.begin(plan.critic), *self.generator.forward(plan.norm), *likelihood.forward()]
        launches += critic.forward if critic else []
        if plan.groups:
            launches += likelihood.backward_to_samples(plan.log_data)
        if "sparco" in plan.groups:
            launches.append(self.adam.update_sparco(plan, likelihood.sparco, likelihood.sparco_grad))
        if plan.groups - {"sparco"}:
            launches += likelihood.backward_to_flux() + (critic.backward if critic else [])
            launches += self.generator.backward(plan, likelihood.flux_grad, critic.flux_grad if critic else None)
        return [*launches, self.schedule.end(likelihood.fdata, critic.frgl if critic else None)]


class TritonBatch(Batch):
    def __init__(self, workspace: Workspace, runs: Runs) -> None:
        self.workspace, self.age = workspace, 0
        workspace.generator.reset()
        workspace.adam.reset()
        self.restart(runs)

    def restart(self, runs: Runs) -> None:
        work = self.workspace
        if len(runs) != work.size:
            raise ValueError(f"A batch of {work.size} runs cannot restart as {len(runs)}.")
        work.generator.dense.begin(runs.latents.detach())
        work.likelihood.load(runs.sparco, runs.weights)
        self.keys, self.steps_taken = runs.keys.to(work.memory.device, copy=True), 0
        self.regularised = work.critic is not None and bool(runs.mu.any())
        if work.critic is not None:
            work.critic.mu.copy_(runs.mu.detach())

    def advance(self, stage: Stage, start: int, count: int) -> Tensor:
        work, plan = self.workspace, Plan.of(stage, self.regularised)
        step, network = work.step(plan), work.job.prior.discriminator
        if start == 0:
            work.adam.reset()
            self.age = 0
        if "dense" in plan.groups:
            work.generator.dense.collapse()
        losses = torch.empty(work.size, count, 2, dtype=torch.float32, device="cpu")
        for first in range(0, count, CHUNK):
            steps = min(CHUNK, count - first)
            masks = dropout_masks(network, self.keys, self.steps_taken, steps) if network and plan.critic else None
            work.schedule.load(stage, [stage.scale(start + first + i, self.age + i) for i in range(steps)], masks)
            step(steps)
            losses[:, first : first + steps] = work.schedule.losses[:, :steps].cpu()
            self.age += steps
            self.steps_taken += steps
        if "latent" in plan.groups:
            work.generator.dense.refresh()
        return losses

    def images(self, norm: str) -> Tensor:
        run(self.workspace.generator.forward(norm), self.workspace.memory.device)
        return self.workspace.likelihood.flux.to("cpu", copy=True)

    def latents(self) -> Tensor:
        return self.workspace.generator.dense.z.to("cpu", torch.float64)

    def sparco(self) -> Tensor:
        return self.workspace.likelihood.sparco.to("cpu", copy=True)
