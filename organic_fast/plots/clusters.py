"""Figures of groups of restarts, and of images by themselves."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from ..physics.sparco import SPARCO
from ..physics.units import Array, Indices
from .canvas import Box, caption, colour_bar, new_figure, panel, printable
from .image import draw_image
from .losses import log_scale

_TILE, _GAP, _COLUMNS = 2.8, 0.9, 3  # inches, inches, images in a row


def group_scatter(columns: Mapping[str, Array], labels: Indices) -> Figure:
    """The restarts in the plane of two named quantities, coloured by group."""
    (xlabel, x), (ylabel, y) = columns.items()
    figure = new_figure(6.6, 4.6)
    axes = panel(figure, Box(1.05, 0.58, 4.4, 3.7), xlabel=xlabel, ylabel=ylabel)
    for label in np.unique(labels):
        axes.plot(x[labels == label], y[labels == label], "osD^v"[label % 5], markersize=5, label=f"set {label}")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handletextpad=0)
    return figure


def image_tiles(images: Mapping[str, np.ndarray], ps: float, star: SPARCO) -> Figure:
    """Captioned images in FITS orientation, each scaled to its peak."""
    columns, rows, pitch = min(len(images), _COLUMNS), (len(images) - 1) // _COLUMNS + 1, _TILE + _GAP
    figure = new_figure(columns * pitch + 0.8, rows * pitch)
    for number, (title, image) in enumerate(images.items()):
        row, column = divmod(number, _COLUMNS)
        box = Box(0.8 + column * pitch, 0.58 + (rows - 1 - row) * pitch, _TILE, _TILE)
        axes = panel(figure, box)
        shown = draw_image(axes, image / image.max(), ps, star=star)
        caption(axes, title)
        if number == columns - 1:
            colour_bar(figure, box, shown, "Intensity / peak")
    return figure


def labelled_image(image: np.ndarray, ps: float | None, star: SPARCO | None, label: str) -> Figure:
    """An image in FITS orientation with its values as they are. Without `ps`, the axes are in pixels."""
    figure, box = new_figure(6.1, 5.1), Box(0.8, 0.58, 4.2, 4.2)
    axes = panel(figure, box)
    shown = draw_image(axes, image, ps or 1.0, star=star)
    shown.set_clim(min(image.min(), 0), image.max())
    if ps is None:
        axes.set(xlabel="East offset (pixels)", ylabel="North offset (pixels)")
    colour_bar(figure, box, shown, "Pixel value")
    caption(axes, printable(label, 56))
    return figure


def profile_figure(radii: Array, curves: Mapping[str, Array]) -> Figure:
    figure = new_figure(6.4, 4.3)
    axes = panel(figure, Box(1.05, 0.58, 5.1, 3.5), xlabel="Radius (mas)", ylabel="Flux per pixel")
    log_scale(axes, np.concatenate(list(curves.values())))
    for label, curve in curves.items():
        axes.plot(radii, curve, ".-", label=label)
    axes.legend()
    return figure


def show(figure: Figure) -> None:
    """Hand a figure to pyplot, which opens a window or draws it in a notebook."""
    from matplotlib import pyplot

    pyplot.figure(FigureClass=lambda **_: figure)  # type: ignore[arg-type]
    pyplot.show()
    if not pyplot.isinteractive():
        pyplot.close(figure)
