from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from cases import BINARY, random_data, relative_error
from hypothesis import given
from hypothesis import strategies as st
from ops.twins import at_nyquist, compare, on_zero_baselines, random_images

import organic_fast as of
from organic_fast.backends.cpu import kernels
from organic_fast.physics.fourier import MODES
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.likelihood import PlainLikelihood

pytestmark = pytest.mark.skipif(not kernels.available(), reason=kernels.NOT_BUILT)
each_mode = pytest.mark.parametrize("fourier", MODES)


@each_mode
@pytest.mark.parametrize("low_cp", [False, True])
def test_both_fourier_modes_and_closure_phase_terms(build, fourier, low_cp):
    compare(random_data(), 32, "cpu", batch=(2, 3), fourier=fourier, use_low_cp_approx=low_cp)


@each_mode
@pytest.mark.parametrize(
    ("n_v2", "n_cp", "npix"), [(1, 0, 2), (0, 1, 3), (9, 0, 8), (0, 7, 5), (16, 16, 33), (700, 600, 67), (20, 9, 130)]
)
def test_awkward_shapes(build, fourier, n_v2, n_cp, npix):
    compare(random_data(n_v2, n_cp), npix, "cpu", batch=(), fourier=fourier)


@each_mode
@pytest.mark.parametrize("npix", [15, 20])
def test_frequencies_at_the_nyquist_limit(build, fourier, npix):
    compare(at_nyquist(), npix, "cpu", fourier=fourier)


@pytest.mark.parametrize("low_cp", [False, True])
def test_no_star_and_closure_phases_all_round_the_circle(build, low_cp):
    cp = random_data(0, 60).cp
    data = of.Observations(cp=of.Measurements.of(np.linspace(-3.1, 3.1, 60), cp.error, cp.uv, cp.wave))
    compare(data, 9, "cpu", star=None, use_low_cp_approx=low_cp)


@each_mode
def test_zero_baselines_see_only_the_total_flux(build, fourier):
    like = of.Likelihood(on_zero_baselines(), None, 8, 1.0, fourier, backend="cpu")
    value, gradient = like.value_and_gradient(random_images(8, 8).numpy())
    assert value == pytest.approx((0.5**2 + 0.1**2 + 2 * (1 - np.cos(0.1))) / 0.05**2 / 3, rel=1e-4)
    assert np.abs(gradient).max() < 1e-4 * value


@each_mode
@pytest.mark.parametrize(("count", "batch"), [(2, ()), (3, (4,)), (4, (2,))])
def test_several_threads(build, threads, fourier, count, batch):
    threads(count)
    compare(random_data(700, 600), 21, "cpu", batch=batch, fourier=fourier)


def test_callers_on_several_threads_each_get_their_own_answer():
    data, images = random_data(900, 700), random_images(24, 32, 32).float()
    sparco = torch.tensor(BINARY.values()) * torch.linspace(0.5, 1, 24)[:, None]

    def results(like, i):
        x = images[i].clone().requires_grad_()
        value = like(x, sparco[i] if i % 2 else None)
        return torch.cat([value[None], *torch.autograd.grad(value, x)[0], *like.observables(x)]).detach()

    shared = of.Likelihood(data, BINARY, 32, 1.0)
    with ThreadPoolExecutor(4) as executor:
        together = list(executor.map(lambda i: results(shared, i), range(24)))
    for i, found in enumerate(together):
        assert torch.equal(found, results(of.Likelihood(data, BINARY, 32, 1.0), i))


def test_a_bad_image_spoils_no_other():
    like, images = of.Likelihood(random_data(), BINARY, 9, 1.0), random_images(3, 9, 9).float()
    expected = like.value_and_gradient(images[2].numpy())
    images[0], images[1, 4, 4] = 0, torch.nan
    values = like(images.requires_grad_())
    assert values[:2].isnan().all()
    assert values[2] == expected[0]
    assert np.array_equal(torch.autograd.grad(values[2], images)[0][2], expected[1])


@pytest.mark.parametrize("npix", [2, 7, 128, 512])
def test_a_point_source_in_each_corner(npix):
    data, images = random_data(200, 0, highest=0.5), torch.zeros(4, npix, npix)
    images[range(4), [0, 0, -1, -1], [0, -1, 0, -1]] = 1
    truth = PlainLikelihood(Geometry(data, npix, 1.0), torch.float64).fourier(images.double().flip(-1))
    assert (of.Likelihood(data, None, npix, 1.0).visibilities(images) - truth).abs().max() < 1e-5


@given(st.integers(2, 40), st.integers(2, 50), st.integers(0, 30), st.sampled_from(MODES), st.integers(0, 99))
def test_the_transform_and_its_adjoint(npix, n_v2, n_cp, fourier, seed):
    """Times the total flux, the visibilities are linear: <A y, g> = <y, A* g>, wherever the adjoint is taken."""
    like = of.Likelihood(random_data(n_v2, n_cp, seed=seed), None, npix, 1.0, fourier, backend="cpu")
    x, y = random_images(2, npix, npix, seed=seed).float()
    forward = like.visibilities(y) * y.sum()
    slopes = torch.randn(forward.shape, dtype=forward.dtype, generator=torch.Generator().manual_seed(seed))
    (adjoint,) = torch.autograd.grad(like.visibilities(x.requires_grad_()) * x.sum(), x, slopes)
    assert abs(torch.vdot(slopes, forward).real - (adjoint * y).sum()) < 1e-5 * slopes.norm() * forward.norm()


@given(st.integers(0, 50), st.integers(1, 50), st.integers(0, 99))
def test_the_observables_and_their_adjoint(n_v2, n_cp, seed):
    """Scaling V by exp(a + i b) moves V2 by 2 a V2, and a closure phase by the signed sum of b."""
    data, random = random_data(n_v2, n_cp, seed=seed), torch.Generator().manual_seed(seed)
    sampling = data.sampling
    step, z = torch.randn(2, len(sampling), dtype=torch.complex64, generator=random)
    v2, phase = of.Misfit(data, backend="cpu").observables(z.requires_grad_())
    turn = (step.imag[sampling.cp_index] * torch.tensor(sampling.cp_sign).float()).sum(dim=0)
    moved = torch.cat([2 * step.real[sampling.v2_index] * v2, turn]).detach()
    slopes = torch.randn(len(data), generator=random)
    (adjoint,) = torch.autograd.grad(torch.cat([v2, phase]), z, slopes)
    assert abs(slopes @ moved - torch.vdot(adjoint, z * step).real) < 1e-5 * slopes.norm() * moved.norm()


def test_many_samples_in_several_chunks_of_the_plan():
    data, image = random_data(5000, 0), random_images(16, 16)
    like = of.Likelihood(data, None, 16, 1.0)
    assert relative_error(like.visibilities(image.float()), like.visibilities(image)) < 1e-5
