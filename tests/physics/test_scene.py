import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import BINARY, relative_error
from physics.direct import coverage
from scipy import special

import organic_fast as of
from organic_fast.physics.bessel import bessel
from organic_fast.physics.fitting import Free
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.scene import Scene
from organic_fast.physics.units import MAS

GEOMETRY = Geometry(coverage("v2", "cp", "flux"), 8, 1.0, smearing=True)
SCENE = Scene.of(BINARY, [of.Ring(0.1, 6, 1, 40, 20, east=3, spectrum=of.BlackBody(1500)), of.Point(0.02, north=30)])


@pytest.mark.parametrize("order", [0, 1, 1.5, 2, 2.5, 3])
def test_bessel_functions(order):
    x = np.concatenate([[0], np.geomspace(1e-9, 300, 500)])
    np.testing.assert_allclose(bessel(order, torch.tensor(x)), special.hyp0f1(order + 1, -(x**2) / 4), 0, 1e-14)


def pionier(resolution):
    """Its longest baseline, 132 m, at 1.55 micron."""
    wave = 1.55e-6
    return of.Observations(visamp=of.Measurements.of([1], 0.01, [[132 / wave, 0]], wave, band=wave / resolution))


def test_smearing_takes_a_fifth_off_at_32_mas_on_pioniers_longest_baseline():
    data, image = pionier(36), torch.zeros(128, 128)
    image[64, 63 - 50] = 1
    lone = of.Likelihood(data, None, 128, 0.64).observables(image)[-1]
    star = of.Likelihood(data, of.SPARCO(fstar=1 - 1e-6, xstar=32, udstar=0), 128, 0.64).observables(image)[-1]
    expected = np.sinc(32 * MAS * data.visamp.uv[0, 0] / 36)
    assert [lone.item(), star.item()] == pytest.approx([expected] * 2, abs=1e-4)
    assert expected == pytest.approx(0.8, abs=0.02)
    assert of.Likelihood(data, None, 128, 0.64, smearing=False).observables(image)[-1] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("resolution", "nodes"), [(np.inf, 1), (5000, 1), (500, 2), (36, 4), (5, 13)])
def test_smearing_has_as_few_nodes_as_the_fields_corner_needs(resolution, nodes):
    data = pionier(resolution)
    frequency, weights = Geometry(data, 128, 0.55, smearing=True).nodes()
    assert len(weights) == nodes
    corner = 64 * np.sqrt(2)
    exact = np.sinc(corner * frequency[:, 0].mean() / resolution)
    assert abs(weights @ np.exp(2j * np.pi * corner * frequency[:, 0])) == pytest.approx(abs(exact), abs=5e-5)


def test_a_source_smeared_out_many_times_over_is_refused():
    with pytest.raises(of.InputError, match="smear the fringes out"):
        GEOMETRY.mix(Scene.of(None, of.Point(0.1, east=1e6)))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda scene: pickle.loads(pickle.dumps(scene))])
def test_a_copied_scene_gives_the_same_table(duplicate):
    table = GEOMETRY.mix(SCENE)
    assert torch.equal(GEOMETRY.mix(duplicate(SCENE)), table)


def test_a_table_does_not_depend_on_its_batch():
    vectors = torch.stack([scene.vector() for scene in (SCENE, SCENE.changed(xsec=60, fstar=0.1), SCENE)])
    for table, vector in zip(GEOMETRY.mix(SCENE, vectors), vectors, strict=True):
        assert (table - GEOMETRY.mix(SCENE, vector)).abs().max() < 1e-7
    assert GEOMETRY.mix(SCENE, vectors[[0, 2]]).shape == (2, 3, len(GEOMETRY.data.sampling))


def test_the_tangents_of_the_table_are_its_derivatives():
    free = Free(SCENE, tuple(SCENE.kinds), GEOMETRY)
    vectors = SCENE.vector() * torch.tensor([[1.0], [0.95]])
    for tables, vector in zip(free.linearised(vectors, torch.float64), vectors, strict=True):
        slopes = torch.randn(tables.shape[1:], dtype=torch.float64, generator=torch.Generator().manual_seed(0))
        (gradient,) = torch.autograd.grad(GEOMETRY.mix(SCENE, leaf := vector.clone().requires_grad_()), leaf, slopes)
        np.testing.assert_allclose((tables[1:] * slopes).sum(dim=(1, 2)), gradient[1:] * free.sizes, rtol=1e-4)
        assert relative_error(tables[0], GEOMETRY.mix(SCENE, vector)) < 1e-7


def test_a_cards_way_to_the_tangents_gives_the_same_tables(monkeypatch):
    """It cannot look at the values, and has other Bessel functions. Here a companion has moved by the most allowed."""
    free, start = Free(SCENE, tuple(SCENE.kinds), GEOMETRY), SCENE.vector()[None]
    moved = SCENE.changed(xsec=SCENE.reach(start) + GEOMETRY.ps * GEOMETRY.npix / 2 - 1).vector()[None]
    assert SCENE.reach(moved) < free.reach(start)
    truth = free.linearised(moved, torch.float64)[0]
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    for ours, expected in zip(free.linearised(moved, torch.float64, free.reach(start))[0], truth, strict=True):
        assert (ours - expected).abs().max() <= 1e-4 * expected.abs().max()


@pytest.mark.parametrize("name", ["udstar", "ring1.width", "ring1.inclination"])
def test_a_fit_can_leave_a_size_or_an_inclination_of_zero(name):
    scene = SCENE.changed(**{name: 0})
    free = Free(scene, (name,), GEOMETRY)
    table, tangent = free.linearised(scene.vector()[None], torch.float64)[0]
    change = GEOMETRY.mix(scene, free.moved(scene.vector(), torch.tensor([0.01]))) - table
    assert tangent.abs().max() > 1e-4
    assert np.corrcoef(tangent.ravel(), change.ravel())[0, 1] > 0.999


@pytest.mark.parametrize("unit", [1e-23, 1e20])
def test_fluxes_beyond_single_precision_are_refused(unit):
    data = GEOMETRY.data
    with pytest.raises(of.InputError, match="errors of flux run from"):
        Geometry(replace(data, flux=replace(data.flux, error=data.flux.error * unit)), 8, 1.0).loss()
