"""An image with its significance contours, its asymmetry, and its error maps."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..analysis.bootstrap.errors import Uncertainties
from ..errors import InputError, checks_flags
from ..physics.units import sky_offsets
from ..view import USUAL, View
from .canvas import Box, caption, colour_bar, new_figure, panel
from .image import OUTLINED, draw_image, image_panel
from .summary import titled

Levels = dict[float, tuple[Literal["dashed", "solid"], str]]  # each contour's style and label
_LEVELS: Levels = {3: ("dashed", "3 sigma"), 5: ("solid", "5 sigma")}


@checks_flags
def draw_contours(axes: Axes, errors: Uncertainties, *, contrast: bool = False, asymmetry: bool = False) -> None:
    """3 and 5 sigma contours of `errors.significance` or `errors.contrast`, or `errors.asymmetry` at its threshold.

    They are those of the convolved image, so draw that on the axes first, with `draw_image`.
    """
    if contrast and asymmetry:
        raise InputError("Choose either contrast or asymmetry.")
    values = errors.contrast if contrast else errors.asymmetry if asymmetry else errors.significance
    draw_levels(axes, values, errors.ps, either_side(errors.asymmetry_threshold) if asymmetry else _LEVELS)


def either_side(limit: float) -> Levels:
    return {-limit: ("dashed", f"darker by {limit:.1f} sigma"), limit: ("solid", f"brighter by {limit:.1f} sigma")}


def draw_levels(axes: Axes, values: np.ndarray, ps: float, levels: Levels) -> None:
    limits, styles = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}, [style for style, _ in levels.values()]
    grid = sky_offsets(len(values), ps)
    lines = axes.contour(*grid, values, list(levels), colors="white", linewidths=0.8, linestyles=styles)
    lines.set_path_effects(OUTLINED)
    axes.set(**limits)
    keys = [Line2D([], [], color="white", linewidth=0.8, linestyle=s, label=label) for s, label in levels.values()]
    axes.legend(handles=keys, loc="upper right", fontsize=8, labelcolor="white", facecolor="black", framealpha=0.6)


def _convolved_panel(figure: Figure, box: Box, errors: Uncertainties, view: View) -> Axes:
    seen = errors.smoothed(errors.image).clip(0)
    axes = image_panel(figure, box, seen, errors.ps, errors.beam, errors.result.fit.scene, view)
    draw_contours(axes, errors)
    return axes


def _map_panel(
    figure: Figure, box: Box, errors: Uncertainties, values: np.ndarray, like: Axes, cmap: str, label: str
) -> Axes:
    axes, scene = panel(figure, box), errors.result.fit.scene
    radius = max(np.abs(like.get_xlim()))
    shown = draw_image(
        axes, values, errors.ps, errors.beam, scene.star, components=scene.components, radius=radius, cmap=cmap
    )
    colour_bar(figure, box, shown, label)
    return axes


def contours(errors: Uncertainties, view: View = USUAL) -> Figure:
    figure = new_figure(6.0, 5.1)
    axes = _convolved_panel(figure, Box(0.8, 0.58, 4.2, 4.2), errors, view)
    caption(axes, titled(errors.result, "convolved"))
    caption(axes, f"{len(errors.cube)} draws", right=True)
    return figure


def overview(errors: Uncertainties, view: View = USUAL) -> Figure:
    figure = new_figure(10.4, 8.8)
    first = _convolved_panel(figure, Box(0.8, 4.95, 3.5, 3.5), errors, view)
    caption(first, "Convolved image, and flux above zero")
    axes = _map_panel(figure, Box(5.95, 4.95, 3.5, 3.5), errors, errors.asymmetry, first, "RdBu_r", "Sigma")
    top = max(abs(errors.asymmetry).max(), 1.5 * errors.asymmetry_threshold)
    axes.images[0].set_clim(-top, top)
    draw_contours(axes, errors, asymmetry=True)
    caption(axes, "Asymmetry, real only within a contour")
    peak, label = errors.image.max(), "One sigma in a pixel / image peak"
    for left, values, title in ((0.8, errors.std, "Total error"), (5.95, errors.noise, "Noise alone")):
        axes = _map_panel(figure, Box(left, 0.55, 3.5, 3.5), errors, values / peak, first, "viridis", label)
        axes.images[0].set_clim(0, errors.std.max() / peak)
        caption(axes, title)
    return figure


def error_figures(errors: Uncertainties, view: View = USUAL) -> Iterator[tuple[str, Figure]]:
    """Each figure that `Errors.save` writes, after its file's stem."""
    yield "bootstrap_image", contours(errors, view)
    yield "bootstrap_maps", overview(errors, view)
