"""What other programs make of the files."""

from dataclasses import replace

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS
from paper_cases import with_rival
from result_cases import ORIGIN, make_result

import organic_fast as of
from organic_fast.io.cards import decode_text

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def placed(tmp_path_factory):
    """A result with a position and dates, whose blob lies 3 mas east and 2 north, and its folder."""
    result, folder = make_result(), tmp_path_factory.mktemp("placed")
    dated = replace(result.data.v2, mjd=np.linspace(59000.25, 59002.25, 37))
    result = replace(result, data=replace(result.data, v2=dated))
    result.save(folder, plots=False)
    return result, folder


@pytest.mark.parametrize(("name", "sky", "offsets"), [("median_image", "A", " "), ("convolved_image", " ", "A")])
def test_both_sets_of_coordinates_place_a_pixel_alike(name, sky, offsets, placed):
    header = fits.getheader(placed[1] / f"{name}.fits")
    column, row = WCS(header, key=offsets).world_to_pixel_values(3, 2)
    assert (column, row) == pytest.approx((7 - 3, 8 + 2))
    place = WCS(header, key=sky).pixel_to_world(column, row)
    east, north = SkyCoord(ORIGIN.ra, ORIGIN.dec, unit="deg").spherical_offsets_to(place)
    assert (east.mas, north.mas) == pytest.approx((3, 2), abs=1e-4)
    assert of.read_image(placed[1] / f"{name}.fits").ps == pytest.approx(1)


def test_dates_and_the_band(placed):
    header = fits.getheader(placed[1] / "cube.fits")
    expected = {"MJD-OBS": 59000.25, "DATE-OBS": "2020-05-31T06:00:00", "MJD-END": 59002.25, "BAND": "H"}
    assert {key: header[key] for key in expected} == expected
    assert (header["WAVELMIN"], header["WAVELMAX"]) == pytest.approx((1500, 1800))
    assert WCS(header, key="A").has_celestial


def test_radio_beam_reads_the_beam_and_its_area_gives_the_flux(errors, folder):
    radio_beam = pytest.importorskip("radio_beam")
    image, header = fits.getdata(folder / "convolved_image.fits", header=True)
    beam, ours = radio_beam.Beam.from_fits_header(header), errors.beam
    assert (beam.major.to_value("mas"), beam.minor.to_value("mas")) == pytest.approx((ours.major, ours.minor))
    assert units.Unit(header["BUNIT"], format="fits") == 1 / units.beam
    assert image.sum() * errors.ps**2 / beam.sr.to_value("mas2") == pytest.approx(1, abs=0.01)  # some leaves the field

    # Its kernel takes the angle from the y axis toward -x, which is east of north in FITS orientation.
    from astropy.convolution import convolve_fft

    kernel = beam.as_kernel(errors.ps * units.mas, x_size=61, y_size=61)
    theirs = convolve_fft(fits.getdata(folder / "median_image.fits"), kernel)
    np.testing.assert_allclose(errors.result.convolved(), theirs, atol=1e-3 * theirs.max())


def test_headers_hold_the_choices_and_the_noise(errors, folder):
    for name in ("median_image", "bootstrap_error"):
        header = fits.getheader(folder / f"{name}.fits")
        choices = [decode_text(text) for text in header["CHOICE*"].values()]
        assert choices == [f"{key} = {each.value}. {each.reason}" for key, each in errors.result.choices.items()]
        assert (header["NOISE"], header["NOISE1"]) == ("learned", str(errors.result.noise.levels[0]))
        assert units.Unit(header["BUNIT"], format="fits") == 1 / units.pixel
    assert "evidence" in fits.getval(folder / "median_image.fits", "QUANTITY")
    assert fits.getval(folder / "bootstrap_asymmetry.fits", "BUNIT") == ""


def test_each_rival_has_a_file_with_its_own_stars(tmp_path):
    result = with_rival(make_result())
    result.save(tmp_path, plots=False)
    image, header = fits.getdata(tmp_path / "mode1.fits", header=True)
    np.testing.assert_array_equal(image, result.modes[0].image)
    assert (header["WEIGHT"], header["SFLU1"], header["NMODES"]) == (0.3, 0.25, 1)
    make_result().save(tmp_path, plots=False, overwrite=True)
    assert not (tmp_path / "mode1.fits").exists()


def test_the_model_reads_as_oifits_but_is_never_taken_for_data(errors, folder, tmp_path):
    result, model = errors.result, of.read_oifits(folder / "model.oifits")
    np.testing.assert_allclose(model.column("value"), result.fit.model, atol=1e-12)
    np.testing.assert_allclose(model.v2.error, result.data.v2.error)
    of.write_oifits(result.data, tmp_path / "z.oifits")
    with pytest.warns(UserWarning, match="Left out.*model.oifits"):
        again = of.read_oifits([folder / "model.oifits", tmp_path / "z.oifits"])
    np.testing.assert_allclose(again.column("value"), result.data.column("value"))
