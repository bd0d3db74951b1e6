import os

import pytest
import torch

from organic_fast.backends.cpu import kernels

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(params=kernels.INSTRUCTION_SETS[1:])
def build(request, monkeypatch):
    """Each fp32 build of the C++ kernels."""
    if request.param not in kernels.available():
        pytest.skip(f"this machine cannot run {request.param}")
    monkeypatch.setenv("ORGANIC_FAST_ISA", request.param)
    return kernels.load(request.param)


@pytest.fixture
def threads(monkeypatch):
    """Sets the threads that the C++ kernels use, however small the problem."""
    monkeypatch.setattr("organic_fast.backends.cpu.likelihood._WORK_PER_THREAD", 1)
    return lambda count: monkeypatch.setattr(torch, "get_num_threads", lambda: count)
