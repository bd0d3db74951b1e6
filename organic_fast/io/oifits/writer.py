"""Observations as an OIFITS 2 file (Duvert, Young and Hummel 2017)."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
from astropy.io import fits

from ...errors import InputError, check_wavelength
from ...files import PathLike, atomic
from ...physics.measurements import Measurements
from ...physics.observations import Observations, Provenance
from ...version import __version__
from ..cards import encode_text
from .layout import Channels, Sheet, arrange
from .tables import CP, V2, Observable

# The standard requires stations and dates, which Observations do not hold. Each row gets a date of its own, because
# some programs take a triangle's baselines from the V2 rows with its stations and date.
_UNKNOWN = "UNKNOWN"
_DATE, _MJD, _DAYS_APART = "2000-01-01", 51544.0, 0.01

Column = tuple[str, str, Any]  # format, unit, and the values or one value for all rows


def write_oifits(data: Observations, path: PathLike, overwrite: bool = False) -> None:
    """Write a row for each block. Cells that a row has no point for are flagged. A name ending in .gz is compressed."""
    if not isinstance(data, Observations):
        raise InputError(f"write_oifits takes Observations and then a path, not {type(data).__name__} first.")
    check_wavelength(max(data.v2.wave.max(initial=0), data.cp.wave.max(initial=0)))
    with atomic(path, overwrite=overwrite) as partial:
        _hdus(data).writeto(partial)


def _hdus(data: Observations) -> fits.HDUList:
    origin = data.provenance
    instrument = encode_text(origin.instruments[0]) if len(origin.instruments) == 1 else "MULTI"
    instrument = instrument if origin.instruments else _UNKNOWN
    parts = [
        (observable, points, arrange(points, keep_order=bool(origin.files)))
        for observable, points in ((V2, data.v2), (CP, data.cp))
    ]
    grids = dict.fromkeys(sheet.channels for _, _, sheets in parts for sheet in sheets)
    insnames = {grid: f"{instrument}_{n}" if len(grids) > 1 else instrument for n, grid in enumerate(grids, 1)}

    hdus = [_primary(origin, instrument), _target(origin), _array()]
    hdus += [_wavelength(version, grid, insnames[grid]) for version, grid in enumerate(grids, 1)]
    earlier = 0
    for observable, points, sheets in parts:
        for version, sheet in enumerate(sheets, 1):
            hdus.append(_data(version, observable, points, sheet, insnames[sheet.channels], earlier))
            earlier += len(sheet.point)
    return fits.HDUList(hdus)


def _table(name: str, version: int, rows: int, columns: dict[str, Column], cards: dict[str, Any]) -> fits.BinTableHDU:
    definitions = [
        fits.Column(column, form, unit or None, array=values if np.ndim(values) else np.full(rows, values))
        for column, (form, unit, values) in columns.items()
    ]
    hdu = fits.BinTableHDU.from_columns(definitions, name=name, ver=version)
    hdu.header.update({"OI_REVN": 2, **cards})
    return hdu


def _primary(origin: Provenance, instrument: str) -> fits.PrimaryHDU:
    hdu = fits.PrimaryHDU()
    hdu.header.update(
        {
            "CONTENT": "OIFITS2",
            "DATE": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S"),
            "DATE-OBS": _DATE,
            "OBJECT": encode_text(origin.target),
            "INSTRUME": instrument,
            **dict.fromkeys(("ORIGIN", "TELESCOP", "OBSERVER", "INSMODE"), _UNKNOWN),
            "PROCSOFT": f"organic_fast {__version__}",
            "COMMENT": "Stations, dates, exposure times and bandwidths are placeholders.",
        }
    )
    return hdu


def _target(origin: Provenance) -> fits.BinTableHDU:
    name = encode_text(origin.target)
    columns: dict[str, Column] = {
        "TARGET_ID": ("I", "", 1),
        "TARGET": (f"{max(len(name), 32)}A", "", name),
        "RAEP0": ("D", "deg", origin.ra or 0.0),
        "DECEP0": ("D", "deg", origin.dec or 0.0),
        "EQUINOX": ("E", "yr", 2000.0),
        **dict.fromkeys(("RA_ERR", "DEC_ERR"), ("D", "deg", 0.0)),
        "SYSVEL": ("D", "m/s", 0.0),
        "VELTYP": ("8A", "", _UNKNOWN),
        "VELDEF": ("8A", "", "OPTICAL"),
        **dict.fromkeys(("PMRA", "PMDEC", "PMRA_ERR", "PMDEC_ERR"), ("D", "deg/yr", 0.0)),
        **dict.fromkeys(("PARALLAX", "PARA_ERR"), ("E", "deg", 0.0)),
        "SPECTYP": ("32A", "", _UNKNOWN),
    }
    return _table("OI_TARGET", 1, 1, columns, {})


def _array() -> fits.BinTableHDU:
    columns: dict[str, Column] = {
        "TEL_NAME": ("16A", "", ["T1", "T2", "T3"]),
        "STA_NAME": ("16A", "", ["S1", "S2", "S3"]),
        "STA_INDEX": ("I", "", [1, 2, 3]),
        "DIAMETER": ("E", "m", 0.0),
        "STAXYZ": ("3D", "m", np.zeros((3, 3))),
        "FOV": ("D", "arcsec", np.nan),
        "FOVTYPE": ("6A", "", "FWHM"),
    }
    cards = {"ARRNAME": _UNKNOWN, "FRAME": "GEOCENTRIC", "ARRAYX": 0.0, "ARRAYY": 0.0, "ARRAYZ": 0.0}
    return _table("OI_ARRAY", 1, 3, columns, cards)


def _wavelength(version: int, channels: Channels, insname: str) -> fits.BinTableHDU:
    columns: dict[str, Column] = {"EFF_WAVE": ("E", "m", np.array(channels)), "EFF_BAND": ("E", "m", 0.0)}
    return _table("OI_WAVELENGTH", version, len(channels), columns, {"INSNAME": insname})


def _data(
    version: int, observable: Observable, points: Measurements, sheet: Sheet, insname: str, earlier: int
) -> fits.BinTableHDU:
    """`earlier` counts the rows of the tables before this one."""
    rows, width = sheet.point.shape
    empty = sheet.point < 0
    stations, unit = (3, "deg") if observable is CP else (2, "")

    def cells(values: np.ndarray) -> Column:
        return f"{width}D", unit, np.where(empty, np.nan, values[sheet.point] / observable.unit)

    amplitudes = ("T3AMP", "T3AMPERR") if observable is CP else ()
    columns: dict[str, Column] = {
        "TARGET_ID": ("I", "", 1),
        "TIME": ("D", "s", 0.0),
        "MJD": ("D", "day", _MJD + _DAYS_APART * (earlier + np.arange(rows))),
        "INT_TIME": ("D", "s", 0.0),
        **{name: (f"{width}D", "", np.full((rows, width), np.nan)) for name in amplitudes},
        observable.value: cells(points.value),
        observable.error: cells(points.error),
        **{name: ("D", "m", metres) for name, metres in zip(observable.coordinates, sheet.baselines.T, strict=True)},
        "STA_INDEX": (f"{stations}I", "", np.tile(np.arange(1, stations + 1), (rows, 1))),
        "FLAG": (f"{width}L", "", empty),
    }
    cards = {"DATE-OBS": _DATE, "ARRNAME": _UNKNOWN, "INSNAME": insname}
    return _table(observable.extname, version, rows, columns, cards)
