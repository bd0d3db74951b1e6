"""An image on the sky, with its beam, stars and components."""

import math
from collections.abc import Iterable

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Ellipse
from matplotlib.path import Path
from matplotlib.patheffects import AbstractPathEffect, withStroke

from ..engine.auto.drawing import reach
from ..engine.auto.solution import EAST, FLUX, NORTH
from ..errors import check_choice, check_positive
from ..physics.beam import Beam
from ..physics.components import Component, Shape
from ..physics.parameters import SIZE
from ..physics.scene import Scene
from ..physics.sparco import SPARCO
from ..physics.units import Array, sky_offsets
from ..view import STRETCHES, USUAL, View
from .canvas import Box, colour_bar, new_figure, panel

COLOURS = "inferno"
_PRIMARY, _COMPONENT = "#66d9ff", "#8cf28c"
FAINT = {"linear": 1e-2, "sqrt": 1e-3, "log": 1e-3}  # of the peak: black on each colour scale
# So that a pale line shows on a bright surface too.
OUTLINED: list[AbstractPathEffect] = [withStroke(linewidth=2.2, foreground="black")]
NO_POINTS = np.empty((0, 4))
_EXTENDED = 0.2  # of the image's flux: with this much, the smooth part sets the colour scale, and not the points
# Four ticks that point at a place, and leave it clear.
_SIGHT = Path([(r * x, r * y) for x, y in ((1, 0), (0, 1), (-1, 0), (0, -1)) for r in (0.5, 1)], [1, 2] * 4)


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
    stretch: str = "linear",
    peak: float | None = None,
) -> AxesImage:
    """Draw an image in FITS orientation, east left and north up, out to `radius` mas or else its edges.

    The colours run up to `peak`, by default the brightest pixel, on a "linear", "sqrt" or "log" `stretch`.
    Data coordinates are mas east and north, so `axes.contour(*sky_offsets(len(image), ps), values)` lines up.
    """
    east, north = sky_offsets(len(image), ps)
    edges = (east[0] + ps / 2, east[-1] - ps / 2, north[0] - ps / 2, north[-1] + ps / 2)
    colours = colormaps[cmap].with_extremes(bad=colormaps[cmap](0.0))  # a logarithm takes zero for a bad value
    shown = axes.imshow(image, colours, _scale(stretch, peak or np.max(image)), origin="lower", extent=edges)
    stars, shapes, limits = _stars(star) if star else [], _shapes(components), np.array(edges)
    if (furthest := 1.1 * _furthest(stars, shapes)) > abs(limits).min():
        limits = np.sign(limits) * np.maximum(abs(limits), furthest)
        axes.set_facecolor("0.25")  # where there are no pixels
    left, right, bottom, top = limits if radius is None else limits.clip(-check_positive("radius", radius), radius)
    axes.set(xlim=(left, right), ylim=(bottom, top), xlabel="East offset (mas)", ylabel="North offset (mas)")
    # A pixel smaller than a dot of the picture could be skipped, and a point source with it.
    shown.set(
        interpolation="nearest" if (top - bottom) / ps < axes.bbox.height else "hanning", interpolation_stage="data"
    )
    axes.set_aspect("equal")
    if beam is not None:
        _draw_beam(axes, beam)
    for name, x, y, colour in stars:
        _mark(axes, x, y, colour, name)
    for shape in shapes:
        _draw_shape(axes, shape)
    return shown


def _scale(stretch: str, peak: float) -> Normalize:
    check_choice("stretch", stretch, STRETCHES)
    if stretch == "log":
        return LogNorm(FAINT[stretch] * peak, peak)
    return PowerNorm(0.5, 0, peak) if stretch == "sqrt" else Normalize(0, peak)


def _draw_beam(axes: Axes, beam: Beam) -> None:
    (left, _), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    inset = min(beam.major / 2 + 0.03 * (top - bottom), (top - bottom) / 2)
    # matplotlib's angle runs from x (east) toward y (north).
    ellipse = Ellipse(
        (left - inset, bottom + inset + 0.04 * (top - bottom)), beam.major, beam.minor, angle=90 - beam.pa
    )
    ellipse.set(fill=False, edgecolor="white", linewidth=0.9, path_effects=OUTLINED)
    axes.add_artist(ellipse)
    label = f"beam FWHM {beam.major:.3g} \N{MULTIPLICATION SIGN} {beam.minor:.3g} mas"
    axes.text(0.03, 0.02, label, transform=axes.transAxes, color="white", fontsize=8, path_effects=OUTLINED)


def _mark(axes: Axes, east: float, north: float, colour: str, name: str) -> None:
    axes.plot(east, north, marker=_SIGHT, markersize=17, color=colour, label=name, path_effects=OUTLINED, linestyle="")


def _shapes(components: Iterable[Component]) -> list[Shape]:
    return [part for part in components if isinstance(part, Shape) and part.flux > 0]


def _width(shape: Shape) -> float:
    """Its first size in mas, such as a diameter or an FWHM. A point has none."""
    return next((getattr(shape, key) for key, kind in shape.kinds().items() if kind is SIZE), 0.0)


def _draw_shape(axes: Axes, shape: Shape) -> None:
    _mark(axes, shape.east, shape.north, _COMPONENT, shape.name)
    if width := _width(shape):
        minor = width * math.cos(math.radians(getattr(shape, "inclination", 0)))
        outline = Ellipse((shape.east, shape.north), width, minor, angle=90 - getattr(shape, "pa", 0))
        outline.set(fill=False, edgecolor=_COMPONENT, linewidth=0.8, linestyle="dashed")
        axes.add_artist(outline)


def _stars(star: SPARCO) -> list[tuple[str, float, float, str]]:
    primary = [("primary", star.xstar, star.ystar, _PRIMARY)] if star.fstar > 0 else []
    return primary + ([("secondary", star.xsec, star.ysec, _COMPONENT)] if star.fsec > 0 else [])


def _furthest(stars: list[tuple[str, float, float, str]], shapes: list[Shape]) -> float:
    """How far the stars and components reach along either axis."""
    places = [(x, y, 0.0) for _, x, y, _ in stars] + [(shape.east, shape.north, _width(shape)) for shape in shapes]
    return max((max(abs(x), abs(y)) + width / 2 for x, y, width in places), default=0)


def visible_radius(images: np.ndarray, ps: float, beam: Beam, scene: Scene, faint: float = FAINT["linear"]) -> float:
    """The half-width in mas of a view with room for the beam, the stars, and all but the faint pixels of `images`."""
    bright = (images > faint * images.max(axis=(-2, -1), keepdims=True)).reshape(-1, *images.shape[-2:]).any(axis=0)
    east, north = sky_offsets(len(bright), ps)
    lit = np.maximum(abs(east), abs(north)[:, None])[bright].max(initial=0)
    return 1.15 * max(lit + ps, 2.5 * beam.major, _furthest(_stars(scene.star), _shapes(scene.components)))


def _top(image: np.ndarray, ps: float, points: Array) -> float:
    """The brightness at the top of the colour scale. A point in one pixel would leave a disc beside it black."""
    east, north = sky_offsets(len(image), ps)
    apart = np.ones(image.shape, bool)
    for _, x, y, diameter in points:
        apart &= np.hypot(east - x, north[:, None] - y) > diameter / 2 + 2 * ps
    return float(image[apart].max() if image[apart].sum() > _EXTENDED else image.max())


def image_panel(
    figure: Figure,
    box: Box,
    image: np.ndarray,
    ps: float,
    beam: Beam,
    scene: Scene,
    view: View = USUAL,
    points: Array = NO_POINTS,
) -> Axes:
    """`points` are the knots that are drawn in the image. Each is marked, with its share of the total flux."""
    axes, top = panel(figure, box), _top(image, ps, points)
    seen = visible_radius(np.minimum(image, top), ps, beam, scene, FAINT[view.stretch])
    radius = view.zoom or max(seen, 1.25 * reach(points).max(initial=0))
    options = {"components": scene.components, "radius": radius, "stretch": view.stretch, "peak": 1}
    shown = draw_image(axes, image / top, ps, beam, scene.star, **options)  # type: ignore[arg-type]
    for number, point in enumerate(points, 1):
        _mark(axes, point[EAST], point[NORTH], "white", f"point {number}")
        share = f"{100 * point[FLUX] * scene.image_flux:.3g}%"
        axes.annotate(share, point[[EAST, NORTH]], (6, 6), textcoords="offset points", size=8, color="white").set(
            path_effects=OUTLINED
        )
    colour_bar(figure, box, shown, "Intensity / peak" + " outside the points" * bool(top < image.max()))
    return axes


def image_figure(
    image: np.ndarray, ps: float, beam: Beam, scene: Scene, view: View = USUAL, points: Array = NO_POINTS
) -> tuple[Figure, Axes]:
    figure = new_figure(6.0, 5.1)
    return figure, image_panel(figure, Box(0.8, 0.58, 4.2, 4.2), image, ps, beam, scene, view, points)
