import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.modeling.physical_models import BlackBody
from cases import random_prior
from oifits_cases import save, t3, vis, vis2
from scipy.special import j1

import organic_fast as of
from organic_fast.api import oimaging as api
from organic_fast.api.oimaging import _models
from organic_fast.cli import main, oimaging
from organic_fast.io.cards import decode_text
from organic_fast.io.oimaging import StartGrid, read_request, star_cards
from organic_fast.physics.scene import Scene
from organic_fast.physics.units import sky_offsets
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
COLUMNS = {  # the stem of each observable's model and error columns, and its column of values
    **{"v2": ("VIS2", "VIS2DATA"), "cp": ("T3PHI", "T3PHI"), "t3amp": ("T3AMP", "T3AMP")},
    **{"visamp": ("VISAMP", "VISAMP"), "visphi": ("VISPHI", "VISPHI")},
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
    fluxes = [keys[f"SFLU{i}"] * spectrum(keys, i, wave) / spectrum(keys, i, keys["SWAVE0"]) for i in range(len(parts))]
    return sum(flux * part for flux, part in zip(fluxes, parts, strict=True)) / sum(fluxes)


def spectrum(keys, i, wave):
    if keys[f"SPEC{i}"].upper() == "BB":
        return BlackBody(keys[f"STEM{i}"] * units.K)(wave * units.m).value / wave**2
    return wave ** keys[f"SIDX{i}"]


def check_models(hdus):
    """The model columns are those of the primary image, and give CHISQ. Returns the number of points."""
    wave, residuals = hdus["OI_WAVELENGTH"].data["EFF_WAVE"].astype(float), []
    fitted = hdus[OUTPUT].header["USE"].split(", ")
    for rows in (hdu.data for hdu in hdus if hdu.name in ("OI_VIS2", "OI_T3", "OI_VIS")):
        if "T3PHI" in rows.names:
            u1, v1, u2, v2 = (rows[f"{axis}COORD"] for axis in ("U1", "V1", "U2", "V2"))
            truth = np.prod([visibility(hdus, *uv, wave) for uv in ((u1, v1), (u2, v2), (-u1 - u2, -v1 - v2))], axis=0)
        else:
            truth = visibility(hdus, rows["UCOORD"], rows["VCOORD"], wave)
        for name, (stem, value) in COLUMNS.items():
            if f"NS_MODEL_{stem}" not in rows.names:
                continue
            assert rows[f"NS_MODEL_{stem}"].dtype == ">f8"
            model = rows[f"NS_MODEL_{stem}"].reshape(truth.shape)
            if stem.endswith("PHI"):
                miss = abs(truth) * np.exp(1j * np.radians(model)) - truth
            else:
                miss = model - abs(truth) ** (1 + (name == "v2"))
            assert (abs(miss[np.isfinite(model)]) < 1e-7).all()  # baselines within 1e-9 are merged
            if name in fitted:
                difference = (model - rows[value].reshape(truth.shape) + 180) % 360 - 180
                residuals.append(difference / rows[f"{stem}ERR"].reshape(truth.shape))
    terms = np.concatenate([r[np.isfinite(r)] for r in residuals]) ** 2
    assert hdus[OUTPUT].header["CHISQ"] == pytest.approx(terms.mean(), rel=1e-10)
    return len(terms)


@pytest.mark.parametrize(("sample", "points"), list(zip(SAMPLES, (400, 1680), strict=True)))
def test_samples_follow_the_protocol(sample, points, shared, tmp_path, capsys):
    source, out = shared / "oifits" / sample, tmp_path / "out.fits"
    PRIOR.save(tmp_path / "my prior")
    options = f"-verb=1 --prior '{tmp_path}/my prior' --recipe fast --nrestart 2 --epochs 3 --no-smearing"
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


@pytest.fixture(scope="module")
def lopsided():
    """A star with a blob to its north-east, and the data of both."""
    east, north = np.meshgrid(*sky_offsets(32, 0.5))
    image, star = np.exp(-(np.hypot(east - 2, north - 3) ** 2) / 3), of.SPARCO(fstar=0.4, udstar=0)
    return image, star, of.simulate(image, 0.5, star, stations=["medium", "large"], hour_angles=[-2, 0, 2])


def asked_of(data, path, pixels, wcs, **keys):
    of.write_oifits(data, path)
    with fits.open(path, "append") as hdus:
        header = {"HDUNAME": "START", "CDELT1": -0.4 / 3.6e6, "CDELT2": 0.4 / 3.6e6} | wcs
        hdus.append(fits.ImageHDU(pixels, fits.Header(header)))
        hdus.append(fits.BinTableHDU(header=fits.Header({"INIT_IMG": "START"} | keys), name=INPUT))
    return path


ONE_STAR = {"SNMODS": 1, "SWAVE0": 1.65e-6, "SMOD1": "STAR", "SFLU1": 0.4, "SIDX1": -4.0}


@pytest.mark.parametrize("wcs", [{}, {"CDELT1": 0.4 / 3.6e6, "CRPIX1": 20.3, "CRPIX2": 18.8}])
def test_the_default_image_still_fits_on_a_grid_whose_pixels_miss_the_star(wcs, lopsided, tmp_path):
    _, star, data = lopsided
    gui = {"MAXITER": 50, "RGL_NAME": "none"} | ONE_STAR
    made = of.oimaging(asked_of(data, tmp_path / "in.fits", np.ones((48, 50)), wcs, **gui), tmp_path / "out.fits")
    plain = of.reconstruct(of.read_oifits(tmp_path / "in.fits"), star, prior="none")
    assert np.array_equal(made.result.image, plain.image) and "Not used: the pixel values of INIT_IMG" in made.notes
    assert made.chisq == pytest.approx(plain.fdata, rel=0.03) and made.chisq < 1.2
    image, ps = of.read_image(tmp_path / "out.fits")
    east, north = sky_offsets(len(image), ps)
    assert (image.sum(axis=0) @ east, image.sum(axis=1) @ north) == pytest.approx((2, 3), abs=0.1)


def test_init_img_is_the_start_however_it_is_stored(lopsided, tmp_path, monkeypatch):
    image, _, data = lopsided
    seen, run = [], api.reconstruction
    monkeypatch.setattr(api, "reconstruction", lambda settings: run(seen.append(settings.start) or settings))
    wcs = {"CDELT1": 0.5 / 3.6e6, "CDELT2": 0.5 / 3.6e6, "CRPIX1": 17, "CRPIX2": 17}
    source = asked_of(data, tmp_path / "in.fits", image[:, ::-1], wcs, MAXITER=4, **ONE_STAR)
    made = of.oimaging(source, tmp_path / "out.fits", prior="none")
    np.testing.assert_allclose(seen[0].pixels, image, atol=1e-12)
    assert seen[0].ps == pytest.approx(0.5) and not any("INIT_IMG" in note for note in made.notes)
    assert made.notes[0].startswith("MAXITER = 4 ended") and fits.getval(tmp_path / "out.fits", "NITER", OUTPUT) == 4


def test_stars_that_are_not_declared_are_in_the_image(tmp_path):
    image = np.zeros((32, 32))
    image[16, 15], image[22, 7] = 0.7, 0.3
    data = of.simulate(image, 0.5, None, stations=["medium", "large"], hour_angles=[-2, 0, 2], cp_error=2)
    source = asked_of(data, tmp_path / "in.fits", np.ones((120, 120)), {"CDELT1": -1 / 3.6e7, "CDELT2": 1 / 3.6e7})
    made = of.oimaging(source, tmp_path / "out.fits", prior="none")
    assert made.chisq < 1.2 and fits.getval(tmp_path / "out.fits", "SNMODS", INPUT) == 0
    assert (made.image[:60, 60:].sum(), made.image[60:, :60].sum()) == pytest.approx((0.7, 0.3), abs=0.02)


def test_a_positive_cdelt1_is_read_as_bsmem_wrote_it(shared):
    request = read_request(shared / "oifits" / SAMPLES[1])
    canvas, theirs = StartGrid.of(request.hdus[0], anchored=False), request.hdus[0].data.astype(float)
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
    moved = StartGrid.of(read_request(ask()).start, anchored=False).regrid(image, ps, anchored=False)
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
    cards = star_cards(Scene.of(replace(request.stars.star, fbkg=0.1)), request.stars, request.parameters)
    assert (cards["SMOD1"], cards["SMOD2"]) == ("star", "BG")


def test_a_fit_that_maxiter_ended_says_so_and_blames_no_prior(answer):
    whole, cut = (" ".join(answer(**STARS, **keys)[OUTPUT].header["COMMENT"]) for keys in ({}, {"MAXITER": 1}))
    assert "limit of steps" in whole and "MAXITER" not in whole
    assert "MAXITER = 1 ended the fit" in cut and "No image fits" not in cut


BLACK_BODIES = {key: value for key, value in STARS.items() if key not in ("SIDX0", "SIDX3")}
BLACK_BODIES |= {"SPEC0": "BB", "STEM0": 300.0, "SPEC3": "bb", "STEM3": 7000.0}
MORE = {"SNMODS": 6, "SMOD4": "UD", "SFLU4": 0.05, "SIDX4": -3.0, "SPAR4": 1.5, "SDEX4": -2.0}
MORE |= {"SMOD5": "STAR", "SFLU5": 0.03, "SIDX5": 1.0, "SDEY5": 2.5, "SMOD6": "BG", "SFLU6": 0.1, "SIDX6": 3.0}


@pytest.mark.parametrize("keys", [BLACK_BODIES, STARS | MORE])
def test_black_bodies_and_any_number_of_sources_are_taken_as_they_are(keys, answer):
    hdus = answer(**keys)
    assert check_models(hdus) == 17 and hdus[OUTPUT].header["UNUSED"] == ""
    assert all(str(hdus[INPUT].header[key]).upper() == str(value).upper() for key, value in keys.items())


def test_black_bodies_are_fitted_under_sparcos_names_and_further_sources_under_their_numbers(answer):
    keys = BLACK_BODIES | MORE
    hdus = answer({"fit": ["fstar", "denv", "smod5.north"]}, **keys)
    assert check_models(hdus) == 17 and hdus[INPUT].header["SNMODS"] == 6
    assert set(hdus[OUTPUT].header["UNUSED"].split()) == {"SFLU3", "STEM0", "SDEY5"}


def test_the_callers_components_join_the_files(ask, tmp_path):
    PRIOR.save(tmp_path / "prior")
    options = f"--prior {tmp_path}/prior --ps 0.6 --recipe paper --nrestart 1 --epochs 2 --component image:index=2"
    options += " --component ring:flux=0.1,diameter=3 --fit ring1.diameter fstar"
    assert main(["oimaging", options, str(ask(**BLACK_BODIES)), str(tmp_path / "out.fits")]) == 0
    keys, outcome = (fits.getheader(tmp_path / "out.fits", name) for name in (INPUT, OUTPUT))
    ring = json.loads(decode_text(outcome["COMP2"]))
    assert (ring["kind"], ring["flux"]) == ("ring", 0.1) and ring["diameter"] != 3
    assert (keys["SNMODS"], keys["SPEC0"], keys["SIDX0"]) == (3, "POW", 2) and "STEM0" in outcome["UNUSED"]


def every_table():
    return vis2(), t3(T3AMP=np.full((2, 3), 0.2), T3AMPERR=np.full((2, 3), 0.1)), vis(5)


@pytest.mark.parametrize(
    ("keys", "use", "words", "points"),
    [
        ({"USE_VIS": True, "USE_VIS2": True, "USE_T3": True}, "v2, cp", ("NONE", True, "PHI"), 18),  # as the GUI sends
        ({"USE_VIS": "PHI", "USE_T3": "NONE"}, "v2, visphi", ("PHI", True, "NONE"), 27),
        ({"USE_VIS": "AMP", "USE_T3": "AMP"}, "v2, t3amp, visamp", ("AMP", True, "AMP"), 33),
        ({"USE_VIS": "NONE", "USE_VIS2": False}, "cp, t3amp", ("NONE", False, "ALL"), 12),
        ({"USE_VIS2": False, "USE_T3": False}, "visamp, visphi", ("ALL", False, "NONE"), 30),
        ({"tables": (vis(),)}, "visamp, visphi", ("ALL", False, "NONE"), 24),
        ({"options": {"use": list(COLUMNS)}, "USE_VIS": False}, ", ".join(COLUMNS), ("ALL", True, "ALL"), 54),
    ],
)
def test_the_use_keys_choose_the_observables(keys, use, words, points, answer):
    hdus = answer(**{"tables": every_table(), "wcs": {"CRPIX1": 9.3, "CRPIX2": 12.6}} | keys, **STARS)
    assert hdus[OUTPUT].header["USE"] == use and check_models(hdus) == points
    assert tuple(hdus[INPUT].header[key] for key in ("USE_VIS", "USE_VIS2", "USE_T3")) == words


def test_smearing_is_about_the_star_wherever_it_stands(tmp_path):
    image, star = np.zeros((40, 40)), of.SPARCO(fstar=0.5, udstar=0)
    image[24, 16] = 1
    data = of.simulate(image, 0.5, star, stations="large", channels=[1.6e-6, 1.75e-6], noise=False)
    header = fits.Header({"CDELT1": -0.5 / 3.6e6, "CDELT2": 0.5 / 3.6e6, "CRPIX1": 6, "CRPIX2": 4})
    cut = fits.ImageHDU(image[17:, 14:], header)
    assert _models(data, StartGrid.of(cut, anchored=True), cut.data, Scene.of(star), True)[1] < 1e-4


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
        ({"USE_VIS2": False, "USE_T3": "AMP", "USE_VIS": "ALL"}, "select nothing: the file holds only v2, cp"),
        ({"USE_T3": "SOME"}, "USE_T3 = 'SOME'"),
        ({"WAVE_MIN": 1.5}, "WAVE_MIN"),
        ({"WAVE_MIN": 2e-6, "WAVE_MAX": 1e-6}, "above WAVE_MAX"),
        ({"WAVE_MIN": 2e-6}, "outside the wavelength range"),
        ({"TARGET": "Vega"}, "'Vega'"),
        ({"stars": (("A", 1, 2), ("B", 9, 9)), "tables": (vis2(TARGET_ID=[1, 2, 2, 2]),)}, "TARGET must name"),
        ({"FLUX": 0.0}, "FLUX"),
        ({"options": {"vary": "time"}}, "one grey image"),
        ({"MAXITER": "many"}, "MAXITER"),
        (STARS | {"SMOD1": "IMAGE"}, "SMOD1 = 'IMAGE'"),
        (STARS | {"SMOD1": "UD"}, "needs a value for SPAR1"),
        (STARS | {"SFLU3": 0.9}, "SFLU keys sum"),
        (STARS | {"SIDX1": None}, "needs a value for SIDX1"),
        (STARS | {"SWAVE0": 1.6}, "SWAVE0"),
        (STARS | {"SPEC1": "spectrum"}, "SPEC1 = 'spectrum'"),
        (STARS | {"SPEC0": "BB", "STEM0": 0.0}, "STEM0 must be between"),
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
