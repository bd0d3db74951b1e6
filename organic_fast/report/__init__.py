"""One page that says what a result is and how far to trust it. It needs no other file, and runs no script."""

from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..analysis.bootstrap.errors import Uncertainties
from ..analysis.residuals import as_learned, of_all_data
from ..engine.notes import verdict
from ..engine.result import Reconstruction
from ..io.results.folder import REPORT, REPORT_MARK, STEMS
from ..physics.observables import OBSERVABLES
from ..physics.summary import overview_rows
from ..version import __version__
from .residuals import residual_tables


@cache
def _templates() -> Environment:
    loader = PackageLoader(__package__, "templates")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["base64"] = lambda content: b64encode(content).decode()
    return templates


def _render(name: str, result: Reconstruction, errors: Uncertainties | None, **more: Any) -> str:
    page = _templates().get_template(name)
    notes = (*result.notes, *(errors.notes if errors else ()))
    text = page.render(result=result, errors=errors, verdict=verdict(result), notes=notes, **more)
    return text.encode(errors="replace").decode()  # a file's name need not be valid text


def shown_pictures(result: Reconstruction) -> list[str]:
    """The stems of those of a result's pictures that its report shows."""
    fits = (f"median_image_{STEMS[name]}" for name in result.data.used)
    return ["median_image", *fits, "residuals", "modes", "planes", "colour", "line0", "planes_spectra", "uv_plane"]


def write_report(
    result: Reconstruction, folder: Path, pictures: Mapping[str, bytes], errors: Uncertainties | None = None
) -> None:
    """`pictures` holds PNG files by their stems. The page does without those that it lacks."""
    learned = as_learned(result)
    page = _render(
        "report.html",
        result,
        errors,
        mark=REPORT_MARK,
        version=__version__,
        pictures=pictures,
        fits={f"median_image_{STEMS[name]}": OBSERVABLES[name].label for name in result.data.used},
        labels={name: kind.label for name, kind in OBSERVABLES.items()},
        data=overview_rows(result.data),
        residuals=residual_tables(learned or of_all_data(result)),
        learned=learned,
        measured=errors.table().as_array().tolist() if errors else (),
    )
    (folder / REPORT).write_text(page, encoding="utf-8")


def short_report(result: Reconstruction, picture: bytes, errors: Uncertainties | None = None) -> str:
    """A part of a page, for a notebook."""
    return _render("short.html", result, errors, picture=picture)
