import sys
from dataclasses import replace

import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.modeling.physical_models import BlackBody
from cases import random_prior
from oifits_cases import WAVES, save, t3, vis2
from scipy.special import j1

import organic_fast as of
from organic_fast.api.oimaging import _models
from organic_fast.cli import main, oimaging
from organic_fast.io.oimaging import Canvas, read_request, star_cards
from organic_fast.physics.scene import Scene
from organic_fast.prior import prior as priors

INPUT, OUTPUT = "IMAGE-OI INPUT PARAM", "IMAGE-OI OUTPUT PARAM"
SAMPLES = ("2004-FKV1137-L1L2-example.image-oi.fits", "Bin_Ary--MIRC_H_with_img.fits")
MAS = np.radians(1 / 3.6e6)
PRIOR = random_prior(16, (16, 16), (16,))
STARS = {
    **{"SWAVE0": 1.6e-6, "SNMODS": 3, "SPEC0": "pow", "SIDX0": 1.5},
    **{"SMOD1": "star", "SFLU1": 0.1, "SPEC1": "POW", "SIDX1": -2.0, "SDEX1": 1.5, "SDEY1": -0.7},
    **{"SMOD2": "bg", "SFLU2": 0.05, "SPEC2": "POW", "SIDX2": 0.5},
    **{"SMOD3": "UD", "SFLU3": 0.4, "SPEC3": "POW", "SIDX3": -4.0, "SDEX3": 0.2, "SDEY3": 0.1, "SPAR3": 0.8},
}
QUICK = replace(of.RECIPES["paper"], nrestart=1, mu=0).ending_after(2)


@pytest.fixture
def ask(tmp_path):
    """Write an input file, in which the second V2 is flagged."""

    def write(shape=(20, 24), wcs=None, stars=(("Star", 10.0, -20.0),), tables=None, **keys):
        start = fits.ImageHDU(np.ones(shape))
        start.header.update({"HDUNAME": "Start", "CDELT1": -0.5 / 3.6e6, "CDELT2": 0.5 / 3.6e6} | (wcs or {}))
        settings = fits.BinTableHDU(name=INPUT)
        settings.header.update({"INIT_IMG": "START"} | keys)
        (tmp_path / "in.fits").unlink(missing_ok=True)
        tables = tables or (vis2(FLAG=np.arange(12).reshape(4, 3) == 1), t3())
        return save(tmp_path / "in.fits", *tables, start, settings, stars=stars)

    return write


@pytest.fixture
def answer(ask, tmp_path):
    def run(options=None, **request):
        options = {"prior": PRIOR, "ps": 0.6, "recipe": QUICK, "overwrite": True} | (options or {})
        of.oimaging(ask(**request), tmp_path / "out.fits", **{k: v for k, v in options.items() if v is not None})
        return fits.HDUList.fromstring((tmp_path / "out.fits").read_bytes())

    return run


def visibility(hdus, u, v, wave):
    """From the output's pixels and headers alone."""
    image, header, keys = hdus[0].data, hdus[0].header, hdus[INPUT].header
    x, y = ((np.arange(image.shape[-i]) + 1 - header[f"CRPIX{i}"]) * np.radians(header[f"CDELT{i}"]) for i in (1, 2))
    u, v = u[:, None] / wave, v[:, None] / wave
    east, north = np.exp(-2j * np.pi * u[..., None] * x), np.exp(-2j * np.pi * v[..., None] * y)
    parts = [((north @ image) * east).sum(axis=-1) / image.sum()]
    if not keys["SNMODS"]:
        return parts[0]
    for i in range(1, keys["SNMODS"] + 1):
        size = np.pi * np.hypot(u, v) * keys.get(f"SPAR{i}", 1e-9) * MAS
        phase = np.exp(-2j * np.pi * MAS * (u * keys.get(f"SDEX{i}", 0) + v * keys.get(f"SDEY{i}", 0)))
        parts.append(2 * j1(size) / size * phase * (keys[f"SMOD{i}"].upper() != "BG"))
    fluxes = [keys[f"SFLU{i}"] * (wave / keys["SWAVE0"]) ** keys[f"SIDX{i}"] for i in range(len(parts))]
    return sum(flux * part for flux, part in zip(fluxes, parts, strict=True)) / sum(fluxes)


def check_models(hdus):
    """The model columns are those of the primary image, and give CHISQ. Returns the number of points."""
    wave, residuals = hdus["OI_WAVELENGTH"].data["EFF_WAVE"].astype(float), []
    for rows in (hdu.data for hdu in hdus if hdu.name in ("OI_VIS2", "OI_T3")):

        def column(name, rows=rows):
            assert rows[name].dtype == ">f8"
            return rows[name].reshape(len(rows), -1)

        if "T3PHI" in rows.names:
            u1, v1, u2, v2 = (rows[f"{axis}COORD"] for axis in ("U1", "V1", "U2", "V2"))
            truth = np.prod([visibility(hdus, *uv, wave) for uv in ((u1, v1), (u2, v2), (-u1 - u2, -v1 - v2))], axis=0)
            model = column("NS_MODEL_T3AMP") * np.exp(1j * np.radians(column("NS_MODEL_T3PHI")))
            residuals.append(((column("NS_MODEL_T3PHI") - column("T3PHI") + 180) % 360 - 180) / column("T3PHIERR"))
        else:
            truth, model = abs(visibility(hdus, rows["UCOORD"], rows["VCOORD"], wave)) ** 2, column("NS_MODEL_VIS2")
            residuals.append((model - column("VIS2DATA")) / column("VIS2ERR"))
        fitted = np.isfinite(model)
        np.testing.assert_allclose(model[fitted], truth[fitted], atol=1e-7)  # baselines within 1e-9 are merged
    terms = np.concatenate([r[np.isfinite(r)] for r in residuals]) ** 2
    assert hdus[OUTPUT].header["CHISQ"] == pytest.approx(terms.mean(), rel=1e-10)
    return len(terms)


@pytest.mark.parametrize(("sample", "points"), list(zip(SAMPLES, (400, 1680), strict=True)))
def test_samples_follow_the_protocol(sample, points, shared, tmp_path, capsys):
    source, out = shared / "oifits" / sample, tmp_path / "out.fits"
    PRIOR.save(tmp_path / "my prior")
    options = f"-verb=1 --prior '{tmp_path}/my prior' --nrestart 2 --epochs 3 --no-smearing"
    assert main(["oimaging", options, "", str(source), str(out)]) == 0
    assert "CHISQ" in capsys.readouterr().out
    with fits.open(source) as given, fits.open(out) as hdus:
        hdus.verify("exception")
        assert check_models(hdus) == points
        settings, outcome = hdus[INPUT].header, hdus[OUTPUT].header
        start, before = (next(h for h in f if h.header.get("HDUNAME") == settings["INIT_IMG"]) for f in (hdus, given))
        assert start is not hdus[0] and np.array_equal(start.data, before.data) and hdus[0].shape == start.shape
        assert all(hdus[0].header[key] == value for key, value in before.header["C[DRUT]*[12]"].items())
        assert outcome["LAST_IMG"] == hdus[0].header["HDUNAME"] != settings["INIT_IMG"]
        assert (outcome["NITER"], outcome["CONVERGE"]) == (3, False) and outcome["PROCSOFT"].startswith("organic-fast")
        assert outcome["FLUX"] == pytest.approx(hdus[0].data.sum()) and hdus[0].data.min() >= 0
        assert [settings[key] for key in ("USE_VIS", "USE_VIS2", "USE_T3", "RGL_NAME")] == [
            "NONE",
            True,
            "PHI",
            "random",
        ]
        assert {"FLUXERR", "USE_T3", "-verb=1"} <= set(outcome["UNUSED"].split()) and settings["FLUXERR"] == 0
        for table in (hdu for hdu in given if hdu.name.startswith("OI_")):
            names = [name for name in table.columns.names if not name.startswith("NS_")]
            assert [name for name in hdus[table.name].columns.names if not name.startswith("NS_MODEL_")] == names
            for name in names:
                np.testing.assert_array_equal(hdus[table.name].data[name], table.data[name])
    of.oimaging(out, tmp_path / "again.fits", prior=PRIOR, ps=0.3, recipe=QUICK)  # as the GUI's "continue" does
    with fits.open(tmp_path / "again.fits") as hdus:
        assert check_models(hdus) == points


def test_a_positive_cdelt1_is_read_as_bsmem_wrote_it(shared):
    request = read_request(shared / "oifits" / SAMPLES[1])
    canvas, theirs = Canvas.of(request.hdus[0], anchored=False), request.hdus[0].data.astype(float)
    right, mirrored = (
        _models(request.data, canvas, im, Scene.of(None), False)[1] for im in (canvas.as_stored(theirs), theirs)
    )
    assert right < 2 and mirrored > 50


@pytest.mark.parametrize(
    "wcs",
    [{}, {"CDELT1": 0.5 / 3.6e6, "CRPIX1": 9.3}, {"CDELT2": -0.5 / 3.6e6, "CRPIX2": 12.5}, {"CRPIX1": 1, "CRPIX2": 1}],
)
def test_stars_and_any_grid(wcs, ask, tmp_path):
    made = of.oimaging(ask((40, 45), wcs, FLUX=2.0, **STARS), tmp_path / "out.fits", prior=PRIOR, ps=0.6, recipe=QUICK)
    assert made.result.sparco.values() == pytest.approx(
        (1.6e-6, 0.4, -4, 0.2, 0.1, 1.5, 0.8, 0.1, -2, 1.5, -0.7, 0.05, 0.5)
    )
    with fits.open(tmp_path / "out.fits") as hdus:
        assert check_models(hdus) == 17 and np.isnan(hdus["OI_VIS2"].data["NS_MODEL_VIS2"][0, 1])
        assert hdus[OUTPUT].header["UNUSED"] == "" and hdus[0].data.sum() == pytest.approx(2)
    centres = []
    for image, ps in (of.read_image(tmp_path / "out.fits"), (made.result.image, 0.6)):
        x, y = of.img_get_sky_coordinates(image, ps=ps)
        centres.append(np.array([image.sum(axis=0) @ x, image.sum(axis=1) @ y[::-1]]) / image.sum())
    # Where the field cuts the image, the centres part. Otherwise the pixels' sizes leave under a fiftieth of one.
    lost = fits.getval(tmp_path / "out.fits", "FLUXLOST", OUTPUT)
    np.testing.assert_allclose(*centres, atol=0.01 + 5 * lost)


@pytest.mark.parametrize("ps", [0.2, 0.5, 0.9])
def test_regridding_conserves_flux_and_centres_a_free_image(ps, ask):
    image = np.zeros((32, 32))
    image[20:24, 3:7] = np.random.default_rng(0).uniform(0.5, 1, (4, 4))
    moved = Canvas.of(read_request(ask()).start, anchored=False).regrid(image, ps, anchored=False)
    assert moved.sum() == pytest.approx(image.sum(), rel=1e-12)
    centre = [(moved * index).sum() / moved.sum() for index in np.indices(moved.shape)]
    np.testing.assert_allclose(centre, (9.5, 11.5), atol=0.75)
    if ps == 0.5:
        np.testing.assert_allclose(moved[moved > 1e-9], image[image > 0])


def test_a_small_field_is_reported(answer):
    hdus = answer(shape=(6, 6), **STARS)
    assert check_models(hdus) == 17 and hdus[OUTPUT].header["FLUXLOST"] > 0.5
    assert "fell outside INIT_IMG" in str(hdus[OUTPUT].header["COMMENT"])


def test_fitted_stars_are_written_back(answer):
    hdus = answer({"fit": ["fstar"]}, **STARS)
    assert check_models(hdus) == 17 and hdus[INPUT].header["SFLU3"] != 0.4


@pytest.mark.parametrize("maxiter", [50, 200])
def test_the_guis_defaults_give_the_default_image_and_a_file_that_it_takes_back(maxiter, answer):
    gui = {"MAXITER": maxiter, "RGL_NAME": "compactness", "RGL_WGT": 1e6, "AUTO_WGT": True, "FLUX": 1.0, "FLUXERR": 0.0}
    stars, options = STARS | {"SMOD1": "STAR", "SMOD2": "BG"}, {"recipe": QUICK.ending_after(210)}
    hdus = answer(options, **gui, **stars)
    assert np.array_equal(hdus[0].data, answer(options, **stars)[0].data) and hdus[OUTPUT].header["NITER"] == 210
    required = {*gui, "TARGET", "WAVE_MIN", "WAVE_MAX", "USE_VIS", "USE_VIS2", "USE_T3", "INIT_IMG", "RGL_PRIO"}
    assert required <= set(hdus[INPUT].header)
    assert list(hdus[INPUT].header["SMOD*"].values()) == ["STAR", "BG", "UD"]


def test_components_keep_their_spelling_and_new_ones_get_capitals(ask):
    request = read_request(ask(SNMODS=1, SWAVE0=1.6e-6, SMOD1="star", SFLU1=0.5, SIDX1=0.0))
    cards = star_cards(replace(request.star, fbkg=0.1), request.slots, request.parameters)
    assert (cards["SMOD1"], cards["SMOD2"]) == ("star", "BG")


def test_a_fit_that_maxiter_ended_says_so_and_blames_no_prior(answer):
    whole, cut = (" ".join(answer(**STARS, **keys)[OUTPUT].header["COMMENT"]) for keys in ({}, {"MAXITER": 1}))
    assert "prior could not fit" in whole and "MAXITER" not in whole
    assert "MAXITER = 1 ended the fit" in cut and "prior could not fit" not in cut


def test_a_black_body_becomes_the_closest_power_law(answer):
    keys = answer(**STARS | {"SPEC0": "BB", "STEM0": 1200.0})[INPUT].header
    wave = np.array([*WAVES, 1.6e-6])
    planck = BlackBody(1200 * units.K)(wave * units.m).value / wave**2
    ours = keys["SFLU0"] / keys["SFLU1"] * (wave / 1.6e-6) ** keys["SIDX0"]
    np.testing.assert_allclose(ours, 0.45 / 0.1 * planck / planck[-1], rtol=0.01)
    assert keys["SPEC0"] == "POW" and "STEM0" not in keys


@pytest.mark.parametrize(
    ("keys", "points"),
    [
        ({"USE_T3": "AMP"}, 11),
        ({"USE_T3": False}, 11),
        ({"USE_VIS2": False, "USE_T3": "all"}, 6),
        ({"WAVE_MIN": 1.7e-6, "WAVE_MAX": 1.7e-6}, 6),
        ({"WAVE_MIN": -1.0, "WAVE_MAX": 1.55e-6, "TARGET": None}, 6),
        ({"tables": (vis2(), t3(), vis2(5), t3(3))}, 42),
        ({"TARGET": "b", "stars": (("A", 1, 2), ("B", 9, 9)), "tables": (vis2(TARGET_ID=[1, 2, 2, 2]),)}, 9),
    ],
)
def test_selection(keys, points, answer):
    assert check_models(answer(**keys)) == points


def test_prior_weight_and_iterations(answer, tmp_path, monkeypatch):
    replace(PRIOR, name="star").save(tmp_path / "star.safetensors")
    monkeypatch.setattr(priors, "_SHIPPED", tmp_path)

    def used(**keys):
        hdus = answer({"prior": None}, RGL_WGT=3.0, **keys)
        return *(hdus[INPUT].header[key] for key in ("RGL_NAME", "RGL_WGT", "AUTO_WGT")), hdus[OUTPUT].header["NITER"]

    assert used(RGL_NAME="STAR", MAXITER=1) == ("star", 3, False, 1)
    assert used(RGL_NAME="star", AUTO_WGT=True, MAXITER=500) == ("star", 0, True, 2)
    replace(PRIOR, name="disc").save(tmp_path / "disc.safetensors")
    assert used(RGL_NAME="compactness", MAXITER=-1) == ("disc", 0, True, 2)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"INIT_IMG": "other"}, "INIT_IMG = 'other'.*'Start'"),
        ({"wcs": {"CDELT1": 0.0, "CDELT2": 0.0}}, "no pixel size"),
        ({"wcs": {"CDELT1": -1e-7}}, "square pixels"),
        ({"wcs": {"CROTA2": 30.0}}, "CROTA2"),
        ({"wcs": {"CDELT1": -1e-5, "CDELT2": 1e-5}}, "too coarse"),
        ({"shape": (3, 8, 8)}, "one image"),
        ({"USE_VIS2": False, "USE_T3": "AMP", "USE_VIS": "ALL"}, "USE_VIS2 and USE_T3"),
        ({"USE_T3": "SOME"}, "USE_T3 = 'SOME'"),
        ({"WAVE_MIN": 1.5}, "WAVE_MIN"),
        ({"WAVE_MIN": 2e-6, "WAVE_MAX": 1e-6}, "above WAVE_MAX"),
        ({"WAVE_MIN": 2e-6}, "outside the wavelength range"),
        ({"TARGET": "Vega"}, "'Vega'"),
        ({"stars": (("A", 1, 2), ("B", 9, 9)), "tables": (vis2(TARGET_ID=[1, 2, 2, 2]),)}, "TARGET must name"),
        ({"FLUX": 0.0}, "FLUX"),
        ({"MAXITER": "many"}, "MAXITER"),
        (STARS | {"SMOD1": "IMAGE"}, "SMOD1 = 'IMAGE'"),
        (STARS | {"SMOD1": "UD"}, "SMOD3 = 'UD' is one too many"),
        (STARS | {"SMOD2": "star"}, "SMOD2 = 'STAR' is one too many"),
        (STARS | {"SFLU3": 0.9}, "SFLU keys sum"),
        (STARS | {"SIDX1": None}, "needs a value for SIDX1"),
        (STARS | {"SWAVE0": 1.6}, "SWAVE0"),
        (STARS | {"SPEC1": "spectrum"}, "SPEC1 = 'spectrum'"),
        (STARS | {"SPEC0": "BB", "STEM0": 100.0}, "SPEC0 = 'BB'"),
    ],
)
def test_refusals_name_the_key_and_write_nothing(request_, message, answer, tmp_path):
    with pytest.raises(of.InputError, match=message):
        answer(**request_)
    assert [path.name for path in tmp_path.iterdir()] == ["in.fits"]


def test_a_failed_write_leaves_nothing(answer, tmp_path, monkeypatch):
    writeto = fits.HDUList.writeto

    def fill_the_disk(hdus, path, **options):
        writeto(hdus, path, **options)
        if OUTPUT in hdus:
            raise OSError(28, "Disk full")

    monkeypatch.setattr(fits.HDUList, "writeto", fill_the_disk)
    with pytest.raises(OSError, match="Disk full"):
        answer()
    assert [path.name for path in tmp_path.iterdir()] == ["in.fits"]


def test_only_an_empty_output_is_replaced_unasked(answer, tmp_path):
    (tmp_path / "out.fits").touch()
    assert check_models(answer({"overwrite": False})) == 17
    with pytest.raises(of.InputError, match="already exists"):
        answer({"overwrite": False})


def test_statuses(tmp_path, monkeypatch, capsys):
    plain, out = str(save(tmp_path / "plain.fits")), str(tmp_path / "out.fits")
    assert main(["oimaging"]) == 1 and "usage" in capsys.readouterr().out
    assert main(["oimaging", "--no-such", plain, out]) == 2
    assert main(["oimaging", "--prior 'open", plain, out]) == 1
    monkeypatch.setattr(sys, "argv", ["sparco-ci", "-verb=1 -overwrite", plain, out])
    assert oimaging.main() == 1 and f"has no {INPUT}" in capsys.readouterr().out
    monkeypatch.setattr(sys, "argv", ["sparco-ci"])
    assert oimaging.main() == 1
