"""What `difference` returns: the values, with the means to plot them."""

from typing import TYPE_CHECKING

from ..analysis.measuring import quantities
from ..view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Difference(quantities.Difference):
    def plot(self, *, zoom: float | None = None) -> "Figure":
        """Red where the first image is brighter. From two bootstraps, contours enclose what is real."""
        from ..plots.difference import difference_figure

        return difference_figure(self, View(zoom=zoom))
