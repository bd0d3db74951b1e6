"""The dust disc against its analytic limits, and the families' common contract."""

import math
from dataclasses import fields

import numpy as np
import pytest
import torch
from scipy.ndimage import center_of_mass

from organic_fast.prior.sources import FAMILIES
from organic_fast.prior.sources.broad import draw_broad
from organic_fast.prior.sources.dust import DustDisc

FLAT = {
    "cos_i": 1, "aspect": 0.01, "flaring": 1, "rim_width": 0.03, "rounding": 0, "rho_in": 0.5, "rho_out": 2,
    "tau": 1e-6, "wave": 10, "t_rim": 1400, "t_star": 7000, "albedo": 0, "anisotropy": 0, "diffuse": 0,
}  # fmt: skip
RADII = torch.tensor([1.5, 2.5, 4.0, 8.0], dtype=torch.float64)
COLUMN = torch.where(RADII < 3, RADII**-0.5, 3**-0.5 * (RADII / 3) ** -2)


def trace(near, across=None, **changes):
    disc = DustDisc(*(torch.full((1, 1, 1), (FLAT | changes)[f.name], dtype=torch.float64) for f in fields(DustDisc)))
    return disc.trace(near.view(1, -1, 1), (0 * near if across is None else across).view(1, -1, 1))[0]


def planck(temperature, wave=10):
    return 1 / torch.expm1(torch.as_tensor(14387.77 / wave / temperature))


@pytest.mark.parametrize("cos_i", [1, 0.5])
def test_thin_dust_shines_with_its_column_at_the_equilibrium_temperature(cos_i):
    expected = 1e-6 * COLUMN / cos_i * planck(1400 * RADII**-0.5)
    torch.testing.assert_close(trace(RADII, cos_i=cos_i), expected, rtol=5e-3, atol=0)  # the quadrature along the ray


def test_opaque_dust_is_a_black_body():
    torch.testing.assert_close(trace(RADII, tau=1e3, diffuse=1), planck(1400 * RADII**-0.5), rtol=5e-3, atol=0)


def test_thin_scattering_follows_dilution_and_the_phase_function():
    g, sin_i = 0.5, math.sqrt(0.75)
    starlight = (1400 / 7000) ** 4 * planck(7000) / RADII**2
    for side in (1, -1):  # the near side scatters forward
        phase = (1 - g**2) / (1 + g**2 - 2 * g * side * sin_i) ** 1.5
        traced = trace(side * RADII, cos_i=0.5, albedo=1, anisotropy=g)
        torch.testing.assert_close(traced, 1e-6 * COLUMN / 0.5 * starlight * phase, rtol=1e-2, atol=0)


def test_midplane_starlight_is_attenuated_by_the_radial_column():
    disc = DustDisc(
        *(torch.full((1, 1, 1), float((FLAT | {"rho_out": 0.5, "tau": 1})[f.name])) for f in fields(DustDisc))
    )
    beyond_rim = 2 * (1 - 40**-0.5) / (0.01 * math.sqrt(2 * math.pi))
    inner_edge = 0.03 * math.sqrt(math.pi / 2) / (0.01 * math.sqrt(2 * math.pi))
    assert float(disc.starlight()[0, 0, -1]) == pytest.approx(beyond_rim + inner_edge, rel=0.01)


def test_an_inclined_opaque_rim_shows_its_far_wall_and_an_empty_hole():
    far, hole, near = trace(torch.tensor([-1.0, 0.0, 1.0]).double(), cos_i=0.6, aspect=0.08, tau=30, wave=1.6)
    assert far > 5 * near
    assert hole < 1e-6 * far


@pytest.mark.parametrize("name", FAMILIES)
def test_training_examples_are_the_models_that_their_latents_describe(name):
    family, random = FAMILIES[name], torch.Generator().manual_seed(0)
    latents, images = family.sampler(64, 3, random)(5, random)
    assert images.min() >= 0
    assert images.amax(dim=(1, 2)).tolist() == [1] * 5
    torch.testing.assert_close(images, family.render(latents, 64), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_typical_member_is_centred_and_extremes_are_finite(name):
    family = FAMILIES[name]
    latents = 3 * family.draw(4, torch.Generator().manual_seed(0))
    latents[0] = 0
    images = family.render(latents, 128)
    assert images.isfinite().all()
    if name != "pinwheel":
        assert center_of_mass(images[0].numpy() ** 2) == pytest.approx((64, 64), abs=0.05)


@pytest.mark.parametrize("npix", [8, 33, 128])
def test_broad_members_are_positive_with_a_peak_of_one(npix):
    random = np.random.default_rng(0)
    images = np.stack([draw_broad(npix, random) for _ in range(200)])
    assert (images.shape, images.dtype) == ((200, npix, npix), np.float32)
    assert images.min() > 0
    assert (images.max(axis=(1, 2)) == 1).all()


def test_the_broad_family_is_centred_has_no_preferred_direction_and_fits_its_field():
    random = np.random.default_rng(0)
    flux = np.stack([draw_broad(64, random) for _ in range(1500)])
    flux /= flux.sum(axis=(1, 2), keepdims=True)
    axis = np.arange(64) - 32
    place = axis + 1j * axis[:, None]
    for order in (1, 2, 4):  # an offset, an elongation, and a liking for the pixel axes
        moments = (flux * np.exp(1j * order * np.angle(place)) * (abs(place) > 3) * (abs(place) < 31)).sum(axis=(1, 2))
        assert abs(moments.mean()) < 3 * moments.std() / math.sqrt(len(flux))
    assert np.median((flux * (abs(place) < 64 / 3)).sum(axis=(1, 2))) > 0.9
    assert np.median((flux * (abs(place) < 64 / 6)).sum(axis=(1, 2))) < 0.8
