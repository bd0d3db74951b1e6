import math
import runpy

import numpy as np
import pytest
from astropy.io import fits

import organic_fast as of
from organic_fast.physics.units import sky_offsets


def spot(east, north, sigma=1.0, npix=128, ps=0.25):
    x, y = sky_offsets(npix, ps)
    return np.exp(-((x - east) ** 2 + (y[:, None] - north) ** 2) / (2 * sigma**2))


def test_two_gaussians_overlap_as_their_distance_says():
    sigma = math.hypot(1.0, 1.5 / 2.3548)
    expected = math.erf(math.hypot(1.2, 0.9) / (2 * math.sqrt(2) * sigma))
    # The pixels' own width blurs both a little more.
    assert of.misplaced(spot(1.2, 0.9), 7 * spot(0, 0), 0.25, 1.5) == pytest.approx(expected, abs=0.005)


def test_a_companion_outside_the_images_field_is_lost():
    truth = 0.8 * spot(0, 0) + 0.2 * spot(12, -3)
    assert of.misplaced(spot(0, 0, npix=51, ps=0.2), truth, 0.2, 1.0, truth_ps=0.25) == pytest.approx(0.2, abs=0.002)


def test_alignment_undoes_a_shift_but_not_a_half_turn():
    truth, moved = spot(0, 0) + spot(5, 2) / 2, spot(-9.1, 6.37) + spot(-4.1, 8.37) / 2
    assert of.misplaced(moved, truth, 0.25, 1.0) > 0.99
    assert of.misplaced(moved, truth, 0.25, 1.0, align=True) < 0.002
    assert of.misplaced(moved[::-1, ::-1], truth, 0.25, 1.0, align=True) == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize(
    ("image", "ps", "resolution", "message"),
    [
        (np.zeros((4, 4)), 1, 1, "sum is above zero"),
        (np.full((4, 4), np.nan), 1, 1, "finite"),
        (np.ones((4, 5)), 1, 1, "square"),
        (np.ones((4, 4)), 0, 1, "ps"),
        (np.ones((4, 4)), 1, 1e-6, "past the limit"),
    ],
)
def test_bad_input_is_named(image, ps, resolution, message):
    with pytest.raises(of.InputError, match=message):
        of.misplaced(image, np.ones((4, 4)), ps, resolution)


@pytest.mark.parametrize("name", ["cluster", "far_companion", "jet", "pinwheel", "spotted"])
def test_it_agrees_with_the_shared_scorer(shared, name):
    theirs, file = runpy.run_path(str(shared.parent / "tools" / "score.py")), shared / "sky" / f"{name}_truth.fits"
    truth, header = fits.getdata(file, header=True)
    ps, random = 0.45 * header["BLUR"], np.random.default_rng(0)
    image = np.roll(of.regrid(truth, header["CDELT2"], 127, ps), (1, -2), (0, 1)) * random.lognormal(0, 0.5, (127, 127))
    ours = of.misplaced(image, truth, ps, header["BLUR"], truth_ps=header["CDELT2"], align=header["FLOATS"])
    assert ours == pytest.approx(theirs["misplaced"](image, ps, file), abs=1e-4)
