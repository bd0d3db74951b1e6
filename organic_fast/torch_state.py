"""PyTorch's global state, set aside while the library does its own work."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from .machine import unpinned

_GLOBAL_RANDOM = threading.RLock()
_GLOBAL_PRECISION = threading.Lock()
_exact_users: list[torch.device] = []
_set_aside: dict[Any, str] = {}


@contextmanager
def default_torch_state() -> Iterator[None]:
    """Autograd records at full precision, whatever `no_grad`, `inference_mode` or `autocast` the caller is in.

    New tensors are on the CPU unless they name a device.
    """
    with (
        unpinned(),
        # A default device slows every torch call, so one is set only to overrule the caller's.
        nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield


@contextmanager
def recording() -> Iterator[None]:
    """Autograd at full precision, inside a registered operator: there `enable_grad` alone records nothing."""
    with default_torch_state(), ExitStack() as stack:
        # Under a dispatch mode, as in a compiled graph's first run, an operator runs with lazy conjugation switched
        # off, and complex gradients come out silently wrong. No public call switches it back on.
        for key in (torch.DispatchKey.Conjugate, torch.DispatchKey.Negative, torch.DispatchKey.ZeroTensor):
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        yield


@contextmanager
def exact_products(device: torch.device) -> Iterator[None]:
    """fp32 products and convolutions keep all their bits. cuDNN's default, TF32, would round them to three digits.

    The settings belong to the whole process, so they are put back when the last thread leaves.
    """
    backends: Any = torch.backends
    on_card = device.type == "cuda"
    kinds = (backends.cuda.matmul, backends.cudnn.conv) if on_card else (backends.mkldnn.matmul, backends.mkldnn.conv)
    with _GLOBAL_PRECISION:
        _exact_users.append(device)
        for kind in kinds:
            if kind.fp32_precision not in ("ieee", "none"):
                _set_aside[kind], kind.fp32_precision = kind.fp32_precision, "ieee"
    try:
        yield
    finally:
        with _GLOBAL_PRECISION:
            _exact_users.remove(device)
            while _set_aside and not _exact_users:
                kind, precision = _set_aside.popitem()
                kind.fp32_precision = precision


@contextmanager
def single_precision() -> Iterator[None]:
    """New tensors are fp32, whatever default the caller has set."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        if default != torch.float32:
            torch.set_default_dtype(default)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making networks, whose weights come from the generator that all threads share. Its state is put back."""
    with _GLOBAL_RANDOM, torch.random.fork_rng(devices=[]), single_precision():
        torch.default_generator.manual_seed(seed)
        yield
