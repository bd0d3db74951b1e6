"""What the default recipe makes of sources that it is told nothing about, and of error bars that are wrong."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

import organic_fast as of
from organic_fast.analysis.tracks import tracks
from organic_fast.engine.auto import generators
from organic_fast.physics.closures import redundancy
from organic_fast.physics.units import sky_offsets
from organic_fast.prior.sources import FAMILIES

PS, STAR = 0.3, of.SPARCO(fstar=0.45, udstar=0.4, denv=1.0)
EAST, NORTH = np.meshgrid(*sky_offsets(128, PS))
VLTI = tracks("vlti", ("small", "medium", "large"), -40, np.linspace(-3, 3, 4), np.linspace(1.52e-6, 1.76e-6, 5))
PLAIN = {"prior": "none", "progress": False}


def blob(east, north, sigma):
    return np.exp(-((EAST - east) ** 2 + (NORTH - north) ** 2) / (2 * sigma**2))


RADIUS = np.hypot(EAST, NORTH / 0.8)
RING = np.exp(-0.5 * ((RADIUS - 6) / 1.1) ** 2)
CLUMPY = RING + 0.9 * blob(-6, 0, 1.0)


def observed(image, star=STAR, **options):
    return of.simulate(image, PS, star, like=VLTI, **{"v2_error": 0.008, "cp_error": 1.0} | options)


def misplaced(result, truth, **options):
    return of.misplaced(result.image, truth, result.ps, result.data.resolution, truth_ps=PS, **options)


@pytest.fixture(scope="module")
def clean():
    return of.reconstruct(observed(CLUMPY), STAR, **PLAIN)


def test_the_star_and_a_far_companion_are_found():
    result = of.reconstruct(
        observed(RING, components=of.Point(0.04, east=24, north=-17, spectrum=of.PowerLaw(1))), **PLAIN
    )
    assert result.sparco.fstar == pytest.approx(0.45, abs=0.03) and result.choices["star"].value == result.sparco.fstar
    east, north = np.meshgrid(*sky_offsets(len(result.image), result.ps))
    assert result.image[np.hypot(east - 24, north + 17) < 1].sum() == pytest.approx(0.04 / 0.55, rel=0.15)
    assert result.fdata < 1.3


def test_a_spotted_surface_is_fitted_through_its_nulls_and_gets_no_star():
    surface = (4.5 - np.hypot(EAST, NORTH)).clip(0, PS) * (1 - 0.6 * blob(1.5, 1, 1.0))
    data = observed(surface, None, v2_error=1e-5, cp_error=0.5, visibility_error=1e-3, relative_error={"v2": 0.01})
    result = of.reconstruct(data, **PLAIN)
    assert result.sparco.fstar == 0 and result.fdata < 1.3 and misplaced(result, surface, align=True) < 0.03


def test_a_group_of_stars_is_drawn_in_the_image():
    places = ((0, 0), (9, 6), (-4.5, 12))
    stars = sum(flux * blob(*place, 0.1) for flux, place in zip((5, 3, 2), places, strict=True))
    result = of.reconstruct(observed(stars, None), **PLAIN)
    assert result.choices["points"].value == 3 and result.sparco.fstar == 0
    east, north = np.meshgrid(*sky_offsets(len(result.image), result.ps))  # the brightest is at the origin
    fluxes = [result.image[np.hypot(east - e, north - n) < 0.8].sum() for e, n in places]
    assert result.fdata < 1.3 and fluxes == pytest.approx([0.5, 0.3, 0.2], abs=0.01)


def test_a_generator_wins_where_the_source_is_one_of_its_kind():
    family = FAMILIES["pinwheel"]
    truth = family.render(torch.zeros(1, len(family.parameters)), 128)
    truth = truth[0].flip(-1).numpy()
    result = of.reconstruct(observed(truth), STAR, progress=False)
    assert result.choices["prior"].value == "pinwheel" and misplaced(result, truth) < 0.06


def test_a_generator_that_falls_behind_leaves_the_race(monkeypatch):
    rounds, search = Counter(), generators._search

    def counted(problem, like, bars, prior, count):
        for found in search(problem, like, bars, prior, count):
            rounds[prior.name] += 1
            yield found

    monkeypatch.setattr(generators, "_search", counted)
    of.reconstruct(observed(RING), STAR, progress=False)
    assert rounds["broad"] == rounds["disc"] == 4 and 1 <= rounds["pinwheel"] <= 2 and not rounds["star"]


def test_a_faint_companion_close_to_the_star_is_found_with_it():
    companion = of.Point(0.03, east=-0.6, north=-1.1, spectrum=of.PowerLaw(1))
    knots = of.reconstruct(observed(CLUMPY, components=companion), **PLAIN).ensemble.members[0].solution.knots
    assert knots[0, :3] == pytest.approx([0.03 / 0.55, -0.6, -1.1], rel=0.2)


def test_a_binary_of_resolved_stars_is_two_discs():
    stars = [of.UniformDisc(0.8, diameter=2.9), of.UniformDisc(0.19999, diameter=1.2, east=7, north=-5)]
    data = observed(RING, None, components=[*stars, of.Image(spectrum=stars[0].spectrum)])
    knots = of.reconstruct(data, **PLAIN).ensemble.members[0].solution.knots
    assert np.array(sorted(knots[:, [0, 3]].tolist())) == pytest.approx(np.array([[0.2, 1.2], [0.8, 2.9]]), rel=0.05)


def test_the_few_rows_that_see_a_thin_jet_are_believed(shared):
    result = of.reconstruct(of.read_oifits(shared / "real" / "contest2008_agn"), **PLAIN)
    assert result.noise.lines() == ["as quoted, which the data bear out"] and result.fdata < 1


def test_clean_data_keep_their_error_bars(clean):
    assert clean.noise.as_quoted and clean.fdata < 1.2 and misplaced(clean, CLUMPY) < 0.06
    assert np.array_equal(clean.ensemble.bars.own, clean.data.column("error"))


def test_one_wild_point_with_a_tiny_bar_is_named_and_changes_nothing(clean):
    v2 = clean.data.v2
    wild = np.arange(len(v2)) == 100
    data = replace(clean.data, v2=replace(v2, value=v2.value + 0.2 * wild, error=np.where(wild, 1e-4, v2.error)))
    result = of.reconstruct(data, STAR, **PLAIN)
    assert [(each.kind, each.wave) for each in result.noise.distrusted] == [("point", v2.wave[100])]
    assert misplaced(result, CLUMPY) < 1.25 * misplaced(clean, CLUMPY) and "some data are wild" in result.notes[0]


def test_errors_that_rows_share_are_measured(clean):
    result = of.reconstruct(observed(CLUMPY, row_error={"v2": 0.05}, wild_rows=0.03), STAR, **PLAIN)
    level = next(each for each in result.noise.levels if each.observable == "v2")
    common = result.data.split(result.ensemble.bars.common)["v2"] / result.data.split(result.fit.model)["v2"]
    assert np.median(common) == pytest.approx(0.05, rel=0.4) and level.scale < 1.2
    assert any(each.kind == "row" for each in result.noise.distrusted)
    assert result.noise.chi2 < 1.3 < result.fdata and misplaced(result, CLUMPY) < 2 * misplaced(clean, CLUMPY)


def test_a_night_with_small_bars_and_a_wrong_normalisation_are_told_apart(clean):
    data = observed(CLUMPY, normalisation=1.1)
    bad = data.split(data.nights)["cp"] == 1
    result = of.reconstruct(
        replace(data, cp=replace(data.cp, error=data.cp.error / np.where(bad, 5, 1))), STAR, **PLAIN
    )
    assert [(each.kind, each.observable) for each in result.noise.distrusted] == [("night", "cp")]
    assert result.noise.levels[0].normalisation == pytest.approx(1.1, abs=0.02)
    assert misplaced(result, CLUMPY) < 1.5 * misplaced(clean, CLUMPY)


def test_the_gains_of_a_few_rows_are_not_taken_for_a_normalisation(shared):
    result = of.reconstruct(of.read_oifits(shared / "sky_dirty" / "eclipse.oifits.gz"), None, **PLAIN)
    assert [each.normalisation for each in result.noise.levels] == [1, 1]


def test_closure_phases_count_for_less_when_their_noise_is_the_baselines():
    data, random = tracks("chara", ("all",), 40, [-2, 0, 2], np.linspace(1.5e-6, 1.7e-6, 6)), np.random.default_rng(0)
    points, sampling = np.arange(data.n_v2, len(data)), data.sampling
    of_baselines = (random.normal(size=len(sampling))[sampling.cp_index] * sampling.cp_sign).sum(axis=0) / 3**0.5
    assert redundancy(data, points, of_baselines) == pytest.approx(6 / 3, rel=0.1)  # six telescopes
    assert redundancy(data, points, random.normal(size=len(points))) == 1


def sigmas(errors, truth):
    radius, truth = errors.result.data.resolution, of.regrid(truth / truth.sum(), PS, len(errors.image), errors.ps)
    masks = [errors.circle(2 * radius * i, 2 * radius * j, radius) for i in range(-4, 5) for j in range(-4, 5)]
    true = np.array([(truth * mask).sum() for mask in masks])
    found = np.array([errors.flux(mask)[:2] for mask in masks])
    return ((found[:, 0] - true) / found[:, 1])[true > 0.05 * true.max()]


def test_one_sigma_holds_the_truth_and_would_not_without_the_calibration(monkeypatch):
    arms = (
        np.exp(-RADIUS / 6) * np.exp(2 * np.cos(2 * np.arctan2(NORTH, EAST) - 4 * np.log(RADIUS + 1))) * (RADIUS < 13)
    )

    def found():
        return abs(sigmas(of.bootstrap(observed(arms), STAR, nboot=32, **PLAIN), arms))

    calibrated = found()
    assert 0.6 <= np.mean(calibrated < 1) <= 0.85 and np.mean(calibrated > 3) <= 0.02
    monkeypatch.setattr("organic_fast.engine.auto.posterior.WIDER", 1)
    monkeypatch.setattr("organic_fast.analysis.bootstrap.spread._HIDDEN", 0)
    assert calibrated.mean() < 0.8 * found().mean()


def test_asymmetry_finds_a_clump_and_not_a_ring():
    plain, clumpy = (of.bootstrap(observed(truth), STAR, nboot=32, **PLAIN) for truth in (RING, CLUMPY))
    assert abs(plain.asymmetry).max() < plain.asymmetry_threshold < plain.contrast.max()
    row, column = np.unravel_index(clumpy.asymmetry.argmax(), clumpy.image.shape)
    east, north = sky_offsets(len(clumpy.image), clumpy.ps)
    assert clumpy.asymmetry.max() > clumpy.asymmetry_threshold and np.hypot(east[column] + 6, north[row]) < 1.5


def test_a_bare_star_is_found_and_a_low_night_adds_nothing_to_it():
    data = observed(RING, of.SPARCO(fstar=0.99999, udstar=0.5))
    found = of.reconstruct(data, **PLAIN)
    assert found.sparco.fstar > 0.99 and found.sparco.udstar == pytest.approx(0.5, abs=0.1)
    low = replace(
        data, v2=replace(data.v2, value=data.v2.value * np.where(data.split(data.nights)["v2"] == 1, 0.97, 1))
    )
    errors = of.bootstrap(low, of.SPARCO(fstar=0.9, udstar=0.5), fit="fstar", nboot=24, **PLAIN)
    assert errors.significance.max() < 4


@pytest.mark.parametrize("resolution", [50, 2000])
def test_a_grey_star_in_a_bright_envelope_is_found_binned_or_not(shared, resolution):
    star = of.reconstruct(of.read_oifits(shared / "real" / "aspro_gravity").bin(resolution), **PLAIN).sparco
    assert (star.fstar, star.udstar) == pytest.approx((0.2, 2), rel=0.03)


def test_a_source_far_from_the_star_is_found():
    result = of.reconstruct(observed(truth := blob(11, -7, 1.6)), STAR, **PLAIN)
    assert result.noise.as_quoted and misplaced(result, truth) < 0.05
