"""V2 and closure phases against spatial frequency, with the model and the residuals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...engine.result import Fit
from ...physics.observations import Observations
from ...physics.units import Array
from .canvas import Box, caption, panel
from .points import choose, draw_points

_RESIDUAL = "Residual (\N{GREEK SMALL LETTER SIGMA})"
_RESIDUAL_SHARE = 0.26  # of the height


def v2_panels(figure: Figure, box: Box, data: Observations, fit: Fit, colours: ScalarMappable) -> Axes:
    """Returns the upper panel."""
    if not data.n_v2:
        return _absent(figure, box, "No squared visibilities")
    upper, lower = _pair(figure, box, "V²", "Spatial frequency (Mλ)", fit.chi2_v2)
    shown = choose(upper, data.n_v2)
    points, model = data.v2[shown], fit.model[shown]
    # Noisy data reach far outside 0 to 1, and would flatten the rest.
    both = np.clip(np.concatenate([points.value, model]), -0.2, 1.2)
    upper.set_ylim(min(both.min() - 0.02 * both.max(), 0), max(both.max(), 1e-3))
    frequency = np.hypot(*points.uv.T) / 1e6
    _compare(upper, lower, frequency, points.value, points.error, model, points.value - model, points.wave, colours)
    return upper


def cp_panels(figure: Figure, box: Box, data: Observations, fit: Fit, colours: ScalarMappable) -> Axes:
    """Returns the upper panel."""
    if not data.n_cp:
        return _absent(figure, box, "No closure phases")
    upper, lower = _pair(
        figure, box, "Closure phase (deg)", "Spatial frequency of the longest baseline (Mλ)", fit.chi2_cp
    )
    shown = choose(upper, data.n_cp)
    points, phase = data.cp[shown], fit.model[data.n_v2 + shown]
    value, model, miss = (np.angle(np.exp(1j * a), deg=True) for a in (points.value, phase, points.value - phase))
    reach = 1.1 * max(abs(value).max(), abs(model).max(), 1)
    upper.set_ylim(-reach, reach)
    baselines = np.concatenate([points.uv, points.uv.sum(axis=1, keepdims=True)], axis=1)
    frequency = np.linalg.norm(baselines, axis=-1).max(axis=1) / 1e6
    _compare(upper, lower, frequency, value, np.degrees(points.error), model, miss, points.wave, colours)
    return upper


def _absent(figure: Figure, box: Box, message: str) -> Axes:
    axes = panel(figure, box, xticks=[], yticks=[])
    axes.text(0.5, 0.5, message, transform=axes.transAxes, ha="center", va="center", color="0.4")
    return axes


def _pair(figure: Figure, box: Box, ylabel: str, xlabel: str, chi2: float) -> tuple[Axes, Axes]:
    split = _RESIDUAL_SHARE * box.height + 0.1
    upper = panel(figure, box._replace(bottom=box.bottom + split, height=box.height - split), ylabel=ylabel)
    lower = panel(figure, box._replace(height=split - 0.1), sharex=upper, xlabel=xlabel, ylabel=_RESIDUAL)
    upper.tick_params(labelbottom=False)
    caption(upper, chi2_text(chi2), right=True)
    return upper, lower


def chi2_text(chi2: float) -> str:
    return f"reduced χ² = {chi2:.2f}" if chi2 < 1000 else f"reduced χ² = {chi2:.3g}"


def _compare(
    upper: Axes,
    lower: Axes,
    frequency: Array,
    value: Array,
    error: Array,
    model: Array,
    miss: Array,
    wave: Array,
    colours: ScalarMappable,
) -> None:
    low, high = upper.get_ylim()
    upper.set_ylim(low, high + 0.11 * (high - low))  # room for the legend
    upper.set_xlim(0, 1.04 * frequency.max() or 1)
    draw_points(upper, frequency, value, wave, colours, error)
    size = 1.6 if len(model) < 2000 else 1.0
    upper.plot(frequency, model, "o", color="black", markersize=size, markeredgewidth=0, zorder=4, label="model")
    keys = [
        Line2D([], [], linestyle="", marker="o", color=colour, markersize=diameter, label=name)
        for name, colour, diameter in (("data", colours.cmap(0.2), 3.2), ("model", "black", 1.6))
    ]
    upper.legend(handles=keys, loc="upper right", ncols=2, fontsize=8, handletextpad=0, columnspacing=0.6)

    residual = miss / error
    reach = max(4.0, min(1.1 * abs(residual).max(), 2 * np.percentile(abs(residual), 99)))
    lower.set_ylim(-reach, reach)
    lower.locator_params(axis="y", nbins=4)
    lower.axhspan(-3, 3, color="0.93", linewidth=0)
    lower.axhline(0, color="black", linewidth=0.6, zorder=4)
    draw_points(lower, frequency, residual, wave, colours)
