"""`--component`: a source of a known shape, written as one word."""

import re
from argparse import _ActionsContainer
from collections.abc import Iterable
from dataclasses import MISSING, fields
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..files import as_path

if TYPE_CHECKING:
    from ..physics.components import Component
    from ..physics.spectra import Spectrum

_EXAMPLE = "point:flux=0.05,east=3,north=-2,temperature=3000"
_NEXT_VALUE = re.compile(r",\s*(?=\w+\s*=)")  # any other comma is part of a file's name
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A).*")  # but not a spreadsheet's failed cell, such as #DIV/0!
_NUMBER = re.compile(r"[-+]?\.?\d")


def add_components(group: _ActionsContainer) -> None:
    text = f"a point, uniformdisc, gaussian, ring or other source beside the image, as in {_EXAMPLE}; may be repeated"
    group.add_argument("--component", action="append", default=[], metavar="KIND:NAME=X,...", help=text)


def read_components(words: Iterable[str]) -> list["Component"]:
    components = []
    for word in words:
        try:
            components.append(_component(word))
        except InputError as error:
            raise InputError(f"--component {word}: {error}") from None
    return components


def _component(word: str) -> "Component":
    """The names that are not the component's own choose its spectrum."""
    from ..physics.catalogue import catalogue
    from ..physics.components import Component
    from ..physics.spectra import Spectrum

    name, _, rest = word.partition(":")
    if (kind := catalogue(Component).get(name.strip().lower())) is None:
        raise InputError(f"it must begin with one of {', '.join(catalogue(Component))}, as in {_EXAMPLE}.")
    given: dict[str, Any] = {}
    for pair in filter(None, _NEXT_VALUE.split(rest)):
        key, _, text = (part.strip() for part in pair.partition("="))
        if key in given:
            raise InputError(f"{key} is given twice.")
        given[key] = text if key in ("name", "spectrum") else _number(key, text)
    table = given.pop("spectrum", None)
    own = {field.name: given.pop(field.name) for field in fields(kind) if field.name in given}
    spectra = {spectrum: _values(spectrum) for spectrum in catalogue(Spectrum).values() if _values(spectrum)}
    if given:
        spectrum = next((spectrum for spectrum, names in spectra.items() if given.keys() <= set(names)), None)
        if spectrum is None or table is not None:
            choices = "; ".join(", ".join(names) for names in spectra.values())
            raise InputError(
                f"cannot use {', '.join(given)}. It takes {', '.join([*_values(kind), 'name'])}, and one spectrum: "
                f"{choices}; or spectrum=FILE."
            )
        own["spectrum"] = _made(spectrum, given)
    elif table is not None:
        own["spectrum"] = _tabulated(table)
    return _made(kind, own)


def _number(key: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{key} must be given a number, as in {_EXAMPLE}.") from None


def _values(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if "kind" in field.metadata]


def _made(kind: Any, values: dict[str, Any]) -> Any:
    needed = (field.name for field in fields(kind) if field.default is MISSING and field.default_factory is MISSING)
    if missing := [name for name in needed if name not in values]:
        raise InputError(f"it needs a value for {' and '.join(missing)}.")
    return kind(**values)


def _tabulated(path: str) -> "Spectrum":
    """Two columns, parted by blanks, commas or semicolons, below any titles. With semicolons, a comma is a decimal."""
    from ..physics.spectra import Tabulated

    wanted = f"{path} must hold two columns of numbers: wavelength in metres, and flux."
    rows, titled = list[tuple[float, float]](), False
    for number, line in enumerate(as_path(path).read_text("utf-8-sig", errors="replace").splitlines(), 1):
        text = _COMMENT.sub("", line)
        cells = re.findall(r'[^\s,;"]+', text.replace(",", ".") if ";" in text else text)
        # The first line of titles may hold numbers, as a star's name does. In a later one they are taken for data.
        if not cells or not (rows or any(map(_NUMBER.match, cells if titled else cells[:1]))):
            titled |= bool(cells)
            continue
        try:
            wave, flux = map(float, cells)
        except ValueError:
            raise InputError(f"{wanted} Line {number} is {line!r:.60}.") from None
        rows.append((wave, flux))
    if not rows:
        raise InputError(wanted)
    return Tabulated(*zip(*rows, strict=True))
