"""An image on the sky, with its beam and stars."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Ellipse

from ...physics.beam import Beam
from ...physics.sparco import NO_STAR, SPARCO
from ...physics.units import sky_offsets
from .canvas import Box, colour_bar, new_figure, panel

COLOURS = "inferno"
FAINT = 0.01  # of the peak: black on the linear colour scale


def draw_image(
    axes: Axes,
    image: np.ndarray,
    ps: float,
    beam: Beam | None = None,
    star: SPARCO | None = None,
    *,
    radius: float | None = None,
    cmap: str = COLOURS,
) -> AxesImage:
    """Draw an image in FITS orientation, east left and north up, out to `radius` mas or else its edges.

    Data coordinates are mas east and north, so `axes.contour(*sky_offsets(len(image), ps), values)` lines up.
    """
    east, north = sky_offsets(len(image), ps)
    edges = (east[0] + ps / 2, east[-1] - ps / 2, north[0] - ps / 2, north[-1] + ps / 2)
    shown = axes.imshow(image, cmap, vmin=0, origin="lower", extent=edges, aspect="equal", interpolation="nearest")
    left, right, bottom, top = edges if radius is None else np.clip(edges, -radius, radius)
    axes.set(xlim=(left, right), ylim=(bottom, top), xlabel="East offset (mas)", ylabel="North offset (mas)")
    if beam is not None:
        inset = min(beam.major / 2 + 0.04 * (top - bottom), (top - bottom) / 2)
        # matplotlib's angle runs from x (east) toward y (north).
        ellipse = Ellipse((left - inset, bottom + inset), beam.major, beam.minor, angle=90 - beam.pa)
        ellipse.set(facecolor="#ffffff30", edgecolor="white", linewidth=0.9)
        axes.add_artist(ellipse)
    for name, x, y, size, colour in _stars(star or NO_STAR):
        axes.plot(x, y, "*", markersize=size, color=colour, markeredgecolor="black", markeredgewidth=0.4, label=name)
    return shown


def _stars(star: SPARCO) -> list[tuple[str, float, float, int, str]]:
    primary = [("primary", star.xstar, star.ystar, 11, "#66d9ff")] if star.fstar > 0 else []
    return primary + ([("secondary", star.xsec, star.ysec, 7, "#8cf28c")] if star.fsec > 0 else [])


def visible_radius(images: np.ndarray, ps: float, beam: Beam, star: SPARCO) -> float:
    """The half-width in mas of a view with room for the beam, the stars, and all but the faint pixels of `images`."""
    bright = (images > FAINT * images.max(axis=(-2, -1), keepdims=True)).reshape(-1, *images.shape[-2:]).any(axis=0)
    east, north = sky_offsets(len(bright), ps)
    reach = np.maximum(abs(east), abs(north)[:, None])[bright].max(initial=0)
    return 1.15 * max(reach + ps, 3 * beam.major, *(math.hypot(x, y) for _, x, y, _, _ in _stars(star)))


def image_panel(
    figure: Figure, box: Box, image: np.ndarray, ps: float, beam: Beam, star: SPARCO, radius: float
) -> Axes:
    axes = panel(figure, box)
    shown = draw_image(axes, image / image.max(), ps, beam, star, radius=radius)
    colour_bar(figure, box, shown, "Intensity / peak")
    return axes


def image_figure(image: np.ndarray, ps: float, beam: Beam, star: SPARCO, radius: float) -> tuple[Figure, Axes]:
    figure = new_figure(5.9, 5.1)
    return figure, image_panel(figure, Box(0.8, 0.58, 4.2, 4.2), image, ps, beam, star, radius)
