"""The same problem on the Triton backend and on the reference."""

from dataclasses import replace

import torch
from cases import STARS

from organic_fast.backends.interface import Job
from organic_fast.backends.reference import ReferenceBackend
from organic_fast.backends.triton import TritonBackend


def backends(device, prior, geometry, stages, *, scene=STARS, fit=(), chained=False, precisions=("fp32", "fp64")):
    job = Job(prior, geometry, scene, tuple(stages), fit, chained, precision=precisions[0], device=device)
    assert TritonBackend.declines(job) is None
    fused = TritonBackend(job)
    if job.precision == "auto" and device.type == "cpu":
        fused.precision = "bf16"  # which the `device` fixture emulates
    return fused, ReferenceBackend(replace(job, precision=precisions[1], device=torch.device("cpu")))
