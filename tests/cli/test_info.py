import numpy as np
from astropy.io import fits
from oifits_cases import save, t3, vis2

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
