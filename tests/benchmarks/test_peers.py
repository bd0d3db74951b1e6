"""The GPU benchmark's parts, on small networks and whatever device there is. Nothing here bounds a time."""

from dataclasses import replace

import pytest
import pytorch_alone
import speed_gpu
import torch
from cases import BINARY, random_data, random_prior, relative_error

import organic_fast as of
from organic_fast.engine.settings import check_settings
from organic_fast.engine.task import Task


def small_task(backend, **options):
    prior = random_prior(npix=16, widths=(16, 16), critic=(16,))
    prior.discriminator.spec = replace(prior.discriminator.spec, dropout=0)  # the peer draws its own masks
    given = {"prior": prior, "ps": 1.0, "recipe": "paper", "nrestart": 2, "epochs": 1, "backend": backend}
    return Task(check_settings(random_data(), BINARY, progress=False, **given | options))


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_pytorch_alone_takes_the_papers_steps(monkeypatch, layout):
    monkeypatch.setattr(pytorch_alone, "mixed_precision", lambda _: torch.autocast("cpu", enabled=False))
    task = small_task("reference", device="cpu", nrestart=3, epochs=5)
    step = pytorch_alone.Restarts(task, 3, layout).stepper(compiled=False)
    peer = torch.stack([step() for _ in range(5)], dim=1).numpy()
    options = {
        "prior": task.settings.prior,
        "ps": 1.0,
        "recipe": task.settings.recipe,
        "backend": "reference",
        "device": "cpu",
    }
    truth = of.reconstruct(task.geometry.data, BINARY, **options).restarts.losses[..., 0]
    # torch's Adam and Keras' place epsilon differently.
    assert relative_error(peer - peer[:, :1], truth - truth[:, :1]) < 1e-2


def test_the_gpu_tables_cover_every_peer_and_kernel(monkeypatch):
    pytest.importorskip("triton")
    from backends.triton import interpreter

    interpreter.hasten(monkeypatch)
    task = small_task("triton")
    jobs = {row["the paper's job"] for row in speed_gpu.paper_job(task, sample=1)}
    assert jobs >= {"triton", "triton, first call", "restart-by-restart loop", "PyTorch alone, eager, channels_last"}
    rows = speed_gpu.kernels(task, repeats=1)
    assert (rows[0]["kernel"], rows[-1]["kernel"]) == ("begin_step_fwd", "end_step_fwd")
    assert all(row["GB/s"] > 0 for row in rows)
