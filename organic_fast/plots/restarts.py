"""An image and a loss curve for every restart, all on the same scales."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imsave

from ..engine.result import Reconstruction
from ..errors import checks_flags
from ..files import PathLike
from ..io.results.folder import DIAGNOSTICS, staged
from ..physics.scene import Scene
from ..view import View
from .canvas import PNG, Box, caption, new_figure
from .image import draw_image, image_figure, visible_radius
from .losses import STATUS_COLOURS, draw_curves, step_panels
from .observables import chi2_text
from .summary import titled

_DPI = 100


@checks_flags
def diagnostics(result: Reconstruction, folder: PathLike, overwrite: bool = False) -> None:
    """Write `lossevol_restart{r}.png` for every restart and `image_restart{r}.png` for those kept, counting from 0.

    Call it after `save`, which takes such files for an earlier run's.
    """
    with staged(folder, overwrite, DIAGNOSTICS) as stage:
        _images(result, stage)
        _curves(result, stage)


class _Backdrop:
    """A figure whose axes, most of the cost, are drawn once for many files."""

    def __init__(self, figure: Figure) -> None:
        figure.set_dpi(_DPI)
        self.figure, self.canvas = figure, FigureCanvasAgg(figure)
        self.canvas.draw()
        self.pixels = self.canvas.copy_from_bbox(figure.bbox)
        self.fixed = {artist for axes in figure.axes for artist in axes.get_children()}

    @contextmanager
    def frame(self, path: Path) -> Iterator[None]:
        """Save the backdrop with whatever the block adds to its axes, and take that away again."""
        yield
        self.canvas.restore_region(self.pixels)
        added = [artist for axes in self.figure.axes for artist in axes.get_children() if artist not in self.fixed]
        for artist in sorted(added, key=lambda artist: artist.zorder):
            self.figure.draw_artist(artist)
            artist.remove()
        imsave(path, np.asarray(self.canvas.buffer_rgba()), origin="upper", dpi=_DPI, pil_kwargs=dict(PNG))


def _images(result: Reconstruction, folder: Path) -> None:
    restarts, beam = result.restarts, result.beam
    radius = visible_radius(result.cube, result.ps, beam, result.fit.scene)
    figure, axes = image_figure(result.image, result.ps, beam, Scene.of(None), View(zoom=radius))
    backdrop = _Backdrop(figure)
    for row, image in zip(restarts.kept, result.cube, strict=True):
        with backdrop.frame(folder / f"image_restart{row}.png"):
            scene = result.fit.scene.at(restarts.values[row])
            draw_image(axes, image, result.ps, beam, scene.star, components=scene.components, radius=radius)
            caption(axes, titled(result, f"restart {row}"))
            caption(axes, chi2_text(restarts.fdata[row]), right=True)


def _curves(result: Reconstruction, folder: Path) -> None:
    figure = new_figure(6.0, 4.3)
    panels = step_panels(figure, Box(0.95, 0.58, 4.8, 3.4), result)
    backdrop = _Backdrop(figure)
    for row, status in enumerate(result.restarts.status):
        with backdrop.frame(folder / f"lossevol_restart{row}.png"):
            draw_curves(panels, result.restarts.losses[row : row + 1], STATUS_COLOURS[status])
            caption(panels[0], titled(result, f"restart {row}, {status}"))
