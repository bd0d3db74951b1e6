"""The values that upstream ORGANIC recorded, with TensorFlow in fp32, on real data."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import BINARY, STARS, relative_error

import organic_fast as of
from organic_fast.backends.cpu import kernels
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.likelihood import PlainLikelihood


@pytest.fixture(scope="module")
def recorded(shared):
    folder = shared / "upstream"
    prior = of.import_keras(folder / "generator64.h5", folder / "discriminator64.h5")
    return prior, of.read_oifits(shared / "iras08544"), dict(np.load(folder / "values.npz"))


def test_networks(recorded):
    prior, _, values = recorded
    images = prior.generator(torch.tensor(values["net_z"]).float())
    np.testing.assert_allclose(images, values["net_image"], atol=3e-6)  # both sides are fp32
    np.testing.assert_allclose(prior.discriminator(images).sigmoid(), values["net_score"], atol=1e-6)


@pytest.mark.parametrize(("name", "low"), [("wrapped", False), ("lowcp", True)])
def test_likelihood(recorded, name, low):
    _, data, values = recorded
    geometry = Geometry(data, 64, 0.6, "bilinear", low)
    like, mix = PlainLikelihood(geometry, torch.float64), geometry.mix(STARS)
    flux = torch.tensor(values["model_image"], dtype=torch.float64, requires_grad=True)
    v2, cp = like.observables(flux, mix).detach().split([data.n_v2, data.n_cp])
    np.testing.assert_allclose(v2, values["model_v2"], atol=1e-6)
    np.testing.assert_allclose(cp.rad2deg(), values["model_cp_deg"], atol=2e-5)

    is_v2 = torch.arange(len(data)) < data.n_v2
    losses = like(flux, mix, geometry.loss(torch.stack([is_v2 | ~is_v2, is_v2, ~is_v2])))
    losses[0].backward()
    np.testing.assert_allclose(losses.detach(), values[f"model_{name}_losses"], rtol=3e-6)
    assert relative_error(flux.grad, values[f"model_{name}_grad"]) < 3e-6


@pytest.mark.parametrize(
    ("backend", "name", "fdata", "frgl", "image"),
    [
        ("reference", "reset", 3e-6, 5e-6, 5e-6),
        ("reference", "chain", 4e-5, 1e-3, 1e-3),  # a chain magnifies upstream's own fp32 rounding
        ("cpu", "reset", 1e-3, 1e-3, 1e-3),
        ("cpu", "chain", 1e-3, 1e-3, 2e-3),
    ],
)
def test_ten_step_restarts(recorded, backend, name, fdata, frgl, image):
    prior, data, values = recorded
    if backend == "cpu" and not kernels.available():
        pytest.skip("the C++ kernels are not built")
    result = of.reconstruct(
        data, BINARY, prior=prior, ps=0.6, recipe=replace(of.RECIPES["upstream"], chained=name == "chain"), mu=2,
        epochs=10, latents=values[f"{name}_z"], fourier="bilinear", backend=backend,
        precision="fp64" if backend == "reference" else "fp32",
    )  # fmt: skip
    np.testing.assert_allclose(result.restarts.losses[..., 0], values[f"{name}_fdata"], rtol=fdata)
    np.testing.assert_allclose(result.restarts.losses[..., 1], values[f"{name}_frgl"], atol=frgl)
    flux = (values[f"{name}_image_batch_stats"][..., ::-1] + 1) / 2
    assert relative_error(result.cube, flux / flux.sum(axis=(1, 2), keepdims=True)) < image
