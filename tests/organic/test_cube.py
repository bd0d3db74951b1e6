import shutil

import numpy as np
import pytest
from astropy.io import fits
from cases import BINARY
from oifits_cases import chi2_terms

import organic_fast as org
from organic_fast.io.images import image_hdu
from organic_fast.io.results.tables import table_hdu
from organic_fast.physics.units import sky_offsets

FAMILY = np.array([2, 0, 1, 0, 2, 1, 0, 1, 0])
FTOT = FAMILY + np.array([0.5, 0.3, 0.2, 0.1, 0.6, 0.1, 0.4, 0.3, 0.2])
RADII = (2.0, 4.0, 6.0)  # mas


@pytest.fixture
def rings(tmp_path):
    """Nine restarts in three families of rings; the smallest ring has the lowest losses."""
    east, north = sky_offsets(32, 0.5)
    images = np.exp(-((np.hypot(east, north[:, None]) - np.take(RADII, FAMILY)[:, None, None]) ** 2))
    images *= np.random.default_rng(0).uniform(0.95, 1.05, images.shape)
    images /= images.sum(axis=(1, 2), keepdims=True)
    cards = {"SFLU1": 0.5, "SFLU2": 0.1, "SDEX2": 1.2, "SDEY2": -2.1, "MU": 1.0, "OBJECT": "β Pic 100%"}
    metrics = table_hdu("METRICS", {"ftot": FTOT, "fdata": FTOT - 0.05, "frgl": np.full(9, 0.05)})
    fits.HDUList([image_hdu(images, 0.5, cards), metrics]).writeto(tmp_path / "cube.fits")
    return images


@pytest.fixture
def unplotted(monkeypatch):
    monkeypatch.setattr(org.Cube, "_plot", lambda *_: None)


def test_groups_best_images_and_files(rings, tmp_path, gan):
    cube = org.Cube(tmp_path, nbest=2, show_plots=False)
    assert (cube.kmeans.tolist(), cube.counts) == (FAMILY.tolist(), [4, 3, 2])
    np.testing.assert_allclose(cube.kmeanftot, [0.25, 1.2, 2.55])
    median = np.median(rings[FAMILY == 1], axis=0)
    np.testing.assert_allclose(cube.medians[1], median / median.sum())
    np.testing.assert_allclose(cube.stds[1], rings[FAMILY == 1].std(axis=0))

    cube.give_best(), cube.write_median_images()
    np.testing.assert_array_equal(cube.bestimages, rings[[3, 8]])
    image, header = fits.getdata(tmp_path / "best_image2.fits", header=True)
    assert np.array_equal(image, rings[8]) and (header["NBEST"], header["FTOT"]) == (2, 0.2)
    assert header["OBJECT"] == cube.hdr["OBJECT"]

    gan.filter_pca_cluster(cube, tmp_path)
    np.testing.assert_array_equal(fits.getdata(tmp_path / "cube_filtered.fits"), rings[FAMILY < 2])
    np.testing.assert_array_equal(fits.getdata(tmp_path / "cube_filtered.fits", "METRICS")["ftot"], FTOT[FAMILY < 2])
    assert fits.getval(tmp_path / "median_image_filtered.fits", "FDATA") is None  # this cube holds no data
    assert {path.name for path in tmp_path.iterdir()} == {
        *("cube.fits", "pca_sets.png", "pca_metrics.png", "median_image_across_sets.png", "best_2_images.png"),
        *(f"median_image_cluster_set{i}.fits" for i in range(3)),
        *("best_image1.fits", "best_image2.fits"),
        *("cube_filtered.fits", "median_image_filtered.fits", "median_image_filtered.png"),
    }
    with pytest.raises(org.InputError, match="ncluster"):
        gan.filter_pca_cluster(cube, tmp_path, 3)


def test_radial_profiles_peak_at_the_rings(rings, tmp_path, unplotted):
    cube = org.Cube(tmp_path, show_plots=False)
    for label, radius in enumerate(RADII):
        cube.get_radial_profiles(R=15, set=label)
        assert abs(cube.radii[cube.profile.argmax()] - radius) <= 0.25  # half a ring
    with pytest.raises(org.InputError, match="set must"):
        cube.get_radial_profiles(set=3)


def test_added_stars_have_their_flux_and_place(rings, tmp_path, unplotted):
    (cube := org.Cube(tmp_path)).write_median_images(add_stars=True)
    stars = fits.getdata(tmp_path / "median_image_cluster_set0.fits") - 0.4 * cube.medians[0]
    east, north = sky_offsets(32, 0.5)
    moments = stars[16, 15], stars.sum(), stars.sum(axis=0) @ east, stars.sum(axis=1) @ north
    np.testing.assert_allclose(moments, [0.5, 0.6, 0.1 * 1.2, 0.1 * -2.1])


def test_show_plots(rings, tmp_path, monkeypatch):
    from matplotlib import pyplot

    shown = []
    pyplot.switch_backend("agg")
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.gcf().axes[0].get_xlabel()))
    org.Cube(tmp_path, npca=1, nkmeans=1).get_radial_profiles()
    assert shown == ["Plane", "fdata", "East offset (mas)", "Radius (mas)"] and not pyplot.get_fignums()


def test_upstreams_own_cube(shared, tmp_path, unplotted):
    shutil.copy(shared / "upstream" / "cube.fits", tmp_path)
    (cube := org.Cube(tmp_path)).give_best()
    assert (cube.counts, cube.nbest, cube.ps, cube.source.star) == ([1, 1, 1], 3, 0.6, BINARY)
    best = fits.getdata(tmp_path / "cube.fits")[cube.ftot.argmin()]
    image, header = fits.getdata(tmp_path / "best_image1.fits", header=True)
    assert np.array_equal(image, best) and (header["CRPIX1"], header["CRPIX2"], header["CUNIT1"]) == (32, 33, "mas")


def test_our_medians_carry_their_own_chi2(reconstruct, gan, tmp_path, no_plots, unplotted):
    result, folder = reconstruct(nrestart=5, mu=2), tmp_path / "run" / "img_rec"
    (cube := org.Cube(folder, nkmeans=2)).write_median_images()
    gan.filter_pca_cluster(cube, tmp_path / "all", 0)
    header = fits.getheader(tmp_path / "all" / "median_image_filtered.fits")
    np.testing.assert_allclose(
        [header[key] for key in ("FTOT", "FDATA", "FRGL")], [result.fit.ftot, result.fdata, result.fit.frgl], rtol=1e-4
    )  # the result's are in fp32
    image, header = fits.getdata(folder / "median_image_cluster_set1.fits", header=True)
    assert header["FDATA"] == pytest.approx(np.concatenate(chi2_terms(result.data, image, 0.6, BINARY)).mean())
    assert org.Cube(tmp_path / "all", "cube_filtered.fits").source.fdata(image.astype(float)) == pytest.approx(
        header["FDATA"]
    )


def test_bad_cubes(rings, tmp_path, unplotted):
    with pytest.raises(org.InputError, match="no cube at"):
        org.Cube(tmp_path / "nowhere")
    with pytest.raises(org.InputError, match="nkmeans"):
        org.Cube(tmp_path, nkmeans=0)
    fits.writeto(tmp_path / "image.fits", rings[0])
    with pytest.raises(org.InputError, match="no cube of restarts"):
        org.Cube(tmp_path, "image.fits")
    with fits.open(tmp_path / "cube.fits", mode="update") as hdus:
        hdus[0].data[1:, 0, 0] = np.nan
    with pytest.warns(UserWarning, match="Left out 8"), pytest.raises(org.InputError, match="two restarts"):
        org.Cube(tmp_path)


def test_coordinates_stars_and_plots_of_a_set(rings, tmp_path, unplotted, monkeypatch):
    cube = org.Cube(tmp_path, show_plots=False)
    assert (cube.mu, cube.d, cube.kmeanfdata[0]) == (1, 8, pytest.approx(0.2))
    assert (cube.medians[1] * cube.r).sum() == pytest.approx(RADII[1] + 1 / (2 * RADII[1]), abs=0.02)  # a ring's mean
    cube.add_stars(), cube.add_stars(), cube.write_median_images()
    # The rings are centred, so only the secondary, with a tenth of the flux, moves the centre of light.
    assert [(cube.medians[0] * axis).sum() for axis in (cube.x, cube.y)] == pytest.approx([0.12, -0.21], abs=0.005)
    with fits.open(tmp_path / "median_image_cluster_set0.fits") as hdus:
        assert hdus[0].header["ADDSTARS"] and np.array_equal(hdus[0].data, cube.medians[0])
    monkeypatch.undo()
    cube.plot_set(2), cube.plot_pca()
    assert {path.name for path in tmp_path.glob("*.png")} == {"images_set2.png", "pca_sets.png"}


def test_chi2_of_each_group_on_other_data(rings, tmp_path, observed, unplotted):
    cube = org.Cube(tmp_path, show_plots=False)
    data, star = org.read_oifits(observed), org.SPARCO(fstar=0.5, fsec=0.1, xsec=1.2, ysec=-2.1)
    expected = [np.concatenate(chi2_terms(data, median, 0.5, star)).mean() for median in cube.medians]
    cube.add_stars()
    assert cube.get_chi2(observed, "*.fits") == pytest.approx(expected, rel=1e-6)
