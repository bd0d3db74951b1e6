"""Stars and components in a reconstruction: their reference wavelength, their limits, and what can be fitted."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from cases import QUICK, random_prior

import organic_fast as of
from organic_fast.backends.cpu import kernels
from organic_fast.engine.settings import check_settings

PRIOR = random_prior(16, (16, 16), (16,))
K_BAND = np.linspace(2.0e-6, 2.4e-6, 5)
LONGER = replace(QUICK, nrestart=1).ending_after(400)  # enough for values to settle
needs_kernels = pytest.mark.skipif(not kernels.available(), reason="hundreds of steps need the C++ kernels")


def observed(star, channels=K_BAND, **options):
    """A source that the baselines resolve, beside `star`."""
    image = np.exp(-(np.hypot(*(np.indices((16, 16)) - 7.5)) ** 2) / 20)
    return of.simulate(image, 1.0, star, channels=channels, hour_angles=[-2, 0, 2], **options)


def run(data, star, **options):
    return of.reconstruct(data, star, **{"prior": PRIOR, "ps": 1.0, "recipe": QUICK, "precision": "fp32"} | options)


@pytest.mark.parametrize(
    ("channels", "given", "wave0"),
    [
        (K_BAND, {}, 2.2e-6),
        (np.linspace(8e-6, 12.2e-6, 7), {}, 10e-6),
        ([2.05e-6, 2.3e-6, 2.35e-6], {}, 2.2e-6),
        ([2.166e-6], {}, 2.166e-6),
        ([1.53e-6, 1.55e-6], {}, 1.65e-6),
        ([1.75e-6, 2.1e-6, 2.3e-6], {}, 1.65e-6),
        (K_BAND, {"wave0": 1.65e-6}, 1.65e-6),
    ],
)
def test_wave0_follows_data_outside_h_unless_it_is_given(channels, given, wave0):
    star = of.SPARCO(fstar=0.3, **given)
    data = observed(star, channels, noise=False)
    assert run(data, star).sparco.wave0 == pytest.approx(wave0)
    assert data.v2.value == pytest.approx(observed(replace(star, wave0=wave0), channels, noise=False).v2.value)


def test_every_printed_flux_has_its_wavelength(tmp_path):
    star, options = of.SPARCO(fstar=0.3), {"prior": PRIOR, "ps": 1.0, "recipe": QUICK}
    data = observed(star)
    errors = of.bootstrap(data, star, components=of.Point(0.1), fit=["fstar", "point1.flux"], nboot=2, **options)
    lines = [line for line in str(errors).splitlines() if "fstar" in line or "point1.flux" in line]
    assert len(lines) == 4 and all("at 2.2 micron" in line for line in lines)
    assert "fractions hold at 2.2 micron" in str(of.grid(data, of.SPARCO(fstar=[0.2, 0.3]), **options))
    errors.result.save(tmp_path, plots=False)
    assert fits.getval(tmp_path / "median_image.fits", "SWAVE0") == 2.2e-6


def test_upstreams_api_keeps_wave0_in_h(tmp_path):
    options = {"ps": 1.0, "nrestart": 1, "epochs": 1, "name": str(tmp_path / "run")}
    result = of.GAN.pretrained(PRIOR).image_reconstruction(observed(None), of.SPARCO(fstar=0.3), **options)
    assert result.sparco.wave0 == 1.65e-6


@needs_kernels
def test_a_fitted_fraction_goes_as_high_as_the_data_ask():
    data = observed(of.SPARCO(fstar=0.997, udstar=0.5), v2_error=3e-4, cp_error=0.05)
    result = run(data, of.SPARCO(fstar=0.9, udstar=0.5), fit="fstar", recipe=LONGER)
    assert result.sparco.fstar == pytest.approx(0.997, abs=5e-4)
    assert not any("limit" in note or "stars alone" in note for note in result.notes)


@needs_kernels
def test_a_bare_star_is_said_to_fit_alone_and_no_image_is_detected():
    data = observed(of.SPARCO(fstar=1 - 1e-8, udstar=0.5), v2_error=1e-3)
    options = {"prior": PRIOR, "ps": 1.0, "recipe": LONGER, "nboot": 6}
    errors = of.bootstrap(data, of.SPARCO(fstar=0.9, udstar=0.5), fit="fstar", **options)
    fstar = errors.fitted["fstar"]
    assert "The stars alone fit the data" in str(errors)
    assert 1 - fstar.value < 3 * fstar.error and 0 < fstar.error < 1e-3


@needs_kernels
def test_values_that_end_on_a_limit_are_named_and_keep_an_error():
    # The data show a smaller star than a point, as when a calibrator's diameter was wrong.
    data = observed(of.SPARCO(fstar=1 - 1e-8, udstar=0), noise=False)
    data = replace(data, v2=replace(data.v2, value=data.v2.value + 0.02))
    options = {"prior": PRIOR, "ps": 1.0, "recipe": LONGER, "nboot": 3}
    errors = of.bootstrap(data, of.SPARCO(fstar=0.95, udstar=0.2), fit=["fstar", "udstar"], **options)
    for name in ("fstar", "udstar"):
        assert any(note.startswith(f"{name} ended on its limit") for note in errors.result.notes)
        assert errors.fitted[name].noise > 0
    assert "(fstar = 0.999999 at 2.2 micron)" in str(errors)


@pytest.mark.parametrize(
    ("channels", "options", "cause"),
    [
        ([2.2e-6], {"fit": "denv"}, "Cannot fit denv: the data span only 0 nm"),
        ([2.165e-6, 2.168e-6], {"fit": ["fstar", "dstar"]}, "Cannot fit dstar: the data span only 3 nm"),
        ([2.2e-6], {"components": of.Point(0.1, spectrum=of.BlackBody(900)), "fit": "point1.temperature"}, "a colour"),
        (K_BAND, {"components": of.Gaussian(0, 3), "fit": "gaussian1.fwhm"}, "while gaussian1.flux is 0"),
        (K_BAND, {"components": of.Image(spectrum=of.BlackBody(900)), "fit": "denv"}, "the Image among the components"),
        (K_BAND, {"components": of.Gaussian(0.1, 3), "fit": "gaussian1.pa"}, "gaussian1.pa: .* has no effect"),
        (K_BAND, {"components": of.Ring(0.1, 0), "fit": "ring1.inclination"}, "inclination: .* has no effect"),
        (K_BAND, {"fit": ["fstar", "denv", "dstar"]}, "Cannot fit denv and dstar together"),
        (K_BAND, {"components": of.Background(0.1), "fit": ["fbkg", "background1.flux"]}, "only a combination"),
    ],
)
def test_values_that_the_data_cannot_tell_are_refused(channels, options, cause):
    with pytest.raises(of.InputError, match=cause):
        run(observed(None, channels), of.SPARCO(fstar=0.3), **options)


def test_a_start_at_which_values_have_no_effect_yet_is_not_refused():
    fit = ["fstar", "udstar", "denv", "fsec", "xsec", "ysec", "dsec", "fbkg", "dbkg", "gaussian1", "ring1"]
    result = run(observed(None), of.SPARCO(fstar=0.3, udstar=0), components=[of.Gaussian(0, 0), of.Ring(0, 0)], fit=fit)
    assert len(result.settings.fit) == 9 + 7 + 8


@needs_kernels
def test_components_are_fitted_and_stored(tmp_path):
    star = of.SPARCO(fstar=0.5, udstar=1.5)
    truth = of.Point(0.3, east=12, north=-5, spectrum=of.BlackBody(3000), name="B")
    start = of.Point(0.25, east=11.6, north=-4.7, spectrum=of.BlackBody(4000), name="B")
    known = of.Background(0.199, spectrum=of.Tabulated((1.9e-6, 2.5e-6), (1, 2)))
    data = observed(star, components=[truth, known], v2_error=0.003)
    result = run(data, replace(star, udstar=1.0), components=[start, known], fit=["udstar", "B"], recipe=LONGER)
    found = result.components[0]
    assert (result.sparco.udstar, found.flux, found.east, found.north) == pytest.approx((1.5, 0.3, 12, -5), rel=0.02)
    assert found.spectrum.temperature == pytest.approx(3000, rel=0.1)
    result.save(tmp_path, plots=False)
    assert of.load(tmp_path).components == result.components


def test_gravity_gets_its_fluxes_in_k(shared):
    data = of.read_oifits(shared / "real/iras08544_gravity")
    assert check_settings(data, of.SPARCO(fstar=0.3), prior=PRIOR, fit=["fstar", "denv"]).scene.star.wave0 == 2.2e-6


@needs_kernels
@pytest.mark.parametrize("resolution", [None, 50])
def test_aspros_star_comes_back_beside_a_gaussian_binned_or_not(resolution, shared):
    """The untrained prior has nothing to offer, so the components take nearly all of the flux."""
    data = of.read_oifits(shared / "real/aspro_gravity")
    fit = ["fstar", "udstar", *(f"G.{key}" for key in ("flux", "fwhm", "inclination", "pa", "east", "north"))]
    options = {"components": of.Gaussian(0.6, 8, 45, 70, name="G"), "fit": fit, "recipe": LONGER.ending_after(2000)}
    result = run(data.bin(resolution) if resolution else data, of.SPARCO(fstar=0.3, udstar=1.5, dstar=0), **options)
    assert (result.sparco.fstar, result.sparco.udstar) == pytest.approx((0.2, 2), rel=0.03)
