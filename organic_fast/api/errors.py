"""What `bootstrap` returns: the draws and their errors, with the means to save and plot them."""

from typing import TYPE_CHECKING, Any

from ..analysis.bootstrap.errors import Uncertainties
from ..analysis.bootstrap.products import PRODUCTS, write_maps
from ..errors import checks_flags
from ..files import PathLike
from ..io.results.folder import staged
from ..view import View
from .result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Errors(Uncertainties):
    """matplotlib is loaded only when it is needed."""

    result: Result

    def plot(self, *, stretch: str = "linear", zoom: float | None = None) -> "Figure":
        """The convolved image with its contours, its asymmetry and the error maps. The options are `Result.plot`'s."""
        from ..plots.errors import overview

        return overview(self, View(stretch, zoom))

    @checks_flags
    def save(self, folder: PathLike, *, overwrite: bool = False, plots: bool = True, **view: Any) -> None:
        """Write the maps as FITS files and plots. `bootstrap(out=...)` does this itself."""
        shown = View(**view)
        with staged(folder, overwrite, PRODUCTS) as stage:
            write_maps(self, stage)
            if plots:
                from ..plots.canvas import save_pictures
                from ..plots.errors import error_figures

                save_pictures(error_figures(self, shown), stage)
