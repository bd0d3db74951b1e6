import numpy as np
import pytest
import torch
from cases import BINARY, random_data

import organic_fast as of
from organic_fast.physics import fourier
from organic_fast.physics.beam import fit_beam
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.likelihood import PlainLikelihood
from organic_fast.physics.scene import Scene
from organic_fast.physics.units import MAS, sky_offsets


def observe(data, image, ps, star=None, **options):
    geometry = Geometry(data, len(image), ps, **options)
    like, tables = PlainLikelihood(geometry, torch.float64), (geometry.mix(Scene.of(star)), geometry.loss())
    return like, tables, like.visibilities(torch.tensor(image).flip(-1), tables[0])


@pytest.mark.parametrize("npix", [64, 65])
def test_offset_rotated_gaussian_has_its_analytic_visibility(npix):
    data, centre, covariance = random_data(), np.array([2.3, -1.1]), np.array([[3.0, 1.2], [1.2, 1.5]])
    east, north = sky_offsets(npix, 0.5)
    offset = np.stack(np.meshgrid(east, north), axis=-1) - centre
    image = np.exp(-0.5 * np.einsum("yxi,ij,yxj->yx", offset, np.linalg.inv(covariance), offset))
    uv = data.sampling.uv * MAS
    expected = np.exp(-2 * np.pi**2 * np.einsum("si,ij,sj->s", uv, covariance, uv) - 2j * np.pi * uv @ centre)
    np.testing.assert_allclose(observe(data, image, 0.5)[2], expected, atol=1e-7)  # aliasing of the sampled Gaussian


def test_closure_phases_are_those_of_the_unmerged_baselines():
    data, image = random_data(), np.random.default_rng(0).random((8, 8))
    east, north = sky_offsets(8, 1.0)

    def direct(uv):
        return np.einsum(
            "yx,sy,sx->s",
            image,
            *(np.exp(-2j * np.pi * MAS * np.outer(f, x)) for f, x in ((uv[:, 1], north), (uv[:, 0], east))),
        )

    first, second = data.cp.uv[:, 0], data.cp.uv[:, 1]
    like, _, visibilities = observe(data, image, 1.0)
    expected = np.angle(direct(first) * direct(second) * direct(first + second).conj())
    np.testing.assert_allclose(like.misfit.observables(visibilities)[data.n_v2 :], expected, atol=1e-9)


def test_merging_keeps_channels_and_joins_opposite_baselines():
    uv = [[3e7, 1e7], [-3e7, -1e7], [3e7, 1e7], [1e7, 2e7], [4e7, 3e7]]
    v2 = of.Measurements.of(np.ones(5), 0.1, uv, [1.6e-6, 1.6e-6, 1.7e-6, 1.6e-6, 1.6e-6])
    data = of.Observations(v2, of.Measurements.of([0.0], 0.1, [[[3e7, 1e7], [1e7, 2e7]]], 1.6e-6))
    assert data.sampling.v2_index.tolist() == [0, 0, 1, 2, 3]
    assert data.sampling.cp_index.ravel().tolist() == [0, 2, 3]
    assert data.sampling.cp_sign.ravel().tolist() == [1, 1, -1]


@pytest.mark.parametrize("low", [False, True])
def test_closure_phase_residuals_wrap(low):
    data = of.Observations(cp=of.Measurements.of([np.radians(359.0)], 0.01, [[[1e7, 0], [0, 1e7]]], 1.6e-6))
    misfit = of.Misfit(data, use_low_cp_approx=low)
    d = np.radians(3.0)
    expected = d**2 if low else 2 * (1 - np.cos(d))
    visibilities = torch.tensor(np.exp(1j * np.radians([2.0, 0, 0])))
    assert float(misfit(visibilities)) == pytest.approx(expected / 0.01**2)


@pytest.mark.parametrize("star", [of.SPARCO(udstar=0), of.SPARCO(fstar=0), BINARY])
def test_zero_baselines_and_point_stars_give_finite_gradients(star):
    like, tables, _ = observe(random_data(), np.ones((8, 8)), 1.0, star)
    flux = torch.rand(8, 8, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda flux: like(flux, *tables), flux)


def test_large_data_are_summed_in_pieces_to_the_same_value(monkeypatch):
    data, image = random_data(), np.random.default_rng(0).random((8, 8))
    whole = observe(data, image, 1.0)[2]
    monkeypatch.setattr(fourier, "_CHUNK", 100)
    np.testing.assert_allclose(observe(data, image, 1.0)[2], whole, atol=1e-14)


def test_coarse_pixels_are_refused_with_a_size_that_works():
    data = random_data()
    with pytest.raises(of.InputError, match=r"too coarse.*ps=([\d.]+) or smaller") as refusal:
        Geometry(data, 32, 5.0)
    advised = float(str(refusal.value).split("ps=")[1].split()[0])
    assert Geometry(data, 32, advised).ps > 1.2


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"fstar": 0.7, "fsec": 0.2, "fbkg": 0.2}, "sum below 1"),
        ({"fstar": -0.1}, "fstar must be between"),
        ({"denv": float("nan")}, "denv must be a finite number"),
        ({"wave0": 1.65}, "in metres"),
        ({"fstar": [0.5, 1.2]}, "fstar must be between"),
        ({"fstar": []}, "empty list"),
    ],
)
def test_bad_sparco_values_are_named(values, cause):
    with pytest.raises(of.InputError, match=cause):
        of.SPARCO(**values)


def test_beam_of_a_gaussian_coverage():
    # Samples with spreads s give a dirty beam that is a Gaussian of sigma 1 / (2 pi s), long where they are short.
    along, across = np.random.default_rng(0).normal(size=(2, 20_000)) * [[0.05], [0.1]]
    sin, cos = np.sin(np.radians(30)), np.cos(np.radians(30))
    uv = np.stack([along * sin + across * cos, along * cos - across * sin], axis=1) / MAS
    beam = fit_beam(of.Observations(of.Measurements.of(np.ones(len(uv)), 0.1, uv, 1.6e-6)))
    fwhm = 2.3548 / (2 * np.pi * np.array([0.05, 0.1]))
    assert (beam.major, beam.minor, beam.pa) == pytest.approx((*fwhm, 30), rel=0.03)  # sampling noise
