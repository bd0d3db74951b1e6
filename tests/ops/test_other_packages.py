"""Exact visibilities beside those of packages that share no code with ours."""

import math
import multiprocessing
from dataclasses import replace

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


def pmoired_points(model, table, column):
    rows, wave = model[table].values(), model["WL"].astype(np.float64) * 1e-6
    axes = ("u1", "v1", "u2", "v2") if table == "OI_T3" else ("u", "v")
    uv = np.stack([np.concatenate([row[axis] for row in rows])[:, None] / wave for axis in axes], axis=-1)
    value = np.concatenate([row[column] for row in rows]).ravel() * (math.pi / 180 if "PHI" in column else 1)
    return of.Measurements.of(value, 1, uv.reshape(len(value), *[2] * (len(axes) // 2)), np.resize(wave, len(value)))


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
    data = of.Observations(pmoired_points(model, "OI_VIS2", "V2"), pmoired_points(model, "OI_T3", "T3PHI"))
    ours = of.Likelihood(data, star, 32, ps).observables(image)
    assert np.abs(data.cp.value).max() > 0.1
    assert np.abs(ours[0].numpy() - data.v2.value).max() < 1e-5
    assert np.abs(ours[1].numpy() - data.cp.value).max() < 1e-5


SHAPES = {  # ours, and PMOIRED's. Its spectra are formulas in microns.
    "disc": (of.UniformDisc(0.3, 2.5), {"ud": 2.5}),
    "Gaussian": (of.Gaussian(0.3, 3, 50, 25), {"fwhm": 3, "incl": 50, "projang": 25}),
    "ring": (of.Ring(0.3, 5, 0, 40, 110), {"diamin": 4.999, "diamout": 5.001, "incl": 40, "projang": 110}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_amplitudes_and_phases_of_pmoired(tmp_path, monkeypatch, shape):
    """With a bright pixel to the north-east and a component to the south-east, this pins the sign of VISPHI."""
    monkeypatch.setattr(multiprocessing, "set_start_method", lambda *_, **__: None)
    pmoired = pytest.importorskip("pmoired")
    path, image, (component, described) = tmp_path / "blank.fits", torch.zeros(32, 32), SHAPES[shape]
    image[16 + 3, 15 - 7] = 1
    blank = of.simulate(image, 0.5, stations="large", hour_angles=(-2, 0, 2))
    of.write_oifits(replace(blank, visamp=blank.v2, visphi=blank.v2, t3amp=blank.cp), path)
    sources = {"A,ud": 0, "A,x": 3.5, "A,y": 1.5, "A,f": 0.7, "B,x": 1, "B,y": -2, "B,spectrum": "0.3*($WL/1.65)**-3"}
    loaded = pmoired.oifits.loadOI(str(path), verbose=False) | {"fit": {"obs": ["|V|", "PHI", "T3PHI", "T3AMP"]}}
    model = pmoired.oimodels.VmodelOI(loaded, sources | {f"B,{key}": value for key, value in described.items()})
    data = of.Observations(
        t3amp=pmoired_points(model, "OI_T3", "T3AMP"),
        visamp=pmoired_points(model, "OI_VIS", "|V|"),
        visphi=pmoired_points(model, "OI_VIS", "PHI"),
    )
    component = replace(component, east=1, north=-2, spectrum=of.PowerLaw(-3))
    ours = torch.cat(of.Likelihood(data, None, 32, 0.5, components=component).observables(image)).numpy()
    assert np.abs(data.visphi.value).max() > 2
    assert np.abs(np.angle(np.exp(1j * (ours - data.column("value"))))).max() < 1e-4
