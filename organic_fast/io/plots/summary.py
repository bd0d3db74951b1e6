"""The figures of a result."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from ...engine.result import Result
from ...physics.beam import Beam, fit_beam
from .canvas import Box, caption, colour_bar, new_figure, printable
from .coverage import coverage_figure
from .image import image_figure, image_panel, visible_radius
from .losses import loss_figure
from .observables import chi2_text, cp_panels, v2_panels
from .points import WAVELENGTH, wavelength_colours


def titled(result: Result, subject: str) -> str:
    target = printable(result.data.provenance.target, 22)
    return f"{target}: {subject}" if target else subject[0].upper() + subject[1:]


def overview(result: Result) -> Figure:
    """The median image beside its fit to V2 and to the closure phases."""
    data, star, beam = result.data, result.sparco, fit_beam(result.data)
    figure, colours = new_figure(15.4, 4.8), wavelength_colours(data)
    radius = visible_radius(result.image, result.ps, beam, star)
    axes = image_panel(figure, Box(0.8, 0.58, 3.9, 3.9), result.image, result.ps, beam, star, radius)
    caption(axes, titled(result, "median"))
    caption(axes, chi2_text(result.fdata), right=True)
    v2_panels(figure, Box(6.3, 0.58, 3.6, 3.9), data, result.fit, colours)
    last = Box(10.8, 0.58, 3.6, 3.9)
    cp_panels(figure, last, data, result.fit, colours)
    colour_bar(figure, last, colours, WAVELENGTH)
    return figure


def run_figures(result: Result, beam: Beam | None = None) -> Iterator[tuple[str, Figure]]:
    """Each figure that `save` writes, after its file's stem."""
    data, beam = result.data, beam or fit_beam(result.data)
    for kind, image, fit in (("median", result.image, result.fit), ("best", result.best_image, result.best_fit)):
        title = titled(result, kind)
        radius = visible_radius(image, result.ps, beam, fit.sparco)
        figure, axes = image_figure(image, result.ps, beam, fit.sparco, radius)
        caption(axes, title)
        caption(axes, chi2_text(fit.fdata), right=True)
        yield f"{kind}_image", figure
        for name, panels in (("visibilities", v2_panels), ("closure_phases", cp_panels)):
            figure, box, colours = new_figure(6.8, 4.8), Box(0.8, 0.58, 5.0, 3.9), wavelength_colours(data)
            caption(panels(figure, box, data, fit, colours), title)
            colour_bar(figure, box, colours, WAVELENGTH)
            yield f"{kind}_image_{name}", figure
    yield "uv_plane", coverage_figure(data, titled(result, "coverage"))
    yield "lossevol", loss_figure(result, titled(result, "losses"))
