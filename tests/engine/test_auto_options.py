"""What a user gives the "auto" recipe is obeyed."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import random_prior
from small_sky import PLACE, PS, STAR, assert_sound, blob, centroid, data, misplaced, observed, plain, run

import organic_fast as of
from organic_fast.engine.result import GIVEN
from organic_fast.io.images import write_image
from organic_fast.physics.units import sky_offsets


def test_a_given_star_is_obeyed():
    result = plain()
    assert_sound(result)
    assert (result.sparco, result.settings.fit, result.choices["star"].reason) == (STAR, (), GIVEN)
    assert result.fdata < 1.2 and misplaced(result) < 0.1


@pytest.mark.parametrize(("options", "npix"), [({"ps": 0.3}, 128), ({"npix": 41}, 41), ({"ps": 0.6, "npix": 33}, 33)])
def test_pixels_are_obeyed(options, npix):
    result = run(**options)
    assert result.image.shape == (npix, npix) and result.ps == options.get("ps", result.ps)
    assert all(result.choices[name].reason == GIVEN for name in options)
    assert result.fdata < 1.2 and centroid(result) == pytest.approx(PLACE, abs=0.2)


def test_a_given_prior_is_obeyed_and_a_seed_fixes_the_result():
    first, again, other = (run(prior="broad", seed=seed) for seed in (1, 1, 2))
    assert (first.settings.prior, first.choices["prior"].value) == ("broad", "broad") and first.fdata < 1.2
    assert {member.solution.outline.kind for member in first.ensemble.members} == {"broad"}
    assert np.array_equal(first.image, again.image) and not np.array_equal(first.image, other.image)
    assert (other.ps, other.image.shape) == (first.ps, first.image.shape)


def test_a_users_prior_may_have_the_name_of_a_formula():
    result = run(prior=replace(random_prior(16, (16, 16), (16,)), name="halo"))
    assert_sound(result)
    assert result.choices["prior"].value == "halo prior"


@pytest.mark.parametrize("east", [1, -1])
def test_a_start_decides_what_the_data_leave_open(east, tmp_path):
    write_image(blob(east * PLACE[0], east * PLACE[1]), PS, tmp_path / "start.fits")
    result = run(use="v2", start=tmp_path / "start.fits")
    assert result.fdata < 1.2 and centroid(result) == pytest.approx(east * np.array(PLACE), abs=0.3)


def test_a_result_is_a_start():
    result = run(start=plain())
    assert result.fdata < 1.2 and misplaced(result) < 0.1


@pytest.mark.parametrize(
    ("truth", "star", "given"),
    [
        (blob(), STAR, STAR),
        (blob() + 0.2 * blob(-5, -4, 0.1), STAR, STAR),  # the companion is barred
        (blob() + 0.2 * blob(3, -1, 0.1), None, None),
        (blob(), STAR, "auto"),
    ],
)
def test_no_flux_lies_outside_the_support(truth, star, given):
    east, north = sky_offsets(64, 0.25)
    result = run(observed(truth, star), given, support=((east > -2) & (north[:, None] > -1.5), 0.25))
    assert_sound(result)
    east, north = sky_offsets(len(result.image), result.ps)
    slack = 0.125  # half a pixel of the mask
    allowed = ((east > -2 - slack) & (east < 8 + slack)) & ((north > -1.5 - slack) & (north < 8 + slack))[:, None]
    assert result.image[~allowed].sum() < 1e-9 and not result.components


@pytest.mark.parametrize("star", [replace(STAR, fstar=0.3), "auto"])
def test_components_are_fitted_beside_a_star_that_is_given_or_found(star):
    companion = of.Point(0.1, east=-6, north=2, name="B")
    start = replace(companion, flux=0.07, east=-5.8)
    result = run(observed(components=companion), star, components=start, fit=["fstar", "B.flux", "B.east"])
    (found,) = result.components
    assert (result.sparco.fstar, found.flux, found.east, found.north) == pytest.approx((0.4, 0.1, -6, 2), abs=0.03)
    assert result.fdata < 1.2 and {"fstar", "B.flux", "B.east"} <= set(result.settings.fit)


def test_no_star_is_invented_beside_a_component():
    disc = of.UniformDisc(0.3, 1.0, name="D")  # hardly resolved, so that the image can stand in for its rim
    result = run(observed(star=None, components=disc), "auto", components=replace(disc, diameter=0.5), fit="D.diameter")
    assert result.sparco.fstar == 0 and result.components[0].diameter == pytest.approx(1, abs=0.15)
    assert result.fdata < 1.2 and result.settings.fit == ("D.diameter",)


@pytest.mark.parametrize("options", [{"backend": "reference"}, {"precision": "fp64"}])
def test_other_backends_and_precisions_give_as_good_an_image(options):
    """A fit carries rounding along, so the images are not the same."""
    result = run(**options)
    assert (result.backend, result.settings.precision) == ("reference", options.get("precision", "fp32"))
    assert result.fdata < 1.2 and misplaced(result) < 0.1


def test_the_callers_torch_state_does_no_harm(request):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    with torch.inference_mode(), torch.autocast("cpu"):
        result = run(star="auto", prior="broad")
    assert result.fdata < 1.2 and misplaced(result) < 0.1 and torch.get_default_dtype() == torch.float64


@pytest.mark.parametrize("options", [{"epochs": 0, "nrestart": 1}, {"nrestart": 1, "epochs": 0, "prior": "broad"}])
def test_the_briefest_fits_give_a_whole_result(options, tmp_path):
    result = run(**options)
    assert_sound(result)
    assert len(result.restarts.status) == 1 and result.fdata < 2 and result.restarts.losses.shape[1] == 0
    result.save(tmp_path, plots="prior" not in options)
    assert np.array_equal(of.load(tmp_path).image, result.image)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"npix": 8}, "npix must be"),
        ({"noise": "none"}, "noise must be one of"),
        ({"start": blob()}, "start has no pixel size"),
        ({"start": (np.ones((4, 6)), 1)}, "square image"),
        ({"start": (np.full((4, 4), np.nan), 1)}, "finite"),
        ({"support": (np.zeros((4, 4)), 1)}, "above zero somewhere"),
        ({"support": (np.ones((4, 4)), -1)}, "pixel size of support"),
        ({"support": (np.eye(64)[::-1] * (np.arange(64) == 0), 50)}, "support allows no flux"),
        ({"support": (np.pad(np.zeros((40, 40)), 4, constant_values=1), 1), "ps": 0.5, "npix": 32}, "allows no flux"),
        ({"recipe": "auto", "mu": 1}, "mu needs the recipe"),
        ({"mu": np.array([0, 1])}, "mu must be a finite number"),
        ({"recipe": "fast"}, "prior='none' needs the recipe 'auto'"),
        ({"star": "auto", "prior": "disc", "mu": 1}, "cannot find the star"),
        ({"star": "found"}, "star must be"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(of.InputError, match=cause):
        run(data(), **options)
