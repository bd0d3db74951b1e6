import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import suite
from folders import folder_cases
from matrix.pages import write_report
from matrix.record import Record
from truths import PS, STAR, paper_case

import organic_fast as of
from organic_fast.io.images import write_image

QUICK = ["--nrestart", "2", "--epochs", "5", "--recipes", "paper"]


@pytest.fixture(scope="module")
def case():
    return paper_case("C")


@pytest.fixture
def folder(case, tmp_path):
    """One case, whose truth has twice as many pixels as the suite's."""
    place = tmp_path / "my cases"
    of.write_oifits(case.data, place / "$C_1.oifits")
    write_image(of.regrid(case.truth, PS, 256, PS / 2), PS / 2, place / "$C_1_truth.fits")
    (place / "star.json").write_text('{"fstar": 0.597, "udstar": 0.5, "denv": 0.42}', encoding="utf-8-sig")
    return place


def test_a_folder_gives_cases_on_the_suites_pixels(folder, case):
    truth, (case,) = case.truth, folder_cases(folder)
    assert (case.name, case.star, case.ps) == ("my cases/$C_1", STAR, pytest.approx(PS))
    assert of.ncc(case.truth, truth) > 0.99
    (folder / "$C_1.json").write_text('{"fstar": 0, "ps": 0.4}')
    assert [(case.star.fstar, case.ps) for case in folder_cases(folder)] == [(0, 0.4)]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("star.json", None, "needs its stars"),
        ("star.json", "{}", 'needs "fstar"'),
        ("star.json", '{"fstar": 0.5, "size": 1}', "size"),
        ("star.json", '{"fstar": [0.5, 0.6]}', "star.json.*fstar must be a finite number"),
        ("$C_1.fits", "", "would be one case"),
        ("star.json", "fstar = 0.5", "JSON object"),
        ("$C_1_truth.fits", None, "_truth.fits beside it"),
        ("$C_1.oifits", None, "no OIFITS"),
    ],
)
def test_a_bad_folder_is_named(folder, file, text, message):
    (folder / file).unlink() if text is None else (folder / file).write_text(text)
    with pytest.raises(of.InputError, match=message):
        folder_cases(folder)


def test_a_matrix_runs_resumes_and_compares(folder, tmp_path, capsys):
    out = tmp_path / "results" / "first.json"
    command = ["run", "--cases", str(folder), "--out", str(out), *QUICK]
    assert suite.main([*command, "--tv"]) == 0
    ours, rival = json.loads(out.read_text())["rows"]
    (case,) = folder_cases(folder)
    result = of.reconstruct(case.data, STAR, recipe="paper", nrestart=2, epochs=5)
    assert ours["ps"] == pytest.approx(result.ps) != case.ps == rival["ps"]
    ncc = of.ncc(of.regrid(result.image, result.ps, 128, case.ps), case.truth)
    misplaced = of.misplaced(result.image, case.original.pixels, result.ps, case.data.resolution, truth_ps=PS / 2)
    assert (ours["NCC"], ours["misplaced"], ours["chi2"]) == pytest.approx((ncc, misplaced, result.fdata), rel=1e-3)
    assert rival["NCC"] > 0.9 and 20 < rival["MB"] < 2000
    page = out.with_suffix(".md").read_text()
    assert "| total variation | 1 |" in page and "my cases/$C_1" in page
    assert {path.name for path in out.parent.glob("*.png")} == {"first_figures.png", "first_images1.png"}

    # Finished cells stay as they are, and an imager that cannot run spoils no other.
    assert suite.main([*command, "--backends", "auto", "--prior", "no such prior"]) == 1
    *earlier, failed = json.loads(out.read_text())["rows"]
    assert earlier == [ours, rival] and "no such prior" in failed["failure"]

    changed = json.loads(out.read_text())
    changed["rows"][0]["seconds"] *= 4
    (second := tmp_path / "second.json").write_text(json.dumps(changed))
    capsys.readouterr()
    assert suite.main(["compare", str(out), str(second)]) == 0
    assert f"| {ours['imager']} | 1 | 1 | 1 | 1 | 1 | 4 | 1 | none | none |" in capsys.readouterr().out

    write_image(np.ones((8, 8)), 1.0, folder / "$C_1_truth.fits", overwrite=True)
    assert suite.main(command) == 1
    assert "another case named" in capsys.readouterr().err


def test_results_of_format_version_1_open_and_compare(tmp_path, capsys):
    stored = shutil.copytree(Path(__file__).parent / "suite_format_1", tmp_path / "stored")
    old = Record.read(stored / "suite.json")
    (row,) = old.rows
    assert of.ncc(old.images[row["case"], row["imager"]], old.images[row["case"], "truth"]) == pytest.approx(row["NCC"])
    assert f"{row['NCC']:.4g}" in write_report(old).read_text()
    assert suite.main(["run", "--cases", str(stored / "cases"), "--out", str(tmp_path / "new.json"), *QUICK]) == 0
    capsys.readouterr()
    assert suite.main(["compare", str(old.path), str(tmp_path / "new.json")]) == 0
    assert f"| cases/ring | {row['imager']} | {row['NCC']:.4g} |" in capsys.readouterr().out


def test_a_generated_set_is_taken_by_name(monkeypatch):
    monkeypatch.setitem(suite.SETS, "dev", lambda seed, whole=suite.SETS["dev"]: whole(seed)[:1])
    (case,) = suite.chosen_cases(["dev"], 0)
    assert (case.name, case.star.fstar, case.original.pixels.shape) == ("dev/cluster_1", 0, (256, 256))


def test_a_k_band_case_tells_every_imager_its_own_wave0(tmp_path):
    of.write_oifits(of.simulate(np.eye(4), 0.5, channels=[2.1e-6, 2.2e-6, 2.3e-6]), tmp_path / "k.oifits")
    write_image(np.eye(4), 0.5, tmp_path / "k_truth.fits")
    (tmp_path / "k.json").write_text('{"fstar": 0.5}')
    assert folder_cases(tmp_path)[0].star.wave0 == 2.2e-6
