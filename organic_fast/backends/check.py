"""Comparing a fast backend with the reference on the hardware at hand."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .. import rng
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
from .interface import Backend, Job, Rates, Runs, Stage
from .reference import ReferenceBackend

# Relative errors of the losses and of the change in the images over a few steps. Adam's steps depend on a gradient's
# sign more than on its size, so they magnify rounding; a wrong kernel gives errors near 1.
_TOLERANCES = {"fp32": (1e-3, 2e-2), "bf16": (5e-2, 0.35)}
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
    loss_error: float
    image_error: float

    @property
    def passed(self) -> bool:
        losses, images = _TOLERANCES[self.precision]
        return self.loss_error < losses and self.image_error < images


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


def trial_runs(job: Job, count: int, mu: float) -> Runs:
    keys = rng.derive(0, torch.arange(count))
    latents, values = rng.normal(keys, job.prior.generator.spec.latent), job.scene.vector()
    mus, weights = torch.full((count,), mu, dtype=torch.float64), torch.ones(count, len(job.geometry.data))
    return Runs(latents, mus, values.repeat(count, 1), weights, keys)


def _running(job: Job, stage: Stage) -> Job:
    return replace(job, stages=(stage,), fit=("fstar", "xsec") if stage.rates.sparco else ())


def _trajectory(backend: Backend, stage: Stage) -> tuple[Tensor, Tensor]:
    batch = backend.prepare(trial_runs(backend.job, _RUNS, 2.0))
    before = batch.images(stage.norm).double()
    return batch.advance(stage, 0, stage.steps).cpu().double(), batch.images(stage.norm) - before


def compare(kind: type[Backend], job: Job, stage: Stage) -> Comparison:
    job = _running(job, stage)
    backend, reference = kind(job), ReferenceBackend(replace(job, precision="fp64", device=torch.device("cpu")))
    pairs = zip(_trajectory(backend, stage), _trajectory(reference, stage), strict=True)
    return Comparison(backend.precision, *(float((ours - truth).norm() / truth.norm()) for ours, truth in pairs))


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
