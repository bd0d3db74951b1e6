"""An image on the sky, with its beam, stars and components."""

import math
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Ellipse

from ..physics.beam import Beam
from ..physics.components import Component, Shape
from ..physics.parameters import SIZE
from ..physics.scene import Scene
from ..physics.sparco import SPARCO
from ..physics.units import sky_offsets
from .canvas import Box, colour_bar, new_figure, panel

COLOURS = "inferno"
_COMPONENT = "#8cf28c"
FAINT = 0.01  # of the peak: black on the linear colour scale


def draw_image(
    axes: Axes,
    image: np.ndarray,
    ps: float,
    beam: Beam | None = None,
    star: SPARCO | None = None,
    *,
    components: Iterable[Component] = (),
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
    for name, x, y, size, colour in _stars(star) if star else ():
        axes.plot(x, y, "*", markersize=size, color=colour, markeredgecolor="black", markeredgewidth=0.4, label=name)
    for shape in _shapes(components):
        _draw_shape(axes, shape)
    return shown


def _shapes(components: Iterable[Component]) -> list[Shape]:
    return [part for part in components if isinstance(part, Shape) and part.flux > 0]


def _width(shape: Shape) -> float:
    """Its first size in mas, such as a diameter or an FWHM. A point has none."""
    return next((getattr(shape, key) for key, kind in shape.kinds().items() if kind is SIZE), 0.0)


def _draw_shape(axes: Axes, shape: Shape) -> None:
    """A cross at its centre, and its outline."""
    axes.plot(shape.east, shape.north, "+", markersize=7, color=_COMPONENT, label=shape.name)
    if width := _width(shape):
        minor = width * math.cos(math.radians(getattr(shape, "inclination", 0)))
        outline = Ellipse((shape.east, shape.north), width, minor, angle=90 - getattr(shape, "pa", 0))
        outline.set(fill=False, edgecolor=_COMPONENT, linewidth=0.8, linestyle="dashed")
        axes.add_artist(outline)


def _stars(star: SPARCO) -> list[tuple[str, float, float, int, str]]:
    primary = [("primary", star.xstar, star.ystar, 11, "#66d9ff")] if star.fstar > 0 else []
    return primary + ([("secondary", star.xsec, star.ysec, 7, "#8cf28c")] if star.fsec > 0 else [])


def visible_radius(images: np.ndarray, ps: float, beam: Beam, scene: Scene) -> float:
    """The half-width in mas of a view with room for the beam, the stars, and all but the faint pixels of `images`."""
    bright = (images > FAINT * images.max(axis=(-2, -1), keepdims=True)).reshape(-1, *images.shape[-2:]).any(axis=0)
    east, north = sky_offsets(len(bright), ps)
    reach = np.maximum(abs(east), abs(north)[:, None])[bright].max(initial=0)
    stars = (math.hypot(x, y) for _, x, y, _, _ in _stars(scene.star))
    shapes = (math.hypot(shape.east, shape.north) + _width(shape) / 2 for shape in _shapes(scene.components))
    return 1.15 * max(reach + ps, 3 * beam.major, *stars, *shapes)


def image_panel(
    figure: Figure, box: Box, image: np.ndarray, ps: float, beam: Beam, scene: Scene, radius: float
) -> Axes:
    axes = panel(figure, box)
    shown = draw_image(axes, image / image.max(), ps, beam, scene.star, components=scene.components, radius=radius)
    colour_bar(figure, box, shown, "Intensity / peak")
    return axes


def image_figure(image: np.ndarray, ps: float, beam: Beam, scene: Scene, radius: float) -> tuple[Figure, Axes]:
    figure = new_figure(5.9, 5.1)
    return figure, image_panel(figure, Box(0.8, 0.58, 4.2, 4.2), image, ps, beam, scene, radius)
