import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cases import BINARY, random_data
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imread
from result_cases import ORIGIN, TARGET, blob, make_result

from organic_fast import SPARCO, InputError, Ring, plots
from organic_fast.engine.result import KEPT
from organic_fast.physics.beam import Beam
from organic_fast.physics.observations import Observations
from organic_fast.physics.scene import Scene
from organic_fast.plots.image import visible_radius
from organic_fast.plots.losses import loss_figure
from organic_fast.plots.points import MAX_SHOWN

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def result():
    return make_result()


def pixels(figure):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def words(figure):
    return [text.get_text() for axes in figure.axes for text in axes.texts]


def labelled(figure, start):
    return [axes for axes in figure.axes if axes.get_ylabel().startswith(start)]


def markers(axes, marker="o"):
    """(points, 2) of the data, in order of x."""
    lines = [line for line in axes.lines if line.get_marker() == marker and line.get_label() != "model"]
    points = np.concatenate([line.get_xydata() for line in lines])
    return points[np.argsort(points[:, 0])]


def bare_axes():
    return Figure((1.6, 1.6), dpi=100).add_axes((0, 0, 1, 1), frameon=False)


def test_east_is_left_and_north_is_up():
    axes = bare_axes()
    plots.draw_image(axes, blob(), 0.5, cmap="gray")
    shown = pixels(axes.figure)[..., 0]
    row, column = np.argwhere(shown == shown.max()).mean(axis=0) + 0.5
    assert row < 80 and column < 80
    assert axes.transData.inverted().transform((column, 160 - row)) == pytest.approx((1.5, 1.0), abs=0.05)


def test_the_beam_points_east_of_north():
    axes = bare_axes()
    plots.draw_image(axes, blob(), 1.0, Beam(6.0, 2.0, 30.0))
    (ellipse,) = axes.patches
    centre, tip, side = ellipse.get_patch_transform().transform([(0, 0), (1, 0), (0, 1)])
    assert tip - centre == pytest.approx((3 * np.sin(np.pi / 6), 3 * np.cos(np.pi / 6)))
    assert np.hypot(*(side - centre)) == pytest.approx(1)


@pytest.mark.parametrize(
    ("star", "expected"),
    [
        (None, {}),
        (SPARCO(xsec=3), {"primary": [[0, 0]]}),
        (replace(BINARY, fstar=0), {"secondary": [[-0.44, -0.68]]}),
        (BINARY, {"primary": [[0.1, -0.2]], "secondary": [[-0.44, -0.68]]}),
    ],
)
def test_only_stars_with_flux_are_drawn(star, expected):
    axes = bare_axes()
    plots.draw_image(axes, blob(), 1.0, star=star)
    assert {line.get_label(): line.get_xydata().tolist() for line in axes.lines} == expected


def test_the_view_keeps_faint_features_and_far_stars():
    image, beam = blob(128), Beam(1, 1, 0)
    assert visible_radius(image, 1.0, beam, Scene(BINARY)) < 12
    assert visible_radius(image, 1.0, beam, Scene(replace(BINARY, xsec=-30))) > 30
    assert visible_radius(image, 1.0, beam, Scene(BINARY, (Ring(0.1, 20, north=30),))) > 40
    image[64 + 50, 64] = 0.02 * image.max()
    assert visible_radius(image, 1.0, beam, Scene(BINARY)) > 50


def test_residuals_are_data_minus_model_with_phases_wrapped(result):
    v2, cp = result.data.v2, result.data.cp
    model = np.concatenate([v2.value - 2 * v2.error, cp.value + 3 * cp.error - 2 * np.pi])
    figure = replace(result, fit=replace(result.fit, model=model)).plot()
    first, second = labelled(figure, "Residual")
    np.testing.assert_allclose(markers(first)[:, 1], np.full(37, 2))
    np.testing.assert_allclose(markers(second)[:, 1], np.full(23, -3))
    longest = [max(np.hypot(*a), np.hypot(*b), np.hypot(*(a + b))) / 1e6 for a, b in cp.uv]
    expected = sorted(zip(longest, np.degrees(cp.value), strict=True))
    np.testing.assert_allclose(markers(*labelled(figure, "Closure")), expected)


def test_wild_points_neither_set_the_scale_nor_vanish():
    v2 = random_data().v2
    v2.value[5], v2.error[5:9] = 400, 1e9
    (axes,) = labelled(make_result(Observations(v2)).plot(), "V²")
    assert axes.get_ylim()[1] < 1.5
    np.testing.assert_allclose(markers(axes, "^"), [[np.hypot(*v2.uv[5]) / 1e6, axes.get_ylim()[1]]])


@pytest.mark.parametrize(
    ("options", "notice"),
    [
        ({"data": random_data(1, 0), "status": (KEPT,), "steps": (0,), "mu": 0.0}, "No closure phases"),
        ({"data": random_data(0, 1), "steps": (1,)}, "No squared visibilities"),
    ],
)
def test_the_smallest_results_draw(options, notice):
    figures = dict(plots.run_figures(make_result(**options)))
    assert all(pixels(figure).min() == 0 for figure in figures.values())
    assert sum(notice in words(figure) for figure in figures.values()) == 2


def test_large_data_are_sampled_and_say_so():
    figure = make_result(random_data(3 * MAX_SHOWN, 5), status=(KEPT,)).plot()
    assert len(markers(*labelled(figure, "V²"))) == MAX_SHOWN
    assert "10,000 of 30,000 points, drawn at random" in words(figure)


def test_loss_curves_show_every_restart_and_stage(result):
    figure = loss_figure(result, "")
    for term, (axes,) in enumerate((labelled(figure, "fdata"), labelled(figure, "frgl"))):
        assert [line.get_xdata()[0] for line in axes.lines] == [4]
        assert [len(curves.get_paths()) for curves in axes.collections] == [2, 1, 1]
        np.testing.assert_array_equal(axes.collections[0].get_segments()[1][:, 1], result.restarts.losses[3, :, term])
    assert labelled(loss_figure(make_result(mu=0.0), ""), "frgl") == []


@pytest.mark.parametrize(("target", "shown"), [(TARGET, TARGET), ("$\\no{$\n\udcff", "$\\no{$ \ufffd")])
def test_a_targets_name_is_shown_literally(target, shown, result):
    figure = replace(result, data=replace(result.data, provenance=replace(ORIGIN, target=target))).plot()
    title = figure.axes[0].texts[1]
    assert (title.get_text(), title.get_parse_math()) == (f"{shown}: median", False)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_threads_draw_the_same_picture(result):
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda _: result.plot()._repr_png_(), range(3)))) == 1


def test_plotting_leaves_matplotlibs_state_alone(tmp_path):
    code = (
        "import sys, matplotlib, organic_fast; before = [*dict.items(matplotlib.rcParams)];"
        "organic_fast.load(sys.argv[1]).plot().savefig(sys.argv[2]);"
        "print('matplotlib.pyplot' in sys.modules, before == [*dict.items(matplotlib.rcParams)])"
    )
    command = [sys.executable, "-c", code, Path(__file__).parent / "io" / "format1", tmp_path / "a.pdf"]
    assert subprocess.check_output(command, text=True).split() == ["False", "True"]
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_diagnostics_are_numbered_by_restart_and_replaced_together(result, tmp_path):
    (tmp_path / "image_restart9.png").touch()
    (tmp_path / "cube.fits").touch()
    with pytest.raises(InputError, match="already exists"):
        plots.diagnostics(result, tmp_path)
    plots.diagnostics(result, tmp_path, overwrite=True)
    expected = {"cube.fits", "image_restart1.png", "image_restart3.png"}
    assert {path.name for path in tmp_path.iterdir()} == expected | {f"lossevol_restart{r}.png" for r in range(4)}
    curves = [imread(tmp_path / f"lossevol_restart{r}.png") for r in (0, 1)]
    orange = [(curve[..., 0] - curve[..., 2] > 0.4).any() for curve in curves]
    assert orange == [True, False]  # the stray restart leaves no trace on the next picture


def test_sample_sheet_has_a_row_for_each_stack():
    figure = plots.sample_sheet({"$\\a$": np.stack([blob()] * 20), "_made": [blob()]})
    assert words(figure) == ["$\\a$", "_made"]
    assert [len(axes.images) for axes in figure.axes] == [16, 1]
    assert all(image.origin == "lower" for image in figure.axes[0].images)
    assert pixels(figure).min() == 0


def test_training_losses_keep_spikes_and_take_any_sign():
    long = np.ones(100_001)
    long[777] = 50
    figure = plots.training_losses({"$\\a$": long, "critic": [-1, np.inf, np.nan, 2], "none yet": []})
    assert [axes.get_yscale() for axes in figure.axes[:2]] == ["log", "linear"]
    assert figure.axes[0].collections[0].get_paths()[0].vertices[:, 1].max() == 50
    assert pixels(figure).min() == 0


@pytest.mark.parametrize(
    ("plot", "argument", "message"),
    [
        (plots.sample_sheet, {}, "empty"),
        (plots.sample_sheet, {"a": blob()}, "3-D"),
        (plots.sample_sheet, {"a": np.empty((0, 4, 4))}, "at least one"),
        (plots.training_losses, {"a": blob()}, "1-D"),
    ],
)
def test_training_plots_name_bad_input(plot, argument, message):
    with pytest.raises(InputError, match=message):
        plot(argument)


def test_save_figure_overwrites_only_when_asked(tmp_path):
    figure, path = bare_axes().figure, tmp_path / "a.svg"
    path.write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        plots.save_figure(figure, path)
    assert path.read_text() == "mine"
    plots.save_figure(figure, path, overwrite=True)
    assert "<svg" in path.read_text()
    with pytest.raises(InputError, match="suffix"):
        plots.save_figure(figure, tmp_path / "a")
