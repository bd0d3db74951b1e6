import numpy as np
import pytest
from astropy.io import fits
from oifits_cases import every_observable, save, t3, vis2

from organic_fast.cli import main


def test_summary_beam_and_suggestions(tmp_path, capsys):
    path = save(tmp_path / "a.fits", vis2(2, UCOORD=[100.0, 0.0], VCOORD=[0.0, 10.0]))
    assert main(["info", str(path), "--wavelength", "1.5e-6", "1.5e-6", "--insname", "INS"]) == 0
    out = capsys.readouterr().out
    # lambda / 2B is 1.547 mas at 100 m, and lambda / B is 30.9 mas at 10 m.
    for text in ("2 kept, 4 dropped", "Beam:", "0.387 to 0.773 mas", "30.9 to 61.9 mas"):
        assert text in out


def test_several_targets_are_listed(tmp_path, capsys):
    path = save(tmp_path / "a.fits", vis2(TARGET_ID=[1, 2, 2, 2]), t3(), stars=[("A$", 1, 1), ("B/1", 2, 2)])
    assert main(["info", str(path)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "--target" in lines[0]
    assert [line.split() for line in lines[-2:]] == [["3", "6", "'A$'"], ["9", "0", "'B/1'"]]
    assert main(["info", str(path), "--target", "B/1"]) == 0
    assert "9 kept" in capsys.readouterr().out


def test_zero_baselines_have_no_beam(tmp_path, capsys):
    assert main(["info", str(save(tmp_path / "a.fits", vis2(1, UCOORD=[0.0], VCOORD=[0.0])))]) == 0
    assert "Beam" not in capsys.readouterr().out


def test_a_warning_is_one_line(tmp_path, capsys):
    save(tmp_path / "a.fits")
    fits.writeto(tmp_path / "image.fits", np.eye(2))
    assert main(["info", str(tmp_path)]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("organic-fast: warning: ") and "image.fits" in line


def test_nights_bands_and_notes(tmp_path, capsys):
    path = every_observable(tmp_path / "a.fits")
    fits.append(
        path, np.zeros(1, [("IINDX", "i4"), ("JINDX", "i4"), ("CORR", "f8")]), fits.Header({"EXTNAME": "OI_CORR"})
    )
    assert main(["info", str(path)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"2020-06-03 59003.200-59003.200 11 B2 C1 D0", "H 1.500-1.750 22 30 to 35"} <= set(lines)
    assert lines[-1].startswith("Note: OI_CORR is ignored")


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ("--mjd 2020-05-31 2020-05-31 --mjd 59010 59020", "6 kept, 6 dropped (6 outside the dates)"),
        ("--wavelength 0 1.5e-6 --wavelength 1.7e-6 2e-6", "6 kept, 6 dropped (6 outside the wavelength range)"),
        ("--baseline 90 110", "(6 outside the baseline range)"),
        ("--with-stations A0 B2", "(6 on other stations)"),
        ("--without-stations A0", "(6 on excluded stations)"),
        ("--bin 10", "V2: 4 kept"),
        ("--error-floor cp=1 --error-relative v2=0.05 --error-scale v2=2", "V2 times 2 and at least 5%; errors of"),
        ("--use cp visamp", "V2: 12 kept, 0 dropped; not fitted"),
        ("--target Star --target star", "Target: Star"),
    ],
)
def test_preparing_data(tmp_path, capsys, options, text):
    assert main(["info", str(every_observable(tmp_path / "a.fits")), *options.split()]) == 0
    assert text in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(("options", "status"), [("--error-floor 0.1", 2), ("--error-floor x=1", 1), ("--bin 0", 1)])
def test_bad_preparation(tmp_path, capsys, options, status):
    assert main(["info", str(save(tmp_path / "a.fits")), *options.split()]) == status
    assert len(capsys.readouterr().err.splitlines()) == 1
