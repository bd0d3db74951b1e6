"""Fused GPU kernels in Triton. Triton itself is imported only when a backend is built."""

import os
import shutil
import weakref
from functools import cached_property, lru_cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch

from ..collapsed import beyond_kernels
from ..interface import Backend, Job, Runs

if TYPE_CHECKING:
    from .batch import TritonBatch, Workspace
    from .stock import Stock

_MAX_LAYER = 2**30  # values in one run's layer, within which offsets are 32-bit
_KEPT_STAGES = 8  # whose learning rates stay on the device


def unavailable(device: torch.device) -> str | None:
    """Why no Triton kernel can run on `device`, as a clause; None if they can."""
    if find_spec("triton") is None:
        return "Triton is not installed"
    if device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1":
        return None
    if not torch.cuda.is_available():
        return "no CUDA device is visible"
    if device.type != "cuda":
        return f"the device is {device}, not a CUDA device"
    if torch.version.hip:
        return "the kernels are written for NVIDIA cards"
    if (device.index or 0) >= torch.cuda.device_count():
        return f"there is no device {device}"
    major, minor = torch.cuda.get_device_capability(device)
    if major < 8:
        return f"the card's compute capability is {major}.{minor}, below 8.0"
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "Triton needs a C compiler to launch kernels, and none was found"
    return None


class TritonBackend(Backend):
    name = "triton"

    def __init__(self, job: Job) -> None:
        from .evaluator import TritonEvaluator
        from .schedule import step_rows

        super().__init__(job)
        self.precision = self.precision_for(job)
        self.likelihood = likelihood = TritonEvaluator(job.geometry, job.device, self.dtype, mirrored=False)
        self.layout, self.device = likelihood.layout, likelihood.layout.device
        self.step_rows = lru_cache(_KEPT_STAGES)(partial(step_rows, device=self.device))

    @staticmethod
    def precision_for(job: Job) -> str:
        """bf16 has fp32's range, which the gradients need. The interpreter computes it wrongly."""
        from .launch import on_card

        return "bf16" if job.precision == "auto" and on_card(job.device) else "fp32"

    @staticmethod
    def declines(job: Job) -> str | None:
        generator, critic = job.prior.generator.spec, job.prior.discriminator
        layers = [(generator.base << i) ** 2 * width for i, width in enumerate(generator.widths)]
        layers += [(generator.npix >> i) ** 2 * w for i, w in enumerate(critic.spec.widths if critic else (), 1)]
        too_large = f"a layer holds more than {_MAX_LAYER:,} values" if max(layers) > _MAX_LAYER else None
        return beyond_kernels(job) or too_large or unavailable(job.device)

    @cached_property
    def _stock(self) -> "Stock[Workspace]":
        from .batch import Workspace
        from .stock import Stock

        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        return Stock(partial(Workspace, self.job, self.layout, dtype), self.device)

    @property
    def capacity(self) -> int:
        return self._stock.capacity

    def prepare(self, runs: Runs) -> "TritonBatch":
        from .batch import TritonBatch

        buffers = self._stock.take(len(runs))
        batch = TritonBatch(self, buffers.for_batch(len(runs)), self.step_rows, runs)
        weakref.finalize(batch, self._stock.give_back, buffers)
        return batch
