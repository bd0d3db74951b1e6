import shlex
from contextlib import chdir
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from astropy.table import Table
from cases import random_data, random_prior
from paper_cases import with_rival
from result_cases import ORIGIN, make_result

import organic_fast as of
from organic_fast.analysis.residuals import as_fitted, of_all_data
from organic_fast.api.calls import with_call
from organic_fast.cli import main
from organic_fast.engine.notes import verdict
from organic_fast.engine.result import Call, Choice
from organic_fast.physics.noise import Bars, Noise, NoiseLevel, Suspect
from organic_fast.plots import run_figures
from organic_fast.report.residuals import residual_tables

MARKUP = '<script>alert("x")</script> & <img src=y> {{ 7 * 7 }}'


class Page(HTMLParser):
    """Its tags, all that they refer to, and its text by the tag that it follows."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(source if isinstance(source, str) else (source / "report.html").read_text(encoding="utf-8"))
        self.text = "".join(text for _, text in self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append((self.tags[-1:], data))

    @property
    def code(self):
        return [text for tag, text in self.texts if tag == ["pre"] and text.strip()]


def test_users_text_stays_text(tmp_path):
    result = make_result()
    origin = replace(ORIGIN, target=f"a{MARKUP}", files=(f"b{MARKUP}\udcff",), instruments=(f"c{MARKUP}",))
    noise = Noise((NoiseLevel(f"d{MARKUP}", "v2", 2),), (Suspect("row", "", "v2", 0, f"e{MARKUP}", 1e-6, "wild"),), 1)
    texts = {
        "notes": (f"f{MARKUP}",),
        "call": Call(f"g{MARKUP}", f"h{MARKUP}"),
        "choices": {"star": Choice(0, f"i{MARKUP}")},
    }
    result = replace(result, data=replace(result.data, provenance=origin), noise=noise, **texts)
    result.save(tmp_path, plots=False)
    for page, letters in ((Page(tmp_path), "abcdefghi"), (Page(result._repr_html_()), "adefi")):
        assert [letter for letter in letters if letter + MARKUP not in page.text] == []
        assert "script" not in page.tags and "y" not in page.links


def test_a_bootstraps_page_holds_its_pictures_and_its_measurements(errors, tmp_path):
    replace(errors, result=with_rival(errors.result)).save(tmp_path)
    page = Page(tmp_path)
    assert len(page.links) == 6 and all(link.startswith("data:image/png;base64,iVBOR") for link in page.links)
    for text in ("so does a different one", "mode1.fits", "ring.radius", "source2.ratio", "A0-G1", "1.55 µm"):
        assert text in page.text
    assert all(choice.reason in page.text for choice in errors.result.choices.values())
    assert "sigma in 16 draws" in " ".join(Page(errors._repr_html_()).text.split())


def test_the_verdict():
    result = make_result()

    def grade(chi2, noise=Noise()):  # noqa: B008
        return verdict(replace(result, fit=replace(result.fit, fdata=chi2), noise=noise)).grade

    larger = (NoiseLevel("", "v2", 3),)
    assert [grade(1.1), grade(0.1), grade(9), grade(np.nan)] == ["good", "doubtful", "bad", "bad"]
    assert [grade(9, Noise(larger, (), 1.0)), grade(90, Noise(larger, (), 10))] == ["doubtful", "bad"]


def test_residuals_single_out_a_bad_night(errors):
    result = errors.result
    data, late = result.data, result.data.v2.block % 2 == 1
    v2 = replace(data.v2, mjd=59000.0 + late, value=data.split(result.fit.model)["v2"] - 3 * late * data.v2.error)
    tables = residual_tables(of_all_data(replace(result, data=replace(data, v2=v2))))
    rows = tables["v2"]["Night"].rows
    assert [(row.label, round(row.mean, 6), round(row.chi2, 6)) for row in rows] == [
        ("2020-05-31", 0, 0),
        ("2020-06-01", -3, 9),
    ]
    for table in tables["cp"].values():
        mean = np.average([row.chi2 for row in table.rows], weights=[row.points for row in table.rows])
        assert mean == pytest.approx(result.chi2_cp)


def test_residuals_under_the_learned_errors_lose_what_a_night_and_a_row_share(errors, tmp_path):
    result = errors.result
    assert np.square(as_fitted(result).learned).mean() == pytest.approx(result.noise.chi2, rel=1e-3)

    data, error = result.data, result.data.column("error")
    is_v2 = np.arange(len(data)) < len(data.v2)
    bars = Bars(error, 4 * error * is_v2, 2 * error * is_v2)
    v2 = replace(data.v2, value=data.split(result.fit.model)["v2"] + 6 * data.v2.error)
    noise, ensemble = Noise((NoiseLevel("", "v2", night=0.1),), (), 1.0), replace(result.ensemble, bars=bars)
    result = replace(result, data=replace(data, v2=v2), noise=noise, ensemble=ensemble)
    # Of the 6 sigma, 2 are the night's. The other 4 are common to a row's two channels, and so count for this much.
    left = 4**2 / (1 + 2 * 4**2)
    for row in residual_tables(as_fitted(result))["v2"]["Night"].rows:
        assert (row.chi2, row.learned) == pytest.approx((36, left))
    assert dict(run_figures(result))["residuals"].axes[-3].texts[-1].get_text().endswith(f"{left:.2f}")
    result.save(tmp_path, plots=False)
    assert f"36{left:.3g}" in Page(tmp_path).text


def test_the_call_is_written_so_that_it_means_the_same():
    star, options = (
        of.SPARCO(fstar=0.25),
        {"components": [of.Ring(0.1, 3, spectrum=of.BlackBody(900))], "ps": np.float64(1)},
    )
    arguments = with_call(make_result(), star, options | {"start": np.ones((9, 9))}).call.arguments
    given, named = eval(f"(lambda *given, **named: (given, named))({arguments})", {"of": of, "data": 0})
    assert (given, named) == ((0, star), options | {"start": ...})
    assert "wave0" not in arguments
    assert "wave0" in with_call(make_result(), of.SPARCO(wave0=1.65e-6), {}).call.arguments


def test_the_command_names_a_page_whose_code_repeats_it(tmp_path, capsys):
    of.write_oifits(random_data(), tmp_path / "a night.fits"), random_prior().save(tmp_path / "prior")
    words = ["reconstruct", str(tmp_path / "a night.fits"), "--prior", str(tmp_path / "prior"), "--out", str(tmp_path)]
    words += (
        "--fstar 0.4 --ps 0.9 --recipe paper --nrestart 2 --epochs 2 --error-scale v2=2 --seed 4 --no-plots".split()
    )
    assert main(words) == 0
    assert capsys.readouterr().out.splitlines()[-1].endswith(str(tmp_path / "report.html"))
    (command, python), names = Page(tmp_path).code, {}
    assert shlex.split(command) == ["organic-fast", *words]
    with chdir(tmp_path):
        exec(python, names)
    np.testing.assert_array_equal(names["result"].image, of.load(tmp_path).image)


def test_a_users_own_report_is_not_replaced_unasked(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(of.InputError, match="already exists"):
        make_result().save(tmp_path, plots=False)


def test_plot_replaces_only_the_pictures_and_the_report(tmp_path):
    make_result().save(tmp_path, plots=False)
    for name in ("mine.png", "image_restart1.png", "bootstrap_maps.png"):
        (tmp_path / name).write_text(name)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["plot", str(tmp_path), "--stretch", "log"]) == 0
    assert [path.name for path, content in before.items() if path.read_bytes() != content] == ["report.html"]
    assert len(Page(tmp_path).links) == 4


def test_measure_writes_a_table(errors, folder, tmp_path, capsys):
    assert main(["measure", str(folder), "points", "--out", str(tmp_path / "t.csv")]) == 0
    assert "source2.separation" in capsys.readouterr().out
    table = Table.read(tmp_path / "t.csv")
    np.testing.assert_allclose(table["value"], errors.result.table("points")["value"], rtol=1e-5)
    assert main(["measure", str(folder), "spiral"]) == 1
