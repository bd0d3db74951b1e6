import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from cases import random_data
from result_cases import TARGET, make_result
from scipy.special import j1

from organic_fast import InputError, load, read_image
from organic_fast.engine.result import KEPT
from organic_fast.io.cards import decode_text
from organic_fast.io.images import write_image
from organic_fast.physics.beam import fit_beam
from organic_fast.physics.units import MAS

pytestmark = pytest.mark.filterwarnings("error")

FORMAT_1 = Path(__file__).parent / "format1"


@pytest.fixture(scope="module")
def result():
    return make_result()


@pytest.fixture
def saved(result, tmp_path):
    result.save(tmp_path, plots=False)
    return tmp_path


def assert_same(got, expected):
    if is_dataclass(expected):
        assert type(got) is type(expected)
        for field in fields(expected):
            assert_same(getattr(got, field.name), getattr(expected, field.name))
    elif isinstance(expected, np.ndarray | float):
        np.testing.assert_array_equal(got, expected, strict=True)
    else:
        assert got == expected
        assert isinstance(got, Mapping if isinstance(expected, Mapping) else type(expected))


def chi2_from_file(path, data):
    """The reduced chi2 of V2, of closure phases and of both, from nothing but the file and astropy."""
    image, h = fits.getdata(path, header=True)
    east, north = WCS(h).pixel_to_world_values(*np.indices(image.shape)[::-1])

    def visibility(uv, wave):
        u, v = uv.T * MAS
        fractions = [1 - h["SFLU1"] - h["SFLU2"] - h["SFLU3"], h["SFLU1"], h["SFLU2"], h["SFLU3"]]
        flux = [fraction * (wave / h["SWAVE0"]) ** h[f"SIND{i}"] for i, fraction in enumerate(fractions)]
        grey = np.exp(-2j * np.pi * (np.outer(u, east) + np.outer(v, north))) @ image.ravel() / image.sum(dtype=float)
        first, second = (np.exp(-2j * np.pi * (u * h[f"SDEX{i}"] + v * h[f"SDEY{i}"])) for i in (1, 2))
        x = np.maximum(np.pi * h["SUD1"] * np.hypot(u, v), 1e-12)
        return (flux[0] * grey + flux[1] * first * 2 * j1(x) / x + flux[2] * second) / sum(flux)

    v2, cp = data.v2, data.cp
    v2_terms = ((abs(visibility(v2.uv, v2.wave)) ** 2 - v2.value) / v2.error) ** 2
    a, b, c = (visibility(uv, cp.wave) for uv in (cp.uv[:, 0], cp.uv[:, 1], cp.uv.sum(axis=1)))
    miss = np.angle(a * b * c.conj() * np.exp(-1j * cp.value))
    cp_terms = (miss**2 if h["LOWCP"] else 2 * (1 - np.cos(miss))) / cp.error**2
    return v2_terms.mean(), cp_terms.mean(), np.concatenate([v2_terms, cp_terms]).mean()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"data": random_data(n_cp=0), "mu": 0.0},
        {"data": random_data(n_v2=0), "steps": (0,)},
        {"data": random_data(0, 1), "status": (KEPT,), "steps": (1,)},
    ],
    ids=["all", "no phases, no discriminator", "no V2, no steps", "one of each"],
)
def test_load_gives_back_everything(options, tmp_path):
    result = make_result(**options)
    result.save(tmp_path / "é, b" / "out", plots=False)
    assert_same(load(tmp_path / "é, b" / "out"), result)


def test_a_loaded_result_saves_to_the_same_bytes(saved):
    load(saved).save(saved / "again", plots=False)
    copies = list((saved / "again").iterdir())
    assert len(copies) == 42
    differing = {path.name for path in copies if path.read_bytes() != (saved / path.name).read_bytes()}
    assert differing <= {"model.oifits"}  # OIFITS requires the time of writing


@pytest.mark.parametrize("low", [False, True])
def test_the_header_alone_gives_the_reported_chi2(low, tmp_path):
    result = make_result(random_data(), low=low)
    result.save(tmp_path, plots=False)
    for name, fit in (("median", result.fit), ("best", result.best_fit)):
        header = fits.getheader(tmp_path / f"{name}_image.fits")
        reported = [header[key] for key in ("CHI2V2", "CHI2CP", "FDATA")]
        assert chi2_from_file(tmp_path / f"{name}_image.fits", result.data) == pytest.approx(reported, rel=1e-10)
        assert [header[key] for key in ("FTOT", "FDATA", "FRGL")] == pytest.approx([fit.ftot, fit.fdata, fit.frgl])


@pytest.mark.parametrize("name", ["cube", "median_image", "best_image"])
def test_headers_say_how_the_image_was_made(name, result, saved):
    header = fits.getheader(saved / f"{name}.fits")
    expected = {"OFFORMAT": 2, "SEED": 2**63 - 1, "PRIOR": "disc", "BACKEND": "cpu", "FOURIER": "exact", "MU": 2}
    expected |= {"NEPOCHS": 10, "NRSTARTS": 4, "NKEPT": 2, "NV2": 37, "NV2DROP": 3, "NCP": 23, "NCPDROP": 2}
    assert {key: header[key] for key in expected} == expected
    assert [decode_text(header[key]) for key in ("OBJECT", "NOTE1", "NOTE2")] == [TARGET, *result.notes]
    assert "torch 2.11.0+cpu" in header["VERSIONS"]
    assert json.loads(header["STAGE2"])["steps"] == 6
    assert header["BEAMMAJ"] == pytest.approx(2 * fit_beam(result.data).major)


def test_the_cube_has_upstreams_keys_and_values(saved, shared):
    ours, theirs = (fits.getheader(folder / "cube.fits") for folder in (saved, shared / "upstream"))
    assert set(theirs) <= set(ours)
    sparco = [key for key in theirs if key.startswith("S") and key not in ("SIND0", "SNMODS")]
    assert [ours[key] for key in sparco] == [theirs[key] for key in sparco]


def test_metrics_has_a_row_for_each_plane(result, saved):
    metrics, header = fits.getdata(saved / "cube.fits", 1, header=True)
    assert (header["EXTNAME"], header["MU"], list(metrics["restart"])) == ("METRICS", 2, [1, 3])
    for name in ("ftot", "fdata", "frgl"):
        np.testing.assert_array_equal(metrics[name], getattr(result.restarts, name)[[1, 3]])
    np.testing.assert_array_equal(read_image(saved / "cube.fits", plane=1).pixels, result.cube[1])


def test_arrays_are_in_upstreams_units(result, saved):
    def array(name):
        return np.load(saved / f"best_image_{name}.npy")

    cp = result.data.cp
    v2_miss = (array("visibilities") - array("visibilities_observed")) / array("visibilities_observed_err")
    assert np.mean(v2_miss**2) == pytest.approx(array("visibility_loss"))
    chord = 2 * np.sin(np.radians(array("closure_phases") - array("closure_phases_observed")) / 2)
    cp_miss = chord / np.radians(array("closure_phases_observed_err"))
    assert np.mean(cp_miss**2) == pytest.approx(array("closure_phase_loss"))
    np.testing.assert_array_equal(array("visibilities_vcoord_observed"), result.data.v2.uv[:, 1])
    np.testing.assert_array_equal(array("closure_phases_u3coord_observed"), cp.uv[:, 0, 0] + cp.uv[:, 1, 0])
    np.testing.assert_array_equal(array("closure_phases_wave_observed"), cp.wave)


def test_format_1_stays_readable():
    old = load(FORMAT_1)
    assert (old.data.provenance.target, old.data.n_v2, old.data.n_cp) == (TARGET, 37, 23)
    assert (old.restarts.status, old.restarts.losses.shape) == (("stray", "kept", "not finite", "kept"), (4, 10, 2))
    assert (old.settings.seed, old.settings.fit, old.sparco.xsec, old.ps) == (2**63 - 1, ("denv",), -0.44, 1.0)
    miss = (old.fit.model[:37] - old.data.v2.value) / old.data.v2.error
    assert np.mean(miss**2) == pytest.approx(old.chi2_v2)
    np.testing.assert_allclose(old.image, old.cube.mean(axis=0) / old.cube.mean(axis=0).sum(), rtol=1e-6, atol=1e-12)


def test_loading_needs_no_matplotlib():
    code = "import sys, organic_fast; organic_fast.load(sys.argv[1]); print({'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, FORMAT_1], text=True).strip() == "set()"


def test_load_names_what_is_not_a_result(tmp_path):
    with pytest.raises(InputError, match="not a folder"):
        load(tmp_path / "missing")
    with pytest.raises(InputError, match="no saved result"):
        load(tmp_path)
    write_image(np.ones((2, 4, 4)), 1.0, tmp_path / "cube.fits")
    with pytest.raises(InputError, match="Upstream ORGANIC"):
        load(tmp_path)


def test_load_refuses_a_newer_format(saved):
    fits.setval(saved / "cube.fits", "OFFORMAT", value=3)
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        load(saved)


def test_load_notices_a_cut_or_a_flipped_bit_in_any_extension(saved):
    path = saved / "cube.fits"
    whole = path.read_bytes()
    with fits.open(path) as hdus:
        starts = [(hdu.fileinfo()["hdrLoc"], hdu.fileinfo()["datLoc"]) for hdu in hdus]
    for header, data in starts:
        flipped = whole[:data] + bytes([whole[data] ^ 1]) + whole[data + 1 :]
        for content in (whole[:header], whole[: data + 1], flipped):
            path.write_bytes(content)
            with pytest.raises(InputError, match=r"damaged|truncated|empty"):
                load(saved)


def test_every_array_has_the_steps_that_jmmcs_image_loader_needs(tmp_path):
    make_result().save(tmp_path, plots=False)
    for path in tmp_path.glob("*.fits"):
        with fits.open(path) as hdus:
            assert [h.name for h in hdus if h.is_image and not {"CDELT1", "CDELT2"} <= set(h.header)] == []
