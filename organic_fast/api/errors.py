"""What `bootstrap` returns: the draws and their errors, with the means to save and plot them."""

from typing import TYPE_CHECKING

from ..analysis.bootstrap.errors import Uncertainties
from ..analysis.bootstrap.products import PRODUCTS, write_maps
from ..errors import checks_flags
from ..files import PathLike
from ..io.results.folder import staged
from .result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Errors(Uncertainties):
    """matplotlib is loaded only when it is needed."""

    result: Result

    def plot(self) -> "Figure":
        """The image with its significance contours, beside the error maps."""
        from ..plots.errors import overview

        return overview(self)

    @checks_flags
    def save(self, folder: PathLike, *, overwrite: bool = False, plots: bool = True) -> None:
        """Write the maps as FITS files and plots. `bootstrap(out=...)` does this itself."""
        with staged(folder, overwrite, PRODUCTS) as stage:
            write_maps(self, stage)
            if plots:
                from ..plots import save_figure
                from ..plots.errors import contours

                save_figure(contours(self), stage / "bootstrap_image.png")
                save_figure(self.plot(), stage / "bootstrap_maps.png")
