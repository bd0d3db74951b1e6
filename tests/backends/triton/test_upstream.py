"""The losses that upstream ORGANIC recorded on a real observation.

A card takes all three restarts of ten steps. The interpreter takes fewer unless ORGANIC_FAST_FULL_TESTS=1.
"""

import os

import numpy as np
import pytest
import torch
from backends.triton.pairs import backends
from cases import STARS

from organic_fast.backends.interface import Rates, Runs, Stage
from organic_fast.backends.triton.settings import TILES, Tile
from organic_fast.physics.geometry import Geometry

STAGE = Stage(10, Rates(dense=1e-4, convs=1e-4, norms=1e-4, output=1e-4), amsgrad=True)
# The interpreter's time goes by the number of operations, hardly by their size.
LARGE_TILES = {
    "upsample": Tile(256, 256, 64),
    "downsample": Tile(256, 128, 256),
    "weight_gradient": Tile(128, 256, 128),
    "output_fwd": Tile(256, 0, 1024),
    "matmul": Tile(128, 1024, 128),
    "output_bwd": Tile(512, 32),
    "elementwise": Tile(16384),
    "samples": Tile(512),
    "points": Tile(512),
    "spread": Tile(16, 0, 256),
}


@pytest.mark.parametrize("kind", ["reset", "chain"])
def test_recorded_losses(device, shared, kind, monkeypatch):
    pytest.importorskip("astropy")
    pytest.importorskip("h5py")
    from organic_fast import read_oifits
    from organic_fast.prior.keras import import_keras

    full = device.type == "cuda" or os.environ.get("ORGANIC_FAST_FULL_TESTS") == "1"
    if kind == "chain" and not full:
        pytest.skip("too slow in the interpreter; set ORGANIC_FAST_FULL_TESTS=1")
    restarts, steps = (3, 10) if full else (1, 4)
    if device.type == "cpu":
        for name, tile in LARGE_TILES.items():
            monkeypatch.setitem(TILES, name, (tile,))
    folder, data = shared / "upstream", read_oifits(shared / "iras08544")
    prior = import_keras(folder / "generator64.h5", folder / "discriminator64.h5")
    recorded = np.load(folder / "values.npz")
    backend, _ = backends(device, prior, Geometry(data, 64, 0.6, "bilinear"), [STAGE], chained=kind == "chain")
    values = STARS.vector().repeat(3, 1)
    latents = torch.from_numpy(recorded[f"{kind}_z"]).double()
    runs = Runs(latents, torch.full((3,), 2.0).double(), values, torch.ones(3, len(data)), torch.arange(3))[:restarts]

    if kind == "reset":
        losses = backend.prepare(runs).advance(STAGE, 0, steps)
    else:
        batch, losses = backend.prepare(runs[:1]), torch.empty(restarts, steps, 2)
        for i in range(restarts):
            if i:
                batch.restart(runs[i : i + 1])
            losses[i] = batch.advance(STAGE, 0, steps)[0]
    for name, ours in zip(("fdata", "frgl"), losses.unbind(-1), strict=True):
        error = np.abs(ours.numpy(force=True) / recorded[f"{kind}_{name}"][:restarts, :steps] - 1).max()
        print(f"{kind} {name}: {error:.1e}")
        assert error < 1e-3
