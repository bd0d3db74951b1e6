import numpy as np
import pytest
from astropy.io import fits
from oifits_cases import assert_same_points, chi2_terms, save
from scipy.optimize import minimize_scalar

from organic_fast import SPARCO, InputError, read_oifits, simulate, write_oifits
from organic_fast.analysis.tracks import tracks
from organic_fast.physics.units import MAS, sky_offsets

STAR = SPARCO(fstar=0.6, udstar=0.5, denv=0.4)


def ring(n=64, ps=0.5):
    east, north = sky_offsets(n, ps)
    return np.exp(-((np.hypot(east, north[:, None]) - 7) ** 2)) * (10 + east).clip(0)


@pytest.mark.parametrize("shape", [(16, 16), (15, 15), (9, 20), (20, 13)])
def test_a_companion_to_the_north_east_matches_the_formula(shape):
    image = np.zeros(shape)
    image[shape[0] // 2 + 3, shape[1] - 1 - shape[1] // 2 - 5] = 7
    data = simulate(image, 0.5, SPARCO(fstar=0.8, dstar=0, udstar=0), noise=False, smearing=False)

    def visibility(uv):
        return 0.8 + 0.2 * np.exp(-2j * np.pi * MAS * (uv @ [2.5, 1.5]))

    triple = visibility(data.cp.uv).prod(axis=1) * visibility(data.cp.uv.sum(axis=1)).conj()
    np.testing.assert_allclose(data.v2.value, np.abs(visibility(data.v2.uv)) ** 2, atol=1e-12)
    np.testing.assert_allclose(data.cp.value, np.angle(triple), atol=1e-12)


def test_one_pixel_and_no_star_is_a_point():
    data = simulate([[3]], 0.1, array="CHARA", noise=False)
    assert (data.n_v2, data.n_cp) == (600, 800)
    np.testing.assert_allclose(data.v2.value, 1)
    np.testing.assert_allclose(data.cp.value, 0, atol=1e-12)


def test_noise_is_seeded_and_matches_the_error_bars():
    data, again, other = (simulate(ring(), 0.5, STAR, seed=seed, v2_error=0.02, cp_error=2) for seed in (1, 1, 2))
    assert_same_points(again, data)
    assert (other.v2.value != data.v2.value).all()
    assert (data.v2.error[0], data.cp.error[0]) == (0.02, np.radians(2))
    for terms in chi2_terms(data, ring(), 0.5, STAR):
        assert terms.mean() == pytest.approx(1, abs=3 * np.sqrt(2 / len(terms)))


def test_the_default_coverage_suits_a_ring_of_14_mas():
    data = tracks()
    assert len(data) == 1260 and data.blocks.max() + 1 == 210
    assert data.resolution < 14 / 10 and data.largest_scale > 2 * 14
    angles = np.sort(np.degrees(np.arctan2(*data.v2.uv.T)) % 180)
    assert np.diff(angles, append=angles[0] + 180).max() < 10
    assert len(data.sampling) == data.n_v2  # every triangle closes on measured baselines


def test_like_keeps_coverage_errors_and_blocks(tmp_path):
    real = read_oifits(save(tmp_path / "real.fits"))
    for like in (real, tmp_path / "*.fits"):
        data = simulate(ring(), 0.5, like=like, name="mock")
        for column in ("uv", "wave", "error", "block"):
            np.testing.assert_array_equal(getattr(data.v2, column), getattr(real.v2, column))
            np.testing.assert_array_equal(getattr(data.cp, column), getattr(real.cp, column))
        assert (data.provenance.target, data.provenance.files) == ("mock", ())
        assert max(terms.max() for terms in chi2_terms(data, ring(), 0.5)) < 25


def test_a_saved_simulation_reads_back(tmp_path):
    data = simulate(ring(), 0.5, STAR, stations=["ut", "a0-j3"], hour_angles=0, channels=[2.2e-6, 2.1e-6], dec=-30)
    assert (data.n_v2, data.n_cp) == (14, 8)
    write_oifits(data, tmp_path / "sim.fits")
    read = read_oifits(tmp_path / "sim.fits")
    assert_same_points(read, data)
    assert (read.provenance.dec, read.provenance.instruments) == (-30, ("VLTI",))


def test_a_baseline_at_the_zenith_is_its_ground_plan():
    v2 = tracks("chara", "S1-E1", dec=34.2244, hour_angles=0, channels=2e-6).v2
    np.testing.assert_allclose(v2.uv * v2.wave, [[125.34, 305.93]])


@pytest.mark.parametrize(
    ("array", "name"), [("vlti", "GRAVI.2016-11-25*.fits"), ("chara", "mircx02330_oifits_viscal.fits")]
)
def test_tracks_pass_through_real_observations(shared, array, name):
    with fits.open(next((shared / "oifits").glob(name))) as hdus:
        names = dict(zip(hdus["OI_ARRAY"].data["STA_INDEX"], hdus["OI_ARRAY"].data["STA_NAME"], strict=True))
        rows, dec = hdus["OI_VIS2"].data[:6], float(hdus["OI_TARGET"].data["DECEP0"][0])
        pairs = ["-".join(names[index] for index in pair) for pair in rows["STA_INDEX"]]
        real = np.column_stack([rows["UCOORD"], rows["VCOORD"]])

    def miss(hour, sign):
        v2 = tracks(array, pairs, dec, hour, 2e-6).v2
        return np.abs(sign * v2.uv * v2.wave[:, None] - real).max() / np.abs(real).max()

    # Pipelines differ on which end a baseline starts from. Precession since J2000 turns the sky by up to 0.002 rad.
    assert min(minimize_scalar(miss, bounds=(-5, 5), args=(sign,)).fun for sign in (1, -1)) < 3e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image": np.ones((2, 4, 4))}, "2-D"),
        ({"image": "ring.fits"}, "2-D"),
        ({"image": np.zeros((4, 4))}, "above zero"),
        ({"image": np.full((4, 4), np.nan)}, "finite"),
        ({"image": np.ones((1, 5000))}, "limit of 4,096"),
        ({"ps": 5}, "too coarse"),
        ({"ps": None}, "ps must be"),
        ({"star": 0.6}, "SPARCO or None"),
        ({"seed": -1}, "seed"),
        ({"v2_error": 0}, "v2_error"),
        ({"array": "alma"}, "'vlti', 'chara'"),
        ({"stations": "A0-S1"}, "no configuration"),
        ({"stations": "A0-A0"}, "no configuration"),
        ({"dec": 80}, "below the array's horizon"),
        ({"hour_angles": []}, "need a value"),
        ({"hour_angles": [45]}, "between -12 and 12"),
        ({"channels": [1.65]}, "micron"),
        ({"channels": [2e-6] * 1000, "hour_angles": [0] * 1000}, "past the limit"),
        ({"like": "real.fits", "array": "vlti"}, "like fixes the coverage"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        simulate(**{"image": np.ones((4, 4)), "ps": 0.5, **options})
