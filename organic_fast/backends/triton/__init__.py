"""Fused GPU kernels in Triton. Triton itself is imported only when a backend is built."""

import os
import shutil
import weakref
from collections import deque
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch

from ..collapsed import beyond_kernels
from ..interface import Backend, Batch, Job, Runs
from .settings import MAX_BATCH, MEMORY_SHARE

if TYPE_CHECKING:
    from .batch import Workspace

_INTERPRETER_MEMORY = 2**31  # bytes taken to be free where there is no card to ask
_MAX_LAYER = 2**30  # values in one run's layer, within which offsets are 32-bit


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
        from .launch import on_card

        super().__init__(job)
        # bf16 has fp32's range, which the gradients need. The interpreter computes it wrongly.
        self.precision = "bf16" if job.precision == "auto" and on_card(job.device) else "fp32"
        self.likelihood = likelihood = TritonEvaluator(job.geometry, job.device, self.dtype, mirrored=False)
        self.layout = likelihood.layout
        self._spare: deque[Workspace] = deque(maxlen=1)  # the last dead batch's buffers and graphs

    @staticmethod
    def declines(job: Job) -> str | None:
        generator, critic = job.prior.generator.spec, job.prior.discriminator
        layers = [(generator.base << i) ** 2 * width for i, width in enumerate(generator.widths)]
        layers += [(generator.npix >> i) ** 2 * w for i, w in enumerate(critic.spec.widths if critic else (), 1)]
        too_large = f"a layer holds more than {_MAX_LAYER:,} values" if max(layers) > _MAX_LAYER else None
        return beyond_kernels(job) or too_large or unavailable(job.device)

    @cached_property
    def capacity(self) -> int:
        device, free = self.layout.device, _INTERPRETER_MEMORY
        per_run = self._workspace(1).memory.used
        if device.type == "cuda":
            cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            free = torch.cuda.mem_get_info(device)[0] + cached
        return max(1, min(MAX_BATCH, int(MEMORY_SHARE * free / per_run)))

    def prepare(self, runs: Runs) -> Batch:
        from .batch import TritonBatch

        if self._spare and self._spare[0].size != len(runs):
            self._spare.clear()
        workspace = self._spare.pop() if self._spare else self._workspace(len(runs))
        batch = TritonBatch(self, workspace, runs)
        weakref.finalize(batch, self._spare.append, workspace)
        return batch

    def _workspace(self, size: int) -> "Workspace":
        from .batch import Workspace

        return Workspace(self.job, self.layout, size, torch.bfloat16 if self.precision == "bf16" else torch.float32)
