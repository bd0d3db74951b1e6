"""The paper's equations in plain PyTorch: autograd, the full dense layer, one run after another."""

import copy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..physics.sparco import FRACTIONS, PARAMETERS
from .interface import MAX_STAR_FLUX, Backend, Batch, Job, Runs, Stage, dropout_masks

_FRACTIONS = [PARAMETERS.index(name) for name in FRACTIONS]


@dataclass
class _Moments:
    m: Tensor
    v: Tensor
    peak: Tensor


class _Run:
    """One run's generator and optimiser."""

    def __init__(self, backend: "ReferenceBackend", run: Runs) -> None:
        self.backend = backend
        self.generator = copy.deepcopy(backend.job.prior.generator).to(backend.job.device, backend.dtype).eval()
        dense = self.generator.dense
        self.offset = dense.weight.new_zeros(dense.out_features) if dense.bias is None else dense.bias.detach()
        dense.register_parameter("bias", None)
        self.moments: dict[str, _Moments] = {}
        self.age = 0
        self.begin(run)

    def begin(self, run: Runs) -> None:
        self.z = run.latents[0].to(self.offset, copy=True)
        self.sparco = run.sparco[0].to(self.offset.device, copy=True)
        self.weights = run.weights[0].to(self.offset)
        self.mu, self.key, self.steps_taken = float(run.mu[0]), run.keys, 0

    def flux(self, norm: str) -> Tensor:
        features = self.generator.dense(self.z) + self.offset
        return torch.sigmoid(self.generator.logits(features[None], own_statistics=norm == "image"))[0]

    def _tuned(self, stage: Stage) -> dict[str, tuple[Tensor, float | Tensor]]:
        """The parameters that `stage` tunes, each with its rate."""
        groups = {"latent": self.z, "features": self.offset} | dict(self.generator.named_parameters())
        tuned: dict[str, tuple[Tensor, float | Tensor]] = {}
        for name, parameter in groups.items():
            rate = getattr(stage.rates, name.partition(".")[0])
            if parameter.requires_grad_(rate > 0).requires_grad:
                tuned[name] = parameter, rate
        if self.sparco.requires_grad_(any(stage.sparco_rates())).requires_grad:
            tuned["sparco"] = self.sparco, self.sparco.new_tensor(stage.sparco_rates())
        return tuned

    def advance(self, stage: Stage, start: int, count: int) -> Tensor:
        likelihood, discriminator = self.backend.plain, self.backend.discriminator
        if start == 0 and not (self.backend.job.keep_optimiser and self.steps_taken == 0):
            self.moments, self.age = {}, 0
        tuned = self._tuned(stage)
        stars = likelihood.stars(self.sparco)
        losses = self.offset.new_zeros(count, 2)
        for i in range(count):
            flux = self.flux(stage.norm)
            fdata = likelihood(flux, likelihood.stars(self.sparco) if "sparco" in tuned else stars, self.weights)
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
        self, stage: Stage, scale: float, tuned: dict[str, tuple[Tensor, float | Tensor]], gradients: tuple[Tensor, ...]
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
            fractions = self.sparco[_FRACTIONS].clamp(min=0)
            free = fractions.new_tensor([name in stage.fit for name in FRACTIONS], dtype=torch.bool)
            room = (MAX_STAR_FLUX - fractions[~free].sum()).clamp(min=0)
            if fractions[free].sum() > room:
                fractions[free] *= room / fractions[free].sum()
            self.sparco[_FRACTIONS] = fractions


class _ReferenceBatch(Batch):
    def __init__(self, backend: "ReferenceBackend", runs: Runs) -> None:
        self.runs = [_Run(backend, runs[i : i + 1]) for i in range(len(runs))]

    @torch.enable_grad()
    def advance(self, stage: Stage, start: int, count: int) -> Tensor:
        return torch.stack([run.advance(stage, start, count) for run in self.runs]).cpu()

    @torch.no_grad()
    def images(self, norm: str) -> Tensor:
        return torch.stack([run.flux(norm) for run in self.runs]).cpu()

    def latents(self) -> Tensor:
        return torch.stack([run.z.detach() for run in self.runs]).cpu().double()

    def sparco(self) -> Tensor:
        return torch.stack([run.sparco.detach() for run in self.runs]).cpu()

    def restart(self, runs: Runs) -> None:
        for i, run in enumerate(self.runs):
            run.begin(runs[i : i + 1])


class ReferenceBackend(Backend):
    name = "reference"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.precision = "fp64" if job.precision == "fp64" else "fp32"
        self.dtype = self.plain.dtype
        self.discriminator = copy.deepcopy(job.prior.discriminator)
        if self.discriminator is not None:
            self.discriminator.to(job.device, self.dtype).requires_grad_(False)

    @staticmethod
    def declines(job: Job) -> str | None:
        return None

    @property
    def capacity(self) -> int:
        return 1

    def prepare(self, runs: Runs) -> Batch:
        return _ReferenceBatch(self, runs)
