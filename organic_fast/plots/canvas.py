"""Figures laid out by hand in inches, since a layout engine draws everything twice, and saving them."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.text import Text

from ..errors import check_choice
from ..files import PathLike, atomic

DPI = 150
PNG = {"compress_level": 1}
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


class Box(NamedTuple):
    """Inches from the figure's lower left corner."""

    left: float
    bottom: float
    width: float
    height: float


class NotebookFigure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return png(self)


def new_figure(width: float, height: float) -> Figure:
    figure = NotebookFigure((width, height), DPI)
    figure.set_layout_engine("none")
    return figure


def panel(figure: Figure, box: Box, **options: Any) -> Axes:
    width, height = figure.get_size_inches()
    axes = figure.add_axes((box.left / width, box.bottom / height, box.width / width, box.height / height), **options)
    axes.locator_params(nbins=6)  # ticks are half the cost of a figure
    return axes


def colour_bar(figure: Figure, beside: Box, colours: ScalarMappable, label: str) -> None:
    bar = panel(figure, Box(beside.left + beside.width + 0.1, beside.bottom, 0.14, beside.height))
    ticks = [0, 0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1] if isinstance(colours.norm, PowerNorm) else None
    figure.colorbar(colours, cax=bar, label=label, ticks=ticks, format="{x:g}").minorticks_off()


def printable(text: str, limit: int) -> str:
    """A user's text on one line of at most `limit` characters. Draw it with `LITERAL`."""
    line = "".join(character if character.isprintable() else "\ufffd" for character in " ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def caption(axes: Axes, text: str, *, right: bool = False) -> Text:
    """A line above `axes`. Unlike a title, it does not make matplotlib measure every tick label to place it."""
    offset = 0.07 / (axes.get_position().height * axes.figure.bbox.height / axes.figure.dpi)
    side = "right" if right else "left"
    return axes.text(float(right), 1 + offset, text, transform=axes.transAxes, ha=side, va="baseline", **LITERAL)


def save_figure(figure: Figure, path: PathLike, overwrite: bool = False) -> None:
    """Write a figure atomically, in the format that the suffix names."""
    suffix = Path(path).suffix.lower()
    check_choice(f"The suffix of {path}", suffix, (".png", ".pdf", ".svg", ".eps"))
    with atomic(path, overwrite=overwrite) as partial:
        _write(figure, partial, suffix[1:])


def png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    _write(figure, stream, "png")
    return stream.getvalue()


def save_pictures(figures: Iterable[tuple[str, Figure]], folder: Path) -> dict[str, bytes]:
    """As PNG files in an empty folder. A figure that comes again at once under another name is drawn only once."""
    pictures, last, content = {}, None, b""
    for name, figure in figures:
        content, last = content if figure is last else png(figure), figure
        (folder / f"{name}.png").write_bytes(content)
        pictures[name] = content
    return pictures


def _write(figure: Figure, target: Path | IO[bytes], kind: str) -> None:
    options: dict[str, Any] = {"pil_kwargs": dict(PNG)} if kind == "png" else {}
    figure.savefig(target, format=kind, dpi="figure", **options)
