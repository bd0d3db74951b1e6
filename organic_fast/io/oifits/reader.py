"""From OIFITS files to one target's observations."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.io import fits

from ...errors import InputError
from ...files import PathLike, as_path
from ...physics.measurements import Measurements
from ...physics.observations import MAX_POINTS, Observations
from ..fitsfile import open_fits, parsing
from ..sources import Source, find_files
from .repeats import without_repeats
from .selection import Insname, Selection, Wavelength, select, wavelength_range
from .tables import CP, V2, Mask, Observable, Table, read_tables

MAX_BYTES = 1 << 30


def read_oifits(
    source: Source, target: str | None = None, insname: Insname = None, wavelength: Wavelength = None
) -> Observations:
    """The usable V2 and closure phases of one target, from a path, a glob, a folder or a list of them.

    `target` is needed where the files hold several. `insname` is one INSNAME or several, or their beginnings.
    `wavelength` is an inclusive (min, max) in metres. Points come in the order of file, table, row and channel.
    """
    wavelength_range(wavelength)
    by_file = {path: _read_file(path, named) for path, named in find_files(source).items()}
    tables = [table for found in by_file.values() for table in found]
    if unused := [str(path) for path, found in by_file.items() if not found]:
        listing = ", ".join(unused[:5]) + (f" and {len(unused) - 5} more" if len(unused) > 5 else "")
        if not tables:
            raise InputError(f"No usable points: there are no OI_VIS2 or OI_T3 data in {listing}.")
        warnings.warn(f"Left out for having no OI_VIS2 or OI_T3 data: {listing}.", stacklevel=2)
    selection = without_repeats(by_file.values(), select(tables, target, insname, wavelength))
    used = {table for table, mask in zip(tables, selection.masks, strict=True) if mask.any()}
    files = tuple(str(path) for path, found in by_file.items() if used.intersection(found))
    return gather(tables, replace(selection, provenance=replace(selection.provenance, files=files)))


def open_oifits(path: PathLike) -> fits.HDUList:
    """The HDUs of a file that is whole and within the size limit, held in memory."""
    return open_fits(as_path(path), MAX_BYTES)


def gather(tables: Sequence[Table], selection: Selection) -> Observations:
    count = sum(map(np.count_nonzero, selection.masks))
    if count > MAX_POINTS:
        raise InputError(f"{count:,} points are past the limit of {MAX_POINTS:,}. Select a wavelength range.")
    chosen = list(zip(tables, selection.masks, strict=True))
    v2, cp = (_flatten(kind, [pair for pair in chosen if pair[0].observable is kind]) for kind in (V2, CP))
    return Observations(v2, cp, selection.provenance)


def _read_file(path: Path, named: bool) -> list[Table]:
    with open_oifits(path) as hdus:
        with parsing(path):
            is_oifits = any(hdu.name.upper().startswith("OI_") for hdu in hdus)
        if named and not is_oifits:
            raise InputError(f"{path} is not OIFITS: it is a FITS file with no OI_ tables.")
        return read_tables(hdus, str(path))


def _flatten(observable: Observable, chosen: Sequence[tuple[Table, Mask]]) -> Measurements:
    count = sum(np.count_nonzero(mask) for _, mask in chosen)
    value, error, wave = np.empty((3, count))
    uv, block = np.empty((count, *observable.uv_shape)), np.empty(count, dtype=np.int64)
    start = blocks = 0
    for table, mask in chosen:
        per_row = mask.sum(axis=1)
        part = slice(start, start + per_row.sum())
        value[part], error[part], wave[part] = table.value[mask], table.error[mask], table.wave[mask]
        uv[part] = (np.repeat(table.baselines, per_row, axis=0).T / wave[part]).T
        block[part] = np.repeat(blocks + np.cumsum(per_row > 0) - 1, per_row)
        start, blocks = part.stop, blocks + int(np.count_nonzero(per_row))
    value *= observable.unit
    error *= observable.unit
    return Measurements.of(value, error, uv, wave, block)
