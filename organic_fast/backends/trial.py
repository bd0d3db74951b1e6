"""Comparing one step of a fast backend with the reference, layer by layer.

The trial keeps a job's architecture, stages and Fourier grid. Its weights and data values are made up, such that
rounding is not magnified and a small fault stands out even in bf16.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import rng
from ..physics.components import Point
from ..physics.geometry import Geometry
from ..physics.measurements import ABSOLUTE, Measurements
from ..physics.observables import OBSERVABLES
from ..physics.observations import Observations
from ..physics.scene import Scene
from ..physics.sparco import SPARCO
from ..prior.networks import Discriminator, Generator
from ..prior.prior import Prior
from ..torch_state import default_torch_state, seeded
from .interface import Backend, Job, Rates, Runs, Stage
from .reference import ReferenceBackend, ReferenceBatch

# Of relative errors; docs/gpu.md has those of right kernels. The gradients of the layers after the dense one are sums
# over all pixels that mostly cancel, so bf16 moves them the most.
_FP32_TOLERANCE, _BF16_TOLERANCE, _BF16_SUMS_TOLERANCE = 1e-3, 0.025, 0.08
_POINTS, _BLOCK = 48, 12  # of each observable
_LARGE_MU = 1e9  # at which the discriminator's gradient swamps the data's

Errors = dict[str, float]
# For each tuned layer, Adam's first moment and the values that the next step would read, each as (runs, values).
Tuned = dict[str, tuple[Tensor, Tensor]]
Reader = Callable[[Any], Tuned]  # of one backend's batch, in the reference's order


class Finding(NamedTuple):
    where: str
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error < self.tolerance


def judged(errors: Errors, precision: str) -> Finding:
    """The error that is largest for its tolerance."""

    def finding(where: str) -> Finding:
        is_sum = any(layer in where for layer in ("convs", "norms", "output"))
        tolerance = _FP32_TOLERANCE if precision == "fp32" else _BF16_SUMS_TOLERANCE if is_sum else _BF16_TOLERANCE
        return Finding(where, errors[where], tolerance)

    return max(map(finding, errors), key=lambda each: each.error / each.tolerance, default=Finding("", 0, 1))


def trial_runs(job: Job, count: int, mu: float) -> Runs:
    keys = rng.derive(0, torch.arange(count))
    latents, values = rng.normal(keys, job.prior.generator.spec.latent), job.scene.vector()
    mus, weights = torch.full((count,), mu, dtype=torch.float64), torch.ones(count, len(job.geometry.data))
    return Runs(latents, mus, values.repeat(count, 1), weights, keys)


def reference_for(job: Job) -> ReferenceBackend:
    return ReferenceBackend(replace(job, precision="fp64", device=torch.device("cpu")))


def small_geometry(geometry: Geometry) -> Geometry:
    """A few points of each observable, among them those that set the size of the grid and the smearing."""
    data, random = geometry.data, np.random.default_rng(0)
    sampling, parts = data.sampling, {}
    nodes = geometry.nodes()[0].reshape(-1, len(sampling), 2)
    widest = (np.hypot(*sampling.uv.T) * sampling.band / sampling.wave).argmax()
    outermost = [*nodes.min(axis=0).argmin(axis=0), *nodes.max(axis=0).argmax(axis=0), widest]
    for (name, points), links in zip(data.used.items(), geometry.links, strict=True):
        needed = [(links.index == sample).any(axis=0).argmax() for sample in outermost]
        few = points[np.append(needed, random.integers(len(points), size=_POINTS - len(needed)))]
        value = random.uniform(-0.3, 0.3, _POINTS) + 0.6 * (not OBSERVABLES[name].is_phase)
        block, order = np.arange(_POINTS) // _BLOCK, 1 if links.trends else ABSOLUTE
        parts[name] = Measurements.of(value, 0.1, few.uv, few.wave, block, band=few.band, order=order)
    common = None if geometry.common is None else np.full(_POINTS * len(parts), 0.02)
    return replace(geometry, data=Observations(**parts, use=tuple(parts)), common=common)  # type: ignore[arg-type]


def bright_star(geometry: Geometry, values: int = 0) -> Scene:
    """No visibility comes near zero, where its phase would be ill defined. It has at least `values` to fit."""
    ps, wave = geometry.ps, geometry.data.sampling.wave
    star = SPARCO(fstar=0.6, dstar=0, udstar=ps / 2, fsec=0.04, dsec=0, xsec=-ps, ysec=ps / 2, fbkg=0.05)
    return Scene.of(star, [Point(0.01 / values, east=ps) for _ in range(values // 4)], wave)


def _steady_prior(like: Prior) -> Prior:
    """Untrained networks whose leaky ReLUs have inputs around 1 or -1, so that rounding seldom changes their slope."""
    with seeded(0), torch.no_grad():
        generator = Generator(like.generator.spec).eval().requires_grad_(False)
        generator.dense.weight.normal_(0, generator.spec.latent**-0.5)
        generator.output.weight.normal_(0, 0.5 * generator.output.weight.numel() ** -0.5)
        critic = like.discriminator and Discriminator(like.discriminator.spec).eval().requires_grad_(False)
        for layer in (*generator.norms, *(critic.convs if critic else ())):
            weight, bias = cast(Tensor, layer.weight), cast(Tensor, layer.bias)
            weight.mul_(torch.empty_like(weight).uniform_(0.25, 0.3))
            bias.uniform_(0.9, 1.1).mul_(torch.randint(2, bias.shape) * 2 - 1)
        # Each convolution is blind to those offsets. Else its output would be a chequerboard, which rounds unevenly.
        for norm, conv in zip(generator.norms, generator.convs[1:], strict=False):
            weight, offsets = cast(Tensor, conv.weight), F.leaky_relu(norm.bias, generator.spec.slope)
            weight -= offsets[:, None, None, None] * torch.tensordot(offsets, weight, 1) / (offsets @ offsets)
    return Prior(generator, critic)


def worst_error(ours: Tensor, truth: Tensor) -> float:
    """The worst run's relative error; infinite in place of NaN."""
    ours, truth = (x.detach().cpu().double().reshape(len(x), -1) for x in (ours, truth))
    errors = (ours - truth).norm(dim=1) / truth.norm(dim=1).clamp(min=1e-300)
    return float(errors.nan_to_num(torch.inf, torch.inf).max())


def layer_of(parameter: str) -> str:
    """A norm's shifts count with its scales, since the next norm cancels nearly all of their gradient."""
    return parameter.rpartition(".")[0] if parameter.startswith("norms") else parameter


def reference_values(batch: ReferenceBatch, stage: Stage) -> Tuned:
    """For the dense layer and its offset, both are those of the features."""
    found: dict[str, tuple[list[Tensor], list[Tensor]]] = {}
    for run in batch.runs:
        for name, (values, _) in run.tuned(stage).items():
            moments, read = found.setdefault(layer_of(name), ([], []))
            m = run.moments[name].m
            moments.append(m @ run.z / (run.z @ run.z) if name == "dense.weight" else m)
            read.append(run.features() if name in ("dense.weight", "features") else values)
    count = len(batch.runs)
    return {name: (_by_run(moments, count), _by_run(read, count)) for name, (moments, read) in found.items()}


def _by_run(parts: list[Tensor], count: int) -> Tensor:
    return torch.stack(parts).detach().reshape(count, -1)


def _one_step(fast: Backend, read: Reader, plain: ReferenceBackend, stage: Stage, mus: list[float]) -> Errors:
    runs = replace(trial_runs(fast.job, len(mus), 0), mu=torch.tensor(mus, dtype=torch.float64))
    fast.prepare(runs).advance(stage, 0, 1)  # so that the step below is on used buffers, and on a card replays a graph
    ours, truth = fast.prepare(runs), plain.prepare(runs)
    errors = {"the image": worst_error(ours.images(stage.norm), truth.images(stage.norm))}
    losses, true_losses = ours.advance(stage, 0, 1), truth.advance(stage, 0, 1)
    errors |= {name: worst_error(losses[..., i], true_losses[..., i]) for i, name in enumerate(("fdata", "frgl"))}
    found = read(ours)
    for name, (gradient, values) in reference_values(truth, stage).items():
        errors[f"the gradient of {name}"] = worst_error(found[name][0], gradient)
        # Adam's first step follows the gradient's sign, which rounding decides where the gradient is near zero.
        errors[f"the update of {name}"] = worst_error(gradient * found[name][1], gradient * values)
    return errors


def single_steps(job: Job) -> tuple[Stage, ...]:
    """Without momentum, Adam's first moment is the gradient. At a rate of 1 the update outweighs the values before."""
    return tuple(
        dict.fromkeys(
            Stage(1, Rates(**dict.fromkeys(job.rates(s), 1.0)), s.norm, s.log_data, 0, 0, eps=1e-12, amsgrad=s.amsgrad)
            for s in job.stages
        )
    )


@default_torch_state()
def layer_errors(kind: type[Backend], read: Reader, job: Job) -> Errors:
    """The relative errors of one step of each stage, with and without the discriminator, against fp64."""
    geometry, scene, stages = small_geometry(job.geometry), bright_star(job.geometry, len(job.fit)), single_steps(job)
    fit = tuple(scene.kinds)[: len(job.fit)]
    trial = replace(job, prior=_steady_prior(job.prior), geometry=geometry, scene=scene, stages=stages, fit=fit)
    fast, plain = kind(trial), reference_for(trial)
    batches = [[0.0], [0.0, _LARGE_MU]] if job.prior.discriminator else [[0.0]]
    found = [_one_step(fast, read, plain, stage, mus) for stage in stages for mus in batches]
    return {name: max(each.get(name, 0) for each in found) for errors in found for name in errors}
