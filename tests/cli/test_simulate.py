from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from oifits_cases import assert_same_points, save

from organic_fast import SPARCO, read_oifits, simulate
from organic_fast.cli import main
from organic_fast.io.images import write_image

IMAGE = np.random.default_rng(0).random((8, 8))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(IMAGE, 0.25, "image.fits")
    fits.writeto("bare.fits", IMAGE)
    save(tmp_path / "real.fits")


def run(line):
    return main(["simulate", "--fstar", "0.5", "--out", "out.fits", *line.split()])


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("image.fits", {}),
        ("bare.fits --ps 0.25 --like real.fits --seed 3", {"like": "real.fits", "seed": 3}),
        (
            "image.fits --array chara --stations S1-E1-W1 --dec 20 --hour-angles -1 1 --channels 2e-6 --no-noise",
            {
                "array": "chara",
                "stations": "S1-E1-W1",
                "dec": 20,
                "hour_angles": [-1, 1],
                "channels": 2e-6,
                "noise": False,
            },
        ),
        ("image.fits --v2-error 0.1 --cp-error 3", {"v2_error": 0.1, "cp_error": 3}),
    ],
)
def test_the_command_matches_the_function(line, options):
    assert run(line) == 0
    assert_same_points(read_oifits("out.fits"), simulate(IMAGE, 0.25, SPARCO(fstar=0.5), **options))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bare.fits", "--ps"),
        ("real.fits", "no image"),
        ("image.fits --wavelength 1e-6 2e-6", "--channels"),
        ("image.fits --out real.fits", "--overwrite"),
        ("image.fits --out real.fits/out.fits", "real.fits"),
    ],
)
def test_bad_input_writes_nothing(line, message, capsys):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run(line) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_overwrite():
    assert run("image.fits --out real.fits --overwrite --name mock") == 0
    assert read_oifits("real.fits").provenance.target == "mock"
