"""Many points coloured by wavelength, drawn quickly."""

from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize

from ..physics.observations import Observations
from ..physics.units import Array, Indices

MAX_SHOWN = 10_000  # more only blot each other out
WAVELENGTH = "Wavelength (µm)"
_SHADES = 24


def wavelength_colours(data: Observations) -> ScalarMappable:
    """One scale in micron for all the plots of `data`."""
    microns = data.column("wave") * 1e6
    low, high = microns.min(), microns.max()
    high = max(high, 1.001 * low)  # a single channel still needs a range
    shades = ListedColormap(colormaps["turbo"](np.linspace(0.08, 0.95, _SHADES)))
    return ScalarMappable(Normalize(low, high), shades)


def choose(axes: Axes, count: int) -> Indices:
    """The points to draw: all of them, or a fixed random sample, which `axes` then says."""
    if count <= MAX_SHOWN:
        return np.arange(count)
    note = f"{MAX_SHOWN:,} of {count:,} points, drawn at random"
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 2}
    axes.text(0.02, 0.025, note, transform=axes.transAxes, fontsize=8, bbox=backing, zorder=6)
    return np.random.default_rng(0).choice(count, MAX_SHOWN, replace=False)


def draw_points(
    axes: Axes, x: Array, y: Array, wave: Array, colours: ScalarMappable, error: Array | None = None
) -> None:
    """Set the limits of `axes` first. A point above or below them becomes a triangle on the edge."""
    low, high = axes.get_ylim()
    size = 3.2 if len(x) < 2000 else 2.0
    # One line of markers for each shade is stamped ten times faster than a scatter plot is drawn.
    for colour, group in _by_shade(wave, colours):
        axes.plot(x[group], y[group], "o", color=colour, markersize=size, markeredgewidth=0, zorder=3)
        if error is not None:
            ends = np.clip(y[group, None] + error[group, None] * [-1, 1, np.nan], low, high)  # NaN lifts the pen
            axes.plot(x[group].repeat(3), ends.ravel(), color=colour, linewidth=0.5, alpha=0.5, zorder=2)
    for marker, edge, outside in (("v", low, y < low), ("^", high, y > high)):
        if outside.any():
            axes.plot(x[outside], np.full(outside.sum(), edge), marker, color="0.3", markersize=3.5, clip_on=False)


def _by_shade(wave: Array, colours: ScalarMappable) -> Iterator[tuple[tuple[float, ...], np.ndarray]]:
    shade = np.minimum(np.asarray(colours.norm(wave * 1e6)) * _SHADES, _SHADES - 1).astype(int)
    for index in np.unique(shade):
        yield colours.cmap(int(index)), shade == index
