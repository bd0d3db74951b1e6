"""Every route of the operators, beside `PlainLikelihood` in float64."""

import numpy as np
import torch
from cases import BINARY, random_data, relative_error

import organic_fast as of
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.likelihood import PlainLikelihood
from organic_fast.physics.scene import Scene
from organic_fast.physics.units import MAS

TOLERANCE = 1e-4  # fp32 against float64, in value and in gradient
ROUNDING = 2.0**-23  # of a visibility in fp32, which remains in a closure phase even where its legs cancel


def random_images(*shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64) ** 12 + 1e-3


def at_nyquist():
    """Samples at the band's edges and corners, for pixels of 1 mas."""
    uv = np.array([[1, 0], [0, 1], [1, 1], [1, -1], [-1, 0.3], [0.2, -1]]) * (0.5 - 1e-15) / MAS
    return of.Observations(of.Measurements.of(np.full(6, 0.3), 0.05, uv, 1.6e-6), random_data().cp)


def on_zero_baselines():
    return of.Observations(
        of.Measurements.of([0.5, 0.9], 0.05, np.zeros((2, 2)), 1.6e-6),
        of.Measurements.of([0.1], 0.05, np.zeros((1, 2, 2)), 1.6e-6),
    )


def compare(data, npix, backend, *, star=BINARY, batch=(2,), device="cpu", dtype=torch.float32, **options):
    random = torch.Generator().manual_seed(0)
    weights = torch.randint(0, 3, (len(data),), generator=random).double()
    weights[-1] = 1
    like = of.Likelihood(data, star, npix, 1.0, weights=weights, backend=backend, **options)
    geometry, scene = Geometry(data, npix, 1.0, **options), Scene.of(star)
    plain = PlainLikelihood(geometry, torch.float64)
    images, own = random_images(*batch, npix, npix), scene.vector()
    sparco = torch.tensor(BINARY.values(), dtype=torch.float64) * (1 - 0.2 * torch.rand(*batch, 1, generator=random))

    def visibilities(images, sparco=own):
        return plain.visibilities(images.flip(-1), geometry.mix(scene, sparco))

    def misfit(visibilities):
        return plain.misfit(visibilities, geometry.loss(weights))

    def joined(observables):
        return lambda x: torch.cat(observables(x), dim=-1)

    routes = {
        "fdata": (like, lambda x: misfit(visibilities(x)), [images]),
        "fdata with sparco": (like, lambda x, p: misfit(visibilities(x, p)), [images, sparco]),
        "visibilities": (like.visibilities, visibilities, [images, sparco]),
        "observables": (joined(like.observables), lambda x: plain.misfit.observables(visibilities(x)), [images]),
        "misfit": (like.misfit, misfit, [visibilities(images)]),
        "misfit's observables": (joined(like.misfit.observables), plain.misfit.observables, [visibilities(images)]),
    }
    for name, (ours, twin, inputs) in routes.items():
        exact = [x.clone().requires_grad_() for x in inputs]
        given = [x.to(device, dtype.to_complex() if x.is_complex() else dtype).clone().requires_grad_() for x in inputs]
        value, truth = ours(*given), twin(*exact)
        assert value.shape == truth.shape, name
        assert (value.cpu() - truth).norm() < TOLERANCE * truth.norm() + ROUNDING, name
        slopes = torch.randn(truth.shape, generator=random, dtype=truth.dtype)
        gradients = torch.autograd.grad(value, given, slopes.to(value)), torch.autograd.grad(truth, exact, slopes)
        for found, expected in zip(*gradients, strict=True):
            assert relative_error(found.cpu(), expected) < TOLERANCE, name
