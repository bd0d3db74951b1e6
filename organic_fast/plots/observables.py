"""Each observable against spatial frequency or wavelength, with the model and the residuals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..engine.result import Fit
from ..physics.measurements import ABSOLUTE, Measurements
from ..physics.observables import OBSERVABLES, Observable
from ..physics.observations import Observations
from ..physics.units import Array
from .canvas import Box, caption, panel
from .losses import log_scale
from .points import WAVELENGTH, choose, draw_points

_RESIDUAL_SHARE = 0.26  # of the height
_RESOLVED = 0.25, 0.02  # V2 gets a logarithmic axis if this share of the model is below this
_AXIS_LABELS = {"v2": "V²", "cp": "Closure phase"}


def observable_panels(
    figure: Figure, box: Box, name: str, data: Observations, fit: Fit, colours: ScalarMappable, log_v2: bool | None
) -> Axes:
    """The data and the model above their residuals. Returns the upper panel."""
    kind = OBSERVABLES[name]
    if name not in data.used:
        what = "squared visibilities" if name == "v2" else kind.label
        return _absent(figure, box, f"No {what}" + (" were fitted" if name in data.held else ""))
    points, label = data.used[name], _AXIS_LABELS.get(name, kind.label.capitalize())
    xlabel, x = abscissa(kind, points)
    upper, lower = _pair(figure, box, label + " (deg)" * kind.is_phase, xlabel, fit.chi2[name])
    shown = choose(upper, len(points))
    points, model = points[shown], data.split(fit.model)[name][shown]
    value, error, miss = points.value, points.error, points.value - model
    if kind.is_phase:
        value, model, miss = (np.angle(np.exp(1j * angle), deg=True) for angle in (value, model, miss))
        error, reach = np.degrees(error), 1.1 * max(abs(value).max(), abs(model).max(), 1)
        upper.set_ylim(-reach, reach)
    elif name == "v2" and (np.mean(model < _RESOLVED[1]) > _RESOLVED[0] if log_v2 is None else log_v2):
        # The model dips without end at a null, and data below their own error bars say nothing of how far.
        low = np.percentile(np.maximum(model, error), 1) / 3
        log_scale(upper, np.array([low, min(max(value.max(), model.max(), 10 * low), 1.2 + 10 * low)]))
    else:
        # Noisy data reach far outside what is possible, and would flatten the rest.
        scale = 1 if kind.normalised and _absolute(points) and not points.correlated.any() else model.max()
        both = np.clip(np.concatenate([value, model]), -0.2 * scale, 1.2 * scale)
        upper.set_ylim(min(both.min() - 0.02 * both.max(), 0), max(both.max(), 1e-3 * scale))
    if xlabel == WAVELENGTH:
        upper.set_xlim(0.998 * x.min(), 1.002 * x.max())
    else:
        upper.set_xlim(0, 1.04 * x.max() or 1)
    _compare(upper, lower, x[shown], value, error, model, miss, points.wave, colours)
    return upper


def _absolute(points: Measurements) -> bool:
    return bool((points.order == ABSOLUTE).any())


def abscissa(kind: Observable, points: Measurements) -> tuple[str, Array]:
    """Spectra and differential points say how things change with wavelength, so they are drawn against it."""
    if not (kind.normalised and _absolute(points)):
        return WAVELENGTH, points.wave * 1e6
    which = " of the longest baseline" if len(kind.legs) > 1 else ""
    return f"Spatial frequency{which} (Mλ)", np.linalg.norm(points.legs(kind), axis=-1).max(axis=0) / 1e6


def _absent(figure: Figure, box: Box, message: str) -> Axes:
    axes = panel(figure, box, xticks=[], yticks=[])
    axes.text(0.5, 0.5, message, transform=axes.transAxes, ha="center", va="center", color="0.4")
    return axes


def _pair(figure: Figure, box: Box, ylabel: str, xlabel: str, chi2: float) -> tuple[Axes, Axes]:
    split = _RESIDUAL_SHARE * box.height + 0.1
    upper = panel(figure, box._replace(bottom=box.bottom + split, height=box.height - split), ylabel=ylabel)
    lower = panel(figure, box._replace(height=split - 0.1), sharex=upper, xlabel=xlabel)
    upper.tick_params(labelbottom=False)
    caption(upper, chi2_text(chi2), right=True)
    return upper, lower


def chi2_text(chi2: float) -> str:
    return f"reduced χ² = {chi2:.2f}" if chi2 < 1000 else f"reduced χ² = {chi2:.3g}"


def _compare(
    upper: Axes,
    lower: Axes,
    x: Array,
    value: Array,
    error: Array,
    model: Array,
    miss: Array,
    wave: Array,
    colours: ScalarMappable,
) -> None:
    upper.set_ylim(top=upper.transData.inverted().transform(upper.transAxes.transform((0, 1.11)))[1])  # for the legend
    draw_points(upper, x, value, wave, colours, error)
    size = 1.6 if len(model) < 2000 else 1.0
    upper.plot(x, model, "o", color="black", markersize=size, markeredgewidth=0, zorder=4, label="model")
    keys = [
        Line2D([], [], linestyle="", marker="o", color=colour, markersize=diameter, label=name)
        for name, colour, diameter in (("data", colours.cmap(0.2), 3.2), ("model", "black", 1.6))
    ]
    upper.legend(handles=keys, loc="upper right", ncols=2, fontsize=8, handletextpad=0, columnspacing=0.6)

    residual_panel(lower, x, miss / error, wave, colours)


def residual_panel(axes: Axes, x: Array, sigmas: Array, wave: Array, colours: ScalarMappable) -> None:
    reach = max(4.0, min(1.1 * abs(sigmas).max(), 2 * np.percentile(abs(sigmas), 99)))
    axes.set(ylim=(-reach, reach), ylabel="Residual (\N{GREEK SMALL LETTER SIGMA})")
    axes.locator_params(axis="y", nbins=4)
    axes.axhspan(-3, 3, color="0.93", linewidth=0)
    axes.axhline(0, color="black", linewidth=0.6, zorder=4)
    draw_points(axes, x, sigmas, wave, colours)
