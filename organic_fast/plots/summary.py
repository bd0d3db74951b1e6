"""The figures of a result."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from ..analysis.residuals import as_learned
from ..engine.result import Fit, Reconstruction
from ..io.results.arrays import reported
from ..io.results.folder import STEMS
from ..physics.beam import Beam
from ..view import USUAL, View
from .canvas import Box, caption, colour_bar, new_figure, printable
from .coverage import coverage_figure
from .image import NO_POINTS, image_figure, image_panel
from .losses import loss_figure
from .observables import chi2_text, observable_panels
from .planes import plane_figures
from .points import WAVELENGTH, wavelength_colours
from .residuals import residual_figure

_TILE, _PITCH, _COLUMNS = 3.3, (5.0, 4.5), 2  # inches; inches across and down; images in a row


def titled(result: Reconstruction, subject: str) -> str:
    target = printable(result.data.provenance.target, 22)
    return f"{target}: {subject}" if target else subject[0].upper() + subject[1:]


def _fit_panels(
    figure: Figure, box: Box, name: str, result: Reconstruction, fit: Fit, colours: ScalarMappable, view: View
) -> Axes:
    """The data are drawn as they were given, so the panel says if the fit took them to be wrongly normalised."""
    axes = observable_panels(figure, box, name, result.data, fit, colours, view.log_v2)
    factors = {f"{x.normalisation:.3f}" for x in result.noise.levels if x.observable == name and x.normalisation != 1}
    if factors:
        remark = f"The fit took these data to be {' or '.join(sorted(factors))} of the truth"
        axes.text(0.02, 0.085, remark, transform=axes.transAxes, fontsize=8, zorder=6)
    return axes


def overview(result: Reconstruction, view: View = USUAL) -> Figure:
    """The image beside its fit to each observable, two in a row."""
    data, scene = result.data, result.fit.scene
    rows, columns = (len(data.used) + 1) // 2, min(len(data.used), 2)
    figure, colours = new_figure(6.5 + 4.5 * columns, 4.8 * rows), wavelength_colours(data)
    top = 0.58 + 4.8 * (rows - 1)
    box = Box(0.8, top, 3.9, 3.9)
    axes = image_panel(figure, box, result.image, result.ps, result.beam, scene, view, result.knots)
    caption(axes, titled(result, result.kind))
    caption(axes, chi2_text(result.fdata), right=True)
    boxes = [Box(6.4 + 4.5 * (i % 2), top - 4.8 * (i // 2), 3.6, 3.9) for i in range(len(data.used))]
    for name, box in zip(data.used, boxes, strict=True):
        _fit_panels(figure, box, name, result, result.fit, colours, view)
    colour_bar(figure, boxes[columns - 1], colours, WAVELENGTH)
    return figure


def modes_figure(result: Reconstruction, view: View = USUAL) -> Figure:
    """The image that was delivered, and each other that the data allow."""
    weight = 1 - sum(mode.weight for mode in result.modes)
    tiles = [(f"Delivered: {weight:.0%} of the weight", result.image, result.fit, result.knots)]
    for number, mode in enumerate(result.modes, 1):
        tiles.append((f"Mode {number}: {mode.weight:.0%} of the weight", mode.image, mode.fit, NO_POINTS))
    rows, zoom = (len(tiles) - 1) // _COLUMNS + 1, view.zoom
    figure = new_figure(_COLUMNS * _PITCH[0], rows * _PITCH[1])
    for number, (title, image, fit, points) in enumerate(tiles):
        row, column = divmod(number, _COLUMNS)
        box = Box(0.8 + column * _PITCH[0], 0.58 + (rows - 1 - row) * _PITCH[1], _TILE, _TILE)
        axes = image_panel(figure, box, image, result.ps, result.beam, fit.scene, View(view.stretch, zoom), points)
        caption(axes, f"{title}\n{chi2_text(fit.fdata)}, image has {fit.scene.image_flux:.0%} of the flux")
        zoom = zoom or max(np.abs(axes.get_xlim()))
    return figure


def _image_figures(
    result: Reconstruction, title: str, image: np.ndarray, fit: Fit, beam: Beam, view: View
) -> Iterator[tuple[str, Figure]]:
    """An image and its fit, each after the end of its file's stem."""
    data = result.data
    figure, axes = image_figure(image, result.ps, beam, fit.scene, view, result.knots)
    caption(axes, title)
    caption(axes, chi2_text(fit.fdata), right=True)
    yield "", figure
    for name in reported(data):
        figure, box, colours = new_figure(6.9, 4.8), Box(0.9, 0.58, 5.0, 3.9), wavelength_colours(data)
        caption(_fit_panels(figure, box, name, result, fit, colours, view), title)
        colour_bar(figure, box, colours, WAVELENGTH)
        yield f"_{STEMS[name]}", figure


def run_figures(result: Reconstruction, beam: Beam | None = None, view: View = USUAL) -> Iterator[tuple[str, Figure]]:
    """Each figure that `save` writes, after its file's stem. One that is written twice is the same object."""
    beam = beam or result.beam
    delivered = _image_figures(result, titled(result, result.kind), result.image, result.fit, beam, view)
    if np.array_equal(result.best_image, result.image.astype(np.float32)):
        yield from ((f"{name}_image{end}", figure) for end, figure in delivered for name in ("median", "best"))
    else:
        best = _image_figures(result, titled(result, "best"), result.best_image, result.best_fit, beam, view)
        for name, figures in (("median", delivered), ("best", best)):
            yield from ((f"{name}_image{end}", figure) for end, figure in figures)
    if residuals := as_learned(result):
        yield "residuals", residual_figure(residuals)
    if result.modes:
        yield "modes", modes_figure(result, view)
    yield from plane_figures(result, view)
    yield "uv_plane", coverage_figure(result.data, titled(result, "coverage"))
    yield "lossevol", loss_figure(result, titled(result, "losses"))
