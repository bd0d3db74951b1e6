"""From OIFITS files to one target's observations."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from ...errors import InputError
from ...files import PathLike, as_path
from ...physics.measurements import UNKNOWN, Measurements
from ...physics.observations import MAX_POINTS, Observations
from ...physics.provenance import Provenance
from ...physics.selecting import Names, Ranges, wavelength_ranges
from ...physics.units import Mask
from ..fitsfile import open_fits, parsing
from ..sources import Source, find_files
from .selection import Selection, select
from .standard import CP, KINDS, MODEL_KEY, V2
from .table import Table
from .tables import read_tables

MAX_BYTES = 1 << 30


def read_oifits(source: Source, target: Names = None, insname: Names = None, wavelength: Ranges = None) -> Observations:
    """The usable points of one target, from a path, a glob, a folder or a list of them.

    `target` is needed where the files hold several: any name of the star, or a list of exactly the names to take.
    `insname` is one INSNAME or several, or their beginnings. `wavelength` is an inclusive (min, max) in metres, or a
    list of them. Points come in the order of file, table, row and channel.
    """
    wavelength_ranges(wavelength)
    files = find_files(source)
    by_file = {path: _read_file(path, named, alone=named and len(files) == 1) for path, named in files.items()}
    tables = [table for found in by_file.values() for table in found]
    if unused := [str(path) for path, found in by_file.items() if not found]:
        listing = ", ".join(unused[:5]) + (f" and {len(unused) - 5} more" if len(unused) > 5 else "")
        if not tables:
            raise InputError(f"No usable points: there are no OI_VIS2, OI_T3 or OI_VIS data in {listing}.")
        warnings.warn(f"Left out for having no OIFITS data: {listing}.", stacklevel=2)
    return gather(tables, select(tables, target, insname, wavelength))


def open_oifits(path: PathLike) -> fits.HDUList:
    """The HDUs of a file that is whole and within the size limit, held in memory."""
    return open_fits(as_path(path), MAX_BYTES)


def gather(tables: Sequence[Table], selection: Selection) -> Observations:
    pairs = [(table, mask) for table, mask in zip(tables, selection.masks, strict=True) if mask.any()]
    chosen = {kind: [pair for pair in pairs if pair[0].observable is kind] for kind in KINDS}
    counts = {kind: sum(np.count_nonzero(mask) for _, mask in found) for kind, found in chosen.items()}
    if (count := max(counts[V2] + counts[CP], *counts.values())) > MAX_POINTS:
        raise InputError(f"{count:,} points are past the limit of {MAX_POINTS:,}. Select a wavelength range.")
    points: dict[str, Any] = {
        kind.name: _flatten(found, selection.provenance) for kind, found in chosen.items() if found
    }
    return Observations(provenance=selection.provenance, **points)


def _read_file(path: Path, named: bool, alone: bool) -> list[Table]:
    """A result's model is no data, so it is read only if it is the one file that was named."""
    with open_oifits(path) as hdus:
        with parsing(path):
            is_oifits = any(hdu.name.upper().startswith("OI_") for hdu in hdus)
            if hdus[0].header.get(MODEL_KEY) is True and not alone:
                return []
        if named and not is_oifits:
            raise InputError(f"{path} is not OIFITS: it is a FITS file with no OI_ tables.")
        return read_tables(hdus, str(path))


def _flatten(chosen: Sequence[tuple[Table, Mask]], origin: Provenance) -> Measurements:
    files, instruments, stations = (
        {name: number for number, name in enumerate(names)}
        for names in (origin.files, origin.instruments, origin.stations)
    )
    parts, blocks = [], 0
    for table, mask in chosen:
        row, channel = np.nonzero(mask)
        numbers = np.array([*(stations.get(station, UNKNOWN) for station in table.stations), UNKNOWN], np.int32)
        wave, block = table.channels[channel], blocks + np.cumsum(mask.any(axis=1)) - 1
        value, error = (cells[mask].astype(np.float64) * table.observable.unit for cells in (table.value, table.error))
        part = Measurements.of(
            value,
            error,
            (table.baselines.take(row, axis=0).T / wave).T,
            wave,
            block[row],
            band=table.band[channel],
            mjd=table.mjd[row],
            stations=numbers[table.row_stations].take(row, axis=0),
            instrument=instruments[table.insname],
            file=files[table.file],
            order=table.order,
            correlated=table.correlated,
            common=np.broadcast_to(table.common, mask.shape)[mask],
        )
        parts.append(part)
        blocks = block[-1] + 1
    return Measurements.joined(parts)
