"""Writing an output file."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from ...files import atomic
from ...physics.units import Array
from ..cards import encode_text
from ..fitsfile import parsing
from ..oifits.standard import CP, T3AMP, V2, VISAMP, VISPHI
from .parameters import INPUT, OUTPUT
from .request import Request
from .start_grid import WCS_KEY, StartGrid

_COLUMNS = {
    V2: "NS_MODEL_VIS2",
    T3AMP: "NS_MODEL_T3AMP",
    CP: "NS_MODEL_T3PHI",
    VISAMP: "NS_MODEL_VISAMP",
    VISPHI: "NS_MODEL_VISPHI",
}
_MODEL_COLUMN = re.compile(r"NS_\w*MODEL\w*", re.IGNORECASE)  # any program's, which describe another image
_SUMS = ("CHECKSUM", "DATASUM")
_OF_THE_PIXELS = {"HDUNAME", "EXTNAME", "EXTVER", "BUNIT", "BLANK", "DATAMIN", "DATAMAX", *_SUMS}


def write_answer(
    request: Request,
    grid: StartGrid,
    image: Array,
    models: Mapping[str, Array],
    scores: Mapping[str, Any],
    notes: Iterable[str],
    path: Path,
    overwrite: bool,
) -> None:
    """`image` is in FITS orientation on `grid`. `models` holds each observable at the points fitted.

    Where triple amplitudes were not fitted, it has them at the points of the closure phases.
    """
    name = next(n for n in ("ORGANIC", "ORGANIC-2") if n != request.parameters.used["INIT_IMG"].strip().upper())
    settings, outcome = fits.BinTableHDU(name=INPUT), fits.BinTableHDU(name=OUTPUT)
    _fill(outcome.header, {"LAST_IMG": name, **scores}, fits.Header())
    for note in notes:
        for line in textwrap.wrap(encode_text(note).replace("%27", "'"), 72, subsequent_indent="  "):
            outcome.header.add_comment(line)  # where a quote, unlike in a value, is harmless
    with parsing("The input file"):
        kept = [card for card in request.hdus[0].header.copy(strip=True).cards if _outlasts_image(card.keyword)]
        primary = fits.PrimaryHDU(grid.as_stored(image), fits.Header(kept))
        _fill(primary.header, {**grid.cards, "HDUNAME": name}, request.start.header)
        start = fits.ImageHDU(request.start.data, _unsummed(request.start.header))
        start.header.setdefault("EXTNAME", "INIT_IMG")
        _fill(settings.header, request.parameters.used, request.hdus[INPUT].header)
        hdus = fits.HDUList([primary, start, settings, outcome, *_tables(request, models)])
    with atomic(path, overwrite=overwrite) as partial:
        hdus.writeto(partial, output_verify="silentfix+ignore")  # the input's flaws of style are no reason to fail


def _outlasts_image(key: str) -> bool:
    return key not in _OF_THE_PIXELS and not WCS_KEY.fullmatch(key)


def _unsummed(header: fits.Header) -> fits.Header:
    return fits.Header([card for card in header.copy(strip=True).cards if card.keyword not in _SUMS])


def _fill(header: fits.Header, cards: Mapping[str, Any], given: fits.Header) -> None:
    """A card that has not changed is copied: written anew, a number can lose its last digit."""
    for key, value in cards.items():
        stored = encode_text(value) if isinstance(value, str) else value
        header.append(given.cards[key] if key in given and given[key] == stored else (key, stored))


def _tables(request: Request, models: Mapping[str, Array]) -> Iterable[fits.BinTableHDU]:
    """The input's tables, with a column for each model. It is NaN at the points that were not fitted."""
    added: dict[int, list[fits.Column]] = {}
    for kind, name in _COLUMNS.items():
        if kind.name not in models:
            continue
        remaining, owner = models[kind.name] / kind.unit, kind if kind.name in request.data.used else CP
        for table, mask in zip(request.tables, request.selection.masks, strict=True):
            if table.observable is owner:
                values = np.full(mask.shape, np.nan)
                values[mask], remaining = np.split(remaining, [mask.sum()])
                column = fits.Column(name, f"{mask.shape[1]}D", "deg" if kind.physics.is_phase else None, array=values)
                added.setdefault(table.index, []).append(column)
    for index, hdu in enumerate(request.hdus):
        if hdu.is_image or hdu.name.upper() in (INPUT, OUTPUT):
            continue
        if hdu.name.upper() in (kind.extname for kind in _COLUMNS):
            columns = [column for column in hdu.columns if not _MODEL_COLUMN.fullmatch(column.name)]
            hdu = fits.BinTableHDU.from_columns([*columns, *added.get(index, [])], _unsummed(hdu.header))
        yield hdu
