"""What `reconstruct` returns: the stored values, with the means to measure, save and plot them."""

import math
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..analysis.measuring.methods import Measuring
from ..analysis.measuring.quantities import Estimates, Measure
from ..engine.result import Reconstruction
from ..errors import checks_flags
from ..files import PathLike
from ..io.results.folder import staged
from ..physics.frame import Frame
from ..view import View
from .difference import Difference

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(Reconstruction, Measuring):
    """astropy and matplotlib are loaded only when they are needed."""

    _difference_type = Difference

    @classmethod
    def of(cls, values: Reconstruction) -> "Result":
        return cls(*(getattr(values, field.name) for field in fields(values)))

    @checks_flags
    def save(self, folder: PathLike, *, overwrite: bool = False, plots: bool = True, **view: Any) -> None:
        """Write all of the FITS files, arrays, plots and the report or, on any failure, none. `load` reads them back.

        With `overwrite`, an earlier result's files all go. `view` takes the options of `plot`.
        """
        shown = View(**view)
        save_result(self, folder, overwrite, shown if plots else None)

    def plot(self, *, stretch: str = "linear", zoom: float | None = None, log_v2: bool | None = None) -> "Figure":
        """The image, and its fit to the data, as one figure.

        stretch: "linear", "sqrt" or "log".
        zoom: mas from the origin to the edge of the picture. By default it holds all that is bright.
        log_v2: whether V2 has a logarithmic axis. By default it has where the source is well resolved.
        """
        from ..plots import overview

        return overview(self, View(stretch, zoom, log_v2))

    def plot_planes(self, *, stretch: str = "linear", zoom: float | None = None) -> "Figure":
        """A sheet of the planes that `vary` gave. The options are those of `plot`."""
        from ..plots.planes import sheet

        return sheet(self, View(stretch, zoom))

    def _repr_html_(self) -> str:
        from ..plots.canvas import png
        from ..report import short_report

        return short_report(self, png(self.plot()))

    @property
    def _measured(self) -> Reconstruction:
        return self

    @property
    def _fitted(self) -> dict[str, float]:
        return {name: self.fit.scene.named[name] for name in self.settings.fit}

    def _estimates(self, measure: Measure, of_brightness: bool = False) -> Estimates:
        value = measure(self.image[None], self.fit.scene.vector().numpy()[None])[0]
        return Estimates(value, np.full_like(value, np.nan), np.full_like(value, np.nan))

    def _threshold(self, frame: Frame) -> float:
        return math.nan


def save_result(result: Reconstruction, folder: PathLike, overwrite: bool, view: View | None) -> dict[str, bytes]:
    """It returns what `present` does."""
    from ..io.results.writer import write_result

    with staged(folder, overwrite) as stage:
        write_result(result, stage)
        return present(result, stage, view)


def present(result: Reconstruction, folder: Path, view: View | None) -> dict[str, bytes]:
    """Write the report into an empty folder and, with a `view`, the pictures, which are returned by their stems."""
    from ..report import write_report

    pictures = {}
    if view:
        from ..plots import canvas, planes, run_figures

        pictures = canvas.save_pictures(run_figures(result, view=view), folder)
        if result.planes and len(result.planes.mjds) > 1:
            planes.write_animation(result, folder / "planes.gif", view)
    write_report(result, folder, pictures)
    return pictures


def load(folder: PathLike) -> Result:
    """The result that `Result.save` wrote in `folder`, exactly. Only its cube.fits is read."""
    from ..io.results.reader import read_result

    return Result.of(read_result(folder))
