"""The "auto" recipe on every observable, and on data that are sparse, empty of structure or absurd."""

from dataclasses import replace

import numpy as np
import pytest
from cases import random_data
from small_sky import PLACE, STAR, assert_sound, blob, centroid, data, misplaced, observed, run

import organic_fast as of
from organic_fast.physics.units import sky_offsets


@pytest.fixture(scope="module")
def everything():
    v2, cp = data().v2, data().cp
    flux = replace(v2, uv=0 * v2.uv, value=0 * v2.value + 1, order=0 * v2.order)[v2.block < 3]
    return observed(
        like=of.Observations(v2, cp, t3amp=replace(cp, error=cp.error / 3), visamp=v2, visphi=v2, flux=flux)
    )


@pytest.mark.parametrize(
    "use", ["cp", "t3amp", "visamp", "visphi", ("v2", "flux"), ("v2", "cp", "t3amp", "visamp", "visphi", "flux")]
)
def test_every_observable_is_fitted(use, everything):
    result = run(everything, use=use)
    assert_sound(result)
    assert list(result.fit.chi2) == list(np.atleast_1d(use)) and result.fdata < 1.3


def test_absolute_phases_place_a_source_with_no_star(everything, tmp_path):
    of.write_oifits(observed(star=None, like=of.Observations(visamp=data().v2, visphi=data().v2)), tmp_path / "a.fits")
    result = run(of.read_oifits(tmp_path / "a.fits"), "auto")
    assert list(result.fit.chi2) == ["visamp", "visphi"] and result.fdata < 1.3
    assert result.sparco.fstar == 0 and centroid(result) == pytest.approx(PLACE, abs=0.2)


@pytest.mark.parametrize("nature", [{"order": 1}, {"correlated": True}])
def test_differential_phases_and_correlated_fluxes(nature):
    v2 = data().v2
    relative = replace(v2, **{name: np.full_like(getattr(v2, name), value) for name, value in nature.items()})
    like = of.Observations(v2, **{"visphi" if "order" in nature else "visamp": relative})
    result = run(observed(like=like), use=tuple(like.held))
    assert result.fdata < 1.3 and result.noise.as_quoted
    assert (centroid(result) if "order" in nature else np.abs(centroid(result))) == pytest.approx(PLACE, abs=0.3)


def test_v2_alone_give_the_image_or_its_half_turn():
    result = run(use="v2")
    assert result.fdata < 1.2 and "180 degrees" in str(result)


def test_one_wavelength_finds_a_star_with_no_colour():
    result = run(observed(channels=[1.65e-6], hour_angles=np.linspace(-3, 3, 9)), "auto")
    assert result.settings.fit == ("fstar", "udstar") and result.sparco.fstar == pytest.approx(0.4, abs=0.03)
    assert result.fdata < 1.2 and misplaced(result) < 0.15


@pytest.mark.parametrize(("n_v2", "n_cp"), [(1, 0), (0, 1), (4, 2)])
def test_a_handful_of_points_give_an_image_and_say_what_it_is_worth(n_v2, n_cp):
    result = run(
        of.Observations(data().v2[::31][:n_v2], data().cp[::31][:n_cp]), "auto", prior="auto" if n_v2 > 1 else "none"
    )
    assert_sound(result)
    assert result.fdata < 3 and "mostly the prior's guess" in str(result)


@pytest.mark.parametrize("star", ["auto", None])
def test_an_unresolved_star(star):
    result = run(observed(np.ones((1, 1)), None), star)
    assert_sound(result)
    assert result.fdata < 1.2 and result.noise.as_quoted
    east, north = (
        axis - middle for axis, middle in zip(sky_offsets(len(result.image), result.ps), centroid(result), strict=True)
    )
    far = np.hypot(east, north[:, None]) > result.data.resolution
    assert result.image[far].sum() * result.sparco.fenv < 0.02


@pytest.mark.parametrize("values", ["random", "zero", "noise"])
def test_pure_noise_gives_a_sound_result(values):
    given, random = data(), np.random.default_rng(0)
    v2 = replace(given.v2, value=random.normal(0, given.v2.error) * (values == "noise"))
    cp = replace(given.cp, value=random.uniform(-np.pi, np.pi, given.n_cp) * (values == "noise"))
    result = run(random_data() if values == "random" else of.Observations(v2, cp), "auto")
    assert_sound(result)
    assert result.fdata < 2 or any("reduced chi2" in note for note in result.notes)


@pytest.mark.parametrize("noise", ["auto", "quoted"])
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_absurd_error_bars_are_survived_and_noted(scale, noise):
    result = run(data().with_errors(scale=scale), noise=noise)
    assert_sound(result)
    assert any("reduced chi2" in note for note in result.notes)
    if scale < 1 and noise == "auto":
        assert misplaced(result) < 0.1


@pytest.mark.parametrize(("column", "number"), [("error", 1e-12), ("error", 1e30), ("value", -1e30)])
def test_one_absurd_point_does_not_spoil_the_image(column, number):
    cells = getattr(data().v2, column).copy()
    cells[7] = number
    result = run(replace(data(), v2=replace(data().v2, **{column: cells})))
    assert misplaced(result, blob()) < 0.1 and result.sparco == STAR
