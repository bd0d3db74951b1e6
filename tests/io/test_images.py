import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import example, given
from hypothesis import strategies as st
from oifits_cases import save

from organic_fast import InputError, read_image
from organic_fast.io.cards import decode_text
from organic_fast.io.images import image_hdu, read_planes, write_image
from organic_fast.physics.units import MAS, sky_offsets

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def stored(tmp_path):
    def store(array, name="image.fits", **cards):
        fits.writeto(tmp_path / name, np.asarray(array), fits.Header(cards))
        return tmp_path / name

    return store


def centroid(image, ps):
    east, north = sky_offsets(len(image), ps)
    return image.sum(axis=0) @ east / image.sum(), image.sum(axis=1) @ north / image.sum()


@pytest.mark.parametrize("shape", [(8, 8), (7, 7), (3, 8, 8)])
def test_astropy_reads_our_offsets(tmp_path, shape):
    write_image(np.ones(shape, np.float32), 0.55, tmp_path / "a.fits")
    header, pixel = fits.getheader(tmp_path / "a.fits"), np.arange(shape[-1])
    east, north = WCS(header).sub(2).pixel_to_world(pixel, pixel)
    np.testing.assert_allclose([east.to_value("mas"), north.to_value("mas")], sky_offsets(shape[-1], 0.55), atol=1e-12)
    assert (header["CDELT1"], header["CUNIT1"], header["BITPIX"]) == (-0.55, "mas", -32)


@given(n=st.integers(2, 40), ps=st.floats(1e-3, 1e3))
def test_round_trip(tmp_path_factory, n, ps):
    image, path = np.random.default_rng(n).random((n, n)), tmp_path_factory.mktemp("trip") / "a.fits"
    write_image(image, ps, path)
    read = read_image(path)
    np.testing.assert_array_equal(read.pixels, image)
    assert read.ps == pytest.approx(ps, rel=1e-14)


@given(st.text(max_size=200) | st.text("a'/ &%41", max_size=200))
@example("/nuit d'été/" * 20 + "&")
@example("undecodable \udce9")
def test_any_text_survives_a_card(text):
    header = image_hdu(np.ones((2, 2)), 1, {"OBJECT": (text, "a comment")}).header
    assert decode_text(fits.Header.fromstring(header.tostring())["OBJECT"]) == text


def test_cards_and_extensions(tmp_path):
    cards = {"SEED": 3, "CHI2": (np.nan, "none"), "MU": np.float32(0.5)}
    fits.HDUList([fits.PrimaryHDU(), image_hdu(np.eye(2), 2, cards, name="STD")]).writeto(tmp_path / "a.fits")
    header = fits.getheader(tmp_path / "a.fits", "STD")
    assert (header["SEED"], header["CHI2"], header["MU"]) == (3, None, 0.5)
    assert read_image(tmp_path / "a.fits").ps == 2


@pytest.mark.parametrize(
    ("unit", "step"),
    [(None, 0.5 / 3.6e6), ("DEGREES", 0.5 / 3.6e6), ("rad", 0.5 * MAS), ("arcsec", 5e-4), ("mas", 0.5)],
)
def test_units(stored, unit, step):
    path = stored(np.eye(4), CDELT1=-step, CDELT2=step, **({"CUNIT1": unit} if unit else {}))
    assert read_image(path).ps == pytest.approx(0.5, rel=1e-12)


@pytest.mark.parametrize(
    "cards",
    [
        {"CDELT1": -2, "CDELT2": 2},
        {"CDELT1": 2, "CDELT2": 2},
        {"CDELT1": 2, "CDELT2": -2, "CRPIX1": 1, "CRPIX2": 40},
        {"CDELT1": -2, "CDELT2": 2, "CRPIX1": 10.5, "CRPIX2": 12.5},
        {"CDELT1": -2, "CDELT2": 4},
        {"CDELT1": -2, "CDELT2": 2, "CROTA2": 30},
        {"CD1_2": 2, "CD2_1": 2},
        {"CDELT1": -2, "CDELT2": 2, "PC1_1": 0.6, "PC1_2": 0.8, "PC2_1": -0.8, "PC2_2": 0.6},
    ],
)
def test_a_spot_lands_where_astropy_puts_it(stored, cards):
    row, column = np.mgrid[:24, :30]
    spot = np.exp(-((row - 14) ** 2 + (column - 19) ** 2) / 6)
    path = stored(spot, **{"CUNIT1": "mas", "CUNIT2": "mas", "CRPIX1": 12, "CRPIX2": 9, **cards})
    image, ps = read_image(path)
    header = fits.getheader(path)
    header.update(CTYPE1="RA---TAN", CTYPE2="DEC--TAN", CRVAL1=1000.0)  # astropy applies CROTA2 only to sky axes
    expected = WCS(header, fix=False).wcs_pix2world([[19, 14]], 0)[0] * 3.6e6 - [1000, 0]
    # Only a rotation conserves flux and centroid less than exactly.
    assert centroid(image, ps) == pytest.approx(expected, abs=0.01)
    assert image.sum() == pytest.approx(spot.sum(), rel=1e-3)


def test_an_image_is_padded_and_never_cropped(stored):
    image = read_image(stored([[1.0, 2.0], [3.0, 4.0]], CDELT1=1, CDELT2=1, CRPIX1=1, CRPIX2=1)).pixels
    assert image.tolist() == [[0, 0, 0], [2, 1, 0], [4, 3, 0]]


def test_a_bare_array_is_taken_as_it_is_even_without_its_padding(stored):
    pixels = np.arange(16, dtype=np.int16).reshape(1, 1, 4, 4)
    path = stored(pixels)
    path.write_bytes(path.read_bytes()[: 2880 + pixels.nbytes])
    image, ps = read_image(path)
    assert (image.tolist(), ps) == (pixels[0, 0].tolist(), None)


@pytest.mark.parametrize(
    ("array", "cards", "message"),
    [
        (np.ones((3, 4, 4)), {}, "3 images. Choose one"),
        (np.ones(4), {}, "no image"),
        (np.full((2, 2), np.nan), {}, "NaN"),
        (np.ones((2, 2)), {"CDELT1": -1, "CUNIT1": "au"}, "CUNIT is 'au'"),
        (np.ones((2, 2)), {"CDELT1": -1, "CDELT2": 0}, "only one direction"),
        (np.ones((2, 2)), {"CDELT1": "fine"}, "header of"),
        (np.ones((2, 2)), {"CRPIX1": 1e6}, "past the limit"),
    ],
)
def test_bad_images(stored, array, cards, message):
    with pytest.raises(InputError, match=message):
        read_image(stored(array, **cards))


def test_bad_files_and_arrays(stored, tmp_path):
    path = stored(np.ones((40, 40)))
    with pytest.raises(InputError, match="plane must be"):
        read_image(path, plane=1)
    with pytest.raises(InputError, match="already exists"):
        write_image(np.eye(2), 1, path)
    with pytest.raises(InputError, match="2 or 3 axes"):
        image_hdu(np.ones(3), 1)
    with pytest.raises(InputError, match="no image"):
        read_image(save(tmp_path / "data.fits"))
    path.write_bytes(path.read_bytes()[:5760])
    with pytest.raises(InputError, match="truncated"):
        read_image(path)


@pytest.mark.parametrize(("kinds", "value"), [(1, 0), (4, 0), (5, 2 + 3 + 4), (8, 5 + 6 + 7)])
def test_mcfost_layouts(stored, kinds, value):
    cube = np.arange(kinds, dtype=np.float32).reshape(-1, 1, 1, 1, 1) + np.zeros((2, 3, 4, 4), np.float32)
    np.testing.assert_array_equal(list(read_planes(stored(cube, WAVE=1.65))), np.full((6, 4, 4), value))


@pytest.mark.parametrize("n", [16, 17])
@pytest.mark.parametrize("leading", [(1, 1, 1), ()])
def test_mcfost_images_are_centred_on_the_star(stored, n, leading):
    offsets = np.arange(n) - (n - 1) / 2
    ring = np.maximum(2 - abs(np.hypot(offsets, offsets[:, None]) - 4), 0).reshape(*leading, n, n)
    path = stored(ring, WAVE=1.65, FLUX_1="I = total flux", CRPIX1=n // 2 + 1, CRPIX2=n // 2 + 1, CDELT2=1e-7)
    for image in (read_image(path).pixels, *read_planes(path)):
        east, north = sky_offsets(len(image), 1.0)
        assert (image.sum(axis=0) @ east, image.sum(axis=1) @ north) == pytest.approx((0, 0), abs=1e-9)
        assert image.sum() == pytest.approx(ring.sum())


def test_planes_of_a_folder_skip_polarisation(stored, tmp_path):
    stored(np.arange(8.0).reshape(4, 2, 1, 1) + np.zeros((4, 4)), "a.fits", CTYPE3="FREQ", CTYPE4="STOKES")
    stored(np.full((3, 3), 9.0), "b.fits.gz")
    assert [plane.mean() for plane in read_planes(tmp_path)] == [0, 1, 9]


@pytest.mark.parametrize(("peak", "kept"), [(1e4, 1), (5, 5)])
def test_only_a_spike_at_the_centre_is_taken_for_the_star(stored, peak, kept):
    image = np.ones((8, 8))
    image[3:5, 3:5], image[0, 0] = peak, 1e4
    (plane,) = read_planes(stored(image))
    image[3:5, 3:5] = kept
    np.testing.assert_array_equal(plane, image)
