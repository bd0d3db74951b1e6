"""Figures for training a prior."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..errors import InputError
from .canvas import Box, caption, new_figure, panel, printable
from .image import COLOURS
from .losses import log_scale

MAX_COLUMNS = 16
_TILE = 1.1  # inches
_MAX_DRAWN = 2000  # points of a curve


def sample_sheet(rows: Mapping[str, ArrayLike]) -> Figure:
    """A named row for each stack (count, n, n) in FITS orientation: its first 16 images, each scaled to its peak."""
    stacks = [stack[:MAX_COLUMNS] for stack in _arrays("rows", rows, 3)]
    if not all(stack.size for stack in stacks):
        raise InputError("Each of rows must hold at least one image.")
    pitch = _TILE + 0.3
    figure = new_figure(max(*map(len, stacks), 3) * _TILE + 0.2, len(stacks) * pitch + 0.1)
    for number, (name, stack) in enumerate(zip(rows, stacks, strict=True)):
        axes = panel(figure, Box(0.1, 0.1 + (len(stacks) - 1 - number) * pitch, len(stack) * _TILE, _TILE))
        axes.set_axis_off()
        for column, image in enumerate(stack):
            extent = (column, column + 0.98, 0, 0.98)
            axes.imshow(image, COLOURS, vmin=0, origin="lower", extent=extent, aspect="auto")
        axes.set(xlim=(0, len(stack)), ylim=(0, 1))
        caption(axes, printable(name, 40))
    return figure


def training_losses(curves: Mapping[str, ArrayLike]) -> Figure:
    """A panel for each named curve, logarithmic if it is above zero. A long curve shows the mean and range of bins."""
    arrays = _arrays("curves", curves, 1)
    figure = new_figure(6.8, 2.1 * len(arrays) + 0.3)
    for number, (name, curve) in enumerate(zip(curves, arrays, strict=True)):
        axes = panel(figure, Box(0.85, 0.58 + 2.1 * (len(arrays) - 1 - number), 5.65, 1.5))
        curve = np.where(np.isfinite(curve), curve, np.nan)
        if not (curve <= 0).any():
            log_scale(axes, curve)
        starts = np.arange(0, len(curve), len(curve) // _MAX_DRAWN + 1)
        sizes = np.diff(starts, append=len(curve))
        steps = starts + (sizes - 1) / 2
        low, high, total = (ufunc.reduceat(curve, starts) for ufunc in (np.fmin, np.fmax, np.add))
        axes.fill_between(steps, low, high, color="#0072b2", alpha=0.25, linewidth=0)
        axes.plot(steps, total / sizes, color="#0072b2", linewidth=0.8, marker="." if len(curve) < 50 else "")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        caption(axes, printable(name, 60))
    axes.set_xlabel("Step")
    return figure


def _arrays(name: str, named: Mapping[str, ArrayLike], ndim: int) -> list[np.ndarray]:
    if not named:
        raise InputError(f"{name} is empty, so there is nothing to plot.")
    arrays = [np.asarray(array, dtype=np.float64) for array in named.values()]
    for key, array in zip(named, arrays, strict=True):
        if array.ndim != ndim:
            raise InputError(f"{name}[{key!r}] must be a {ndim}-D array, not one of shape {array.shape}.")
    return arrays
