"""Figures of results and of training. None uses pyplot or changes matplotlib's settings."""

from ..view import View
from .canvas import save_figure
from .image import draw_image
from .restarts import diagnostics
from .summary import overview, run_figures
from .training import sample_sheet, training_losses

__all__ = [
    "View",
    "diagnostics",
    "draw_image",
    "overview",
    "run_figures",
    "sample_sheet",
    "save_figure",
    "training_losses",
]
