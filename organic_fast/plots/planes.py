"""The figures of an image that changes: sheets of planes, maps of colour and velocity, spectra, and an animation."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.animation import PillowWriter
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..engine.planes.result import Planes
from ..engine.result import Reconstruction
from ..errors import InputError
from ..physics.dates import calendar_time
from ..physics.observables import OBSERVABLES
from ..physics.units import Array
from ..view import USUAL, View
from .canvas import Box, caption, colour_bar, new_figure, panel
from .image import FAINT, draw_image, visible_radius

_TILE, _PITCH, _COLUMNS, _MOST_TILES = 2.0, (2.1, 2.35), 6, 36  # inches; inches across and down
_MAP = 3.6  # inches
_LEAST_RANGE = 0.1  # of a map's colour scale, as a share of its highest value or of 1
_ROWS = 6  # of each observable, in the figure of spectra
_FRAMES_A_SECOND, _FRAME_DPI = 2, 100


def plane_figures(result: Reconstruction, view: View) -> Iterator[tuple[str, Figure]]:
    """Each after its file's stem."""
    if (planes := result.planes) is None:
        return
    yield "planes", sheet(result, view)
    if planes.has_colour:
        yield "colour", colour_figure(result, view)
    for number in range(len(planes.lines)):
        yield f"line{number}", line_figure(result, number, view)
    if len(planes.wavelengths) > 1:
        yield "planes_spectra", spectra_figure(result)


def _planes(result: Reconstruction) -> Planes:
    if result.planes is None:
        raise InputError("This result is one grey image. Reconstruct with vary='wavelength' or 'time' for planes.")
    return result.planes


def _radius(result: Reconstruction, images: np.ndarray, view: View) -> float:
    return view.zoom or visible_radius(images, result.ps, result.beam, result.fit.scene, FAINT[view.stretch])


def _spaced(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def _date(planes: Planes, epoch: int) -> str:
    """With the time of day, if epochs share a day."""
    return calendar_time(planes.mjds[epoch])[: 10 if np.diff(planes.mjds).min() >= 1 else 16].replace("T", " ")


def sheet(result: Reconstruction, view: View = USUAL) -> Figure:
    """Each wavelength has its own colour scale, which its epochs share. Of many planes, some are left out evenly."""
    planes = _planes(result)
    epochs, count = planes.axes.shape
    both = min(epochs, count) > 1
    most, of_lines = _COLUMNS if both else _MOST_TILES, np.isin(planes.wavelengths, np.concatenate([[], *planes.lines]))
    waves = np.flatnonzero(~(of_lines & planes.has_colour))  # a wide band's lines would crowd its continuum out
    shown = _spaced(epochs, most), waves[_spaced(len(waves), most)]
    tiles = [(epoch, wave) for epoch in shown[0] for wave in shown[1]]
    columns = len(shown[1]) if both else -(-len(tiles) // -(-len(tiles) // _COLUMNS))
    rows, light = -(-len(tiles) // columns), planes.images * planes.gains[..., None, None].astype(np.float32)
    figure, radius = new_figure(1.7 + columns * _PITCH[0], 0.55 + rows * _PITCH[1]), _radius(result, light, view)
    for number, (epoch, wave) in enumerate(tiles):
        row, column = divmod(number, columns)
        box = Box(0.8 + column * _PITCH[0], 0.55 + (rows - 1 - row) * _PITCH[1], _TILE, _TILE)
        axes, image = panel(figure, box), light[epoch, wave] / light[:, wave].max()
        drawn = draw_image(axes, image, result.ps, None, result.sparco, radius=radius, stretch=view.stretch, peak=1)
        labels = [_date(planes, epoch)] if epochs > 1 else []
        caption(
            axes,
            ", ".join(
                labels + [f"{1e6 * planes.wavelengths[wave]:.{3 if planes.has_colour else 5}g} µm"] * (count > 1)
            ),
        )
        if column or row < rows - 1:
            axes.set(xticks=[], yticks=[], xlabel="", ylabel="")
        if number == columns - 1:
            colour_bar(figure, box, drawn, "Intensity / peak")
    return figure


def _map(
    figure: Figure, place: int, result: Reconstruction, values: Array, radius: float, label: str, cmap: str
) -> Axes:
    box = Box(0.8 + 5.2 * place, 0.58, _MAP, _MAP)
    axes, known = panel(figure, box), values[np.isfinite(values)]
    drawn = draw_image(axes, values, result.ps, None, result.sparco, radius=radius, peak=1)
    low, high = np.percentile(known, [1, 99]) if len(known) else (0, 1)
    # Where the data show no colour, a map is even but for rounding, which must not fill the scale.
    margin = max(_LEAST_RANGE * max(abs(high), 1) - (high - low), 0) / 2
    low, high = low - margin, high + margin
    drawn.set(cmap=colormaps[cmap].with_extremes(bad="0.6"), clim=(low, high))
    if cmap == "RdBu_r":
        drawn.set_clim(-(reach := max(abs(low), abs(high))), reach)
    colour_bar(figure, box, drawn, label)
    return axes


def colour_figure(result: Reconstruction, view: View = USUAL) -> Figure:
    planes, figure = _planes(result), new_figure(10.6, 4.55)
    radius, (blue, red) = _radius(result, planes.images[:, [0, -1]], view), 1e6 * planes.wavelengths[[0, -1]]
    axes = _map(figure, 0, result, planes.colour(), radius, "Spectral index", "Spectral_r")
    caption(axes, f"Colour from {blue:.3g} to {red:.3g} µm")
    caption(_map(figure, 1, result, planes.temperature(), radius, "K", "Spectral"), "Colour temperature")
    return figure


def line_figure(result: Reconstruction, number: int = 0, view: View = USUAL) -> Figure:
    """The line's light, its velocity and its profile."""
    line, figure = _planes(result).line(number), new_figure(15.2, 4.55)
    box, radius = Box(0.8, 0.58, _MAP, _MAP), _radius(result, line.flux, view)
    axes, image = panel(figure, box), line.flux / line.flux.max()
    drawn = draw_image(axes, image, result.ps, result.beam, result.sparco, radius=radius, stretch=view.stretch)
    colour_bar(figure, box, drawn, "Intensity / peak")
    caption(axes, f"The line at {1e6 * line.rest:.6g} µm, less its continuum")
    caption(_map(figure, 1, result, line.velocity, radius, "km/s", "RdBu_r"), "Mean velocity")
    axes = panel(figure, Box(11.3, 0.58, _MAP, _MAP), xlabel="Velocity (km/s)", ylabel="Flux / continuum")
    axes.plot(line.velocities, line.channels.sum(axis=(1, 2)), "o-", color="black", markersize=3)
    axes.set_ylim(bottom=0)
    return figure


def spectra_figure(result: Reconstruction) -> Figure:
    """Data and model against wavelength, for a few rows of each observable from short baselines to long."""
    data, planes = result.data, _planes(result)
    figure = new_figure(0.2 + 4.2 * len(data.used), 0.7 + 1.25 * _ROWS)
    for column, (name, model) in enumerate(data.split(result.fit.model).items()):
        points, observable = data.used[name], OBSERVABLES[name]
        _, first, row, size = np.unique(points.block, True, True, True)
        lengths, scale = points.lengths(observable).max(axis=0)[first], np.degrees(1) if observable.is_phase else 1
        ranked = _rows(lengths, points.instrument[first], size)
        for place, chosen in enumerate(ranked):
            own = np.flatnonzero(row == chosen)
            own = own[points.wave[own].argsort()]
            axes = panel(figure, Box(0.8 + 4.2 * column, 0.55 + 1.25 * (_ROWS - 1 - place), 3.4, 0.95))
            microns, value, error = 1e6 * points.wave[own], scale * points.value[own], scale * points.error[own]
            axes.fill_between(microns, value - error, value + error, color="0.8", linewidth=0)
            axes.plot(microns, value, ".", color="0.3", markersize=2.5)
            axes.plot(microns, scale * model[own], color="tab:red", linewidth=1)
            for line in (1e6 * x for x in planes.lines if microns[0] < 1e6 * x[1] < microns[-1]):
                axes.axvspan(line[0], line[-1], color="tab:blue", alpha=0.08, linewidth=0)
            axes.locator_params(nbins=4)
            axes.ticklabel_format(useOffset=False)
            axes.tick_params(labelsize=8)
            if observable.telescopes > 1:
                axes.text(
                    0.98, 0.93, f"{lengths[chosen]:.0f} m", transform=axes.transAxes, ha="right", va="top", size=8
                )
            if not place:
                caption(axes, observable.label[0].upper() + observable.label[1:] + " (degrees)" * observable.is_phase)
        axes.set_xlabel("Wavelength (µm)")
    return figure


def _rows(lengths: Array, instrument: np.ndarray, size: np.ndarray) -> Sequence[int]:
    """Full rows, shared among the instruments and spread over each one's baselines."""
    groups = [np.flatnonzero(instrument == each) for each in np.unique(instrument)]
    groups = [own[size[own] >= np.median(size[own])] for own in groups]
    spread = [own[lengths[own].argsort()][_spaced(len(own), _ROWS)] for own in groups]
    every = np.concatenate(spread)
    return every[_spaced(len(every), _ROWS)].tolist()


def write_animation(result: Reconstruction, path: Path, view: View = USUAL) -> None:
    """A GIF of the continuum in each epoch, all on one colour scale."""
    planes, figure, box = _planes(result), new_figure(6.0, 5.1), Box(0.8, 0.58, 4.2, 4.2)
    images = np.array([planes.light(planes.weights(None, mjd)) for mjd in planes.mjds])
    images /= images.max()
    axes, radius = panel(figure, box), _radius(result, images, view)
    drawn = draw_image(
        axes, images[0], result.ps, result.beam, result.sparco, radius=radius, stretch=view.stretch, peak=1
    )
    colour_bar(figure, box, drawn, "Intensity / peak")
    title, writer = caption(axes, ""), PillowWriter(_FRAMES_A_SECOND)
    with writer.saving(figure, path, _FRAME_DPI):
        for epoch, image in enumerate(images):
            drawn.set_data(image)
            title.set_text(_date(planes, epoch))
            writer.grab_frame()
