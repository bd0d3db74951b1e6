"""The first-use trial passes right kernels and catches wrong ones. test_compile.py checks that it tries them all."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import STARS, random_data, random_prior
from physics.direct import KINDS, coverage

import organic_fast as of
from organic_fast.backends import choice
from organic_fast.backends.interface import Job
from organic_fast.backends.triton import TritonBackend, trial
from organic_fast.backends.triton.launch import Launch
from organic_fast.backends.triton.layout import Layout
from organic_fast.physics.geometry import Geometry
from organic_fast.prior.prior import Prior

pytestmark = pytest.mark.usefixtures("deep_tiles")
PRIOR = random_prior(8, (16, 16), (16,))
GEOMETRY = Geometry(random_data(9, 0), 8, 0.6)


@pytest.fixture
def job(device, monkeypatch):
    monkeypatch.setattr(trial, "_tried", {})
    monkeypatch.setattr(TritonBackend, "precision_for", lambda *args: args[-1].precision.replace("auto", "bf16"))
    return Job(Prior(PRIOR.generator), GEOMETRY, STARS, of.RECIPES["paper"].stages, device=device)


def spoil(patch, kernel, argument, factor):
    """Scale one of a kernel's buffers after each launch."""
    execute = Launch.__call__

    def spoiled(launch):
        execute(launch)
        if launch.kernel.fn.__name__ == kernel:
            launch.args[argument].mul_(factor)

    patch.setattr(Launch, "__call__", spoiled)


@pytest.mark.parametrize(("recipe", "precision"), [("fast", "auto"), ("upstream", "fp32")])
def test_right_kernels_pass_and_are_tried_once(job, monkeypatch, recipe, precision):
    chosen = of.RECIPES[recipe]
    job = replace(job, stages=chosen.all_stages, chained=chosen.chained, precision=precision, fit=("fstar",))
    job = replace(job, prior=PRIOR) if chosen.mu else job
    assert trial.fault(job) is None
    monkeypatch.setattr(Launch, "__call__", None)
    assert max(trial.step_errors(replace(job, geometry=replace(GEOMETRY, ps=0.5))).values()) > 0


@pytest.mark.parametrize(
    ("kernel", "argument", "factor", "where"),
    [
        ("conv_bwd_data", 4, 0.96, "the gradient of dense.weight"),
        ("conv_bwd_weights", 4, 0.9, "the update of convs.0.weight"),
    ],
)
def test_a_small_error_in_one_bf16_kernel_is_caught(job, monkeypatch, kernel, argument, factor, where):
    spoil(monkeypatch, kernel, argument, factor)
    assert trial.fault(job).endswith(where)


def test_a_failure_is_not_remembered(job, monkeypatch):
    def short_of_memory(*_):
        raise torch.OutOfMemoryError("for now")

    with monkeypatch.context() as patch:
        patch.setattr(TritonBackend, "prepare", short_of_memory)
        assert "OutOfMemoryError: for now" in trial.fault(job)
    assert trial.fault(job) is None


def test_the_likelihood_alone_tries_only_its_own_kernels(device, monkeypatch):
    monkeypatch.setattr(choice, "choose_likelihood", lambda *_: "triton")
    monkeypatch.setattr(TritonBackend, "__init__", None)
    assert choice.make_likelihood(GEOMETRY, "auto", device, torch.float32).name == "triton"
    spoil(monkeypatch, "grid_bwd", 3, 0.99)
    with pytest.warns(UserWarning, match="by 0.01 in the gradient of fdata"):
        assert choice.make_likelihood(GEOMETRY, "auto", device, torch.float32).name == "reference"


def test_the_trial_of_large_data_is_small_and_has_their_grid(device):
    data = coverage(*KINDS, rows=40)
    geometry = Geometry(data, 32, 1.5, smearing=True, common=np.ones(len(data)))
    small, whole = Layout(trial.small_geometry(geometry), device), Layout(geometry, device)
    assert small.points < whole.points / 10
    assert (small.rows, small.columns, len(small.node_weights)) == (whole.rows, whole.columns, len(whole.node_weights))
    assert trial.likelihood_fault(geometry, device) is None
