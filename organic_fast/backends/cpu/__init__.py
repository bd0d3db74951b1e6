"""The CPU backend: whole steps in C++, with a run on each core or several cores on one run."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..collapsed import POLES, beyond_kernels, collapse
from ..interface import Backend, Batch, Job, Runs, Stage, dropout_masks
from . import kernels, layout
from .layout import Floats, floats, padded
from .likelihood import CpuEvaluator
from .pool import Pool


class _Run:
    """One run's state, as the arrays that `make_run` in bind_networks.h reads. Parameter groups have their values in
    the first row and, while tuned, Adam's state in the rows below. Frozen weights are shared among runs."""

    def __init__(self, backend: "CpuBackend") -> None:
        self.backend = backend
        self.state: dict[str, Floats] = {**backend.weights, "shifts": padded(np.zeros((1, len(backend.job.fit))))}
        self.dense, self.owns_dense = backend.dense, False

    def begin(self, run: Runs, loss: Floats) -> None:
        self._settle_dense()
        offset = self.state["features"][0] - self._times_dense(self.z) if "latent" in self.state else self.backend.bias
        self.keys, z = run.keys, padded(floats(run.latents))
        self.state |= {
            "latent": z,
            "features": (offset + self._times_dense(z[0]))[None],
            "loss": loss,
            "mu": floats(run.mu),
        }

    def _times_dense(self, z: Floats) -> Floats:
        # einsum runs on one thread. A BLAS call would leave its threads spinning on the cores that the steps need.
        return np.einsum("if,i->f", self.dense, z[: len(self.dense)])

    @property
    def z(self) -> Floats:
        return self.state["latent"][0, : len(self.dense)]

    def _settle_dense(self) -> None:
        """Bring a chain's dense weights up to date with the steps of its last dense stage."""
        self.state.pop("collapse", None)
        if "sums" in self.state:
            dense = torch.from_numpy(self.dense if self.owns_dense else self.dense.copy())
            dense.addmm_(self.mix, torch.from_numpy(self.state.pop("sums")), alpha=-1)
            self.dense, self.owns_dense = dense.numpy(), True

    def start_stage(self, stage: Stage) -> None:
        self._settle_dense()
        rates = dict(vars(stage.rates))
        rates["features"] += rates.pop("dense")
        rates["shifts"] = rates.pop("sparco") * bool(self.backend.job.fit)
        for group, rate in rates.items():
            values = self.state[group][:1]
            self.state[group] = layout.with_moments(values, 3 if stage.amsgrad else 2) if rate else values
        if stage.rates.dense:
            collapsed = collapse(torch.from_numpy(self.z)[None])
            self.state["collapse"], self.mix = floats(torch.cat([collapsed.poles, collapsed.weights])), collapsed.mix[0]
            if self.backend.job.chained:
                self.state["sums"] = np.zeros((POLES, self.dense.shape[1]), dtype=np.float32)


class _CpuBatch(Batch):
    def __init__(self, backend: "CpuBackend", runs: Runs) -> None:
        self.backend, self.runs = backend, [_Run(backend) for _ in range(len(runs))]
        super().__init__(backend, runs)

    def _begin(self, runs: Runs, loss: Tensor) -> None:
        self.steps_taken, tables = 0, floats(loss)
        self.backend.pool.map(
            lambda _, __, i: self.runs[i].begin(runs[i : i + 1], tables[i % len(tables)]), len(runs), teams=False
        )

    def _set_mix(self, tables: Tensor, limits: Tensor) -> None:
        mixes, ends = floats(tables), floats(limits)
        for i, run in enumerate(self.runs):
            run.state |= {"mix": mixes[i % len(mixes)], "limits": padded(ends[i])}
            run.state["shifts"][0] = 0

    def _shifts(self) -> Tensor:
        return torch.from_numpy(np.stack([run.state["shifts"][0, : len(self.backend.job.fit)] for run in self.runs]))

    def _steps(self, stage: Stage, start: int, count: int) -> Tensor:
        discriminator = self.backend.job.prior.discriminator
        scales = np.array([stage.scale(step) for step in range(start, start + count)], dtype=np.float32)
        losses = np.empty((len(self.runs), count, 2), dtype=np.float32)

        def work(stepper: Any, threads: int, i: int) -> None:
            run, masks = self.runs[i], None
            if start == 0:
                run.start_stage(stage)
            if discriminator is not None and run.state["mu"][0]:
                masks = floats(dropout_masks(discriminator, run.keys, self.steps_taken, count)[0])
            stepper.advance(threads, run.state, stage, scales, masks, losses[i])

        self.backend.pool.map(work, len(self.runs))
        self.steps_taken += count
        return torch.from_numpy(losses)

    def images(self, norm: str) -> Tensor:
        npix = self.backend.job.prior.npix
        flux = np.empty((len(self.runs), npix, npix), dtype=np.float32)
        self.backend.pool.map(
            lambda stepper, threads, i: stepper.render(threads, self.runs[i].state, norm == "image", flux[i]), len(flux)
        )
        return torch.from_numpy(flux)

    def latents(self) -> Tensor:
        return torch.from_numpy(np.stack([run.z for run in self.runs])).double()


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, job: Job) -> None:
        super().__init__(job := replace(job, device=torch.device("cpu")))
        self.instruction_set = kernels.choose(job.precision)
        self.precision = "bf16" if self.instruction_set.endswith("bf16") else "fp32"
        module, generator = kernels.load(self.instruction_set), job.prior.generator
        self.likelihood = likelihood = CpuEvaluator(job.geometry, job.device, self.dtype, False, self.instruction_set)
        model, geometry = layout.model(module, job.prior), likelihood.plan
        self.pool = Pool(lambda: module.Stepper(model, geometry))
        self.weights = {name: floats(w)[None] for name, w in layout.generator_weights(generator).items()}
        self.dense = floats(generator.dense.weight.T)
        self.bias = floats(generator.dense.bias) if generator.spec.bias else np.zeros_like(self.dense[0])

    @staticmethod
    def declines(job: Job) -> str | None:
        if job.device.type != "cpu" and not job.may_use_cpu:
            return f"the device is {job.device}"
        return beyond_kernels(job) or (None if kernels.available() else kernels.NOT_BUILT)

    @property
    def capacity(self) -> int:
        # Few enough that each core's runs stay in the shared cache, and enough to even out the cores' speeds.
        tunes_convs = any(stage.rates.convs for stage in self.job.stages)
        return self.pool.threads * (1 if tunes_convs else 8)

    def prepare(self, runs: Runs) -> Batch:
        return _CpuBatch(self, runs)
