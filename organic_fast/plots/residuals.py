"""The residuals under the errors that the fit learned, which should look like noise of one sigma."""

import numpy as np
from matplotlib.figure import Figure

from ..analysis.residuals import Residuals
from ..physics.observables import OBSERVABLES
from .canvas import Box, caption, colour_bar, new_figure, panel
from .observables import abscissa, chi2_text, residual_panel
from .points import WAVELENGTH, choose, wavelength_colours

_PITCH = 2.7  # inches from one observable to the next
_BINS = 41


def residual_figure(residuals: Residuals) -> Figure:
    """A row for each observable, with its histogram beside a normal distribution."""
    data, colours = residuals.data, wavelength_colours(residuals.data)
    figure = new_figure(9.6, _PITCH * len(data.used) + 0.1)
    for row, (name, sigmas) in enumerate(reversed(data.split(residuals.learned).items())):
        box, points, kind = Box(0.8, 0.58 + row * _PITCH, 6.4, 1.85), data.used[name], OBSERVABLES[name]
        xlabel, x = abscissa(kind, points)
        axes = panel(figure, box, xlabel=xlabel)
        shown = choose(axes, len(points))
        residual_panel(axes, x[shown], sigmas[shown], points.wave[shown], colours)
        caption(axes, f"Under the learned errors: {kind.label}")
        caption(axes, chi2_text(np.square(sigmas).mean()), right=True)

        box, edges = box._replace(left=7.3, width=1.2), np.linspace(*axes.get_ylim(), _BINS + 1)
        beside = panel(figure, box, xticks=[], yticks=[], ylim=axes.get_ylim())
        beside.stairs(np.histogram(sigmas, edges)[0], edges, orientation="horizontal", fill=True, color="0.7")
        normal = np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi)
        beside.plot(len(sigmas) * np.diff(edges)[0] * normal, edges, color="black", linewidth=0.8)
        colour_bar(figure, box, colours, WAVELENGTH)
    return figure
