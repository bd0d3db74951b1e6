"""MiRA and SQUEEZE in the suite. Shell scripts stand in for them, and hand back an image as each program writes it."""

import json

import numpy as np
import pytest
import suite
from astropy.io import fits
from matrix.picks import MIRA_BEST, MIRA_PICK, users_pick
from matrix.programs import start_image
from truths import gaussian, pixels

import organic_fast as of
from organic_fast.io.images import write_image


def program(path, image_file, output, status=0):
    path.write_text(
        f'#!/bin/sh\necho "$@" >> "{path}.log"\ncp "{image_file}" {output}\necho last words\nexit {status}\n'
    )
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def setup(tmp_path):
    """A lopsided source beside a star, on the rivals' own pixels, and stand-ins that return it exactly."""
    star, place = of.SPARCO(fstar=0.4, udstar=0.3, denv=1.0), tmp_path / "cases"
    coverage = of.simulate(np.ones((2, 2)), 0.1, hour_angles=[-1, 1])
    ps, truth = coverage.resolution / 2, pixels(gaussian(4, 2, 1.2))[32:-32, 32:-32]
    of.write_oifits(of.simulate(truth, ps, star, like=coverage), place / "x.oifits.gz")
    write_image(truth, ps, place / "x_truth.fits")
    (place / "x.json").write_text('{"fstar": 0.4, "udstar": 0.3, "denv": 1.0}')

    axes = {f"{key}{n}": value for n in (1, 2) for key, value in (("CRPIX", 33), ("CDELT", ps), ("CUNIT", "mas"))}
    output = fits.BinTableHDU(header=fits.Header({"CHISQ": 1.0}), name="IMAGE-OI OUTPUT PARAM")
    fits.HDUList([fits.PrimaryHDU(truth[:, ::-1], fits.Header(axes)), output]).writeto(tmp_path / "m.fits")
    fits.writeto(tmp_path / "s.fits", np.roll(truth, 1, axis=1)[None], fits.Header({"CHI2": 1.0}))
    return ["run", "--cases", str(place), "--recipes", "--cache", str(tmp_path / "cache")]


def test_rivals_are_oriented_scored_and_cached(setup, tmp_path):
    mira = program(tmp_path / "ymira", tmp_path / "m.fits", "mira.fits")
    squeeze = program(tmp_path / "squeeze", tmp_path / "s.fits", "squeeze.fits")
    results = []
    for out in (tmp_path / "first.json", tmp_path / "second.json"):
        assert suite.main([*setup, "--mira", mira, "--squeeze", squeeze, "--out", str(out)]) == 0
        results.append(json.loads(out.read_text())["rows"])
    assert results[0] == results[1]
    assert [row["imager"] for row in results[0]] == [MIRA_PICK, MIRA_BEST, "SQUEEZE"]
    assert all(row["misplaced"] < 1e-4 and 0.7 < row["chi2"] < 1.3 for row in results[0])
    scan, (chain,) = ((tmp_path / f"{name}.log").read_text().splitlines() for name in ("ymira", "squeeze"))
    assert len(scan) == len(set(scan)) == 16
    assert all("-sparco_params=0.4,1.0,0.3" in call and "-recenter" not in call for call in scan)
    assert "-P 0.4 0.3 1.0 1.65e-06 0 0" in chain


def test_a_failing_rival_says_why_and_is_not_cached(setup, tmp_path, capsys):
    command = [*setup, "--out", str(tmp_path / "out.json"), "--squeeze"]
    assert suite.main([*command, str(tmp_path / "absent")]) == 1
    assert "absent is not a program" in capsys.readouterr().err
    assert suite.main([*command, program(tmp_path / "squeeze", tmp_path / "s.fits", "squeeze.fits", status=3)]) == 1
    assert "(exit status 3). last words" in capsys.readouterr().out
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("chi2", "chosen"),
    [
        ([3.0, 1.1, 0.9, 0.8], 1),  # the strongest weight that fits, with the preferred regulariser
        ([3.0, 1.3, 0.9, 0.8], 2),
        ([60, 50, 55, 0.9], 3),  # the wide field, only where the narrow one misses flux
        ([5.0, 4.5, 9.0, 4.0], 1),  # nothing fits
    ],
)
def test_the_users_pick_needs_no_truth(chi2, chosen):
    scan = [(64, "hyperbolic", 10), (64, "hyperbolic", 1), (64, "compactness", 10), (128, "hyperbolic", 10)]
    rows = [
        dict(zip(("pixels", "regulariser", "weight", "chi2"), (*s, c), strict=True))
        for s, c in zip(scan, chi2, strict=True)
    ]
    assert users_pick(rows) is rows[chosen]


@pytest.mark.parametrize("shape", ["gaussian", "disc"])
def test_a_start_has_the_size_of_the_source(shape):
    star, r = of.SPARCO(fstar=0.3, denv=2.0), np.hypot(*np.mgrid[-32:33, -32:33]) * 0.3
    truth = (r < 4) * 1.0 if shape == "disc" else 0.5 ** ((r / 2) ** 2)
    data = of.simulate(truth, 0.3, star, hour_angles=[0])
    lost = of.misplaced(start_image(shape, data, star, 65, 0.3), truth, 0.3, data.resolution)
    assert lost < (0.02 if shape == "disc" else 0.1)  # a tenth of the Gaussian start is in its central pixel
