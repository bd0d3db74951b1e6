"""A measurement counts once, however many tables hold it."""

import numpy as np
import pytest
from oifits_cases import WAVES, array, assert_same_points, save, t3, vis2, wavelengths

from organic_fast import read_oifits

PAIRS = np.array([[1, 2], [1, 3], [2, 3], [1, 4]])


def night(shift=0.0, insname="INS", mjd=59000.1):
    """`shift` moves the values, in sigma."""
    pair = vis2(insname=insname, MJD=np.full(4, mjd), STA_INDEX=PAIRS)
    triangle = t3(insname=insname, MJD=np.full(2, mjd), STA_INDEX=[[1, 2, 3], [1, 2, 4]])
    pair.data["VIS2DATA"] += 0.05 * shift
    triangle.data["T3PHI"] += 0.05 * shift
    return pair, triangle


def test_a_night_beside_its_second_reduction(tmp_path):
    once = read_oifits(save(tmp_path / "a.fits", array(*"ABCD"), *night()))
    # Another run of a pipeline may name the instrument anew, move its wavelengths, and turn its baselines round.
    pair, triangle = night(0.1, "INS(2)", 59000.100001)
    for column in ("UCOORD", "VCOORD"):
        pair.data[column] *= -1.00001
    pair.data["STA_INDEX"] = PAIRS[:, ::-1]
    save(tmp_path / "b.fits", array(*"ABCD"), wavelengths(np.multiply(WAVES, 1.002), "INS(2)"), pair, triangle)
    data = read_oifits(tmp_path)
    assert_same_points(data, once)
    assert data.provenance.dropped_v2 == {"also reduced in an earlier file": 12}
    (note,) = data.notes
    assert "a.fits" in note and "b.fits" in note


@pytest.mark.parametrize(("shift", "reason"), [(0, "repeated from"), (0.1, "also reduced in")])
def test_repeated_tables_in_one_file(tmp_path, shift, reason):
    data = read_oifits(save(tmp_path / "a.fits", *night(), *night(shift)))
    assert (data.n_v2, data.n_cp, data.provenance.dropped_cp) == (12, 6, {f"{reason} an earlier table": 6})


def test_a_second_reduction_supplies_what_the_first_lacks(tmp_path):
    pair, _ = night()
    pair.data["FLAG"][:, 0] = True
    save(tmp_path / "a.fits", pair)
    save(tmp_path / "b.fits", *night(0.1))
    data = read_oifits(tmp_path)
    assert (np.bincount(data.v2.file).tolist(), data.n_cp) == ([8, 4], 6)


@pytest.mark.parametrize(
    ("insnames", "waves", "mjd", "shift"),
    [
        (("X", "X"), WAVES, 59000.101, 0),  # a mask has the same baselines in every exposure
        (("GRAVITY_SC_P1", "GRAVITY_SC_P2"), WAVES, 59000.1, 1),
        (("GRAVITY_SC", "GRAVITY_FT"), WAVES, 59000.1, 1),
        (("MIRCX", "MYSTIC"), (2.0e-6, 2.1e-6, 2.2e-6), 59000.1, 1),
    ],
)
def test_other_photons_are_no_repeat(tmp_path, insnames, waves, mjd, shift):
    save(tmp_path / "a.fits", wavelengths(WAVES, insnames[0]), *night(0, insnames[0]))
    save(tmp_path / "b.fits", wavelengths(waves, insnames[1]), *night(shift, insnames[1], mjd))
    assert len(read_oifits(tmp_path)) == 36


def test_simulated_configurations_may_share_a_baseline_at_one_time(tmp_path):
    other, _ = night(1)
    other.data["UCOORD"][2:] += 20
    assert read_oifits(save(tmp_path / "a.fits", night()[0], other)).n_v2 == 24
