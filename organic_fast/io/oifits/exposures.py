"""When each row of a table was observed, and on which stations."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...physics.dates import DAY, to_mjd
from ...physics.measurements import UNKNOWN
from ...physics.provenance import Station
from ...physics.units import Array, Indices
from .columns import Columns
from .standard import DATED_KEY, NO_DATE, NO_NAME

Arrays = Mapping[str, Mapping[float, Station]]  # by ARRNAME without case, and then by STA_INDEX

_EARLIEST, _LATEST = 15_020.0, 124_593.0  # the years 1900 and 2200
_JULIAN = 2_400_000.5


def read_dates(columns: Columns) -> Array:
    """(rows,) modified Julian dates, or NaN. OIFITS 1 also gave a day and TIME, and some files fill in only those."""
    mjd, time, date = columns.optional("MJD")[:, 0], columns.optional("TIME")[:, 0] / DAY, columns.card("DATE-OBS")
    if DATED_KEY in columns.header:
        return mjd if columns.header[DATED_KEY] else np.full(len(mjd), np.nan)
    if (columns.card("ARRNAME"), date) == (NO_NAME, NO_DATE):  # as release 0.2.0 wrote its placeholders
        return np.full(len(mjd), np.nan)
    try:
        day = to_mjd(date[: len(NO_DATE)])
    except ValueError:
        day = np.nan
    time, mjd = np.where(np.isfinite(time), time, 0), np.where(mjd > _JULIAN, mjd - _JULIAN, mjd)
    known = (mjd > _EARLIEST) & (mjd < _LATEST)
    if (mjd[known] % 1 == 0).all():
        mjd = mjd + np.where(mjd == day, time, time % 1)
    mjd = np.where(known, mjd, day + time)
    return np.where((mjd > _EARLIEST) & (mjd < _LATEST), mjd, np.nan)


def read_arrays(tables: Sequence[Columns]) -> Arrays:
    return {columns.card("ARRNAME").casefold(): _array(columns) for columns in tables}


def read_stations(columns: Columns, telescopes: int, arrays: Arrays) -> tuple[tuple[Station, ...], Indices]:
    """The stations that a table uses, and (rows, telescopes) places among them. One that no OI_ARRAY lists is named
    by its number.
    """
    arrname, numbers = columns.card("ARRNAME"), columns.optional("STA_INDEX", telescopes)
    if arrname == NO_NAME or not np.isfinite(numbers).all():
        return (), np.full(numbers.shape, UNKNOWN)
    listed = next(iter(arrays.values())) if len(arrays) == 1 else arrays.get(arrname.casefold(), {})
    used, places = np.unique(numbers, return_inverse=True)
    stations = tuple(listed.get(number, Station(f"{number:g}", arrname)) for number in used.tolist())
    return stations, places.reshape(numbers.shape)


def _array(columns: Columns) -> dict[float, Station]:
    def text(name: str) -> list[str]:
        return columns.text(name) if name in columns and columns.data.dtype[columns.names[name]].ndim == 0 else blank

    def finite(name: str, width: int) -> list[list[float]]:
        return np.nan_to_num(columns.optional(name, width), posinf=0, neginf=0).tolist()

    blank = [""] * len(columns)
    names, telescopes, numbers = text("STA_NAME"), text("TEL_NAME"), columns.optional("STA_INDEX")[:, 0].tolist()
    x, y, z = (float(v) if isinstance(v := columns.header.get(f"ARRAY{axis}"), int | float) else 0.0 for axis in "XYZ")
    array, frame = columns.card("ARRNAME"), "SKY" if columns.card("FRAME").upper() == "SKY" else "GEOCENTRIC"
    rows = zip(numbers, names, telescopes, finite("DIAMETER", 1), finite("STAXYZ", 3), strict=True)
    return {
        number: Station(
            name if name and names.count(name) == 1 else f"{name}#{number:g}".lstrip("#"),
            array,
            telescope,
            diameter,
            (position[0], position[1], position[2]),
            (x, y, z),
            frame,
        )
        for number, name, telescope, (diameter,), position in rows
    }
