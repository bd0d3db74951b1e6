import numpy as np
import pytest

import organic_fast as of
from organic_fast.cli import main
from organic_fast.cli.components import read_components
from organic_fast.io.images import write_image


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("point:flux=0.05,east=3,north=-2e-1,name=B", of.Point(0.05, east=3, north=-0.2, name="B")),
        ("UniformDisc: flux=0.2, diameter=2, index=-4", of.UniformDisc(0.2, 2, spectrum=of.PowerLaw(-4))),
        ("ring:temperature=900,flux=0.3,diameter=9,pa=20", of.Ring(0.3, 9, pa=20, spectrum=of.BlackBody(900))),
        ("image:temperature=1200", of.Image(spectrum=of.BlackBody(1200))),
    ],
)
def test_a_word_is_a_component(word, expected):
    assert read_components([word]) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "1e-6 2\n\n2e-6\t1\n",
        "# a model\n1e-6 2 # blue\n2e-6 1",
        "\ufeffwave,flux\r\n2e-6,1\r\n1e-6,2\r\n",
        'SED of HD 1,\n"wave","flux"\nm,-\n"1e-6","2"\n"2e-6","1"',
        "sep=;\nwave;flux\n0,000001;2,0\n2,0E-06;1",
    ],
)
def test_a_spectrum_comes_from_a_file_as_users_save_it(text, tmp_path):
    (tmp_path / "K5, giant.csv").write_bytes(text.encode())
    (found,) = read_components([f"point:spectrum={tmp_path}/K5, giant.csv,flux=0.1"])
    assert found == of.Point(0.1, spectrum=of.Tabulated((1e-6, 2e-6), (2, 1)))


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("blob:flux=0.1", "one of image, background, point"),
        ("gaussian", "needs a value for flux and fwhm"),
        ("point:flux=0.1,fwhm=2", "cannot use fwhm. It takes flux, east, north, name"),
        ("point:flux=0.1,index=1,temperature=900", "one spectrum"),
        ("point:flux=0.1,index=1,spectrum=microns", "one spectrum"),
        ("point:flux=0.1,flux=0.2", "flux is given twice"),
        ("point:flux=0,1", "flux must be given a number"),
        ("point:flux=5", "flux must be between 0 and 1"),
        ("point:flux=0.1,spectrum=microns", "Wavelengths are in metres"),
        ("point:flux=0.1,spectrum=ragged", "two columns.* Line 2 is '2e-6'"),
        ("point:flux=0.1,spectrum=failed", "Line 2 is '#DIV/0!,3'"),
        ("point:flux=0.1,spectrum=empty", "two columns"),
    ],
)
def test_a_bad_word_is_named(word, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (
        ("microns", "1 2\n2 1"),
        ("ragged", "1e-6 2\n2e-6"),
        ("empty", ""),
        ("failed", "wave,flux\n#DIV/0!,3\n1e-6,2\n2e-6,1"),
    ):
        (tmp_path / name).write_text(text)
    with pytest.raises(of.InputError, match=f"--component {word}: .*{cause}"):
        read_components([word])


@pytest.mark.parametrize("smearing", [True, False])
def test_simulate_takes_components_and_smearing(smearing, tmp_path):
    write_image(np.eye(4), 0.5, tmp_path / "model.fits")
    words = "--fstar 0.3 --stations large --no-noise --component point:flux=0.2,east=30" + " --no-smearing" * (
        not smearing
    )
    assert main(["simulate", str(tmp_path / "model.fits"), "--out", str(tmp_path / "o.fits"), *words.split()]) == 0
    options = {"components": of.Point(0.2, east=30), "smearing": smearing, "stations": "large", "noise": False}
    expected = of.simulate(np.eye(4), 0.5, of.SPARCO(fstar=0.3), **options)
    np.testing.assert_allclose(of.read_oifits(tmp_path / "o.fits").v2.value, expected.v2.value, atol=1e-9)
