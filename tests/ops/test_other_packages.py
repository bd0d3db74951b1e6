"""Exact visibilities beside those of packages that share no code with ours."""

import math
import multiprocessing

import numpy as np
import pytest
import torch
from cases import random_data
from ops.twins import random_images

import organic_fast as of
from organic_fast.physics.units import MAS


@pytest.mark.parametrize("npix", [31, 128, 512])
def test_finufft(npix):
    finufft = pytest.importorskip("finufft")
    data, image = random_data(300, 100, highest=0.5), random_images(npix, npix)
    image[3, 5] = image.sum()  # noise alone has visibilities near zero
    u, v = np.ascontiguousarray(2 * math.pi * MAS * data.sampling.uv.T)
    # FINUFFT counts its modes from -(n // 2) along both axes, so east must lie along rising columns.
    modes = (image / image.sum()).flip(-1).numpy().astype(np.complex128)
    truth = finufft.nufft2d2(v, u, modes, eps=1e-10, isign=-1, nthreads=1)
    assert np.abs(of.Likelihood(data, None, npix, 1.0).visibilities(image.float()).numpy() - truth).max() < 1e-5


@pytest.mark.parametrize("primary_in_image", [True, False])
def test_the_binary_of_pmoired(tmp_path, monkeypatch, primary_in_image):
    monkeypatch.setattr(multiprocessing, "set_start_method", lambda *_, **__: None)  # its import would set one for all
    pmoired = pytest.importorskip("pmoired")
    path, ps, east, north, ratio = tmp_path / "binary.fits", 0.5, 3.5, -2.0, 0.25
    image = torch.zeros(32, 32)
    image[16 + round(north / ps), 15 - round(east / ps)], image[16, 15] = ratio, primary_in_image
    star = None if primary_in_image else of.SPARCO(fstar=1 / (1 + ratio), dstar=0, udstar=0.8)
    of.write_oifits(of.simulate(image, ps, stations="large", hour_angles=(-2, 0, 2)), path)
    binary = {"A,ud": 0 if star is None else star.udstar, "A,f": 1, "B,ud": 0, "B,f": ratio, "B,x": east, "B,y": north}
    loaded = pmoired.oifits.loadOI(str(path), verbose=False)
    model = pmoired.oimodels.VmodelOI(loaded | {"fit": {"obs": ["V2", "T3PHI"]}}, binary)
    wave = model["WL"].astype(np.float64) * 1e-6

    def points(table, column, *axes):
        rows = model[table].values()
        uv = np.stack([np.concatenate([row[axis] for row in rows])[:, None] / wave for axis in axes], axis=-1)
        value = np.concatenate([row[column] for row in rows]).ravel()
        return value, 1, uv.reshape(len(value), *[2] * (len(axes) // 2)), np.resize(wave, len(value))

    v2, (degrees, *rest) = points("OI_VIS2", "V2", "u", "v"), points("OI_T3", "T3PHI", "u1", "v1", "u2", "v2")
    data = of.Observations(of.Measurements.of(*v2), of.Measurements.of(np.radians(degrees), *rest))
    ours = of.Likelihood(data, star, 32, ps).observables(image)
    assert np.abs(data.cp.value).max() > 0.1
    assert np.abs(ours[0].numpy() - data.v2.value).max() < 1e-5
    assert np.abs(ours[1].numpy() - data.cp.value).max() < 1e-5
