"""Trying the kernels on the card at hand before `backend="auto"` trusts them.

Shapes are compiled into the kernels. A trial keeps the job's, so it launches the very binaries that the job will.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ...physics.geometry import Geometry
from ...torch_state import recording
from ..interface import Job
from ..likelihood import BOTH_GRADIENTS, GRADIENT, Tables
from ..reference.likelihood import ReferenceEvaluator
from ..trial import Errors, Tuned, bright_star, judged, layer_errors, single_steps, small_geometry, worst_error
from . import TritonBackend
from .batch import TritonBatch
from .evaluator import TritonEvaluator

_CPU = torch.device("cpu")
_tried: dict[object, Errors] = {}


def tuned_values(batch: TritonBatch) -> Tuned:
    """The twin of `reference_values`."""
    work, found = batch.workspace, {}
    dense, output = work.generator.dense, work.generator.output.weights
    if dense.sums is not None and dense.collapsed:
        dense.begin(dense.z.clone())  # a chain must find the same features from its new matrix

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


def step_errors(job: Job) -> Errors:
    """`layer_errors`, found once in a process for each set of binaries."""
    generator, critic = job.prior.generator, job.prior.discriminator
    key = (
        job.device,
        job.precision,
        generator.spec,
        critic and critic.spec,
        single_steps(job),
        job.chained,
        len(job.fit),
    )
    if key not in _tried:
        _tried[key] = layer_errors(TritonBackend, tuned_values, job)
    return _tried[key]


def likelihood_errors(geometry: Geometry, device: torch.device) -> Errors:
    """The relative errors of the likelihood alone, against fp64. This takes too little time to be worth keeping."""
    with recording():
        small, random, errors = small_geometry(geometry), np.random.default_rng(0), Errors()
        fused = TritonEvaluator(small, device, torch.float32, mirrored=True)
        plain = ReferenceEvaluator(small, _CPU, torch.float64, mirrored=True)
        tables = Tables(small.mix(bright_star(small))[None], small.loss()[None])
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
                errors[name] = max(errors.get(name, 0), worst_error(found, expected))
    return errors


def _verdict(trial: Callable[[], Errors], precision: str) -> str | None:
    """A failure is never remembered, since the card may only have been short of memory for a moment."""
    try:
        errors = trial()
    except Exception as error:  # a compiler or a driver can fail in any way
        return f"its kernels failed on this device ({type(error).__name__}: {str(error)[:200]})"
    if (worst := judged(errors, precision)).passed:
        return None
    return f"its kernels differ from the reference on this device, by {worst.error:.2g} in {worst.where}"


def likelihood_fault(geometry: Geometry, device: torch.device) -> str | None:
    """What is wrong with the likelihood's kernels on this device, as a clause; None if they match the reference."""
    return _verdict(lambda: likelihood_errors(geometry, device), "fp32")


def fault(job: Job) -> str | None:
    """The same for all of a job's kernels."""
    return likelihood_fault(job.geometry, job.device) or _verdict(
        lambda: step_errors(job), TritonBackend.precision_for(job)
    )
