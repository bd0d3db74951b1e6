"""The losses of the restarts, step by step and at the end."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from ..engine.result import KEPT, NOT_FINITE, OUTRANKED, RIVAL, STRAY, Reconstruction
from .canvas import Box, caption, new_figure, panel

STATUS_COLOURS = {KEPT: "#0072b2", RIVAL: "#009e73", OUTRANKED: "#999999", STRAY: "#e69f00", NOT_FINITE: "#cc3311"}
_LABELS = ("fdata (reduced χ²)", "frgl")
_MAX_VERTICES = 100_000


def log_scale(axes: Axes, values: np.ndarray) -> None:
    """A logarithmic y axis around `values`, with plain labels: the usual ones need mathtext, which is slow."""
    usable = values[np.isfinite(values) & (values > 0)]
    low, high = (float(usable.min()), float(usable.max())) if usable.size else (1.0, 1.0)
    margin = max((high / low) ** 0.05, 1.05)
    axes.set(yscale="log", ylim=(low / margin, high * margin))
    span = high / low
    axes.yaxis.set_major_locator(MaxNLocator(5) if span < 8 else LogLocator(subs=(1, 2, 5) if span < 300 else (1,)))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter("{x:g}")


def _label(result: Reconstruction, term: int) -> str:
    """The "auto" recipe minimises chi2 under the errors that it learned, with the prior's penalty added."""
    return "χ² and prior penalty, per point" if result.ensemble else _LABELS[term]


def step_panels(figure: Figure, box: Box, result: Reconstruction) -> list[Axes]:
    """Empty panels with the stages marked: one for fdata, and one for frgl if it had any weight."""
    restarts = result.restarts
    boxes = [box]
    if result.settings.mu > 0:
        third = box.height / 3
        boxes = [box._replace(bottom=box.bottom + third + 0.1, height=2 * third - 0.1), box._replace(height=third)]
    ends = np.cumsum([stage["steps"] for stage in result.settings.stages])
    panels = []
    for term, place in enumerate(boxes):
        axes = panel(figure, place, xlim=(0, max(restarts.losses.shape[1] - 1, 1)), ylabel=_label(result, term))
        log_scale(axes, restarts.losses[np.array(restarts.status) != NOT_FINITE, :, term])
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=(1, 2, 5, 10), integer=True))
        axes.tick_params(labelbottom=place is boxes[-1])
        for end in ends[:-1]:
            axes.axvline(end, color="0.4", linestyle="--", linewidth=0.8)
        panels.append(axes)
    panels[-1].set_xlabel("Step" + (" (dashes divide the stages)" if len(ends) > 1 else ""))
    return panels


def draw_curves(panels: Sequence[Axes], losses: np.ndarray, colour: str) -> None:
    """`losses` is (restarts, steps, 2). A curve breaks off where it is not finite."""
    count, steps, _ = losses.shape
    stride = max(1, min(count * steps // _MAX_VERTICES, steps // 20))
    alpha = float(np.clip(3 / np.sqrt(count), 0.1, 1))
    for term, axes in enumerate(panels):
        y = losses[:, ::stride, term].astype(np.float64)
        curves = np.stack(np.broadcast_arrays(np.arange(0, steps, stride), np.where(y > 0, y, np.nan)), axis=-1)
        axes.add_collection(LineCollection(list(curves), colors=colour, linewidths=0.9, alpha=alpha), autolim=False)


def loss_figure(result: Reconstruction, title: str) -> Figure:
    figure, restarts = new_figure(9.0, 4.3), result.restarts
    status = np.array(restarts.status)
    panels = step_panels(figure, Box(0.95, 0.58, 4.7, 3.4), result)
    final = panel(figure, Box(6.55, 0.58, 2.25, 3.4), xlabel="Restart", ylabel="Final reduced χ², quoted errors")
    final.set_xlim(-0.5 - 0.03 * len(status), 1.03 * len(status) - 0.5)
    final.xaxis.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10), integer=True, min_n_ticks=1))
    log_scale(final, np.append(restarts.fdata[status != NOT_FINITE], result.fdata))
    for name, colour in STATUS_COLOURS.items():
        rows = np.flatnonzero(status == name)
        if len(rows):
            draw_curves(panels, restarts.losses[rows], colour)
            final.plot(rows, restarts.fdata[rows], "o", color=colour, markersize=3.5, label=f"{len(rows)} {name}")
    final.axhline(result.fdata, color="black", linewidth=0.8, label="image delivered")
    panels[0].legend(*final.get_legend_handles_labels(), loc="upper right", fontsize=8)
    caption(panels[0], title)
    return figure
