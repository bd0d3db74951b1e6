import numpy as np
import pytest
import torch
from cases import BINARY, random_data, relative_error
from organic_fast.backends.triton.tables import Tables

from organic_fast.backends.triton.launch import MAX_RUNS, Launch
from organic_fast.backends.triton.likelihood import FusedLikelihood
from organic_fast.backends.triton.linear import matmul_fwd, sum_parts_fwd
from organic_fast.physics.likelihood import Geometry, PlainLikelihood
from organic_fast.physics.measurements import Measurements
from organic_fast.physics.observations import Observations
from organic_fast.physics.sparco import FITTABLE, NO_STAR, PARAMETERS
from organic_fast.physics.units import MAS


def compare(device, geometry, star=BINARY, size=2, cotangent=False, each_value=False):
    random = torch.Generator().manual_seed(0)
    n, points = geometry.npix, len(geometry.data)
    flux = torch.rand(size, n, n, generator=random).pow(12).double().requires_grad_()
    sparco = torch.tensor(star.values(), dtype=torch.float64).repeat(size, 1)
    sparco[1:] *= 0.9
    weights = torch.randint(0, 3, (size, points), generator=random).float()
    weights[:, -1] = 1
    cotangent = torch.randn(size, points, generator=random) if cotangent else None

    plain = PlainLikelihood(geometry, torch.float64)
    stars = plain.stars(sparco.requires_grad_())
    fdata, observables = plain(flux, stars, weights.double()), plain.observables(plain.visibilities(flux, stars))
    gradients = torch.autograd.grad((fdata if cotangent is None else observables * cotangent).sum(), [flux, sparco])

    fused = FusedLikelihood(Tables(geometry, device), size)
    fused.load(sparco, weights)
    assert relative_error(fused.evaluate(flux).cpu(), fdata.detach()) < 1e-4
    assert relative_error(fused.observables.cpu(), observables.detach()) < 1e-4
    flux_grad, sparco_grad = (gradient.cpu() for gradient in fused.gradients(cotangent))
    assert relative_error(flux_grad, gradients[0]) < 1e-4
    assert relative_error(sparco_grad, gradients[1]) < 1e-4
    for name, ours, truth in zip(PARAMETERS, sparco_grad.T, gradients[1].T, strict=True):
        if name not in FITTABLE:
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
    compare(device, Geometry(data, 9, 1.0, use_low_cp_approx=low_cp), NO_STAR, size=1)


def test_observables_under_a_random_cotangent(device):
    compare(device, Geometry(random_data(), 12, 1.0), cotangent=True)


def test_one_star_and_equal_weights_for_all_images(device):
    geometry = Geometry(random_data(), 8, 1.0)
    flux, sparco = torch.rand(2, 8, 8, generator=torch.Generator().manual_seed(0)), torch.tensor(BINARY.values())
    fused, plain = FusedLikelihood(Tables(geometry, device), 2), PlainLikelihood(geometry)
    fused.load(sparco)
    assert relative_error(fused.evaluate(flux).cpu(), plain(flux, plain.stars(sparco))) < 1e-4


def test_a_batch_beyond_the_grid_is_refused():
    with pytest.raises(ValueError, match="at most 65,535 runs"):
        Launch(matmul_fwd, (1, MAX_RUNS + 1))


@pytest.mark.skipif(torch.cuda.is_available(), reason="the sanitiser watches only the interpreter")
@pytest.mark.parametrize(("fault", "width"), [("out of bounds", 9), ("race", 4)])
def test_the_sanitiser_sees_faults(device, fault, width):
    buffer = torch.ones(16)  # summed onto itself, the second run's result lands on the first's input
    with pytest.raises(Exception, match=fault):
        Launch(sum_parts_fwd, (1, 2), buffer, buffer, 2, width, BLOCK_M=2, BLOCK_N=16)()
