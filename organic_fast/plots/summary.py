"""The figures of a result."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from ..engine.result import Reconstruction
from ..io.results.arrays import reported
from ..io.results.folder import STEMS
from ..physics.beam import Beam, fit_beam
from .canvas import Box, caption, colour_bar, new_figure, printable
from .coverage import coverage_figure
from .image import image_figure, image_panel, visible_radius
from .losses import loss_figure
from .observables import chi2_text, observable_panels
from .points import WAVELENGTH, wavelength_colours


def titled(result: Reconstruction, subject: str) -> str:
    target = printable(result.data.provenance.target, 22)
    return f"{target}: {subject}" if target else subject[0].upper() + subject[1:]


def overview(result: Reconstruction) -> Figure:
    """The median image beside its fit to each observable, two in a row."""
    data, scene, beam = result.data, result.fit.scene, fit_beam(result.data)
    rows, columns = (len(data.used) + 1) // 2, min(len(data.used), 2)
    figure, colours = new_figure(6.4 + 4.5 * columns, 4.8 * rows), wavelength_colours(data)
    top = 0.58 + 4.8 * (rows - 1)
    radius = visible_radius(result.image, result.ps, beam, scene)
    axes = image_panel(figure, Box(0.8, top, 3.9, 3.9), result.image, result.ps, beam, scene, radius)
    caption(axes, titled(result, "median"))
    caption(axes, chi2_text(result.fdata), right=True)
    boxes = [Box(6.3 + 4.5 * (i % 2), top - 4.8 * (i // 2), 3.6, 3.9) for i in range(len(data.used))]
    for name, box in zip(data.used, boxes, strict=True):
        observable_panels(figure, box, name, data, result.fit, colours)
    colour_bar(figure, boxes[columns - 1], colours, WAVELENGTH)
    return figure


def run_figures(result: Reconstruction, beam: Beam | None = None) -> Iterator[tuple[str, Figure]]:
    """Each figure that `save` writes, after its file's stem."""
    data, beam = result.data, beam or fit_beam(result.data)
    for kind, image, fit in (("median", result.image, result.fit), ("best", result.best_image, result.best_fit)):
        title = titled(result, kind)
        radius = visible_radius(image, result.ps, beam, fit.scene)
        figure, axes = image_figure(image, result.ps, beam, fit.scene, radius)
        caption(axes, title)
        caption(axes, chi2_text(fit.fdata), right=True)
        yield f"{kind}_image", figure
        for name in reported(data):
            figure, box, colours = new_figure(6.8, 4.8), Box(0.8, 0.58, 5.0, 3.9), wavelength_colours(data)
            caption(observable_panels(figure, box, name, data, fit, colours), title)
            colour_bar(figure, box, colours, WAVELENGTH)
            yield f"{kind}_image_{STEMS[name]}", figure
    yield "uv_plane", coverage_figure(data, titled(result, "coverage"))
    yield "lossevol", loss_figure(result, titled(result, "losses"))
