"""Observables other than V2 and closure phases, from the file to the image, its arrays and its plots."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from cases import QUICK, random_prior
from oifits_cases import every_observable, save, table, vis
from result_cases import make_result
from truths import PS, STAR, paper_case

import organic_fast as of
from organic_fast import plots
from organic_fast.backends.cpu import kernels
from organic_fast.cli import main

PRIOR = random_prior(16, (16, 16), (16,))
OTHERS = ("t3amp", "visamp", "visphi", "flux")


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    data = of.read_oifits(every_observable(tmp_path_factory.mktemp("data") / "all.fits"))
    return of.reconstruct(data, of.SPARCO(fstar=0.4), use=OTHERS, prior=PRIOR, ps=0.5, recipe=QUICK)


def test_each_has_arrays_and_cards_that_give_its_chi2(result, tmp_path):
    result.save(tmp_path, plots=False)
    header, loaded = fits.getheader(tmp_path / "median_image.fits"), of.load(tmp_path)
    for name in OTHERS:
        model, value, error, wave, loss = (
            np.load(tmp_path / f"median_image_{name}{ending}.npy")
            for ending in ("", "_observed", "_observed_err", "_wave_observed", "_loss")
        )
        miss = np.degrees(2 * np.sin(np.radians(model - value) / 2)) if name == "visphi" else model - value
        assert np.mean((miss / error) ** 2) == pytest.approx(loss, rel=1e-4)
        assert header[f"X2{name.upper()}"] == pytest.approx(loss) and loaded.fit.chi2[name] == loss
        assert np.array_equal(wave, getattr(result.data, name).wave) and header[f"N{name.upper()}"] == len(wave)
    assert header["USE"] == ", ".join(loaded.data.used) == ", ".join(OTHERS)
    assert np.load(tmp_path / "median_image_visibilities.npy").size == 0 and len(loaded.data.v2) == 12
    make_result().save(tmp_path, overwrite=True, plots=False)
    assert not list(tmp_path.glob("*visphi*"))


@pytest.mark.filterwarnings("error")
def test_each_has_a_plot_of_its_model(result):
    figures, models = dict(plots.run_figures(result)), result.data.split(result.fit.model)
    for name, against in zip(OTHERS, ("Spatial", "Spatial", "Wavelength", "Wavelength"), strict=True):
        upper, lower = figures[f"median_image_{name}"].axes[:2]
        (drawn,) = (line.get_ydata() for line in upper.lines if line.get_label() == "model")
        np.testing.assert_allclose(drawn, np.degrees(models[name]) if name == "visphi" else models[name])
        assert lower.get_xlabel().startswith(against)
    assert "No squared visibilities were fitted" in str(figures["best_image_visibilities"].axes[0].texts[0])
    overview = result.plot()
    assert sum(axes.get_ylabel().startswith("Residual") for axes in overview.axes) == 4
    assert overview._repr_png_().startswith(b"\x89PNG")


@pytest.mark.skipif(not kernels.available(), reason="whole reconstructions need the C++ kernels")
def test_a_file_with_only_oi_vis_is_imaged(tmp_path):
    case = paper_case("C")
    like = case.data.v2
    coverage = of.Observations(visamp=replace(like, error=0 * like.error + 0.005), visphi=like)
    of.write_oifits(of.simulate(case.truth, PS, STAR, like=coverage), tmp_path / "vis.fits")
    assert not {"OI_VIS2", "OI_T3"} & {row[1] for row in fits.info(tmp_path / "vis.fits", output=False)}
    words = f"--fstar 0.597 --udstar 0.5 --denv 0.42 --ps {PS} --recipe fast --nrestart 2 --epochs 150 --no-plots"
    assert main(["reconstruct", str(tmp_path / "vis.fits"), *words.split(), "--out", str(tmp_path / "out")]) == 0
    result = of.load(tmp_path / "out")
    assert list(result.fit.chi2) == ["visamp", "visphi"] and 0.8 < result.fdata < 1.2
    assert of.ncc(result.image, case.truth) > 0.98


@pytest.mark.parametrize("command", ["reconstruct", "bootstrap --nboot 2", "grid --mu 0 1"])
def test_the_commands_say_what_the_files_held_that_is_ignored(command, tmp_path, capsys):
    save(tmp_path / "vis.fits", vis(12), table("OI_Q4", {"A": [0.5]})), PRIOR.save(tmp_path / "prior")
    options = f"--fstar 0.5 --prior {tmp_path}/prior --ps 0.5 --recipe paper --nrestart 1 --epochs 1 --no-plots"
    assert main([*command.split(), *options.split(), "--out", str(tmp_path / "out"), str(tmp_path / "vis.fits")]) == 0
    assert "(OI_Q4, OI_T4) are ignored" in capsys.readouterr().out
