"""Comparing a fast backend with the reference on the hardware at hand."""

import copy
import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..physics.geometry import Geometry
from ..physics.measurements import Measurements
from ..physics.observations import Observations
from ..physics.scene import Scene
from ..physics.sparco import SPARCO
from ..physics.units import MAS
from ..prior.architecture import DiscriminatorSpec, GeneratorSpec
from ..prior.networks import Discriminator, Generator
from ..prior.prior import Prior
from ..torch_state import seeded
from .cpu import CpuBackend, layout
from .interface import Backend, Job, Rates, Stage
from .trial import Finding, Reader, Tuned, judged, layer_errors, layer_of, reference_for, trial_runs

# Relative errors of the losses and of the change in the images, over a few steps in fp32. Adam's steps depend on a
# gradient's sign more than on its size, so they magnify rounding: in bf16, by so much that they could hide a fault.
_LOSS_TOLERANCE, _IMAGE_TOLERANCE = 1e-3, 2e-2
_STAR = SPARCO(fstar=0.5, udstar=0.5, fsec=0.04, xsec=-0.4, ysec=0.7, denv=0.4, fbkg=0.1)
_RUNS = 3

SMALL = GeneratorSpec(32, 12, (32, 16, 16)), DiscriminatorSpec(32, (16, 32))
STAGES = {
    "all weights": Stage(4, Rates(dense=2e-4, convs=2e-4, norms=2e-4, output=2e-4)),
    "latent and stars": Stage(4, Rates(latent=0.05, sparco=0.003), "frozen", True),
    "features": Stage(4, Rates(features=0.01), "frozen", True),
}


@dataclass(frozen=True)
class Comparison:
    precision: str
    step: Finding  # the worst of one step's image, its losses, and each layer's gradient and update
    loss_error: float | None = None
    image_error: float | None = None

    @property
    def passed(self) -> bool:
        follows = (self.loss_error or 0) < _LOSS_TOLERANCE and (self.image_error or 0) < _IMAGE_TOLERANCE
        return follows and self.step.passed


def trial_job(generator: GeneratorSpec, critic: DiscriminatorSpec, points: int) -> Job:
    """Untrained networks and random data, the same each time."""
    random = np.random.default_rng(0)

    def measurements(count: int, legs: tuple[int, ...]) -> Measurements:
        uv = random.uniform(-0.2, 0.2, (count, *legs, 2)) / MAS
        return Measurements.of(random.uniform(0.1, 0.6, count), 0.05, uv, random.uniform(1.5e-6, 1.8e-6, count))

    data = Observations(measurements(points - points // 3, ()), measurements(points // 3, (2,)))
    with seeded(0):
        networks = Generator(generator), Discriminator(critic)
    for network in networks:
        for weight in network.eval().requires_grad_(False).parameters():
            if weight.ndim > 1:
                weight.copy_(torch.from_numpy(random.normal(0, weight[0].numel() ** -0.5, weight.shape)))
    return Job(Prior(*networks), Geometry(data, generator.npix, 1.0), Scene.of(_STAR), stages=())


def _running(job: Job, stage: Stage) -> Job:
    return replace(job, stages=(stage,), fit=("fstar", "xsec") if stage.rates.sparco else ())


def _trajectory(backend: Backend, stage: Stage) -> tuple[Tensor, Tensor]:
    batch = backend.prepare(trial_runs(backend.job, _RUNS, 2.0))
    before = batch.images(stage.norm).double()
    return batch.advance(stage, 0, stage.steps).cpu().double(), batch.images(stage.norm) - before


def _cpu_values(batch: Any) -> Tuned:
    """The twin of `reference_values`. The first two rows of a tuned group hold its values and Adam's first moment."""
    job, found = batch.backend.job, Tuned()
    generator = copy.deepcopy(job.prior.generator).requires_grad_()
    flat, parameters = layout.generator_weights(generator), dict(generator.named_parameters())

    def rows(group: str, row: int) -> Tensor:
        return torch.from_numpy(np.stack([run.state[group][row] for run in batch.runs]))

    tuned = [group for group, state in batch.runs[0].state.items() if state.ndim == 2 and len(state) > 2]
    for name, group, size in (
        ("latent", "latent", generator.spec.latent),
        ("features", "features", None),
        ("dense.weight", "features", None),
        ("sparco", "shifts", len(job.fit)),
    ):
        if group in tuned:
            found[name] = rows(group, 1)[:, :size], rows(group, 0)[:, :size]
    for group in flat.keys() & tuned:
        # The kernels' order is a permutation, which its adjoint undoes.
        names, both = (
            [name for name in parameters if name.startswith(group)],
            torch.cat([rows(group, 1), rows(group, 0)]),
        )
        leaves = [parameters[name] for name in names]
        parts = dict(zip(names, torch.autograd.grad(flat[group], leaves, both, is_grads_batched=True), strict=True))
        for layer in map(layer_of, names):
            joined = torch.cat([part.flatten(1) for name, part in parts.items() if layer_of(name) == layer], dim=1)
            found[layer] = joined[: len(batch.runs)], joined[len(batch.runs) :]
    return found


def _reader(kind: type[Backend]) -> Reader:
    if issubclass(kind, CpuBackend):
        return _cpu_values
    from .triton.trial import tuned_values  # which imports Triton

    return tuned_values


def compare(kind: type[Backend], job: Job, stage: Stage) -> Comparison:
    """One step, layer by layer. In fp32, also the course of all the stage's steps."""
    backend = kind(job := _running(job, stage))
    step = judged(layer_errors(kind, _reader(kind), job), backend.precision)
    if backend.precision != "fp32":
        return Comparison(backend.precision, step)
    pairs = zip(_trajectory(backend, stage), _trajectory(reference_for(job), stage), strict=True)
    return Comparison("fp32", step, *(float((ours - truth).norm() / truth.norm()) for ours, truth in pairs))


def milliseconds_per_step(kind: type[Backend], job: Job, stage: Stage, seconds: float = 0.5) -> float:
    """With a full batch, warm."""
    backend = kind(_running(job, stage))
    count, stage = min(backend.capacity, 200), replace(stage, steps=10_000)
    batch, steps = backend.prepare(trial_runs(job, count, 2.0 if stage.rates.convs else 0.0)), 2
    batch.advance(stage, 0, steps).cpu()
    while True:
        start = time.perf_counter()
        batch.advance(stage, 1, steps).cpu()  # which waits for a card
        if (elapsed := time.perf_counter() - start) > seconds / 2 or steps >= 5000:
            return 1e3 * elapsed / (steps * count)
        steps = min(math.ceil(steps * seconds / elapsed), 5000)
