"""What `reconstruct` returns: the stored values, with the means to save and plot them."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

from ..engine.result import Reconstruction
from ..errors import checks_flags
from ..files import PathLike
from ..view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(Reconstruction):
    """astropy and matplotlib are loaded only when they are needed."""

    @classmethod
    def of(cls, values: Reconstruction) -> "Result":
        return cls(*(getattr(values, field.name) for field in fields(values)))

    @checks_flags
    def save(self, folder: PathLike, *, overwrite: bool = False, plots: bool = True, **view: Any) -> None:
        """Write all of the FITS files, arrays and plots or, on any failure, none. `organic_fast.load` reads them back.

        With `overwrite`, an earlier result's files all go. `view` takes the options of `plot`.
        """
        from ..io.results.folder import staged
        from ..io.results.writer import write_result

        shown = View(**view)
        with staged(folder, overwrite) as stage:
            write_result(self, stage)
            if plots:
                from ..plots import canvas, run_figures

                canvas.save_pictures(run_figures(self, view=shown), stage)

    def plot(self, *, stretch: str = "linear", zoom: float | None = None, log_v2: bool | None = None) -> "Figure":
        """The image, and its fit to the data, as one figure.

        stretch: "linear", "sqrt" or "log".
        zoom: mas from the origin to the edge of the picture. By default it holds all that is bright.
        log_v2: whether V2 has a logarithmic axis. By default it has where the source is well resolved.
        """
        from ..plots import overview

        return overview(self, View(stretch, zoom, log_v2))


def load(folder: PathLike) -> Result:
    """The result that `Result.save` wrote in `folder`, exactly. Only its cube.fits is read."""
    from ..io.results.reader import read_result

    return Result.of(read_result(folder))
