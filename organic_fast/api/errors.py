"""What `bootstrap` returns: the draws and their errors, with the means to save and plot them."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..analysis.bootstrap.changes import Change, between, of_plane
from ..analysis.bootstrap.errors import Uncertainties
from ..analysis.bootstrap.products import PRODUCTS, write_maps
from ..engine.planes.result import Date
from ..errors import checks_flags
from ..files import PathLike
from ..io.results.folder import staged
from ..report import short_report, shown_pictures, write_report
from ..view import View
from .difference import Difference
from .result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Errors(Uncertainties):
    """matplotlib is loaded only when it is needed."""

    result: Result
    _difference_type = Difference

    def at(self, wavelength: float | None = None, mjd: Date = None) -> "Errors":
        """The errors of the image that `result.at` gives."""
        return of_plane(self, wavelength, mjd)

    def change(
        self, *, wavelength: tuple[float, float] | float | None = None, mjd: tuple[Date, Date] | Date = None
    ) -> Change:
        """From one image to another. Give two wavelengths or two dates. One value of the other holds for both."""
        return between(self, wavelength, mjd)

    def plot(self, *, stretch: str = "linear", zoom: float | None = None) -> "Figure":
        """The convolved image with its contours, its asymmetry and the error maps. The options are `Result.plot`'s."""
        from ..plots.errors import overview

        return overview(self, View(stretch, zoom))

    @checks_flags
    def save(self, folder: PathLike, *, overwrite: bool = False, plots: bool = True, **view: Any) -> None:
        """Write the maps as FITS files and plots, and the report. `bootstrap(out=...)` does this itself."""
        shown = View(**view)
        save_errors(self, folder, overwrite, shown if plots else None)

    def _repr_html_(self) -> str:
        from ..plots.canvas import png

        return short_report(self.result, png(self.plot()), self)


def save_errors(
    errors: Errors, folder: PathLike, overwrite: bool, view: View | None, drawn: Mapping[str, bytes] | None = None
) -> None:
    with staged(folder, overwrite, PRODUCTS) as stage:
        write_maps(errors, stage)
        present_errors(errors, stage, view, drawn)


def present_errors(errors: Errors, folder: Path, view: View | None, drawn: Mapping[str, bytes] | None) -> None:
    """Write the report and, with a `view`, the pictures. `drawn` has the result's own, if they are at hand."""
    pictures = dict(drawn or {})
    if view:
        from ..plots import canvas, run_figures
        from ..plots.errors import error_figures

        wanted = shown_pictures(errors.result)
        figures = () if drawn else run_figures(errors.result, view=view)
        pictures |= {name: canvas.png(figure) for name, figure in figures if name in wanted}
        pictures |= canvas.save_pictures(error_figures(errors, view), folder)
    write_report(errors.result, folder, pictures, errors)
