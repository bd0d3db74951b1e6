"""Trying the kernels on the card at hand before `backend="auto"` trusts them.

Shapes are compiled into the kernels, so a trial has the job's own architecture, stages and Fourier grid, and launches
the very binaries that the job will. Its weights and data values are made up, such that rounding is not magnified.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...physics.components import Point
from ...physics.geometry import Geometry
from ...physics.measurements import ABSOLUTE, Measurements
from ...physics.observables import OBSERVABLES
from ...physics.observations import Observations
from ...physics.scene import Scene
from ...physics.sparco import SPARCO
from ...prior.networks import Discriminator, Generator
from ...prior.prior import Prior
from ...torch_state import default_torch_state, recording, seeded
from ..check import trial_runs
from ..interface import Job, Rates, Stage
from ..likelihood import BOTH_GRADIENTS, GRADIENT, Tables
from ..reference import ReferenceBackend, ReferenceBatch
from ..reference.likelihood import ReferenceEvaluator
from . import TritonBackend
from .batch import TritonBatch
from .evaluator import TritonEvaluator

# Of the relative error of each loss, gradient and update. Emulated bf16 errs by up to 0.05 on the paper's networks.
TOLERANCES = {"fp32": 1e-3, "bf16": 0.1}
_CPU = torch.device("cpu")
_POINTS, _BLOCK = 48, 12  # of each observable
_LARGE_MU = 1e9  # at which the discriminator's gradient swamps the data's

Errors = dict[str, float]
_tried: dict[object, Errors] = {}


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


def _bright_star(geometry: Geometry, values: int = 0) -> Scene:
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
            weight.mul_(torch.empty_like(weight).uniform_(0.35, 0.45))
            bias.uniform_(0.9, 1.1).mul_(torch.randint(2, bias.shape) * 2 - 1)
        # Each convolution is blind to those offsets. Else its output would be a chequerboard, which rounds unevenly.
        for norm, conv in zip(generator.norms, generator.convs[1:], strict=False):
            weight, offsets = cast(Tensor, conv.weight), F.leaky_relu(norm.bias, generator.spec.slope)
            weight -= offsets[:, None, None, None] * torch.tensordot(offsets, weight, 1) / (offsets @ offsets)
    return Prior(generator, critic)


def _error(ours: Tensor, truth: Tensor) -> float:
    """The worst run's relative error; infinite in place of NaN."""
    ours, truth = (x.detach().cpu().double().reshape(len(x), -1) for x in (ours, truth))
    errors = (ours - truth).norm(dim=1) / truth.norm(dim=1).clamp(min=1e-300)
    return float(errors.nan_to_num(torch.inf, torch.inf).max())


def tuned_values(batch: TritonBatch) -> dict[str, tuple[Tensor, Tensor]]:
    """Adam's first moment and the values that the next step would read, as (runs, values) in the reference's order."""
    work, found = batch.workspace, {}
    dense, output = work.generator.dense, work.generator.output.weights

    def add(name: str, master: Tensor, read: Tensor, *order: int) -> None:
        if moments := work.adam.moments.get(id(master)):
            m, values = (x.to(_CPU, copy=True).permute(order or tuple(range(x.ndim))) for x in (moments[0], read))
            found[name] = m.flatten(1), values.flatten(1)

    add("latent", dense.z, dense.z)
    add("features", dense.offset, dense.operand)
    add("dense.weight", dense.product, dense.operand)
    for i, conv in enumerate(work.generator.convs):
        add(f"convs.{i}.weight", conv.weights.master, conv.weights.operand, 0, 1, 4, 2, 3)
        add(f"norms.{i}", conv.above.norm, conv.above.norm)
    add("output.weight", output.master, output.operand, 0, 3, 1, 2)
    if work.shifts:
        add("sparco", work.shifts.values, work.shifts.values)
    return found


def true_values(batch: ReferenceBatch, stage: Stage) -> dict[str, tuple[Tensor, Tensor]]:
    """The twin of `tuned_values`. For the dense layer and its offset, both are those of the features."""
    found: dict[str, tuple[list[Tensor], list[Tensor]]] = {}
    for run in batch.runs:
        for name, (values, _) in run.tuned(stage).items():
            # A norm's shifts count with its scales, since the next norm cancels nearly all of their gradient.
            moments, read = found.setdefault(name.rpartition(".")[0] if name.startswith("norms") else name, ([], []))
            m = run.moments[name].m
            moments.append(m @ run.z / (run.z @ run.z) if name == "dense.weight" else m)
            read.append(run.features() if name in ("dense.weight", "features") else values)
    count = len(batch.runs)
    return {name: (_by_run(moments, count), _by_run(read, count)) for name, (moments, read) in found.items()}


def _by_run(parts: list[Tensor], count: int) -> Tensor:
    return torch.stack(parts).detach().reshape(count, -1)


def _one_step(fused: TritonBackend, plain: ReferenceBackend, stage: Stage, mus: list[float]) -> Errors:
    runs = replace(trial_runs(fused.job, len(mus), 0), mu=torch.tensor(mus, dtype=torch.float64))
    fused.prepare(runs).advance(stage, 0, 1)  # so that the step below replays a graph, on buffers that were used
    ours, truth = fused.prepare(runs), plain.prepare(runs)
    errors = {"the image": _error(ours.images(stage.norm), truth.images(stage.norm))}
    losses, true_losses = ours.advance(stage, 0, 1), truth.advance(stage, 0, 1)
    errors |= {name: _error(losses[..., i], true_losses[..., i]) for i, name in enumerate(("fdata", "frgl"))}
    if fused.job.chained and stage.rates.dense:
        ours.workspace.generator.dense.begin(runs.latents)  # which must find the same features from the new matrix
    found = tuned_values(ours)
    for name, (gradient, values) in true_values(truth, stage).items():
        errors[f"the gradient of {name}"] = _error(found[name][0], gradient)
        # Adam's first step follows the gradient's sign, which rounding decides where the gradient is near zero.
        errors[f"the update of {name}"] = _error(gradient * found[name][1], gradient * values)
    return errors


def step_errors(job: Job) -> Errors:
    """The relative errors of one step of each stage, with and without the discriminator, against fp64."""
    # Without momentum, Adam's first moment is the gradient. At a rate of 1 the update outweighs the values before it.
    stages = tuple(
        dict.fromkeys(
            Stage(1, Rates(**dict.fromkeys(job.rates(s), 1.0)), s.norm, s.log_data, 0, 0, eps=1e-12, amsgrad=s.amsgrad)
            for s in job.stages
        )
    )
    critic = job.prior.discriminator
    key = job.device, job.precision, job.prior.generator.spec, critic and critic.spec, stages, job.chained, len(job.fit)
    if key not in _tried:
        with default_torch_state():
            geometry, scene = small_geometry(job.geometry), _bright_star(job.geometry, len(job.fit))
            fit = tuple(scene.kinds)[: len(job.fit)]
            trial = replace(job, prior=_steady_prior(job.prior), geometry=geometry, scene=scene, stages=stages, fit=fit)
            backends = TritonBackend(trial), ReferenceBackend(replace(trial, precision="fp64", device=_CPU))
            batches = [[0.0], [0.0, _LARGE_MU]] if critic else [[0.0]]
            found = [_one_step(*backends, stage, mus) for stage in stages for mus in batches]
        _tried[key] = {name: max(each.get(name, 0) for each in found) for errors in found for name in errors}
    return _tried[key]


def likelihood_errors(geometry: Geometry, device: torch.device) -> Errors:
    """The relative errors of the likelihood alone, against fp64. This takes too little time to be worth keeping."""
    with recording():
        small, random, errors = small_geometry(geometry), np.random.default_rng(0), Errors()
        fused = TritonEvaluator(small, device, torch.float32, mirrored=True)
        plain = ReferenceEvaluator(small, _CPU, torch.float64, mirrored=True)
        tables = Tables(small.mix(_bright_star(small))[None], small.loss()[None])
        image = torch.from_numpy(random.random((1, small.npix, small.npix)) ** 8)
        image[0, 0, 0] = image.sum()  # noise alone has visibilities near zero
        visibilities, slopes = plain("visibilities", image, tables).value, random.normal(size=(1, plain.points))
        for route, wanted, *given in (
            ("fdata", GRADIENT, image, None),
            ("fdata", BOTH_GRADIENTS, image, None),
            ("observables", GRADIENT, visibilities, torch.from_numpy(slopes)),
        ):
            x, weights, *placed = (t if t is None else t.to(device, torch.float32) for t in (*given, *tables))
            ours = fused(route, x, Tables(*placed), wanted, weights)  # type: ignore[arg-type]
            truth = plain(route, given[0], tables, wanted, given[1])  # type: ignore[arg-type]
            names = route, f"the gradient of {route}", f"the stars' gradient of {route}"
            for name, found, expected in list(zip(names, ours, truth, strict=True))[: 1 + wanted]:
                errors[name] = max(errors.get(name, 0), _error(found, expected))
    return errors


def _verdict(trial: Callable[[], Errors], precision: str) -> str | None:
    """A failure is never remembered, since the card may only have been short of memory for a moment."""
    try:
        errors = trial()
    except Exception as error:  # a compiler or a driver can fail in any way
        return f"its kernels failed on this device ({type(error).__name__}: {str(error)[:200]})"
    name, worst = max(errors.items(), key=lambda item: item[1], default=("", 0.0))
    if worst < TOLERANCES[precision]:
        return None
    return f"its kernels differ from the reference on this device, by {worst:.2g} in {name}"


def likelihood_fault(geometry: Geometry, device: torch.device) -> str | None:
    """What is wrong with the likelihood's kernels on this device, as a clause; None if they match the reference."""
    return _verdict(lambda: likelihood_errors(geometry, device), "fp32")


def fault(job: Job) -> str | None:
    """The same for all of a job's kernels."""
    return likelihood_fault(job.geometry, job.device) or _verdict(
        lambda: step_errors(job), TritonBackend.precision_for(job)
    )
