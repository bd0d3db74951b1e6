"""The GPU benchmark's parts, on small networks and whatever device there is. Nothing here bounds a time."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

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


REHEARSAL = """
import sys
sys.modules["astropy"] = None
import pytest, speed_gpu, torch._dynamo  # each table's process would import the last again
from backends.triton import interpreter
interpreter.hasten(patch := pytest.MonkeyPatch())
interpreter.deepen_tiles(patch)
sys.exit(speed_gpu.main())
"""


def test_the_gpu_command_rehearses_without_astropy(tmp_path):
    pytest.importorskip("triton")
    root, out = Path(__file__).parents[2], tmp_path / "figures.json"
    paths = os.pathsep.join(map(str, (root, root / "tests", root / "benchmarks")))
    environment = os.environ | {"PYTHONPATH": paths, "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", REHEARSAL, "--rehearse", "--out", out]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    figures = json.loads(out.read_text())
    assert list(figures) == list(speed_gpu.TABLES)
    names = [row["kernel"] for row in figures["kernels"]]
    assert (names[1], names[-1]) == ("begin_step_fwd", "end_step_fwd")
    assert all(row["GB/s"] > 0 for row in figures["kernels"])


@pytest.mark.parametrize(
    ("mishap", "said"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: os._exit(3), "status 3"),
        (lambda: time.sleep(60), "stopped after"),
    ],
)
def test_a_table_that_fails_keeps_its_rows_and_spares_the_next(tmp_path, monkeypatch, mishap, said):
    def unlucky(_):
        yield {"seconds": 1}
        mishap()

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(speed_gpu, "TABLES", {"a": (unlucky, 2), "b": (lambda _: iter([{"seconds": 2}]), 60)})
    assert speed_gpu.main(["--out", str(tmp_path / "out.json")]) == 1
    figures = json.loads((tmp_path / "out.json").read_text())
    assert (figures["a"][0], figures["b"]) == ({"seconds": 1}, [{"seconds": 2}])
    assert said in figures["a"][1]["error"]
