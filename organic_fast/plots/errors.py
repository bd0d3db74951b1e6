"""An image with its significance contours, and its error maps."""

from typing import Literal

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..analysis.bootstrap.errors import Uncertainties
from ..physics.units import sky_offsets
from .canvas import Box, caption, colour_bar, new_figure, panel, printable
from .image import draw_image, image_figure, image_panel, visible_radius

_LEVELS: dict[int, Literal["dotted", "solid"]] = {3: "dotted", 5: "solid"}


def _radius(errors: Uncertainties) -> float:
    return visible_radius(errors.image, errors.ps, errors.beam, errors.result.fit.scene)


def draw_contours(axes: Axes, errors: Uncertainties, *, contrast: bool = False) -> None:
    """3 and 5 sigma contours of `errors.significance`, or of `errors.contrast`, on axes from `draw_image`."""
    values, limits = errors.contrast if contrast else errors.significance, (axes.get_xlim(), axes.get_ylim())
    grid = sky_offsets(len(values), errors.ps)
    axes.contour(*grid, values, list(_LEVELS), colors="white", linewidths=0.8, linestyles=list(_LEVELS.values()))
    axes.set(xlim=limits[0], ylim=limits[1])
    keys = [Line2D([], [], color="white", linewidth=0.8, linestyle=s, label=f"{n} sigma") for n, s in _LEVELS.items()]
    axes.legend(handles=keys, loc="upper right", fontsize="small", frameon=False, labelcolor="white")


def contours(errors: Uncertainties) -> Figure:
    figure, axes = image_figure(errors.image, errors.ps, errors.beam, errors.result.fit.scene, _radius(errors))
    draw_contours(axes, errors)
    caption(axes, printable(errors.result.data.provenance.target, 30))
    caption(axes, f"{len(errors.cube)} draws", right=True)
    return figure


def overview(errors: Uncertainties) -> Figure:
    figure, radius, scene = new_figure(10.4, 8.8), _radius(errors), errors.result.fit.scene
    for left, contrast, title in ((0.8, False, "Flux above zero"), (5.95, True, "Flux above its surroundings")):
        axes = image_panel(figure, Box(left, 4.95, 3.5, 3.5), errors.image, errors.ps, errors.beam, scene, radius)
        draw_contours(axes, errors, contrast=contrast)
        caption(axes, title)
    peak = errors.image.max()
    for left, values, title in ((0.8, errors.std, "Total error"), (5.95, errors.noise, "Noise alone")):
        axes = panel(figure, box := Box(left, 0.55, 3.5, 3.5))
        shown = draw_image(
            axes,
            values / peak,
            errors.ps,
            errors.beam,
            scene.star,
            components=scene.components,
            radius=radius,
            cmap="viridis",
        )
        shown.set_clim(0, errors.std.max() / peak)
        colour_bar(figure, box, shown, "One sigma / image peak")
        caption(axes, title)
    return figure
