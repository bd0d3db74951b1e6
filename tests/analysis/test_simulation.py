from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from oifits_cases import assert_same_points, chi2_terms, save
from scipy.optimize import minimize_scalar

from organic_fast import SPARCO, InputError, Observations, read_oifits, simulate, write_oifits
from organic_fast.analysis.tracks import tracks
from organic_fast.physics.observables import OBSERVABLES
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
        data = simulate(ring(), 0.5, like=like, keep_bars=True, name="mock")
        for column in ("uv", "wave", "error", "block"):
            np.testing.assert_array_equal(getattr(data.v2, column), getattr(real.v2, column))
            np.testing.assert_array_equal(getattr(data.cp, column), getattr(real.cp, column))
        assert (data.provenance.target, data.provenance.files) == ("mock", ())
        assert max(terms.max() for terms in chi2_terms(data, ring(), 0.5)) < 25


def binary(ratio=0.95):
    """Two points 3 mas apart, whose fringes nearly vanish, and the squared visibility on each leg of each triangle."""
    image = np.zeros((16, 16))
    image[8, 7], image[8, 1] = 1, ratio
    uv = tracks().cp.legs(OBSERVABLES["cp"])
    return image, abs(1 + ratio * np.exp(-2j * np.pi * MAS * 3 * uv[..., 0])) ** 2 / (1 + ratio) ** 2


def test_bars_that_follow_the_visibilities_match_noise_on_the_fringes():
    (image, squares), random = binary(), np.random.default_rng(0)
    options = {"v2_error": 1e-9, "cp_error": 1e-9, "noise": False, "smearing": False}
    data = simulate(image, 0.5, visibility_error=0.002, **options)

    def measured(squares):
        return np.sqrt(squares) + 0.002 * random.normal(size=(2000, *squares.shape, 2)) @ [1, 1j]

    assert data.v2.error == pytest.approx((abs(measured(data.v2.value)) ** 2).std(axis=0), rel=0.07)  # 4.4 sigma
    assert data.cp.error == pytest.approx(np.angle(measured(squares).prod(axis=1)).std(axis=0), rel=0.07)
    shared = simulate(image, 0.5, relative_error={"v2": 0.03}, **options)
    assert shared.v2.error == pytest.approx(0.03 * shared.v2.value)


def test_like_raises_the_bars_of_phases_at_the_mocks_nulls_and_nowhere_else():
    (image, squares), real = binary(), simulate(ring(), 0.5, STAR)
    assert np.array_equal(simulate(ring(), 0.5, STAR, like=real).cp.error, real.cp.error)
    mock, faintest = simulate(image, 0.5, like=real), np.sqrt(squares.min(axis=0))
    assert np.array_equal(mock.cp.error[faintest > 0.5], real.cp.error[faintest > 0.5])
    assert (faintest < 0.04).sum() > 5 and (mock.cp.error > 3 * real.cp.error)[faintest < 0.04].all()
    assert chi2_terms(mock, image, 0.5, squared=True)[1].mean() > 0.8  # the noise has grown with them
    for options in ({"keep_bars": True}, {"cp_error": 0.5}):
        assert np.array_equal(simulate(image, 0.5, like=real, **options).cp.error, real.cp.error)
    blind = simulate(image, 0.5, like=Observations(cp=real.cp))
    assert (blind.cp.error > 2 * real.cp.error)[faintest < 0.04].all()


def hidden(**options):
    """Each V2's gain and each closure phase's offset in degrees, as (nights, rows, channels)."""
    clean, dirty = (simulate(ring(), 0.5, STAR, **given) for given in ({}, options))
    assert np.array_equal(clean.column("error"), dirty.column("error"))
    gains, offsets = dirty.v2.value / clean.v2.value, np.degrees(dirty.cp.value - clean.cp.value)
    return gains.reshape(3, -1, 6), offsets.reshape(3, -1, 6)


def test_errors_that_the_bars_do_not_show():
    gains, offsets = hidden(row_error={"v2": 0.05, "cp": 2})
    assert max(np.ptp(gains, axis=2).max(), np.ptp(offsets, axis=2).max()) < 1e-9
    assert (gains.std(), offsets.std()) == pytest.approx((0.05, 2), rel=0.25)  # 3 sigma for 84 rows
    gains, offsets = hidden(night_error={"v2": 0.05}, normalisation=1.5)
    assert np.ptp(gains, axis=(1, 2)).max() < 1e-9 < np.ptp(gains) and abs(offsets).max() < 1e-9
    assert gains.mean() == pytest.approx(1.5, rel=0.1)
    gains, offsets = (each[..., 0].round(9) for each in hidden(wild_rows=0.1))
    assert ((gains == 0.5).sum(), (gains == 1).sum()) == (13, 113)
    assert ((abs(offsets) == 25).sum(), (offsets == 0).sum()) == (8, 76)


def test_the_noise_has_the_common_share_of_like():
    like = tracks()
    like = replace(like, v2=replace(like.v2, common=like.v2.common + 0.8))
    noisy, exact = (simulate(ring(), 0.5, STAR, like=like, noise=noise).v2 for noise in (True, False))
    deviates = ((noisy.value - exact.value) / noisy.error).reshape(-1, 6)
    assert deviates.var(axis=1, ddof=1).mean() == pytest.approx(0.2, rel=0.17)  # 3 sigma, as is the next
    assert deviates.var() == pytest.approx(1, rel=0.32) and np.array_equal(noisy.common, like.v2.common)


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
        ({"visibility_error": -1}, "visibility_error"),
        ({"row_error": 0.05}, "a number for each observable"),
        ({"row_error": {"v2": 5}}, "5% is 0.05"),
        ({"night_error": {"visphi": 1}}, "not for visphi"),
        ({"relative_error": {"cp": 0.1}}, "not for cp"),
        ({"normalisation": 0}, "normalisation"),
        ({"wild_rows": 2}, "wild_rows"),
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
