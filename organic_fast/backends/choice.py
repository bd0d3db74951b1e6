"""Choosing the device, and the backend for a job or for a likelihood alone."""

import warnings

import torch

from ..errors import InputError, check_choice
from ..physics.geometry import Geometry
from .cpu import CpuBackend, kernels
from .cpu.descent import CpuDescent
from .cpu.likelihood import CpuEvaluator
from .descent import Descent, PlainDescent
from .interface import Backend, Job
from .likelihood import Evaluator
from .reference import ReferenceBackend
from .reference.likelihood import ReferenceEvaluator
from .triton import TritonBackend, unavailable

BACKENDS: dict[str, type[Backend]] = {kind.name: kind for kind in (TritonBackend, CpuBackend, ReferenceBackend)}


def choose_device(device: str | torch.device | None, backend: str = "auto") -> torch.device:
    """The device named, or else a CUDA card if there is one and the backend can use it."""
    if device is None:
        return torch.device("cuda" if backend != "cpu" and torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise InputError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device={device!r} does not exist: PyTorch sees {torch.cuda.device_count()} CUDA devices.")
    return chosen


def _against_triton(job: Job) -> str | None:
    """Cards and drivers differ, so "auto" trusts the kernels only once they have matched the reference on this one."""
    if job.device.type == "cpu":
        return "the device is the CPU"  # where Triton's interpreter can run them, but only to test them
    if objection := TritonBackend.declines(job):
        return objection
    from .triton.trial import fault  # which imports Triton

    return fault(job)


def choose_backend(job: Job, name: str) -> tuple[type[Backend], str]:
    """The backend named, or for "auto" the fastest that can run `job`, with the reason as a sentence."""
    if name != "auto":
        if objection := BACKENDS[name].declines(job):
            raise InputError(f"The {name} backend cannot run this: {objection}. Use backend='auto'.")
        return BACKENDS[name], "It was asked for."
    objections = []
    for kind in BACKENDS.values():
        objection = _against_triton(job) if kind is TritonBackend else kind.declines(job)
        if not objection:
            break
        objections.append(f"not {kind.name}, since {objection}")
    return kind, "; ".join(["It is the fastest that can run this", *objections]) + "."


def _against_likelihood(backend: str, device: torch.device, dtype: torch.dtype) -> str | None:
    if backend == "reference":
        return None
    if dtype != torch.float32:
        return "it computes in single precision, and the input is double"
    if backend == "triton":
        return unavailable(device)
    if device.type != "cpu":
        return f"the device is {device}"
    return None if kernels.available() else kernels.NOT_BUILT


def choose_likelihood(name: str, device: torch.device, dtype: torch.dtype) -> str:
    """The backend named, or for "auto" the fastest whose likelihood takes such tensors."""
    check_choice("backend", name, ("auto", *BACKENDS))
    if name == "auto":
        fused = "triton" if device.type == "cuda" else "cpu"
        return "reference" if _against_likelihood(fused, device, dtype) else fused
    if objection := _against_likelihood(name, device, dtype):
        raise InputError(f"The {name} backend cannot run this: {objection}. Use backend='auto'.")
    return name


def make_likelihood(
    geometry: Geometry, name: str, device: torch.device, dtype: torch.dtype, may_use_cpu: bool = False
) -> Evaluator:
    """For images in FITS orientation. "auto" takes the Triton kernels only once they have matched the reference.

    With `may_use_cpu`, it leaves a card that cannot run them for the C++ kernels.
    """
    chosen, fault, cpu = choose_likelihood(name, device, dtype), None, torch.device("cpu")
    if chosen == "triton":
        from .triton.evaluator import TritonEvaluator  # which imports Triton
        from .triton.trial import likelihood_fault

        if name != "auto" or not (fault := likelihood_fault(geometry, device)):
            return TritonEvaluator(geometry, device, dtype, mirrored=True)
    if may_use_cpu and choose_likelihood(name, cpu, dtype) == "cpu":
        chosen, device = "cpu", cpu
    if fault:
        where = "on the CPU" if chosen == "cpu" else "in plain PyTorch"
        warnings.warn(f"The likelihood runs {where}, not in Triton, since {fault}.", stacklevel=2)
    return (CpuEvaluator if chosen == "cpu" else ReferenceEvaluator)(geometry, device, dtype, mirrored=True)


def descent_for(likelihood: Evaluator) -> type[Descent]:
    if likelihood.name == "triton":
        from .triton.descent import ReplayedDescent  # which imports Triton

        return ReplayedDescent
    return CpuDescent if isinstance(likelihood, CpuEvaluator) else PlainDescent
