"""After one step at beta1 = 0, Adam's first moment is the gradient, in both backends."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from backends.triton.pairs import backends
from cases import STARS, random_data, random_prior, random_runs, relative_error

from organic_fast.backends.interface import Rates, Stage
from organic_fast.backends.triton import layout, output, settings
from organic_fast.backends.triton.settings import Tile
from organic_fast.physics.geometry import Geometry

RATE = 1e-3
WEIGHTS = {"convs": RATE, "norms": RATE, "output": RATE}


def gradients(batch):
    """Named and laid out as the reference's parameters, for all runs."""
    work = batch.workspace
    generator, found = work.generator, {}

    def add(name, values, arrange=lambda grad: grad):
        if moments := work.adam.moments.get(id(values)):
            found[name] = arrange(moments[0].cpu())

    add("latent", generator.dense.z)
    add("features", generator.dense.offset)
    add("dense.weight", generator.dense.product, lambda grad: grad[..., None] * batch.latents()[:, None])
    for i, conv in enumerate(generator.convs):
        add(f"convs.{i}.weight", conv.weights.master, lambda grad: grad.permute(0, 1, 4, 2, 3))
        add(f"norms.{i}.weight", conv.above.norm, lambda grad: grad[:, 0])
        add(f"norms.{i}.bias", conv.above.norm, lambda grad: grad[:, 1])
    add("output.weight", generator.output.weights.master, lambda grad: grad.permute(0, 3, 1, 2)[:, None])
    if work.shifts:
        add("sparco", work.shifts.values)
    return found


def one_step(device, prior, rates, *, count=2, mu=300.0, error_scale=1.0, precisions=("fp32", "fp64"), fit=(), **stage):
    """A stage, and a batch on each backend that has yet to take it. This `mu` lets the discriminator rival the data."""
    data = random_data()
    data.v2.error[:] *= error_scale
    data.cp.error[:] *= error_scale
    stage, runs = Stage(1, rates, beta1=0.0, **stage), random_runs(prior, data, count, mu / error_scale**2)
    pair = backends(device, prior, Geometry(data, prior.npix, 0.6), [stage], fit=fit, precisions=precisions)
    return stage, *(backend.prepare(runs) for backend in pair)


def reference_gradients(batch):
    return {name: torch.stack([run.moments[name].m for run in batch.runs]) for name in batch.runs[0].moments}


def compare(ours, truth):
    """The worst run's relative error in each gradient."""
    assert ours.keys() == truth.keys()
    return {name: float(np.max([*map(relative_error, ours[name], truth[name])])) for name in truth}


def errors(device, prior, rates, **options):
    stage, fused, plain = one_step(device, prior, rates, **options)
    losses, truth = fused.advance(stage, 0, 1), plain.advance(stage, 0, 1)
    torch.testing.assert_close(losses.cpu().double(), truth, rtol=1e-4, atol=0)
    return compare(gradients(fused), reference_gradients(plain))


def assert_below(found, limit):
    assert all(error < limit for error in found.values()), found


@pytest.mark.parametrize("norm", ["image", "frozen"])
@pytest.mark.parametrize("group", ["latent", "dense", "features"])
def test_every_group(device, group, norm):
    rates = Rates(**{group: RATE}, **WEIGHTS, sparco=RATE)
    assert_below(errors(device, random_prior(16), rates, norm=norm, fit=tuple(STARS.kinds)), 1e-4)


@pytest.mark.parametrize(
    ("group", "norm"),
    [("latent", "frozen"), ("convs", "image"), ("norms", "frozen"), ("output", "frozen"), ("sparco", "image")],
)
def test_one_group_on_shared_weights(device, group, norm):
    stage = {"norm": norm, "log_data": True, "latent_penalty": 0.01, "fit": ("fstar",)}
    assert_below(errors(device, random_prior(16), Rates(**{group: RATE}), mu=0.0, **stage), 1e-4)


@pytest.mark.parametrize(
    "shape",
    [
        {"npix": 10, "widths": (48, 80), "critic": (48,), "latent": 1, "output_kernel": 2, "slope": 0},
        {"npix": 12, "widths": (144, 16, 48), "critic": (80, 16), "latent": 37, "output_kernel": 3, "slope": 0.25},
        {"npix": 16, "widths": (16, 16, 32, 16, 16), "critic": (16, 16, 16, 16), "slope": 1},
    ],
)
def test_awkward_networks(device, shape):
    assert_below(errors(device, random_prior(**shape), Rates(latent=RATE, **WEIGHTS), count=1), 1e-4)


def test_sums_that_span_many_programs(device, monkeypatch):
    """Small tiles give a small problem the loops and partial sums of a large one."""
    small = {"sum_parts": Tile(2, 64), "channels": Tile(16), "head": Tile(128), "samples": Tile(32), "points": Tile(32)}
    for name, tile in small.items():
        monkeypatch.setitem(settings.TILES, name, (tile,))
    monkeypatch.setattr(output, "OUTPUT_PIXELS", 128)
    monkeypatch.setattr(layout, "SPREAD_NODES", 40)
    prior = random_prior(20, widths=(32, 32), critic=(16, 32))
    assert_below(errors(device, prior, Rates(latent=RATE, **WEIGHTS)), 1e-4)


def test_the_variance_of_a_channel_far_from_zero(device):
    prior = random_prior(8, widths=(16, 16), slope=1)
    generator = prior.generator
    generator.dense.bias += 30
    generator.convs[0].weight[:, :, [0, 3]] = generator.convs[0].weight[:, :, :, [0, 3]] = 0  # no edge effects
    generator.convs[0].weight[:, :, 1:3, 1:3] = generator.convs[0].weight[:, :, 1:2, 1:2].clone()
    generator.norms[0].running_mean[:] = generator.convs[0].weight[:, :, 1, 1].T @ torch.full((16,), 30.0)
    assert_below(errors(device, prior, Rates(features=RATE, norms=RATE), count=1), 1e-4)


@pytest.mark.parametrize(("norm", "error_scale"), [("image", 1e-5), ("frozen", 1e6)])
def test_bf16_errs_like_autocast_at_any_scale(device, norm, error_scale):
    """These errors scale the gradients by 1e10 and 1e-12, past fp16's range. Rounding flips a leaky ReLU now and then,
    which would hide small faults, so the slopes are 1."""
    prior = random_prior(16, slope=1)
    prior.discriminator.spec = replace(prior.discriminator.spec, slope=1)
    problem = partial(one_step, device, prior, Rates(dense=RATE, **WEIGHTS), norm=norm, error_scale=error_scale)
    stage, fused, plain = problem(precisions=("auto", "fp64"))
    peer = problem(precisions=("auto", "fp32"))[2]

    def in_bf16(function):
        return lambda *args, **options: torch.autocast("cpu", torch.bfloat16)(function)(*args, **options).float()

    critic = peer.runs[0].backend.discriminator
    critic.forward = in_bf16(critic.forward)
    for run in peer.runs:
        run.generator.logits = in_bf16(run.generator.logits)
    for batch in (fused, plain, peer):
        batch.advance(stage, 0, 1)
    truth = reference_gradients(plain)
    # The two round at different places, so they agree in the size of their errors only.
    assert_below(compare(gradients(fused), truth), 2 * max(compare(reference_gradients(peer), truth).values()))
