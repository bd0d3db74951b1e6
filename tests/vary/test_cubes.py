"""Cubes in `simulate` and `Likelihood`."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from changing_cases import EAST, NORTH, NPIX, PS, H, nights, spot

import organic_fast as of
from organic_fast.backends.cpu import kernels
from organic_fast.physics.units import MAS

BLUE, RED = np.float32([1.5e-6, 1.8e-6]).tolist()  # as the channels are rounded
STAR = of.SPARCO(fstar=0.3, udstar=0, denv=1, wave0=BLUE)
AXES = {"wavelengths": [BLUE, RED], "mjds": [59000, 59010]}
CUBE = np.array([[spot(2, 0, 1), 3 * spot(0, 3, 2)], [2 * spot(-2, 1, 1), spot(1, -3, 1.5)]])
LIKE = nights([59001, 59008], hours=[1])


def direct(uv, wave, mjd):
    """The light of each point, added up by hand."""
    red = (np.log(wave / BLUE) / np.log(RED / BLUE))[:, None, None]
    pair = CUBE[(mjd > 59005).astype(int)] / CUBE[:, 0].sum(axis=(1, 2)).mean()
    image = (pair[:, 0] * (1 - red) + pair[:, 1] * red) * 0.7 * (wave[:, None, None] / BLUE)
    star = 0.3 * (wave / BLUE) ** -4
    fringes = np.exp(-2j * np.pi * MAS * (uv[:, 0, None, None] * EAST + uv[:, 1, None, None] * NORTH))
    return ((image * fringes).sum(axis=(1, 2)) + star) / (image.sum(axis=(1, 2)) + star)


def test_each_point_sees_its_own_date_and_wavelength():
    data = of.simulate(CUBE, PS, STAR, like=LIKE, noise=False, smearing=False, **AXES)
    v2, cp = data.v2, data.cp
    assert v2.value == pytest.approx(abs(direct(v2.uv, v2.wave, v2.mjd)) ** 2, abs=1e-9)
    legs = [direct(uv, cp.wave, cp.mjd) for uv in (cp.uv[:, 0], cp.uv[:, 1], -cp.uv.sum(axis=1))]
    assert np.exp(1j * cp.value) == pytest.approx(np.exp(1j * np.angle(np.prod(legs, axis=0))), abs=1e-7)


def test_a_spectrum_follows_the_planes_totals():
    rows = LIKE.v2[: len(H)]
    like = replace(LIKE, flux=replace(rows, uv=0 * rows.uv))
    flux = of.simulate(CUBE[0], PS, STAR, like=like, noise=False, wavelengths=AXES["wavelengths"]).flux
    assert flux.value[[0, -1]] == pytest.approx([1, 0.3 * 1.2**-4 + 0.7 * 1.2 * 3], rel=1e-6)


def test_equal_planes_are_the_grey_image():
    grey = of.simulate(CUBE[0, 0], PS, STAR, like=LIKE)
    same = of.simulate(np.tile(CUBE[0, 0], (2, 2, 1, 1)), PS, STAR, like=LIKE, **AXES)
    assert same.column("value") == pytest.approx(grey.column("value"), abs=1e-10)


@pytest.fixture(scope="module")
def data():
    return of.simulate(CUBE, PS, STAR, like=LIKE, noise=False, **AXES)


def test_the_likelihood_of_the_true_cube_is_zero_and_its_slopes_are_right(data):
    like = of.Likelihood(data, STAR, NPIX, PS, backend="reference", **AXES)
    assert like.value_and_gradient(5 * CUBE)[0] < 1e-12
    start, step = CUBE[::-1] + 1e-4, np.random.default_rng(0).normal(size=CUBE.shape) * 1e-8
    values = [like.value_and_gradient((start + sign * step).ravel())[0] for sign in (1, -1)]
    assert (like.value_and_gradient(start)[1] * step).sum() == pytest.approx((values[0] - values[1]) / 2, rel=1e-5)


@pytest.mark.parametrize("backend", ["cpu", "triton"])
def test_the_kernels_agree_with_the_reference(data, backend):
    if backend == "cpu" and not kernels.available():
        pytest.skip("the C++ kernels are not built")
    if backend == "triton":
        pytest.importorskip("triton")
    device, found = "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu", []
    for name, dtype in ((backend, torch.float32), ("reference", torch.float64)):
        like = pickle.loads(pickle.dumps(of.Likelihood(data, STAR, 16, 1.0, backend=name, **AXES)))
        cubes = torch.tensor(np.array([CUBE, CUBE[::-1]])[..., 12:28, 12:28], dtype=dtype, device=device)
        values = like.values().requires_grad_()
        fdata = like(cubes.requires_grad_(), values)
        found.append([x.cpu().double() for x in (fdata, *torch.autograd.grad(fdata.sum(), (cubes, values)))])
    for ours, reference in zip(*found, strict=True):
        assert (ours - reference).norm() < 1e-4 * reference.norm()  # single precision


@pytest.mark.parametrize(
    ("cube", "axes", "told"),
    [
        (CUBE[0], AXES, "shape must begin"),
        (CUBE[0], {"wavelengths": [1.8e-6, 1.5e-6]}, "rising order"),
        (CUBE[0], {"wavelengths": [1.5, 1.8]}, "metres"),
        (CUBE[0], {"wavelengths": [2.0e-6, 2.4e-6]}, "does not reach"),
        (CUBE[0] * [[[1]], [[0]]], {"mjds": [1, 2]}, "above zero"),
        (CUBE[0], {"mjds": range(201)}, "limit of 200"),
    ],
)
def test_bad_cubes_are_refused(cube, axes, told):
    with pytest.raises(of.InputError, match=told):
        of.simulate(cube, PS, STAR, like=LIKE, **axes)
