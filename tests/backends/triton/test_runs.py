"""Short trajectories through the public interface."""

from dataclasses import replace

import pytest
import torch
from backends.triton.pairs import backends
from backends.triton.pretence import pretend_graphs
from cases import STARS, random_data, random_prior, random_runs, relative_error

from organic_fast.backends.interface import Rates, Stage
from organic_fast.backends.triton import batch as batch_module
from organic_fast.physics.fitting import LEAST_IMAGE_FLUX
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.likelihood import PlainLikelihood
from organic_fast.physics.sparco import PARAMETERS
from organic_fast.prior.prior import Prior

pytestmark = pytest.mark.usefixtures("deep_tiles")

DATA = random_data()
PRIOR = random_prior(8, widths=(16, 16, 16), critic=(16, 16))
GEOMETRY = Geometry(DATA, 8, 0.6)
PAPER = Stage(3, Rates(dense=2e-3, convs=2e-3, norms=2e-3, output=2e-3))
LATENT = Stage(3, Rates(latent=0.08), "frozen", log_data=True, latent_penalty=0.01, warmup=1)
FEATURES = Stage(3, Rates(features=0.03, norms=0.01, output=0.003), "frozen", log_data=True, cooldown=2)


def assert_same(fused, plain, norm):
    assert relative_error(fused.images(norm), plain.images(norm)) < 1e-4
    assert relative_error(fused.latents(), plain.latents()) < 1e-4
    assert relative_error(fused.values(), plain.values()) < 1e-4


def follow(fused, plain, stage, chunks=None):
    start = 0
    for count in chunks or [stage.steps]:
        losses, truth = fused.advance(stage, start, count), plain.advance(stage, start, count)
        torch.testing.assert_close(losses.cpu().double(), truth, rtol=1e-4, atol=0)
        start += count
    assert_same(fused, plain, stage.norm)


def batches(device, stages, runs, prior=PRIOR, geometry=GEOMETRY, **options):
    return [backend.prepare(runs) for backend in backends(device, prior, geometry, stages, **options)]


def test_the_paper_recipe_in_uneven_chunks(device, monkeypatch):
    monkeypatch.setattr(batch_module, "CHUNK", 2)
    stage, geometry = replace(PAPER, steps=5), Geometry(DATA, 8, 0.6, "bilinear", True)
    follow(*batches(device, [stage], random_runs(PRIOR, DATA, 2, mu=50), geometry=geometry), stage, [1, 0, 3, 1])


def test_the_default_recipe_shares_its_convolutions(device):
    runs = random_runs(PRIOR, DATA, 2, mu=0)
    fused, plain = batches(device, [LATENT, FEATURES], runs)
    follow(fused, plain, LATENT, [2, 1])
    follow(fused, plain, FEATURES)
    assert torch.equal(fused.values(), runs.values)
    assert all(conv.weights.stride == 0 for conv in fused.workspace.generator.convs)
    launched = {each.kernel.__name__ for step in fused.workspace.steps.values() for each in step.launches}
    assert not [name for name in launched if name.startswith("critic") or name == "conv_bwd_weights"]


def test_each_way_of_moving_the_features_after_another(device):
    stages = [replace(stage, steps=2) for stage in (FEATURES, LATENT, PAPER, FEATURES)] + [Stage(1, Rates())]
    fused, plain = batches(device, stages, random_runs(PRIOR, DATA, 1))
    for stage in stages:
        follow(fused, plain, stage)


@pytest.mark.parametrize(
    "stages",
    [
        [replace(PAPER, amsgrad=True, beta2=0.5)],
        [replace(PAPER, steps=1, eps=1e-2), replace(FEATURES, steps=1), replace(PAPER, steps=1)],
        [replace(LATENT, steps=1), replace(FEATURES, steps=1)],
    ],
)
def test_a_chain(device, stages):
    fused, plain = batches(device, stages, random_runs(PRIOR, DATA, 2), chained=True)
    for seed in (1, 2):
        for stage in stages:
            follow(fused, plain, stage)
        for batch in (fused, plain):
            batch.restart(random_runs(PRIOR, DATA, 2, mu=seed, seed=seed))
        assert_same(fused, plain, "image")


@pytest.mark.parametrize("fit", [tuple(STARS.kinds), ("fstar", "denv")])
def test_fitted_values_and_their_limits(device, fit):
    stage, runs = Stage(2, Rates(sparco=0.3), amsgrad=True), random_runs(PRIOR, DATA, 2, mu=0)
    fractions = STARS.places(STARS.fractions)
    runs.values[:, fractions] = torch.tensor([[0.1, 0.01, 0.88], [0.02, 0.9, 0.01]], dtype=torch.float64)
    fused, plain = batches(device, [stage], runs, fit=fit)
    seen = []
    for step in range(2):
        fused.advance(stage, step, 1), plain.advance(stage, step, 1)
        # A fraction at its limit of zero is the difference of two numbers near 0.02, one of them in fp32.
        torch.testing.assert_close(fused.values(), plain.values(), rtol=1e-4, atol=1e-8)
        seen += fused.values()[:, fractions]
    assert all(values.min() >= 0 and values.sum() < 1 - LEAST_IMAGE_FLUX + 1e-12 for values in seen)
    assert any((values == 0).any() for values in seen)
    assert len(fit) > 2 or any(abs(1 - values.sum() - LEAST_IMAGE_FLUX) < 1e-8 for values in seen)
    fixed = [i for i, name in enumerate(PARAMETERS) if name not in fit]
    assert torch.equal(fused.values()[:, fixed], runs.values[:, fixed])


def test_a_prior_without_a_discriminator(device):
    stage = replace(PAPER, steps=1)
    follow(*batches(device, [stage], random_runs(PRIOR, DATA, 1), Prior(PRIOR.generator)), stage)


def test_a_non_finite_run_harms_neither_its_neighbours_nor_the_next_batch(device):
    stages = [replace(LATENT, steps=1), replace(PAPER, steps=2, rates=replace(PAPER.rates, sparco=0.01))]
    backend, runs = backends(device, PRIOR, GEOMETRY, stages, fit=STARS.fractions)[0], random_runs(PRIOR, DATA, 2)

    def outcome(runs):
        batch = backend.prepare(runs)
        losses = torch.cat([batch.advance(s, 0, s.steps) for s in stages], 1)
        return batch.workspace, losses.cpu(), batch.images("image")

    spoiled = replace(runs, latents=runs.latents * torch.tensor([[1], [torch.nan]]))
    (workspace, losses, images), (reused, clean_losses, clean_images) = outcome(spoiled), outcome(runs)
    assert reused is workspace
    assert losses[1, :, 0].isnan().all() and images[1].isnan().all() and clean_images.isfinite().all()
    assert torch.equal(losses[0], clean_losses[0]) and torch.equal(images[0], clean_images[0])
    _, alone_losses, alone_images = outcome(runs[1:])
    assert relative_error(alone_losses, clean_losses[1:]) < 1e-6
    assert relative_error(alone_images, clean_images[1:]) < 1e-6


def test_live_batches_and_their_results_are_independent(device):
    backend, reference = backends(device, PRIOR, GEOMETRY, [LATENT])
    runs = random_runs(PRIOR, DATA, 2, mu=0)
    first, second = backend.prepare(runs[:1]), backend.prepare(runs[1:])
    images = first.images("frozen")
    kept = images.clone()
    first.advance(LATENT, 0, 2)
    assert torch.equal(images, kept)
    assert_same(second, reference.prepare(runs[1:]), "frozen")


def test_more_runs_than_a_tile_has_rows(device):
    fused, plain = batches(device, [LATENT], random_runs(PRIOR, DATA, 67, mu=0))
    z, generator = plain.latents().float(), PRIOR.generator
    assert relative_error(fused.workspace.generator.dense.operand.cpu(), generator.dense(z)) < 1e-6


def test_bf16_gives_the_same_image(device):
    stages = [replace(LATENT, steps=4), replace(FEATURES, steps=4), replace(PAPER, steps=4)]
    fused, plain = batches(device, stages, random_runs(PRIOR, DATA, 1), precisions=("auto", "fp64"))
    for stage in stages:
        fused.advance(stage, 0, stage.steps), plain.advance(stage, 0, stage.steps)
    images = torch.stack([batch.images("image").double().ravel() for batch in (fused, plain)])
    assert 1e-9 < 1 - images.corrcoef()[0, 1] < 0.002


def test_a_stage_that_the_job_did_not_name_is_refused(device):
    fused, _ = batches(device, [LATENT], random_runs(PRIOR, DATA, 1))
    with pytest.raises(ValueError, match="none of the job's stages"):
        fused.advance(PAPER, 0, 1)


def test_a_restart_that_the_job_did_not_announce_is_refused(device):
    runs = random_runs(PRIOR, DATA, 1)
    fused, _ = batches(device, [PAPER], runs)
    fused.advance(PAPER, 0, 0)
    with pytest.raises(ValueError, match="Only a chained job"):
        fused.restart(runs)


def test_scoring_other_points_between_steps_leaves_the_runs_on_their_course(device):
    stage, runs = replace(FEATURES, rates=Rates(features=0.03, sparco=0.01)), random_runs(PRIOR, DATA, 2, mu=0)
    pair = backends(device, PRIOR, GEOMETRY, [stage], fit=("fstar", "xsec"))
    fused, plain = (backend.prepare(runs) for backend in pair)
    follow(fused, plain, stage, [1])
    others, images = runs.weights.flip(0), plain.images("frozen")
    flux, fdata = fused.score("frozen", pair[0].loss(others))
    assert relative_error(flux.cpu(), images) < 1e-4
    truth = PlainLikelihood(GEOMETRY, torch.float64)(images, GEOMETRY.mix(STARS, plain.values()), GEOMETRY.loss(others))
    assert relative_error(fdata.cpu(), truth) < 1e-4
    assert relative_error(plain.score("frozen", pair[1].loss(others))[1], truth) < 1e-9
    assert relative_error(fused.advance(stage, 1, 1).cpu(), plain.advance(stage, 1, 1)) < 1e-4


def test_capacity_follows_the_memory_that_a_run_needs(device):
    prior = random_prior(128, widths=(256, 128, 64, 32))
    tuned, frozen = (backends(device, prior, Geometry(DATA, 128, 0.6), [s], chained=True)[0] for s in (PAPER, LATENT))
    assert 1 <= tuned.capacity < frozen.capacity


@pytest.mark.skipif(torch.cuda.is_available(), reason="on a card every other test replays real graphs")
def test_one_capture_serves_every_chunk_and_every_batch_of_its_size(device, monkeypatch):
    """Batches of two sizes take turns on the same buffers."""
    stage = replace(PAPER, steps=2)
    backend, reference = backends(device, PRIOR, GEOMETRY, [stage])
    captures = pretend_graphs(monkeypatch)
    for seed, (count, chunks) in enumerate([(2, [2]), (1, [2]), (2, [1, 1])]):
        runs = random_runs(PRIOR, DATA, count, seed=seed)
        follow(backend.prepare(runs), reference.prepare(runs), replace(stage, beta1=0.9 - seed / 3), chunks)
    assert len(captures) == 2
