import numpy as np
import pytest
import torch
from cases import BINARY, STARS, random_data, relative_error

from organic_fast.backends.likelihood import BOTH_GRADIENTS, Tables
from organic_fast.backends.triton import stock
from organic_fast.backends.triton.evaluator import TritonEvaluator
from organic_fast.backends.triton.launch import MAX_RUNS, Launch, Memory
from organic_fast.backends.triton.layout import Layout
from organic_fast.backends.triton.likelihood import FusedLikelihood
from organic_fast.backends.triton.linear import matmul_fwd, sum_parts_fwd
from organic_fast.backends.triton.settings import SPREAD_NODES
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.likelihood import PlainLikelihood
from organic_fast.physics.measurements import Measurements
from organic_fast.physics.observations import Observations
from organic_fast.physics.scene import Scene
from organic_fast.physics.units import MAS


def compare(device, geometry, star=BINARY, size=2, each_value=False):
    random, scene = torch.Generator().manual_seed(0), Scene.of(star)
    n, points = geometry.npix, len(geometry.data)
    flux = torch.rand(size, n, n, generator=random).pow(12).double().requires_grad_()
    values = scene.vector().repeat(size, 1)
    values[1:] *= 0.9
    weights = torch.randint(0, 3, (size, points), generator=random).float()
    weights[:, -1] = 1

    plain = PlainLikelihood(geometry, torch.float64)
    mix, loss = geometry.mix(scene, values.requires_grad_()), geometry.loss(weights)
    fdata, observables = plain(flux, mix, loss), plain.observables(flux, mix)
    gradients = torch.autograd.grad(fdata.sum(), [flux, values], retain_graph=True)

    fused = TritonEvaluator(geometry, device, torch.float32, mirrored=False)
    x, *tables = (given.detach().to(device, torch.float32) for given in (flux, mix, loss))
    value, flux_grad, mix_grad = (found.cpu() for found in fused("fdata", x, Tables(*tables), BOTH_GRADIENTS))
    visibilities = fused("visibilities", x, Tables(*tables)).value
    assert relative_error(value, fdata.detach()) < 1e-4
    assert relative_error(fused("observables", visibilities, Tables(*tables)).value.cpu(), observables.detach()) < 1e-4
    (values_grad,) = torch.autograd.grad(mix, values, mix_grad.double())
    assert relative_error(flux_grad, gradients[0]) < 1e-4
    assert relative_error(values_grad, gradients[1]) < 1e-4
    for name, ours, truth in zip(scene.named, values_grad.T, gradients[1].T, strict=True):
        if name not in scene.kinds:
            assert not ours.any()
        elif each_value:  # on other data a single value's gradient may cancel to nothing
            assert relative_error(ours, truth) < 1e-4, name


@pytest.mark.parametrize("fourier", ["exact", "bilinear"])
@pytest.mark.parametrize("low_cp", [False, True])
def test_both_fourier_modes_and_closure_phase_terms(device, fourier, low_cp):
    compare(device, Geometry(random_data(), 19, 1.0, fourier, low_cp), each_value=True)


@pytest.mark.parametrize(("n_v2", "n_cp", "npix"), [(9, 0, 8), (0, 7, 5), (1, 0, 2), (131, 70, 16), (20, 20, 67)])
def test_awkward_shapes(device, n_v2, n_cp, npix):
    compare(device, Geometry(random_data(n_v2, n_cp), npix, 0.7), size=1)


@pytest.mark.parametrize("fourier", ["exact", "bilinear"])
def test_samples_at_the_edge_of_the_band(device, fourier):
    data = random_data()
    compare(device, Geometry(data, 16, 0.4999999 / (np.abs(data.sampling.uv).max() * MAS), fourier), size=1)


@pytest.mark.parametrize("low_cp", [False, True])
def test_closure_phases_all_round_the_circle(device, low_cp):
    cp = random_data(0, 60).cp
    data = Observations(cp=Measurements.of(np.linspace(-3.1, 3.1, 60), cp.error, cp.uv, cp.wave))
    compare(device, Geometry(data, 9, 1.0, use_low_cp_approx=low_cp), None, size=1)


def test_one_table_for_more_images_than_the_buffers_hold(device, monkeypatch):
    monkeypatch.setattr(stock, "MAX_BATCH", 2)
    geometry = Geometry(random_data(), 8, 1.0)
    flux = torch.rand(3, 8, 8, generator=torch.Generator().manual_seed(0))
    tables = geometry.mix(STARS), geometry.loss()
    fused = TritonEvaluator(geometry, device, torch.float32, mirrored=False)
    found = fused("fdata", flux.to(device), Tables(*(table[None].to(device, torch.float32) for table in tables)))
    assert relative_error(found.value.cpu(), PlainLikelihood(geometry)(flux, *tables)) < 1e-4


def test_one_image_of_large_data_is_spread_over_many_programs(device):
    layout = Layout(Geometry(random_data(40_000, 0), 128, 0.6), device)
    assert max(launch.grid[0] for launch in FusedLikelihood(layout, 1, 2, Memory(device)).back_to_flux()) > 300
    assert layout.piece_starts.diff().max() == SPREAD_NODES


def test_a_batch_beyond_the_grid_is_refused():
    with pytest.raises(ValueError, match="at most 65,535 runs"):
        Launch(matmul_fwd, (1, MAX_RUNS + 1))


@pytest.mark.skipif(torch.cuda.is_available(), reason="the sanitiser watches only the interpreter")
@pytest.mark.parametrize(("fault", "width"), [("out of bounds", 9), ("race", 4)])
def test_the_sanitiser_sees_faults(device, fault, width):
    buffer = torch.ones(16)  # summed onto itself, the second run's result lands on the first's input
    with pytest.raises(Exception, match=fault):
        Launch(sum_parts_fwd, (1, 2), buffer, buffer, 2, width, BLOCK_M=2, BLOCK_N=16)()
