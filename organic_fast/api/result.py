"""What `reconstruct` returns: the stored values, with the means to save and plot them."""

from dataclasses import fields
from typing import TYPE_CHECKING

from ..engine.result import Reconstruction
from ..errors import checks_flags
from ..files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(Reconstruction):
    """astropy and matplotlib are loaded only when they are needed."""

    @classmethod
    def of(cls, values: Reconstruction) -> "Result":
        return cls(*(getattr(values, field.name) for field in fields(values)))

    @checks_flags
    def save(self, folder: PathLike, *, overwrite: bool = False, plots: bool = True) -> None:
        """Write all of the FITS files, arrays and plots or, on any failure, none. `organic_fast.load` reads them back.

        With `overwrite`, an earlier result's files all go.
        """
        from ..io.results.folder import staged
        from ..io.results.writer import write_result

        with staged(folder, overwrite) as stage:
            write_result(self, stage)
            if plots:
                from ..plots import run_figures, save_figure

                for name, figure in run_figures(self):
                    save_figure(figure, stage / f"{name}.png")

    def plot(self) -> "Figure":
        """The image, and its fit to the data, as one figure."""
        from ..plots import overview

        return overview(self)


def load(folder: PathLike) -> Result:
    """The result that `Result.save` wrote in `folder`, exactly. Only its cube.fits is read."""
    from ..io.results.reader import read_result

    return Result.of(read_result(folder))
