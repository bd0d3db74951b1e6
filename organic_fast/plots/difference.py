"""One image less another."""

import numpy as np
from matplotlib.figure import Figure

from ..analysis.measuring.quantities import Difference
from ..physics.scene import Scene
from ..view import USUAL, View
from .canvas import Box, caption, colour_bar, new_figure, panel
from .errors import draw_levels, either_side
from .image import draw_image, visible_radius


def difference_figure(change: Difference, view: View = USUAL) -> Figure:
    """With errors, contours enclose what is real."""
    figure, box = new_figure(6.2, 5.1), Box(0.8, 0.58, 4.2, 4.2)
    axes, shares = panel(figure, box), 100 * change.image * change.beam.area / change.ps**2
    radius = view.zoom or visible_radius(abs(shares), change.ps, change.beam, Scene.of(None), faint=0.1)
    shown = draw_image(axes, shares, change.ps, change.beam, radius=radius, cmap="RdBu_r")
    top = abs(shares).max() or 1
    shown.set_clim(-top, top)
    colour_bar(figure, box, shown, "Difference (% of the flux per beam)")
    caption(axes, f"{change.misplaced:.1%} of the flux lies elsewhere")
    if np.isfinite(change.threshold):
        draw_levels(axes, change.significance, change.ps, either_side(change.threshold))
    return figure
