"""Each build of the C++ kernels that this machine can run, against the reference backend in float64."""

from dataclasses import replace

import pytest
import torch
from cases import STARS, random_data, random_prior, random_runs, relative_error

from organic_fast.backends.cpu import CpuBackend, kernels
from organic_fast.backends.interface import Job, Rates, Stage
from organic_fast.backends.reference import ReferenceBackend
from organic_fast.physics.fitting import LEAST_IMAGE_FLUX
from organic_fast.physics.geometry import Geometry

pytestmark = pytest.mark.skipif(not kernels.available(), reason="the C++ kernels are not built")

EVERYTHING = Rates(dense=2e-4, convs=2e-4, norms=2e-4, output=2e-4)
SHAPES = {
    "paper-like": {},
    "upstream-like": {
        "npix": 40,
        "widths": (48, 16, 48, 32),
        "critic": (16, 48, 16),
        "output_kernel": 2,
        "slope": 0.25,
    },
    "shallow": {"npix": 18, "widths": (16, 16), "critic": (32,), "output_kernel": 3, "latent": 37},
}


@pytest.fixture(params=[name for name in kernels.available() if "bf16" not in name])
def fp32_build(request, monkeypatch):
    monkeypatch.setenv("ORGANIC_FAST_ISA", request.param)


def pair(stages, shape="paper-like", count=3, precision="fp32", chained=False, fit=(), **geometry):
    prior, data = random_prior(**SHAPES[shape]), random_data()
    job = Job(
        prior, Geometry(data, prior.npix, 1.0, **geometry), STARS, tuple(stages), fit, chained, precision=precision
    )
    runs = random_runs(prior, data, count)
    assert CpuBackend.declines(job) is None
    return CpuBackend(job).prepare(runs), ReferenceBackend(replace(job, precision="fp64")).prepare(runs), runs


def gradient_errors(group, norm, **options):
    """With beta1 = 0 and a huge eps, a step is the gradient times a constant. Compare the changes that it makes."""

    options["fit"] = tuple(STARS.kinds) if group == "sparco" else ()

    def step(rate):
        return Stage(1, Rates(**{group: rate * 1e9}), norm, beta1=0, beta2=0, eps=1e9, latent_penalty=0.3)

    def change(batch, rate):
        def look():
            return batch.values() if group == "sparco" else batch.images(norm).double()

        before = look()
        losses = batch.advance(step(rate), 0, 1)
        return losses, look() - before

    # Scale the step so that it moves things by a few per cent: far above the rounding of fp32.
    probe = change(pair([step(1)], **options)[1], 1e-9)[1]
    rate = 0.03e-9 / float(probe.square().mean().sqrt())
    ours, truth = (change(batch, rate) for batch in pair([step(1)], **options)[:2])
    return relative_error(ours[0], truth[0]), relative_error(ours[1], truth[1])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("norm", ["image", "frozen"])
@pytest.mark.parametrize("group", ["latent", "dense", "features", "convs", "norms", "output", "sparco"])
def test_values_and_gradients(fp32_build, group, norm, shape):
    assert max(gradient_errors(group, norm, shape=shape)) < 1e-4


@pytest.mark.skipif("avx512bf16" not in kernels.available(), reason="this processor has no bf16 instructions")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("group", ["latent", "features", "convs", "norms", "output"])
def test_bf16_values_and_gradients(group, shape):
    values, gradients = gradient_errors(group, "image", shape=shape, precision="auto")
    # bf16 rounds to 2^-9. That flips the side of about 1% of the leaky ReLUs, which moves a gradient by its root.
    assert values < 0.02
    assert gradients < 0.2


@pytest.mark.parametrize(
    "stages",
    [
        [Stage(8, EVERYTHING)],
        [Stage(8, EVERYTHING, amsgrad=True, beta2=0.5)],
        [
            Stage(6, Rates(latent=0.05, sparco=0.005), "frozen", True, 0.01, warmup=2),
            Stage(8, Rates(features=0.01, norms=0.003, output=0.001), "frozen", True, cooldown=4),
        ],
    ],
    ids=["paper", "amsgrad", "fast"],
)
def test_trajectories(fp32_build, stages):
    ours, truth, _ = pair(stages, fit=("fstar", "xsec", "denv"), fourier="bilinear", use_low_cp_approx=True)
    for stage in stages:
        pieces = torch.cat([ours.advance(stage, 0, 3), ours.advance(stage, 3, stage.steps - 3)], dim=1)
        whole = truth.advance(stage, 0, stage.steps)
        assert relative_error(pieces[..., 0], whole[..., 0]) < 1e-3
        assert relative_error(pieces[..., 1], whole[..., 1]) < 1e-3
    assert relative_error(ours.images(stage.norm), truth.images(stage.norm)) < 1e-3
    assert relative_error(ours.latents(), truth.latents()) < 1e-3
    assert relative_error(ours.values(), truth.values()) < 1e-3


@pytest.mark.parametrize("eps", [1e-7, 1e-2])  # the second is near the gradients' size, where rows differ most
def test_chain_carries_the_dense_layer(fp32_build, eps):
    stage = Stage(5, Rates(dense=3e-3), eps=eps)
    ours, truth, runs = pair([stage], "shallow", chained=True)
    untouched = pair([stage], "shallow")[1]
    for _ in range(3):
        runs = replace(runs, latents=runs.latents.roll(1, dims=1))
        for batch in ours, truth:
            batch.advance(stage, 0, 5)
            batch.restart(runs)
    untouched.restart(runs)
    start = untouched.images("image")
    assert relative_error(ours.images("image") - start, truth.images("image") - start) < 1e-3


def test_fitted_fractions_stay_physical():
    stage = Stage(12, Rates(sparco=0.4))
    ours, truth, runs = pair([stage], fit=("fstar", "fbkg"))
    for step in range(stage.steps):
        for batch in ours, truth:
            batch.advance(stage, step, 1)
        fractions = ours.values()[:, [1, 7, 11]]
        assert (fractions >= 0).all()
        assert (fractions.sum(dim=1) <= 1 - LEAST_IMAGE_FLUX + 1e-12).all()
    assert relative_error(ours.values(), truth.values()) < 1e-3
    assert torch.equal(ours.values()[:, 7], runs.values[:, 7])


@pytest.mark.parametrize("threads", [1, 3, 5])
def test_threads_change_only_rounding(threads):
    stage, usual = Stage(4, EVERYTHING), torch.get_num_threads()
    expected = pair([stage], "upstream-like", count=2)[0].advance(stage, 0, 4)[:1]
    torch.set_num_threads(threads)
    try:
        batch = pair([stage], "upstream-like", count=1)[0]
    finally:
        torch.set_num_threads(usual)
    assert relative_error(batch.advance(stage, 0, 4), expected) < 1e-4


def test_a_run_that_is_not_finite_harms_no_other():
    stage = Stage(3, EVERYTHING)
    clean, _, runs = pair([stage], count=5)
    expected = clean.advance(stage, 0, 3)
    runs.latents[:2] = torch.nan
    losses = clean.backend.prepare(runs).advance(stage, 0, 3)
    assert losses[:2, :, 0].isnan().all()
    assert torch.equal(losses[2:], expected[2:])
