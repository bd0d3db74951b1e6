from dataclasses import replace

import numpy as np
import pytest
from paper_cases import COMPANION, RING, drawn, in_plane, ring_image, star_image
from result_cases import make_result

import organic_fast as of
from organic_fast.analysis.measuring import correction
from organic_fast.engine.result import KEPT
from organic_fast.physics.beam import Beam
from organic_fast.physics.units import sky_offsets

pytestmark = pytest.mark.filterwarnings("error")

DATA = of.simulate(np.ones((4, 4)), 1.0, hour_angles=[-3, -1, 1, 3], channels=[1.65e-6])
STAR, NO_STAR = of.SPARCO(fstar=0.5), of.SPARCO(fstar=0)


def shown(image, ps=0.4, star=STAR, **options):
    return replace(make_result(DATA, image, ps, star, (KEPT,), **options), image=image)


def gaussian(east, north, fwhm, npix=64, ps=0.4):
    image = np.exp(-4 * np.log(2) * (in_plane(npix, ps, east, north)[0] / fwhm) ** 2)
    return image / image.sum()


@pytest.mark.parametrize(
    "truth",
    [
        {"radius": 7, "width": 3, "east": 1.1, "north": -0.6, "inclination": 50, "pa": 30, "lopsidedness": 0.7},
        {"radius": 3, "width": 1.2, "east": 0, "north": 0, "inclination": 25, "pa": 140, "lopsidedness": 0.3},
        {"radius": 11, "width": 4, "east": -2, "north": 1, "inclination": 72, "pa": 95, "lopsidedness": 0.1},
    ],
)
def test_a_ring_gives_back_its_values(truth):
    ring = shown(ring_image(**truth)).ring()
    expected = truth | {"flux": 1, "brightest": truth["pa"]}
    assert dict(ring) == pytest.approx(expected, abs=0.01, rel=0.002)  # the pixels sample a smooth ring this well


def test_a_halo_and_a_clump_hardly_move_a_ring():
    image = 0.65 * ring_image(inclination=40, pa=70) + 0.3 * gaussian(0, 0, 18, 96) + 0.05 * gaussian(9, 9, 3, 96)
    ring = shown(image).ring()
    assert (ring.radius, ring.east, ring.north) == pytest.approx((7, 0, 0), abs=0.15)  # a tenth of lambda / 2B
    assert (ring.inclination, ring.pa) == pytest.approx((40, 70), abs=3)


def test_two_rings_are_measured_together():
    inner, outer = {"radius": 4, "width": 1.5, "pa": 30}, {"radius": 11, "width": 2.5, "pa": 45}
    result = shown(0.4 * ring_image(inclination=40, **inner) + 0.6 * ring_image(inclination=45, **outer))
    for ring, truth in zip(result.rings(), (outer | {"flux": 0.6}, inner | {"flux": 0.4}), strict=True):
        assert {name: ring[name] for name in truth} == pytest.approx(truth, rel=0.005)
    assert {"ring.radius", "ring2.radius"} < set(result.table()["quantity"])


def test_an_arc_is_not_fitted_with_negative_light():
    azimuth = in_plane(96, 0.4, inclination=55, pa=70)[1]
    image = ring_image(9, 4, inclination=55, pa=70) * np.exp(3 * np.sin(azimuth))
    ring = shown(image / image.sum()).ring()
    assert ring.lopsidedness < 2**0.5 + 1e-6  # the most that two modulations allow
    assert ring.brightest == pytest.approx(160, abs=10)


def test_a_surface_gives_back_its_diameter():
    star = shown(star_image(9, 0.6, east=0.7, inclination=30, pa=110), 0.25, NO_STAR).diameter()
    ratio = np.cos(np.radians(30))
    assert (star.diameter, 1 - star.oblateness, star.pa) == pytest.approx((9 * ratio**0.5, ratio, 110), rel=0.003)
    assert star.darkening == pytest.approx(0.6, abs=0.02)
    assert star.uniform == pytest.approx(star.diameter / 1.054, rel=0.003)
    assert shown(star_image(6, 0), 0.25, NO_STAR).diameter().uniform == pytest.approx(6, rel=0.003)


def test_a_patch_of_the_surface_that_was_found_as_a_star_is_put_back():
    image = star_image(6, 0) - 0.16 * star_image(2.4, 0)
    star = shown(image / image.sum(), 0.25, of.SPARCO(fstar=0.16, udstar=2.4)).diameter()
    assert (star.diameter, star.darkening) == pytest.approx((6, 0), abs=0.02)


def test_a_shape_that_the_image_lacks_is_refused():
    surface, ring = shown(star_image(), 0.25, NO_STAR), shown(ring_image(), star=NO_STAR)
    for call, message in (
        (surface.ring, "no ring"),
        (shown(gaussian(0, 0, 6)).ring, "no ring"),
        (ring.diameter, "no filled disc"),
        (ring.points, "No star or compact source"),
        (shown(ring_image()).diameter, "given, not measured"),
    ):
        with pytest.raises(of.InputError, match=message):
            call()
    assert {name.partition(".")[0] for name in surface.table()["quantity"]} == {"denv", "star"}
    assert {name.partition(".")[0] for name in ring.table()["quantity"]} == {"denv", "ring"}


def test_profiles_are_deprojected():
    plane = {"east": 1.0, "north": -0.5, "inclination": 55, "pa": 120}
    result, face_on = shown(ring_image(lopsidedness=0.5, **plane)), ring_image(npix=400, ps=0.1)
    radial, radii = result.profile(), sky_offsets(400, 0.1)[1]
    expected = np.interp(radial.x, radii, face_on[:, 199]) / 0.1**2 / np.cos(np.radians(55))
    np.testing.assert_allclose(radial.value, expected, atol=0.04 * expected.max())  # bins and pixels blur it
    around = result.profile("azimuthal")
    np.testing.assert_allclose(
        around.value / around.value.mean(), 1 + 0.5 * np.cos(np.radians(around.x - 120)), atol=0.03
    )
    assert np.isnan(around.error).all()


def test_a_profile_of_no_ring_takes_the_images_own_ellipses():
    result = shown(star_image(9, 0, east=1, inclination=45, pa=20), 0.25, NO_STAR)
    inside, outside = result.profile(radii=[3.6, 4.0, 5.0, 5.4]).value[::2]
    assert inside == pytest.approx(1 / (np.pi * 4.5**2 * 0.5**0.5), rel=0.01)
    assert outside < 0.01 * inside


def test_a_point_convolves_to_the_beam():
    image = np.zeros((64, 64))
    image[32 + 5, 31 - 10] = 1
    expected = np.exp(-4 * np.log(2) * (in_plane(64, 0.4, 4, 2, 60, 30)[0] / 4) ** 2)
    np.testing.assert_allclose(shown(image).convolved((4, 2, 30)), expected / expected.sum(), atol=1e-8)
    image = np.roll(image, -21, axis=1)
    assert shown(image).convolved(3)[:, 32:].max() < 1e-8  # what leaves at one edge does not enter at the other


def test_stars_can_be_drawn_in():
    result = shown(gaussian(0, 0, 3), components=[of.Point(0.1, east=-6, north=3), of.Point(0.1, east=500)])
    expected = 0.3 * gaussian(0, 0, 13**0.5) + 0.5 * gaussian(0, 0, 2) + 0.1 * gaussian(-6, 3, 2)
    np.testing.assert_allclose(result.convolved(2, stars=True), expected, atol=1e-6)


def test_points_in_the_pixels_and_in_the_scene_are_measured_alike():
    image = 0.8 / 64**2 + 0.2 * gaussian(-6.1, 3.3, 0.7)
    first, second, third = shown(image, components=[of.Point(0.05, north=-4)]).points(at=[(-6, 3, 1)])
    assert dict(first) == {"flux": 0.5}
    expected = {"flux": 0.09, "ratio": 0.18, "east": -6.1, "north": 3.3, "separation": 6.9354, "pa": 298.41}
    assert dict(second) == pytest.approx(expected, rel=0.002)
    assert (third.ratio, third.separation, third.pa) == pytest.approx((0.1, 4, 180))


def test_resolved_stars_in_the_pixels_are_point_sources_too():
    image = 0.75 * star_image(3, 0, east=-3, north=-2) + 0.25 * star_image(2, 0, east=3, north=4)
    result = shown(image, 0.25, NO_STAR)
    first, second = result.points()
    assert (second.ratio, second.east, second.north) == pytest.approx((1 / 3, 6, 6), rel=0.002)
    assert (first.diameter, second.diameter) == pytest.approx((3, 2), rel=0.02)  # the pixels widen them
    assert "source2.ratio" in result.table()["quantity"]


def test_errors_are_the_scatter_of_the_draws_even_across_north():
    changes = [(-0.2, -4), (0.2, 4)] * 2
    errors = drawn(
        shown(ring_image(inclination=40, pa=1)), [ring_image(7 + r, inclination=40, pa=1 + a) for r, a in changes]
    )
    ring = errors.ring()
    assert (ring.radius.error, ring.pa.error, ring.inclination.error) == pytest.approx((0.2, 4, 0), abs=0.01)
    seen = errors.convolved()
    np.testing.assert_allclose(seen.noise, errors._of_linear(errors.smoothed).noise, atol=1e-7)
    np.testing.assert_allclose(seen.error, errors.smoothed_std, rtol=0.05)  # hidden flux leaves one, and wraps in one


def test_a_position_has_an_error_ellipse():
    along, across = np.radians([30, 120])
    places = [(size * np.sin(pa), size * np.cos(pa)) for pa, x in ((along, 0.3), (across, 0.1)) for size in (x, -x)]
    images = [gaussian(6 + east, 3 + north, 0.8) for east, north in [(0, 0), *places]]
    errors = drawn(shown(images[0], star=of.SPARCO(fstar=0.7)), images[1:])
    star, companion = errors.points(at=[(6, 3, 2)])
    assert companion.ellipse == pytest.approx((0.3 / 2**0.5, 0.1 / 2**0.5, 30), rel=0.005)
    assert star.ellipse is None


def test_a_difference_shows_what_changed_and_ignores_a_free_position():
    def star(east, spot, npix, ps):
        image = gaussian(east, 0, 6, npix, ps) + spot * gaussian(east + 3, 2, 1.5, npix, ps)
        return shown(image / image.sum(), ps, NO_STAR)

    before, moved, spotted = star(0, 0, 64, 0.4), star(2.1, 0, 120, 0.25), star(0, 0.05, 64, 0.4)
    assert before.difference(moved).misplaced < 0.002
    noise = np.random.default_rng(0).normal(size=(2, 40, 64, 64)) * 1e-4
    change = drawn(spotted, spotted.image + noise[0]).difference(drawn(before, before.image + noise[1]))
    row, column = np.unravel_index(change.significance.argmax(), (64, 64))
    east, north = sky_offsets(64, 0.4)
    assert (east[column], north[row]) == pytest.approx((3, 2), abs=1)
    assert change.significance.max() > change.threshold > 3
    axes = change.plot().axes[0]
    np.testing.assert_allclose(axes.images[0].get_array(), 100 * change.image * change.beam.area / 0.4**2)
    assert list(axes.collections[0].levels) == [-change.threshold, change.threshold]
    assert not before.difference(before).plot().axes[0].collections
    with pytest.raises(of.InputError, match="stars=True"):
        before.difference(shown(before.image))


def test_a_common_beam_holds_both():
    common = Beam(4, 1, 30).covering(Beam(3, 2, 120))
    assert (common.major, common.minor, common.pa) == pytest.approx((4, 3, 30))


def test_a_bootstrap_finds_the_truth_within_its_errors(errors):
    ring, (star, companion) = errors.ring(), errors.points()
    truths = [
        *((ring[name], getattr(RING, name)) for name in ("east", "north", "inclination", "pa")),
        *((companion[name], getattr(COMPANION, name)) for name in ("flux", "east", "north")),
        (ring.radius, RING.diameter / 2),
        (star.flux, 0.5),
    ]
    sigmas = np.array([(found.value - truth) / found.error for found, truth in truths])
    assert abs(sigmas).max() < 4
    assert sigmas.std() > 0.2  # nor are the errors far too large
    assert errors.result.ring().radius == ring.radius.value


def test_the_residuals_take_the_priors_pull_out_of_a_rings_width(errors, monkeypatch):
    """On these sparse data the outline's wings narrow the ring's core, and every draw shares that."""
    width = errors.ring().width
    monkeypatch.setattr(correction, "as_fitted", lambda _: None)
    assert abs(width.value - RING.width) < 3 * width.error < 0.05 * RING.width
    assert abs(width.value - RING.width) < abs(errors.result.ring().width - RING.width)


def test_the_table_has_each_value_with_its_error_and_unit(errors, tmp_path):
    table = errors.table()
    rows = {name: rest for name, *rest in table.iterrows()}
    assert rows["fstar"] == [*errors.fitted["fstar"], ""]
    assert rows["source2.separation"] == [*errors.points()[1].separation, "mas"]
    assert rows["ring.pa"][-1] == "deg"
    assert rows["source2.ellipse.major"][:2] == [errors.points()[1].ellipse.major, np.ma.masked]
    table.write(tmp_path / "table.tex")
    assert "nan" not in (tmp_path / "table.tex").read_text()
    assert errors.result.table("points").colnames == ["quantity", "value", "unit"]


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("convolved", {"beam": 0}, "above zero"),
        ("convolved", {"beam": (1, 2)}, "major, minor, pa"),
        ("convolved", {"stars": "no"}, "True or False"),
        ("profile", {"kind": "spiral"}, "radial"),
        ("profile", {"inclination": 90}, "between"),
        ("profile", {"centre": 3}, "east, north"),
        ("profile", {"centre": (0, 0), "inclination": 0, "radii": [3, 2]}, "must rise"),
        ("profile", {"centre": (0, 0), "inclination": 0, "radii": [3, 200]}, "only out to"),
        ("points", {"at": [(1, np.nan)]}, "places in mas"),
        ("points", {"at": (100, 0)}, "beyond the image"),
        ("difference", {"other": np.ones((4, 4))}, "must be a result"),
    ],
)
def test_bad_input_is_named(method, options, message):
    with pytest.raises(of.InputError, match=message):
        getattr(shown(gaussian(0, 0, 4, 16)), method)(**options)
