"""Real files, and signs and orientation pinned by data that other people made."""

import csv

import numpy as np
import pytest
from oifits_cases import assert_same_points, chi2_terms
from scipy.special import j1

from organic_fast import SPARCO, InputError, read_image, read_oifits, write_oifits
from organic_fast.io.images import read_planes
from organic_fast.io.oifits import SeveralTargets
from organic_fast.physics.observables import OBSERVABLES
from organic_fast.physics.units import MAS

pytestmark = pytest.mark.filterwarnings("error")


def test_every_file_gives_its_counts_or_the_right_message(shared):
    rows = list(csv.DictReader((shared / "MANIFEST.tsv").read_text().splitlines(), delimiter="\t"))
    found, expected = {}, {}
    for row in rows:
        name = row["file"]
        if row["v2_usable"] == "":
            with pytest.raises(InputError, match="not OIFITS"):
                read_oifits(shared / name)
            continue
        expected[name] = int(row["v2_usable"]), int(row["t3phi_usable"])
        try:
            data = read_oifits(shared / name)
            found[name] = data.n_v2, data.n_cp
        except SeveralTargets as several:
            assert f"data on {len(several.choices)} target ids" in row["oddity"]
            target, *counts = several.choices[-1]
            assert len(read_oifits(shared / name, target=target.names[0])) == sum(counts)
            found[name] = tuple(np.sum([choice[1:] for choice in several.choices], axis=0))
    assert found and found == expected


def test_one_star_under_two_names(shared):
    for source, names in [
        ("hd45677", ("HD45677", "HD44800_bad")),
        ("oifits/MWC275_T4a.oifits", ("MWC 275", "HD163296")),
    ]:
        origin = read_oifits(shared / source).provenance
        assert (origin.target, *origin.aliases) == names


@pytest.mark.parametrize("name", ["hd45677", "oifits/MWC480.oifits", "oifits/T_PYX_oiDataCalib.fits"])
def test_round_trip(shared, tmp_path, name):
    data = read_oifits(shared / name)
    write_oifits(data, tmp_path / "out.fits")
    read = read_oifits(tmp_path / "out.fits")
    assert_same_points(read, data)
    np.testing.assert_array_equal(read.blocks, data.blocks)


def test_zero_baselines_give_no_nan(shared):
    terms = chi2_terms(read_oifits(shared / "oifits/MWC480.oifits"), np.ones((4, 4)), 0.1, SPARCO())
    assert np.isfinite(np.concatenate(terms)).all()


def test_the_2004_contest_truth_fits_only_the_right_way_up(shared):
    data = read_oifits(shared / "oifits/contest-2004-obj1.oifits")
    image, ps = read_image(shared / "models/2004true.fits")
    v2, cp = chi2_terms(data, image, 0.1005, squared=True)
    assert (ps, round(v2.mean(), 1), round(cp.mean(), 2)) == (None, 2.1, 0.71)
    for axes in (0, 1, (0, 1)):
        assert chi2_terms(data, np.flip(image, axes), 0.1005, squared=True)[1].mean() > 300  # against 0.71


def test_the_2008_contest_binary_pins_the_phase_sign(shared):
    data = read_oifits(shared / "oifits/contest-2008-binary.oifits")
    offset = np.arange(-150, 151) * 0.0025
    faint = (np.hypot(offset, offset[:, None]) <= 0.75 / 2) * 1.0

    def terms(pa):
        """The fainter star is the image, so the brighter lies opposite the position angle."""
        east, north = -5 * np.sin(np.radians(pa)), -5 * np.cos(np.radians(pa))
        bright = SPARCO(fstar=8.9 / 9.9, udstar=1.2, dstar=0, xstar=east, ystar=north)
        return chi2_terms(data, faint, 0.0025, bright, squared=True)

    v2, cp = terms(30)
    assert (round(v2.mean(), 2), round(np.sqrt(np.median(cp)), 2), round(cp.mean())) == (1.01, 0.66, 16)
    assert round(terms(210)[1].mean()) == 4142


@pytest.mark.parametrize(("name", "chi2"), [("A", (0.965, 1.038)), ("B", (1.035, 1.015)), ("C", (1.003, 0.958))])
def test_synthetic_truths(shared, name, chi2):
    data = read_oifits(shared / f"synthetic/{name}.oifits")
    star = SPARCO(fstar=0.597, udstar=0.5, denv=0.42)
    v2, cp = chi2_terms(data, *read_image(shared / f"synthetic/{name}_truth.fits"), star)
    assert (v2.mean(), cp.mean()) == pytest.approx(chi2, abs=5e-4)  # quoted to three decimals


def test_mcfost_planes_are_inclinations_without_the_star(shared):
    path = shared / "models/mcfost_RT.fits.gz"
    planes, (total, ps) = list(read_planes(path)), read_image(path, plane=0)
    assert [plane.shape for plane in planes] == [(301, 301)] * 3
    # The file's own I and the sum of its parts differ by up to 3e-4 in a pixel.
    assert np.argwhere(np.abs(total - planes[0]) > 1e-3 * total).tolist() == [[150, 150]]
    assert ps == pytest.approx(4.614249e-06 * 3.6e6)


def test_radmc_planes_are_wavelengths_without_the_star(shared):
    path = shared / "models/boo2_RADMC3D_model.fits"
    planes = np.array(list(read_planes(path)))
    assert planes.shape == (8, 128, 128)
    assert (planes[:, 63, 63] <= planes[:, 62:65, 62].max(axis=1)).all()
    assert read_image(path, plane=7).ps == pytest.approx(1.24183832251418e-09 / MAS)


def test_upstream_images_keep_their_pixels(shared):
    image, ps = read_image(shared / "upstream/cube.fits", plane=0)
    np.testing.assert_array_equal(image, next(read_planes(shared / "upstream/cube.fits")))
    assert ps == 0.6


def test_matisse_n_is_imaged_from_its_correlated_fluxes(shared):
    data = read_oifits(shared / "real/iras08544_matisse_n")
    assert list(data.used) == ["cp", "visamp"] and data.visamp.correlated.all()
    assert data.provenance.dropped_v2["not normalised"] == 5994 and "cannot be squared" in data.notes[0]


def test_years_between_epochs_are_noted(shared):
    data = read_oifits(shared / "hd45677")
    assert "7.0 years" in data.notes[0] and data.select(mjd=("2017-01-01", None)).notes == ()


def test_six_nights_under_three_names_are_one_star(shared):
    assert read_oifits(shared / "real/lam_and").nights.max() == 5


def test_aspro_gives_its_model_binned_or_not(shared):
    """A star of 2 mas with a fifth of the flux, and a Gaussian of 10 by 5 mas at PA 80, 1 mas away toward PA 60."""
    data = read_oifits(shared / "real/aspro_gravity")
    assert (data.n_v2, data.n_cp) == (6000, 4000)
    for found in (data, data.bin(100)):
        for name, points in found.held.items():
            kind = OBSERVABLES[name]
            u, v = np.moveaxis(points.legs(kind) * MAS, -1, 0)
            pa, x = np.radians(80), 2 * np.pi * np.hypot(u, v)
            size = np.hypot(10 * (u * np.sin(pa) + v * np.cos(pa)), 5 * (u * np.cos(pa) - v * np.sin(pa)))
            cloud = np.exp(-((np.pi * size) ** 2) / (4 * np.log(2)) - 2j * np.pi * (0.866 * u + 0.5 * v))
            model = np.prod(0.2 * 2 * j1(x) / x + 0.8 * cloud, axis=0)
            if kind.is_phase:
                residual = np.angle(np.exp(1j * points.value) / model) / points.error
            else:
                residual = np.log(points.value / np.abs(model) ** kind.power) * points.value / points.error
            if (order := points.order[0]) >= 0:
                weight = (1 if kind.is_phase else points.value) / points.error
                for block in np.unique(points.block):
                    own = points.block == block
                    basis = np.vander(2e-6 / points.wave[own], order + 1) * weight[own, None]
                    residual[own] -= basis @ np.linalg.lstsq(basis, residual[own], rcond=None)[0]
            assert np.mean(residual**2) == pytest.approx(1, abs=3 * np.sqrt(2 / len(points))), name
