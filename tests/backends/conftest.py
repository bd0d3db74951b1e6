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
def deep_tiles(monkeypatch):
    """The interpreter's time goes by a loop's passes, so these tiles take a small layer's whole sum in one.

    test_gradients.py checks the loops with the real tiles. A card always keeps those.
    """
    from organic_fast.backends.triton.settings import TILES, Tile

    deep = {
        "upsample": Tile(64, 64, 64),
        "downsample": Tile(64, 64, 256),
        "weight_gradient": Tile(64, 256, 64),
        "output_fwd": Tile(16, 0, 1024),
        "output_bwd": Tile(64, 32),
        "matmul": Tile(64, 64, 64),
        "samples": Tile(128),
        "spread": Tile(16, 0, 128),
    }
    for name, tile in () if torch.cuda.is_available() else deep.items():
        monkeypatch.setitem(TILES, name, (tile,))
