"""Every observable, component and spectrum, with smearing, on every backend, against a direct sum in float64."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from cases import BINARY, random_prior, random_runs, relative_error
from physics.direct import KINDS, WAVE, Direct, coverage, derivatives, observed

import organic_fast as of
from organic_fast.backends.choice import BACKENDS, make_likelihood
from organic_fast.backends.cpu import kernels
from organic_fast.backends.interface import Job, Rates, Stage
from organic_fast.backends.likelihood import GRADIENT, Tables
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.scene import Scene

TOLERANCE = 1e-4
NPIX, PS = 4, 1.5
IMAGE, TRUE_IMAGE = np.random.default_rng(0).random((2, NPIX, NPIX)) ** 4
FAR_STAR = replace(BINARY, xstar=25.0, ystar=-35.0, udstar=1.2)  # whose phase turns along each block
TABLE = of.Tabulated((1.4e-6, 1.6e-6, 1.7e-6, 1.9e-6), (3, 2, 2.5, 1))
COMPONENTS = (
    of.Image(spectrum=of.BlackBody(1200)),
    of.Point(0.03, east=25, north=-20, spectrum=TABLE),
    of.UniformDisc(0.04, 3, east=-2, north=1, spectrum=of.BlackBody(5000)),
    of.LimbDarkenedDisc(0.05, 7, 0.6, east=1, north=3, spectrum=of.PowerLaw(-3)),
    of.Gaussian(0.04, 3, 50, 25, east=-4, north=-1),
    of.Ring(0.05, 8, 1.5, 40, 110, east=0.5, north=-0.7, spectrum=of.BlackBody(1500)),
    of.Background(0.02, spectrum=of.BlackBody(600)),
)
# The kinds of data, the star and the components. A spectrum cannot be fitted alone.
CASES = {kind: (("v2", kind) if "flux" in kind else (kind,), FAR_STAR, ()) for kind in KINDS} | {
    "all observables": (tuple(KINDS), FAR_STAR, ()),
    "all components": (("v2", "cp", "flux"), BINARY, COMPONENTS),
}


@pytest.fixture(params=["reference", *kernels.INSTRUCTION_SETS[1:], "triton"])
def target(request, monkeypatch):
    """A backend's name and its device. The C++ kernels take part in each fp32 build."""
    if request.param == "triton":
        pytest.importorskip("triton")
        return "triton", request.getfixturevalue("device")
    if request.param == "reference":
        return "reference", torch.device("cpu")
    if request.param not in kernels.available():
        pytest.skip(f"this machine cannot run {request.param}")
    monkeypatch.setenv("ORGANIC_FAST_ISA", request.param)
    return "cpu", torch.device("cpu")


@cache
def problem(case):
    kinds, star, components = CASES[case]
    scene = Scene.of(star, components)
    data = observed(coverage(*kinds), scene.components, TRUE_IMAGE, PS, scene.named)
    return data, scene, Direct(data, scene.components, NPIX, PS)


@cache
def expected(case):
    """fdata, then the observables: their values, and their derivatives for each pixel and each value but wave0."""
    _, scene, direct = problem(case)
    values = scene.vector().numpy()[1:]

    def outputs(image, values):
        named = scene.named | dict(zip(scene.kinds, values, strict=True))
        return np.append(direct.fdata(image, named), direct.observables(image, named))

    of_image = derivatives(lambda image: outputs(image, values), IMAGE, 1e-6)
    return outputs(IMAGE, values), of_image, derivatives(lambda x: outputs(IMAGE, x), values, 1e-6 * (1 + abs(values)))


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(target, case):
    (backend, device), (data, scene, _), (truth, of_image, of_values) = target, problem(case), expected(case)
    like = of.Likelihood(data, scene.star, NPIX, PS, components=scene.components, backend=backend)
    leaves = [torch.as_tensor(x).to(device, torch.float32).requires_grad_() for x in (IMAGE, like.values())]
    outputs = torch.cat([like(*leaves)[None], *like.observables(*leaves)]).cpu()
    np.testing.assert_allclose(outputs[0].item(), truth[0], rtol=TOLERANCE)
    np.testing.assert_allclose(outputs[1:].detach(), truth[1:], rtol=TOLERANCE, atol=TOLERANCE / 10)

    # First fdata, then a random sum of the observables.
    for slopes in (np.eye(len(truth))[0], np.append(0, np.random.default_rng(0).normal(size=len(data)))):
        found = torch.autograd.grad(outputs, leaves, torch.tensor(slopes).float(), retain_graph=True)
        assert relative_error(found[0].ravel().cpu(), of_image @ slopes) < TOLERANCE
        assert relative_error(found[1][1:].cpu(), of_values @ slopes) < TOLERANCE
    # Each value by itself too, against the size of the terms that its gradient sums. Some are zero but for rounding.
    scale = np.linalg.norm(of_values * slopes, axis=1)
    assert (abs(found[1][1:].cpu().numpy() - of_values @ slopes) <= TOLERANCE * scale + 1e-6).all()


def test_the_cases_have_phases_that_wrap_and_smearing_that_matters():
    for order in range(3):
        data, scene, direct = problem(f"visphi of order {order}")
        by_channel = np.lexsort((data.visphi.wave, data.visphi.block))
        model = direct.absolute(IMAGE, scene.named)["visphi"]
        for phases in (model, model - data.visphi.value):
            assert abs(np.diff(phases[by_channel].reshape(-1, len(WAVE)))).max() > np.pi
    data, scene, direct = problem("all components")
    sharp = Direct(data, scene.components, NPIX, PS, smearing=False)
    assert abs(sharp.observables(IMAGE, scene.named) - direct.observables(IMAGE, scene.named)).max() > 10 * TOLERANCE
    assert len(Geometry(data, NPIX, PS, smearing=True).nodes()[1]) > 1


@pytest.mark.parametrize("noisy", [False, True])
def test_differential_phases_fit_across_a_null_of_the_visibility(target, noisy):
    """There the phase jumps by half a turn, and noise decides which way the data seem to go."""
    backend, device = target
    wave, random = np.linspace(2e-6, 2.4e-6, 24), np.random.default_rng(0)
    waves, block = np.tile(wave, 8), np.repeat(np.arange(8), 24)
    uv = np.stack([np.linspace(51, 59, 8)[block] / waves, 0 * waves], axis=1)  # a 10 mas disc has its null within
    star = of.SPARCO(fstar=0.999, udstar=10, xstar=0.7, dstar=0)
    plain = of.Observations(visphi=of.Measurements.of(0 * waves, 1, uv, waves))
    model = of.Likelihood(plain, star, NPIX, PS).visibilities(torch.tensor(IMAGE))[plain.sampling.index["visphi"][0]]
    model = model.numpy()
    error = np.where(noisy & (abs(model) < 0.02), 3, 0.05)
    value = np.angle(model * np.exp(1j * (3e-5 / waves + block + random.normal(0, error))))
    data = of.Observations(visphi=of.Measurements.of(value, error, uv, waves, block, order=1))
    like = of.Likelihood(data, star, NPIX, PS, backend=backend)
    assert like(torch.tensor(IMAGE).to(device, torch.float32)) < 1.2


def with_common_errors(data, npix, ps):
    common = data.column("error") * np.random.default_rng(0).uniform(0, 3, len(data))
    return Geometry(data, npix, ps, smearing=True, common=common)


def dense_loss(geometry, residuals, weights):
    """Each point's residual is scaled by the root of its share of the weights, and those of no weight are left out."""
    data, kept = geometry.data, weights > 0
    names = np.concatenate([[name] * len(points) for name, points in data.used.items()])
    together = np.equal.outer(names, names) & np.equal.outer(*[data.column("block")] * 2)
    covariance = np.diag(data.column("error") ** 2) + together * np.outer(geometry.common, geometry.common)
    scaled = (residuals * np.sqrt(weights / weights.sum()))[kept]
    return scaled @ np.linalg.solve(covariance[np.ix_(kept, kept)], scaled)


def test_errors_common_to_a_block_are_a_dense_covariance_matrix(target):
    (backend, device), (data, scene, direct) = target, problem("all observables")
    geometry = with_common_errors(data, NPIX, PS)
    weights = np.stack([np.ones(len(data)), np.random.default_rng(0).integers(0, 3, len(data))])
    given = torch.tensor(IMAGE).expand(2, -1, -1), geometry.mix(scene)[None], geometry.loss(torch.tensor(weights))
    images, *tables = (x.to(device, torch.float32) for x in given)
    found = make_likelihood(geometry, backend, device, torch.float32)("fdata", images, Tables(*tables), GRADIENT)

    def truth(image):
        return np.array([dense_loss(geometry, direct.residuals(image, scene.named), row) for row in weights])

    np.testing.assert_allclose(found.value.cpu(), truth(IMAGE), rtol=TOLERANCE)
    for ours, gradient in zip(found.of_input.cpu(), derivatives(truth, IMAGE, 1e-6).T, strict=True):
        assert relative_error(ours.ravel(), gradient) < TOLERANCE


def test_the_fused_step_with_common_errors_and_fitted_components(target, deep_tiles):
    backend, device = target
    scene, prior = Scene.of(BINARY, COMPONENTS), random_prior(8, (16, 16), (16,))
    kinds = "v2", "cp", "correlated visamp", "visphi of order 1", "flux of order 0"
    data = observed(coverage(*kinds), scene.components, TRUE_IMAGE, PS, scene.named)
    geometry, fit = with_common_errors(data, 8, PS), tuple(name for name in scene.kinds if name != "denv")
    stage = Stage(7, Rates(features=0.01, sparco=0.001), "frozen", log_data=True, eps=1e-3)  # past a new linearisation
    job = Job(prior, geometry, scene, (stage,), fit, precision="fp32", device=device)
    runs = random_runs(prior, data, 2, mu=0, scene=scene)
    ours = BACKENDS[backend](job).prepare(runs)
    plain = BACKENDS["reference"](replace(job, precision="fp64", device=torch.device("cpu"))).prepare(runs)
    before = plain.images("frozen")
    losses, truth = (batch.advance(stage, 0, stage.steps)[..., 0].cpu() for batch in (ours, plain))

    direct = Direct(data, scene.components, 8, PS)
    for first, image, values, weights in zip(losses[:, 0], before, runs.values, runs.weights, strict=True):
        residuals = direct.residuals(image.flip(-1).numpy(), scene.at(values).named)
        assert first.item() == pytest.approx(dense_loss(geometry, residuals, weights.double().numpy()), rel=TOLERANCE)
    np.testing.assert_allclose(losses, truth, rtol=TOLERANCE)
    assert relative_error(ours.images("frozen") - before, plain.images("frozen") - before) < 10 * TOLERANCE
    moved, truly = (batch.values() - runs.values for batch in (ours, plain))
    for name, place in zip(fit, scene.places(fit), strict=True):
        assert relative_error(moved[:, place], truly[:, place]) < 10 * TOLERANCE, name


@pytest.mark.parametrize("plane", [1, 3])
def test_the_sign_of_the_phases_across_a_line_that_another_program_simulated(target, deep_tiles, shared, plane):
    """Rotating gas moves the light to one side in the line's blue wing, and to the other in its red wing."""
    fits = pytest.importorskip("astropy.io.fits")
    (backend, device), data = target, of.read_oifits(shared / "planes" / "line.oifits.gz")

    def phases(number):
        image, header = fits.getdata(shared / "planes" / f"line_plane{number}.fits", header=True)
        points, spectrum = (part[abs(part.wave - header["WAVE"]) < 1e-11] for part in (data.visphi, data.flux))
        # The star has half the flux of the continuum, and no line.
        star = of.SPARCO(fstar=0.5 * np.median(data.flux.value) / spectrum.value.mean(), udstar=0.4, wave0=2.166e-6)
        absolute = of.Observations(visphi=of.Measurements.of(points.value, points.error, points.uv, points.wave))
        like = of.Likelihood(absolute, star, 128, 0.4, backend=backend)
        model = like.observables(torch.tensor(image.astype(np.float32), device=device))[-1]
        return np.array([points.value, model.cpu().numpy()])

    measured, predicted = phases(plane) - phases(0)
    assert np.corrcoef(measured, predicted)[0, 1] > 0.95
    assert measured @ predicted / (predicted @ predicted) == pytest.approx(1, abs=0.15)
