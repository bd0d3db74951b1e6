"""From the HDUs of one file to its tables of data."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from astropy.io import fits

from ...errors import InputError
from ..fitsfile import parsing
from .channels import Channels, read_channels
from .columns import Columns, card_text
from .correlations import Matrix, with_common
from .exposures import Arrays, read_arrays, read_dates, read_stations
from .meaning import holds_correlated_fluxes, interpreted
from .standard import CORRINDX, CP, FLUX, KINDS, PROGRAM, V2, TableKind
from .table import Table
from .targets import Entry, merge_entries

_UNPOLARISED = "Polarisation is ignored: every state is fitted with the same image."
_FOUR_TELESCOPES = "Four-telescope closure quantities (OI_Q4, OI_T4) are ignored."
_UNCLAIMED = "OI_CORR is ignored: no table of data refers to it by CORRNAME and CORRINDX columns."
_IGNORED = {
    "OI_Q4": _FOUR_TELESCOPES,
    "OI_T4": _FOUR_TELESCOPES,
    "OI_INSPOL": _UNPOLARISED,
}
_POLARISED = re.compile(r"_P[12](_|$)", re.IGNORECASE)


@dataclass(frozen=True)
class _File:
    """What the data tables refer to."""

    name: str
    ours: bool
    targets: dict[float, set[Entry]]
    instruments: list[Channels]
    arrays: Arrays


def read_tables(hdus: fits.HDUList, file: str = "the file") -> list[Table]:
    """A table for each observable in each HDU that has data of it. `file` is the name for messages.

    A fault in V2 or closure phases is an error. One in another observable costs only that table, and leaves a note.
    """
    failures: list[InputError] = []

    def opened(*extnames: str) -> Iterator[tuple[int, Columns]]:
        for index, name in enumerate(names):
            if name in extnames:
                label = f"{name} (HDU {index}) of {file}"
                try:
                    with parsing(label):
                        has_rows = hdus[index].size and hdus[index].header["NAXIS2"]
                        columns = Columns(hdus[index], label) if has_rows else None
                except InputError as failure:
                    if name in ("OI_TARGET", "OI_WAVELENGTH", V2.extname, CP.extname):
                        raise
                    failures.append(failure)
                    continue
                if columns is not None:
                    yield index, columns

    with parsing(file):
        names, primary = [hdu.name.upper() for hdu in hdus], hdus[0].header
        ours = card_text(primary, "PROCSOFT").startswith(PROGRAM)
        targets: dict[float, set[Entry]] = {}
        for _, columns in opened("OI_TARGET"):
            numbers, ra, dec = (columns.scalars(name).tolist() for name in ("TARGET_ID", "RAEP0", "DECEP0"))
            for number, entry in zip(numbers, map(Entry.of, columns.text("TARGET"), ra, dec), strict=True):
                targets.setdefault(number, set()).add(entry)
        instruments = [read_channels(columns, primary, ours) for _, columns in opened("OI_WAVELENGTH")]
        arrays = read_arrays([columns for _, columns in opened("OI_ARRAY")])
        data = list(opened(*(kind.extname for kind in KINDS)))
        correlated = {columns.insname.casefold() for _, columns in data if holds_correlated_fluxes(columns)}
        context = _File(file, ours, targets, instruments, arrays)
        tables, matrices = [], {}
        for _, columns in opened("OI_CORR"):
            try:
                with parsing(columns.label):
                    matrices[columns.card("CORRNAME").casefold()] = Matrix.read(columns)
            except InputError as failure:
                failures.append(failure)
        claimed = {c.card("CORRNAME").casefold() for _, c in data if any(n.startswith(CORRINDX) for n in c.names)}
        for index, columns in data:
            rows = None
            for kind in (kind for kind in KINDS if kind.extname == names[index]):
                try:
                    with parsing(columns.label):
                        if kind in (V2, CP) or _value_column(kind, columns) in columns:
                            rows = _table(index, kind, columns, context, rows)
                            beside = columns.insname.casefold() in correlated
                            if table := interpreted(rows, columns, beside, ours):
                                tables.append(with_common(table, columns, matrices))
                except InputError as failure:
                    if kind in (V2, CP):
                        raise
                    failures.append(failure)
    if failures and not tables:
        raise failures[0]
    notes = [_IGNORED[name] for name in names if name in _IGNORED] + [_UNCLAIMED] * bool(matrices.keys() - claimed)
    notes += [f"{failure} It is left out." for failure in failures]
    return [replace(table, notes=(*table.notes, *notes)) for table in tables] if notes else tables


def _value_column(kind: TableKind, columns: Columns) -> str:
    """GRAVITY's pipeline names its spectra as a draft of the standard did."""
    return "FLUX" if kind is FLUX and kind.value not in columns else kind.value


def _channels(columns: Columns, file: _File) -> Channels:
    alike = [found for found in file.instruments if found.insname.casefold() == columns.insname.casefold()]
    if not alike:
        raise InputError(
            f"{columns.label} needs an OI_WAVELENGTH table with INSNAME {columns.insname!r}, but has none."
        )
    channels, *repeats = [found for found in alike if found.insname == columns.insname] or alike
    if not all(np.array_equal(channels.wave, repeat.wave, equal_nan=True) for repeat in repeats):
        raise InputError(
            f"{columns.label} has INSNAME {columns.insname!r}, which names differing OI_WAVELENGTH tables."
        )
    return channels


def _table(index: int, kind: TableKind, columns: Columns, file: _File, sibling: Table | None) -> Table:
    """`sibling` is another observable of the same HDU, which has all but its values in common with this one."""
    channels = _channels(columns, file)
    width = len(channels.wave)
    value, error = (columns.grid(name, width) for name in (_value_column(kind, columns), kind.error))
    if sibling is not None:
        return replace(sibling, observable=kind, value=value, error=error)
    numbers, row_entry = np.unique(columns.scalars("TARGET_ID"), return_inverse=True)
    for number in numbers:
        if len(stars := merge_entries(dict.fromkeys(file.targets.get(number, ()), 1))) != 1:
            raise InputError(f"{columns.label} has TARGET_ID {number:g}, for which OI_TARGET lists {len(stars)} stars.")
    coordinates = [columns.scalars(name) for name in kind.coordinates] or [np.zeros(len(columns))] * 2
    return Table(
        file.name,
        index,
        kind,
        channels.insname,
        tuple(min(file.targets[number], key=repr) for number in numbers),
        row_entry,
        *read_stations(columns, kind.physics.telescopes, file.arrays),
        read_dates(columns),
        channels.wave,
        channels.band,
        np.column_stack(coordinates).reshape(-1, *kind.physics.uv_shape),
        value,
        error,
        np.broadcast_to(columns.grid("FLAG", width, 1) != 0 if "FLAG" in columns else False, value.shape),
        notes=(*channels.notes, *([_UNPOLARISED] if _POLARISED.search(channels.insname) else [])),
    )
