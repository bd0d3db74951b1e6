"""Other people's programs on the files that we write."""

from dataclasses import replace

import numpy as np
import pytest
from cases import random_data
from oifits_cases import every_observable, station_names

from organic_fast import read_oifits, write_oifits
from organic_fast.analysis.tracks import tracks
from organic_fast.physics.observables import OBSERVABLES
from organic_fast.physics.units import MAS


@pytest.mark.parametrize("band_is_known", [True, False])
def test_pmoired_fits_our_binary(tmp_path, pmoired, band_is_known):
    coverage = tracks(stations="large", hour_angles=(-2, 0, 2), channels=np.linspace(1.6e-6, 1.605e-6, 6))
    truth = {"B,f": 0.25, "B,x": 3.5, "B,y": -2.0}

    def observed(name, like):
        kind = OBSERVABLES[name]
        phase = -2 * np.pi * MAS * like.legs(kind) @ [truth["B,x"], truth["B,y"]]
        product = np.prod((1 + truth["B,f"] * np.exp(1j * phase)) / (1 + truth["B,f"]), axis=0)
        value = np.angle(product) if kind.is_phase else np.abs(product) ** kind.power
        return replace(like, value=value, band=like.band * band_is_known)

    like = {"v2": coverage.v2, "cp": coverage.cp, "t3amp": coverage.cp, "visamp": coverage.v2, "visphi": coverage.v2}
    write_oifits(replace(coverage, **{name: observed(name, like[name]) for name in like}), tmp_path / "binary.fits")
    fit = pmoired.OI(str(tmp_path / "binary.fits"), verbose=False)
    fit.setupFit({"obs": ["V2", "T3PHI", "|V|", "PHI"]})
    start = {"A,ud": 0, "A,f": 1, "B,ud": 0, "B,f": 0.2, "B,x": 3.4, "B,y": -2.1}
    fit.doFit(start, doNotFit=["A,ud", "A,f", "B,ud"], verbose=0)
    # Channels of a nanometre smear this binary by 2e-5.
    assert {name: fit.bestfit["best"][name] for name in truth} == pytest.approx(truth, rel=1e-4)
    assert fit.bestfit["chi2"] < 1e-3


@pytest.mark.parametrize("source", ["file", "tracks", "arrays"])
def test_the_oifits_package_validates_merges_and_saves(tmp_path, source):
    oifits = pytest.importorskip("oifits")
    data = {
        "file": lambda: read_oifits(every_observable(tmp_path / "in.fits")),
        "tracks": lambda: tracks(stations="ut", hour_angles=[0, 1]),
        "arrays": lambda: random_data(5, 3),
    }[source]()
    write_oifits(data, tmp_path / "ours.fits")
    one, other = (oifits.open(tmp_path / "ours.fits", quiet=True) for _ in range(2))
    assert one.isvalid() and (one + other).isvalid()
    one.save(tmp_path / "theirs.fits")
    ours, theirs = read_oifits(tmp_path / "ours.fits"), read_oifits(tmp_path / "theirs.fits")
    assert theirs.held.keys() == data.held.keys()
    for name, points in ours.held.items():
        order, again = np.argsort(points.value, kind="stable"), np.argsort(theirs.held[name].value, kind="stable")
        back = theirs.held[name][again]
        for column in ("value", "error", "uv", "wave", "order", "correlated"):
            np.testing.assert_allclose(getattr(back, column), getattr(points[order], column), rtol=1e-12)
        np.testing.assert_array_equal(back.band * (source != "arrays"), points.band[order])  # or our placeholder
        np.testing.assert_allclose(back.mjd, points.mjd[order], rtol=0, atol=1 / 86400)  # it keeps whole seconds
        assert station_names(theirs, back) == station_names(ours, points[order])
