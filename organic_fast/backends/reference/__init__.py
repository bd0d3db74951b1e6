"""The paper's equations in plain PyTorch: autograd, the full dense layer, one run after another."""

import copy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...torch_state import exact_products
from ..interface import Backend, Batch, Job, Runs, Stage, dropout_masks
from .likelihood import ReferenceEvaluator


@dataclass
class _Moments:
    m: Tensor
    v: Tensor
    peak: Tensor


class _Run:
    """One run's generator and optimiser."""

    mix: Tensor
    limits: Tensor
    shifts: Tensor

    def __init__(self, backend: "ReferenceBackend") -> None:
        self.backend = backend
        self.generator = copy.deepcopy(backend.job.prior.generator).to(backend.job.device, backend.dtype).eval()
        dense = self.generator.dense
        self.offset = dense.weight.new_zeros(dense.out_features) if dense.bias is None else dense.bias.detach()
        dense.register_parameter("bias", None)
        self.moments: dict[str, _Moments] = {}
        self.age = 0

    def begin(self, run: Runs, loss: Tensor) -> None:
        self.z, self.loss = run.latents[0].to(self.offset, copy=True), loss.to(self.offset)
        self.mu, self.key, self.steps_taken = float(run.mu[0]), run.keys, 0

    def features(self) -> Tensor:
        return self.generator.dense(self.z) + self.offset

    def flux(self, norm: str) -> Tensor:
        return torch.sigmoid(self.generator.logits(self.features()[None], own_statistics=norm == "image"))[0]

    def tuned(self, stage: Stage) -> dict[str, tuple[Tensor, float]]:
        """The parameters that `stage` tunes, each with its rate."""
        groups = {"latent": self.z, "features": self.offset, "sparco": self.shifts}
        rates, tuned = self.backend.job.rates(stage), {}
        for name, parameter in (groups | dict(self.generator.named_parameters())).items():
            rate = rates.get(name.partition(".")[0], 0)
            if parameter.requires_grad_(rate > 0).requires_grad:
                tuned[name] = parameter, rate
        return tuned

    def advance(self, stage: Stage, start: int, count: int) -> Tensor:
        likelihood, discriminator = self.backend.likelihood.plain, self.backend.discriminator
        if start == 0 and not (self.backend.job.keep_optimiser and self.steps_taken == 0):
            self.moments, self.age = {}, 0
        tuned = self.tuned(stage)
        losses = self.offset.new_zeros(count, 2)
        for i in range(count):
            flux = self.flux(stage.norm)
            fdata = likelihood(flux, self.mix[0] + torch.tensordot(self.shifts, self.mix[1:], 1), self.loss)
            frgl = torch.zeros_like(fdata)
            if self.mu and discriminator is not None:
                masks = dropout_masks(discriminator, self.key, self.steps_taken, 1)[0].to(flux.device)
                frgl = F.softplus(-discriminator(2 * flux[None] - 1, masks))[0]
            loss = (fdata.log() if stage.log_data else fdata) + self.mu * frgl
            loss = loss + stage.latent_penalty * self.z.square().sum() / 2
            losses[i] = torch.stack([fdata, frgl]).detach()
            if tuned:
                gradients = torch.autograd.grad(loss, [parameter for parameter, _ in tuned.values()])
                self._update(stage, stage.scale(start + i, self.age), tuned, gradients)
            self.age += 1
            self.steps_taken += 1
        return losses

    @torch.no_grad()
    def _update(
        self, stage: Stage, scale: float, tuned: dict[str, tuple[Tensor, float]], gradients: tuple[Tensor, ...]
    ) -> None:
        for (name, (parameter, rate)), gradient in zip(tuned.items(), gradients, strict=True):
            if name not in self.moments:
                self.moments[name] = _Moments(*(torch.zeros_like(parameter) for _ in range(3)))
            state = self.moments[name]
            state.m.lerp_(gradient, 1 - stage.beta1)
            state.v.mul_(stage.beta2).addcmul_(gradient, gradient, value=1 - stage.beta2)
            v = torch.maximum(state.peak, state.v, out=state.peak) if stage.amsgrad else state.v
            parameter.addcdiv_(state.m, v.sqrt().add_(stage.eps).div_(rate), value=-scale)
        if "sparco" in tuned:
            self.shifts.clamp_(*self.limits)


class ReferenceBatch(Batch):
    def __init__(self, backend: "ReferenceBackend", runs: Runs) -> None:
        self.runs = [_Run(backend) for _ in range(len(runs))]
        super().__init__(backend, runs)

    def _begin(self, runs: Runs, loss: Tensor) -> None:
        for i, run in enumerate(self.runs):
            run.begin(runs[i : i + 1], loss[i % len(loss)])

    def _set_mix(self, tables: Tensor, limits: Tensor) -> None:
        for i, run in enumerate(self.runs):
            run.mix, run.limits = tables[i % len(tables)].to(run.offset), limits[i].to(run.offset)
            run.shifts = torch.zeros_like(run.limits[0])

    def _shifts(self) -> Tensor:
        return torch.stack([run.shifts.detach() for run in self.runs]).cpu()

    @torch.enable_grad()
    def _steps(self, stage: Stage, start: int, count: int) -> Tensor:
        with exact_products(self._owner.job.device):
            return torch.stack([run.advance(stage, start, count) for run in self.runs]).cpu()

    @torch.no_grad()
    def images(self, norm: str) -> Tensor:
        with exact_products(self._owner.job.device):
            return torch.stack([run.flux(norm) for run in self.runs]).cpu()

    def latents(self) -> Tensor:
        return torch.stack([run.z.detach() for run in self.runs]).cpu().double()


class ReferenceBackend(Backend):
    name = "reference"
    likelihood: ReferenceEvaluator

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.precision = "fp64" if job.precision == "fp64" else "fp32"
        self.likelihood = ReferenceEvaluator(job.geometry, job.device, self.dtype, mirrored=False)
        self.discriminator = copy.deepcopy(job.prior.discriminator)
        if self.discriminator is not None:
            self.discriminator.to(job.device, self.dtype).requires_grad_(False)

    @staticmethod
    def declines(job: Job) -> str | None:
        return None

    @property
    def capacity(self) -> int:
        return 1

    def prepare(self, runs: Runs) -> ReferenceBatch:
        return ReferenceBatch(self, runs)
