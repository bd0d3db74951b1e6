from dataclasses import replace

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from paper_cases import with_rival
from result_cases import blob, make_result

import organic_fast as of
from organic_fast import plots
from organic_fast.engine.result import KEPT, OUTRANKED, RIVAL
from organic_fast.plots.errors import contours, draw_contours
from organic_fast.plots.losses import loss_figure
from organic_fast.plots.planes import _map

pytestmark = pytest.mark.filterwarnings("error")


def bare_axes():
    return Figure((2, 2), dpi=100).add_axes((0, 0, 1, 1), frameon=False)


def pixels(axes):
    canvas = FigureCanvasAgg(axes.figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def test_the_beam_is_drawn_and_labelled_at_its_fwhm(errors):
    axes, beam = errors.result.plot().axes[0], errors.beam
    assert (axes.patches[0].width, axes.patches[0].height) == (beam.major, beam.minor)
    assert axes.texts[0].get_text().startswith(f"beam FWHM {beam.major:.3g}")
    # The dirty beam itself has fallen to half at that ellipse.
    u, v = errors.result.data.sampling.uv.T * np.radians(1 / 3.6e6)
    along = u * np.sin(np.radians(beam.pa)) + v * np.cos(np.radians(beam.pa))
    assert np.cos(2 * np.pi * along * beam.major / 2).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("stretch", "shade"), [("linear", 0.01), ("sqrt", 0.1), ("log", 1 / 3)])
def test_stretches_and_zoom(stretch, shade):
    axes = make_result().plot(stretch=stretch, zoom=4).axes[0]
    assert axes.images[0].norm(0.01) == pytest.approx(shade)
    assert (axes.get_xlim(), axes.get_ylim()) == ((4, -4), (-4, 4))


def test_a_bad_view_is_refused_before_anything_is_written(tmp_path):
    for view in ({"stretch": "asinh"}, {"zoom": -1}, {"log_v2": "no"}):
        with pytest.raises(of.InputError, match=next(iter(view))):
            make_result().save(tmp_path / "out", **view)
    assert not any(tmp_path.iterdir())


def test_v2_is_logarithmic_for_a_resolved_star():
    def scale(result, **view):
        return next(axes for axes in result.plot(**view).axes if axes.get_ylabel() == "V²").get_yscale()

    resolved = make_result(star=of.SPARCO(fstar=0))
    assert (scale(resolved), scale(resolved, log_v2=False)) == ("log", "linear")
    assert (scale(make_result()), scale(make_result(), log_v2=True)) == ("linear", "log")


def test_a_stars_marker_leaves_its_place_clear():
    axes = bare_axes()
    plots.draw_image(axes, np.ones((15, 15)), 1.0, star=of.SPARCO(), cmap="gray")
    shown = pixels(axes)
    assert shown[97:103, 97:103].min() == 255 > shown[88:112, 88:112].min()


def test_one_pixel_of_a_wide_image_is_not_skipped():
    for column in range(300, 304):
        axes, image = bare_axes(), np.zeros((768, 768))
        image[300, column] = 1
        plots.draw_image(axes, image, 1.0, cmap="gray", peak=0.05)
        assert pixels(axes).max() > 30


def test_contours_lie_over_the_convolved_image_and_show_on_white(errors):
    seen = errors.smoothed(errors.image).clip(0)
    np.testing.assert_allclose(contours(errors).axes[0].images[0].get_array(), seen / seen.max())
    axes = bare_axes()
    plots.draw_image(axes, np.ones_like(seen), errors.ps, cmap="gray")
    draw_contours(axes, errors)
    axes.get_legend().remove()
    assert pixels(axes)[5:-5, 5:-5].min() < 100


def test_the_asymmetry_is_drawn_with_its_threshold(errors):
    axes, limit = errors.plot().axes[2], errors.asymmetry_threshold
    np.testing.assert_array_equal(axes.images[0].get_array(), errors.asymmetry)
    assert list(axes.collections[0].levels) == [-limit, limit]


def test_rounding_does_not_fill_the_scale_of_an_even_map():
    even = 2 + 1e-7 * np.random.default_rng(0).normal(size=blob().shape)
    low, high = _map(Figure(), 0, make_result(), even, 5, "", "Spectral").images[0].get_clim()
    assert (low, high) == pytest.approx((1.9, 2.1), abs=1e-5)


def test_every_status_has_a_curve_that_ends_where_its_fit_did(tmp_path):
    result = make_result(status=(KEPT, RIVAL, OUTRANKED), mu=0.0)
    result.restarts.losses[1, 5:, 0] = np.nan
    axes = loss_figure(result, "").axes[0]
    assert [np.isfinite(each.get_paths()[0].vertices[:, 1]).sum() for each in axes.collections] == [10, 5, 10]
    plots.diagnostics(result, tmp_path)
    assert len(list(tmp_path.iterdir())) == 4


def test_rivals_get_a_picture_and_a_lone_restart_is_drawn_once():
    result = with_rival(make_result(status=(KEPT,)))
    figures = dict(plots.run_figures(replace(result, image=result.best_image)))
    assert figures["best_image"] is figures["median_image"]
    delivered, rival = (axes for axes in figures["modes"].axes if axes.images)
    assert delivered.get_xlim() == rival.get_xlim()
    np.testing.assert_allclose(rival.images[0].get_array(), blob().T / blob().max())
    assert "30% of the weight" in rival.texts[-1].get_text()
