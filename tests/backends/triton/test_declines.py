import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from cases import STARS, random_data, random_prior

from organic_fast.backends import triton as package
from organic_fast.backends.interface import Job
from organic_fast.physics.geometry import Geometry

JOB = Job(random_prior(8), Geometry(random_data(), 8, 0.6), STARS, (), device=torch.device("cuda"))
declines = package.TritonBackend.declines


@pytest.fixture
def card(monkeypatch):
    """A machine with Triton, a C compiler and one sm_80 card."""
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("CC", "cc")
    monkeypatch.setattr(package, "find_spec", lambda _: object())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    return monkeypatch


def test_jobs(card):
    assert declines(JOB) is None
    assert "fp64" in declines(replace(JOB, precision="fp64"))
    assert "no device cuda:1" in declines(replace(JOB, device=torch.device("cuda", 1)))
    on_cpu = replace(JOB, device=torch.device("cpu"))
    assert "not a CUDA device" in declines(on_cpu)
    card.setenv("TRITON_INTERPRET", "1")
    assert declines(on_cpu) is None
    card.setattr(package, "_MAX_LAYER", 1000)
    assert "more than 1,000 values" in declines(JOB)


@pytest.mark.parametrize(
    ("owner", "name", "value", "clause"),
    [
        (package, "find_spec", lambda _: None, "Triton is not installed"),
        (torch.cuda, "is_available", lambda: False, "no CUDA device is visible"),
        (torch.cuda, "get_device_capability", lambda _: (7, 5), "7.5, below 8.0"),
        (torch.version, "hip", "6.4", "NVIDIA"),
    ],
)
def test_machines(card, owner, name, value, clause):
    card.setattr(owner, name, value)
    assert clause in declines(JOB)


def test_no_c_compiler(card, tmp_path):
    card.delenv("CC")
    card.setenv("PATH", str(tmp_path))
    assert "C compiler" in declines(JOB)


def test_asking_does_not_import_triton():
    code = (
        "import sys, torch; from organic_fast.backends.triton import unavailable; "
        "unavailable(torch.device('cuda')); sys.exit('triton' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
