"""OI_CORR, from the file to the fit's errors."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from oifits_cases import assert_same_points, save, t3, table, vis2

import organic_fast as of
from organic_fast.analysis.tracks import tracks
from organic_fast.io.oifits.correlations import MatrixWriter
from organic_fast.io.results.tables import observation_hdus, read_observations
from organic_fast.physics.noise import Bars

NAMED = {"CORRNAME": "Night"}


def matrix(*entries, name="NIGHT"):
    first, second, values = zip(*entries, strict=True)
    return table("OI_CORR", {"IINDX": first, "JINDX": second, "CORR": values}, CORRNAME=name)


def row(start, value):
    return [(start, start + 1, value), (start, start + 2, value), (start + 1, start + 2, value)]


def read(tmp_path, *entries, **changes):
    """Three rows of V2, of which the last has no place in the matrix, and two of closure phases."""
    v2 = vis2(3, CORRINDX_VIS2DATA=[4, 1, 0], cards=NAMED, **changes)
    return of.read_oifits(save(tmp_path / "a.fits", v2, t3(CORRINDX_T3PHI=[7, 10], cards=NAMED), matrix(*entries)))


def test_each_row_gets_its_own_share(tmp_path):
    mirrored = [(j, i, value) for i, j, value in row(4, 0.25)]
    data = read(tmp_path, *row(1, 0.64), *row(4, 0.25), *mirrored, (2, 2, 1), *row(10, 1))
    assert data.v2.common == pytest.approx(np.repeat([0.25, 0.64, 0], 3))
    assert data.cp.common == pytest.approx(np.repeat([0, 0.999], 3))
    bars = Bars.quoted(data)
    assert (bars.own[3], bars.common[3], bars.own[6], bars.common[6]) == pytest.approx((0.03, 0.04, 0.05, 0))
    (note,) = data.notes
    assert "have in common" in note


@pytest.mark.parametrize(
    ("entries", "share", "note"),
    [
        ([(1, 2, 0.6), (2, 3, 0.6)], 0.4, "only the mean"),
        (row(1, -0.3), 0, "not one below zero"),
        ([*row(1, 0.5), (1, 4, 0.2)], 0.5, "between different rows"),
        ([*row(1, 0.5), (3, 7, 0.2)], 0.5, "between different rows or observables"),
        ([(1, 2, 1.5)], 0, "no correlations"),
        ([(1, 2, np.nan)], 0, "No sound OI_CORR has CORRNAME 'Night'"),
    ],
)
def test_what_is_not_used_is_said(entries, share, note, tmp_path):
    data = read(tmp_path, *entries)
    assert data.v2.common[3] == pytest.approx(share) and note in " ".join(data.notes)


def test_flagged_channels_do_not_count(tmp_path):
    data = read(tmp_path, (1, 2, 0.5), FLAG=np.arange(9).reshape(3, 3) == 5)
    assert data.v2.common[3:5].tolist() == [0.5, 0.5] and len(data.notes) == 1


def test_the_standards_example(shared):
    data = of.read_oifits(shared / "oifits" / "bigtest2.fits", target="irc_+10216", insname="CHARA_MIRC")
    assert len(data.v2) and not any("OI_CORR is ignored" in note for note in data.notes)
    assert data.v2.common.max() < 0.123 / 100


@pytest.fixture(scope="module")
def correlated():
    """V2 whose rows have from none to nearly all of their variance in common."""
    like = tracks(channels=np.linspace(1.5e-6, 1.7e-6, 12), hour_angles=[-2, 2])
    like = replace(like, v2=replace(like.v2, common=np.repeat(np.linspace(0, 0.98, len(like.v2) // 12), 12)))
    return of.simulate(np.ones((2, 2)), 0.5, like=like)


@pytest.mark.parametrize("errors", ["scatter", "independent"])
def test_only_a_points_own_error_averages_down(correlated, errors):
    share, binned = correlated.v2.common[::12], correlated.bin(1, errors=errors).v2
    own, common = binned.error_parts
    assert common == pytest.approx(0.01 * np.sqrt(share)) and np.median(own**2 / (1 - share)) == pytest.approx(
        1e-4 / 12
    )
    assert correlated.bin(1e4).v2.common == pytest.approx(correlated.v2.common)


def test_it_is_kept_through_selecting_saving_and_writing(correlated, tmp_path, monkeypatch):
    data = correlated.select(wavelength=(1.55e-6, None)).with_errors(scale=2)
    assert np.array_equal(data.v2.common[::9], correlated.v2.common[::12])
    assert_same_points(read_observations(fits.HDUList([fits.PrimaryHDU(), *observation_hdus(data)])), data)
    of.write_oifits(data, tmp_path / "a.fits")
    assert_same_points(of.read_oifits(tmp_path / "a.fits"), data)

    with fits.open(tmp_path / "a.fits") as hdus:  # as another program sees it
        assert hdus["OI_CORR"].header["NDATA"] == len(data.v2)
        hdus["OI_VIS2"].columns.del_col("NS_COMMON_VIS2DATA")
        hdus.writeto(tmp_path / "b.fits")
    assert of.read_oifits(tmp_path / "b.fits").v2.common == pytest.approx(data.v2.common)

    monkeypatch.setattr(MatrixWriter, "_MOST_PAIRS", 10)
    of.write_oifits(data, tmp_path / "c.fits")
    assert "OI_CORR" not in [line[1] for line in fits.info(tmp_path / "c.fits", output=False)]
    assert_same_points(of.read_oifits(tmp_path / "c.fits"), data)


def test_a_share_must_leave_a_point_an_error_of_its_own():
    with pytest.raises(of.InputError, match="share of the variance"):
        of.Observations(of.Measurements.of([0.5], 0.1, [[3e7, 1e7]], 1.6e-6, common=1))


def test_the_fit_begins_from_the_split_and_so_has_nothing_to_learn():
    like = tracks(hour_angles=[-2, 0, 2])
    like = replace(like, v2=replace(like.v2, common=like.v2.common + 0.9))
    star, blob = of.SPARCO(fstar=0.5), np.exp(-(np.hypot(*np.indices((32, 32)) - 16) ** 2) / 30)
    data = of.simulate(blob, 0.5, star, like=like)
    told, untold = (
        of.reconstruct(each, star, prior="none", nrestart=1)
        for each in (data, replace(data, v2=replace(data.v2, common=0 * data.v2.common)))
    )
    assert told.noise.as_quoted and told.noise.chi2 == pytest.approx(1, abs=0.2)
    assert told.ensemble.bars.common[: data.n_v2] == pytest.approx(0.01 * 0.9**0.5)
    assert not untold.noise.as_quoted
