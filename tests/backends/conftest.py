from importlib.util import find_spec

import pytest
import torch

if find_spec("triton") is None:
    collect_ignore_glob = ["triton/test_[!d]*.py"]  # all but test_declines.py


@pytest.fixture
def device(monkeypatch):
    """The card, or else the CPU with a sanitised interpreter. Either way, fresh buffers hold NaN."""
    from organic_fast.backends.triton.launch import Memory

    empty = Memory.empty

    def poisoned(self, *shape, dtype=torch.float32):
        return empty(self, *shape, dtype=dtype).fill_(torch.nan if dtype.is_floating_point else 2**30)

    monkeypatch.setattr(Memory, "empty", poisoned)
    if torch.cuda.is_available():
        return torch.device("cuda")

    from backends.triton import interpreter

    interpreter.hasten(monkeypatch)
    interpreter.sanitise(monkeypatch)
    interpreter.emulate_bf16(monkeypatch)
    return torch.device("cpu")


@pytest.fixture
def traffic(monkeypatch):
    from backends.triton.pretence import Traffic

    return Traffic(monkeypatch)


@pytest.fixture
def card(monkeypatch):
    from backends.triton.disguise import ComputingTraffic

    return ComputingTraffic(monkeypatch)


@pytest.fixture
def deep_tiles(monkeypatch):
    """For tests of whole steps. test_gradients.py checks the loops with the real tiles, and a card keeps those."""
    if find_spec("triton") and not torch.cuda.is_available():
        from backends.triton import interpreter

        interpreter.deepen_tiles(monkeypatch)
