import pytest
from cases import random_data, random_prior

import organic_fast as of
from organic_fast.cli import main


@pytest.fixture
def command(tmp_path):
    of.write_oifits(random_data(), tmp_path / "mes données.fits"), random_prior().save(tmp_path / "prior")
    return [
        "reconstruct",
        str(tmp_path / "mes données.fits"),
        "--prior",
        str(tmp_path / "prior"),
        "--out",
        str(tmp_path / "o"),
    ]


def test_options_reach_the_result_and_nothing_is_overwritten_unasked(command, tmp_path, capsys):
    command += (
        "--fstar 0.4 --dsec -2 --ps 0.9 --recipe paper --nrestart 2 --epochs 3 --mu 1 --seed 7 --no-plots".split()
    )
    assert main([*command, "--fourier", "bilinear", "--use-low-cp-approx", "--fit", "denv"]) == 0
    result = of.load(tmp_path / "o")
    assert (result.ps, result.sparco.fstar, result.sparco.dsec, result.restarts.losses.shape) == (
        0.9,
        0.4,
        -2,
        (2, 3, 2),
    )
    assert (result.settings.seed, result.settings.fourier, result.settings.use_low_cp_approx) == (7, "bilinear", True)
    assert result.sparco.denv != 0
    assert f"Reduced chi2:   {result.fdata:.3f}" in capsys.readouterr().out
    assert main(command) == 1
    assert of.load(tmp_path / "o").fdata == result.fdata
    assert main([*command, "--overwrite"]) == 0
    assert of.load(tmp_path / "o").settings.fourier == "exact"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "required: --fstar"),
        ("--fstar 0.7 --fsec 0.4", "sum below 1"),
        ("--fstar 0.5 --ps 9", "or smaller"),
        ("--fstar nan", "finite number"),
        ("--fstar 0.5 --prior pyproject.toml", "prior"),
        ("--fstar 0.5 --precision fp64 --backend cpu", "only the reference backend"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(command, tmp_path, capsys, options, cause):
    assert main([*command, *options.split()]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "o").exists()


def test_the_demo_needs_no_data(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path), "--nrestart", "2", "--epochs", "100"]) == 0
    assert of.ncc(of.load(tmp_path).image, of.read_image(tmp_path / "truth.fits").pixels) > 0.98
    assert len(of.read_oifits(tmp_path / "observation.oifits")) == len(of.load(tmp_path).data)
    assert (tmp_path / "median_image.png").exists()
