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
        ("--denv 1 --udstar 0.5", "--fstar must be given with --denv, --udstar"),
        ("--recipe fast", "--fstar"),
        ("--fstar 0.5 --recipe paper --npix 64", "npix needs the recipe 'auto'"),
        ("--start missing.fits", "missing.fits"),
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


def test_the_demo_needs_no_data_and_finds_its_star(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    result, (truth, ps) = of.load(tmp_path), of.read_image(tmp_path / "truth.fits")
    likeness = of.ncc(of.regrid(result.image, result.ps, len(truth), ps), truth)
    assert likeness > 0.98 and f"cross-correlation {likeness:.4f}" in capsys.readouterr().out
    assert result.sparco.fstar == pytest.approx(0.6, abs=0.01) and "fstar" in result.settings.fit
    assert len(of.read_oifits(tmp_path / "observation.oifits")) == len(of.load(tmp_path).data)
    assert (tmp_path / "median_image.png").exists()
