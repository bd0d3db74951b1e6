"""Images recovered with the shipped priors by the "fast" recipe, and the paper's first target by the default."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from astropy.io import fits
from quality import blob, untuned, with_errors_times
from scipy.integrate import simpson
from scipy.special import j1
from truths import PS, STAR, Case, paper_case

import organic_fast as of
from organic_fast.backends.cpu import kernels
from organic_fast.cli import main
from organic_fast.prior.sources import FAMILIES

pytestmark = pytest.mark.skipif(not kernels.available(), reason="whole reconstructions need the C++ kernels")

# With fewer restarts and folds than usual, the images still have to meet the same marks.
FAST = replace(of.RECIPES["fast"], nrestart=4, folds=3)


@pytest.fixture(scope="module")
def clumpy():
    return paper_case("C")


def synthetic(shared, name):
    folder = shared / "synthetic"
    return Case(name, of.read_image(folder / f"{name}_truth.fits").pixels, of.read_oifits(folder / f"{name}.oifits"))


@pytest.mark.parametrize("factor", [0.5, 1, 2])
def test_a_blob_that_no_model_has_is_found_whatever_the_error_bars(clumpy, factor):
    result = of.reconstruct(with_errors_times(clumpy, factor).data, STAR, ps=PS, recipe=FAST)
    (flux, place), (true_flux, true_place) = blob(result.image), blob(clumpy.truth)
    assert of.ncc(result.image, clumpy.truth) > 0.99
    assert 0.8 < result.fdata * factor**2 < 1.2
    assert flux == pytest.approx(true_flux, rel=0.25)
    assert np.hypot(*(place - true_place)) < 1


@pytest.mark.parametrize("name", "ABC")
def test_discs_from_another_simulator(shared, name):
    case = synthetic(shared, name)
    result = of.reconstruct(case.data, STAR, ps=PS, recipe=FAST)
    assert of.ncc(result.image, case.truth) > 0.985
    assert 0.8 < result.fdata < 1.2
    assert result.notes == ()


def test_the_pixel_size_and_the_star_are_found():
    found = untuned(paper_case("A"), recipe=FAST)
    assert found["fstar"] == pytest.approx(STAR.fstar, abs=0.01)
    assert found["NCC"] > 0.99


@pytest.mark.parametrize(("recipe", "nrestart"), [("fast", 6), ("paper", 6)])
def test_reduced_precision_gives_the_same_quality(clumpy, recipe, nrestart):
    options = {"ps": PS, "recipe": recipe, "nrestart": nrestart}
    if kernels.choose("auto") == kernels.choose("fp32") and not torch.cuda.is_available():
        pytest.skip("this machine has no reduced precision")
    low, full = (of.reconstruct(clumpy.data, STAR, precision=name, **options) for name in ("auto", "fp32"))
    assert of.ncc(low.image, clumpy.truth) == pytest.approx(of.ncc(full.image, clumpy.truth), abs=0.002)


@pytest.mark.parametrize(
    ("name", "ps", "star", "epochs"), [("pinwheel", 0.55, replace(STAR, fstar=0.3), None), ("star", 0.1, None, 500)]
)
def test_the_other_priors_image_their_families(name, ps, star, epochs):
    # A star's visibilities are low beyond its first lobe, where no instrument measures a phase to half a degree.
    family = FAMILIES[name]
    truth = family.render(family.draw(1, torch.Generator().manual_seed(5)), 128)[0].flip(-1).numpy()
    data = of.simulate(truth, ps, star, cp_error=3)
    result = of.reconstruct(data, star, prior=name, ps=ps, recipe=FAST, epochs=epochs)
    assert of.ncc(result.image, truth) > 0.97
    assert result.fdata < 1.2


def chi2_from_the_header_alone(path, data):
    image, h = fits.getdata(path, header=True)
    x, y = ((np.arange(1, len(image) + 1) - h[f"CRPIX{i}"]) * h[f"CDELT{i}"] for i in (1, 2))

    def visibility(uv, points):
        """Averaged over each channel, by Simpson's rule."""
        stretches = 1 + np.linspace(-0.5, 0.5, 9)[:, None] * h["SMEARING"] * points.band / points.wave
        return simpson([unsmeared(uv * stretch[:, None], points.wave) for stretch in stretches], dx=1 / 8, axis=0)

    def unsmeared(uv, wave):
        u, v = uv.T * np.radians(1 / 3.6e6)
        fractions = [1 - sum(h[f"SFLU{i}"] for i in (1, 2, 3)), *(h[f"SFLU{i}"] for i in (1, 2, 3))]
        flux = [fraction * (wave / h["SWAVE0"]) ** h[f"SIND{i}"] for i, fraction in enumerate(fractions)]
        own = (np.exp(-2j * np.pi * np.outer(v, y)) @ image * np.exp(-2j * np.pi * np.outer(u, x))).sum(axis=1)
        size = np.pi * h["SUD1"] * np.hypot(u, v)
        first, second = (np.exp(-2j * np.pi * (u * h[f"SDEX{i}"] + v * h[f"SDEY{i}"])) for i in (1, 2))
        return (flux[0] * own / image.sum() + flux[1] * first * 2 * j1(size) / size + flux[2] * second) / sum(flux)

    v2, cp = data.v2, data.cp
    first, second, third = (visibility(uv, cp) for uv in (cp.uv[:, 0], cp.uv[:, 1], cp.uv.sum(axis=1)))
    phase = np.angle(first * second / third) - cp.value
    terms = ((abs(visibility(v2.uv, v2)) ** 2 - v2.value) / v2.error) ** 2, 2 * (1 - np.cos(phase)) / cp.error**2
    return np.concatenate(terms).mean(), h["FDATA"], image, *np.meshgrid(x, y)


def test_iras08544_shows_a_ring_14_mas_across_brightest_in_the_north_east(shared, tmp_path):
    stars = "--fstar 0.597 --udstar 0.5 --denv 0.42 --fsec 0.039 --dsec -2 --xsec -0.44 --ysec -0.68 --ps 0.55".split()
    assert main(["reconstruct", str(shared / "iras08544"), *stars, "--no-plots", "--out", str(tmp_path)]) == 0
    data = of.read_oifits(shared / "iras08544")
    chi2, reported, image, east, north = chi2_from_the_header_alone(tmp_path / "median_image.fits", data)
    assert chi2 == pytest.approx(reported, rel=1e-4)
    assert chi2 < 1.2
    radius = np.hypot(east, north)
    profile = [image[abs(radius - r) < 0.5].mean() for r in np.arange(1, 20, 0.5)]
    assert 2 * (1 + 0.5 * np.argmax(profile)) == pytest.approx(14, abs=1)
    quadrants = {
        (e, n): image[(abs(radius - 7) < 2) & (e * east > 0) & (n * north > 0)].sum() for e in (1, -1) for n in (1, -1)
    }
    assert max(quadrants, key=quadrants.get) == (1, 1)
