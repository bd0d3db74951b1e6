"""A problem's kernels, chosen and set up once for each device and dtype, and the handle that finds them."""

import itertools
import threading
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends.check import fault
from ..backends.cpu import kernels
from ..backends.triton import TritonBackend, unavailable
from ..errors import InputError, check_choice
from .cpu import CpuEvaluator
from .interface import Evaluator, Problem
from .plain import PlainEvaluator

BACKENDS = ("triton", "cpu", "reference")  # fastest first


def _declines(backend: str, device: torch.device, dtype: torch.dtype) -> str | None:
    if backend == "reference":
        return None
    if dtype != torch.float32:
        return "it computes in single precision, and the input is double"
    if backend == "triton":
        return unavailable(device)
    if device.type != "cpu":
        return f"the device is {device}"
    return None if kernels.available() else kernels.NOT_BUILT


class Evaluators:
    def __init__(self, problem: Problem, backend: str) -> None:
        check_choice("backend", backend, ("auto", *BACKENDS))
        self.problem, self.backend = problem, backend
        self._made: dict[tuple[torch.device, torch.dtype], Evaluator] = {}
        self._lock = threading.Lock()
        # For arrays, which name no device.
        self.device = torch.device("cuda" if backend == "triton" and torch.cuda.is_available() else "cpu")
        self.dtype = torch.float64 if self.choose(self.device, torch.float32) == "reference" else torch.float32

    def choose(self, device: torch.device, dtype: torch.dtype) -> str:
        if self.backend == "auto":
            fused = "triton" if device.type == "cuda" else "cpu"
            objection = _declines(fused, device, dtype) or (fused == "triton" and fault(TritonBackend, device, "fp32"))
            return "reference" if objection else fused
        if objection := _declines(self.backend, device, dtype):
            raise InputError(f"The {self.backend} backend cannot run this: {objection}. Use backend='auto'.")
        return self.backend

    def on(self, device: torch.device, dtype: torch.dtype) -> Evaluator:
        if (device, dtype) not in self._made:
            with self._lock:
                if (device, dtype) not in self._made:
                    self._made[device, dtype] = self._make(device, dtype)
        return self._made[device, dtype]

    def _make(self, device: torch.device, dtype: torch.dtype) -> Evaluator:
        backend = self.choose(device, dtype)
        if backend == "triton":
            from .triton import TritonEvaluator

            return TritonEvaluator(self.problem, device)
        return CpuEvaluator(self.problem) if backend == "cpu" else PlainEvaluator(self.problem, device, dtype)


_KEYS = itertools.count()
_LIVE: dict[Any, Evaluators] = {}


class Plan:
    """Registered operators take tensors, not objects, so they are given `handle`, whose value finds the kernels.

    As a tensor it is no constant of a compiled graph, which therefore serves every plan of the same sizes. The kernels
    live as long as its memory does, so a backward pass may outlive the module.
    """

    def __init__(self, problem: Problem, backend: str) -> None:
        self.evaluators = Evaluators(problem, backend)
        key = np.array([next(_KEYS)])
        _LIVE[key.item()] = self.evaluators
        weakref.finalize(key, _LIVE.pop, key.item())
        with torch.inference_mode(False):
            self.handle = torch.from_numpy(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.evaluators.problem, self.evaluators.backend)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Plan":
        return self


def find(handle: Tensor, x: Tensor) -> Evaluator:
    return _LIVE[handle.item()].on(x.device, x.dtype)
