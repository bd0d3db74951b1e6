"""The uv coverage."""

import numpy as np
from matplotlib.figure import Figure

from ..physics.observations import Observations
from .canvas import Box, caption, colour_bar, new_figure, panel
from .points import WAVELENGTH, choose, draw_points, wavelength_colours


def coverage_figure(data: Observations, title: str) -> Figure:
    """Each distinct frequency that was fitted, with its mirror image. East is left, as in the images."""
    figure, box = new_figure(6.0, 5.1), Box(0.8, 0.58, 4.2, 4.2)
    sampling, colours = data.sampling, wavelength_colours(data)
    reach = 1.08e-6 * abs(sampling.uv).max() or 1
    axes = panel(figure, box, xlim=(reach, -reach), ylim=(-reach, reach), xlabel="u, east (Mλ)", ylabel="v, north (Mλ)")
    shown = choose(axes, len(sampling))
    u, v = np.concatenate([sampling.uv[shown], -sampling.uv[shown]]).T / 1e6
    draw_points(axes, u, v, np.tile(sampling.wave[shown], 2), colours)
    colour_bar(figure, box, colours, WAVELENGTH)
    caption(axes, title)
    return figure
