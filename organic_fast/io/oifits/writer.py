"""Observations as an OIFITS 2 file."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from ...errors import InputError, check_wavelength
from ...files import PathLike, atomic
from ...physics.dates import calendar_date, to_mjd
from ...physics.measurements import ABSOLUTE, UNKNOWN, Measurements
from ...physics.observations import Observations
from ...physics.provenance import CENTRES, Provenance, Station
from ...physics.units import Indices
from ...version import __version__
from ..cards import encode_text
from ..fitsfile import binary_table
from .correlations import MatrixWriter
from .layout import Layout, arrange, paired, share_channels
from .standard import (
    COMMON,
    CORRINDX,
    DATED_KEY,
    FLUX,
    FLUX_ORDER_KEY,
    KINDS,
    MODEL_KEY,
    NO_DATE,
    NO_NAME,
    PROGRAM,
    TRUE_BAND,
    VISAMP,
    VISPHI,
    TableKind,
)

# Each undated row gets a date of its own, because some programs take a triangle's baselines from the V2 rows with its
# stations and date.
_DAYS_APART = 0.01
_NO_STATIONS = [Station(f"S{number}", NO_NAME) for number in (1, 2, 3)]
_NO_WIDTH = 1e-4  # of the wavelength: a channel this narrow smears nothing
_NO_CENTRE = (6378137.0, 0.0, 0.0)  # on the equator; JMMC's validator refuses the centre of the Earth

Column = tuple[str, str, Any]  # format, unit, and the values or one value for all rows


@dataclass(frozen=True, eq=False)
class _Extension:
    """The cells of all the tables of one EXTNAME, which may hold an amplitude and a phase side by side."""

    cells: Measurements
    points: dict[TableKind, tuple[Measurements, Indices]]  # with each cell's place among them, or -1
    array: Indices  # (cells,) the place of each one's array in the list of those written


def write_oifits(data: Observations, path: PathLike, overwrite: bool = False) -> None:
    """Write a row for each block. Cells that a row has no point for are flagged. A name ending in .gz is compressed."""
    if not isinstance(data, Observations):
        raise InputError(f"write_oifits takes Observations and then a path, not {type(data).__name__} first.")
    check_wavelength(max(points.wave.max() for points in data.held.values()))
    with atomic(path, overwrite=overwrite) as partial:
        _hdus(data).writeto(partial)


def write_model(model: Observations, path: Path) -> None:
    """Marked as a model, so that it is not taken for data when a whole folder is read."""
    hdus = _hdus(model)
    hdus[0].header[MODEL_KEY] = True, "values of a model, errors of the data"
    hdus.writeto(path)


def _hdus(data: Observations) -> fits.HDUList:
    origin = data.provenance
    stations = [origin.station(number) for number in range(max(p.stations.max() for p in data.held.values()) + 1)]
    arrays: dict[str, dict[int, Station]] = {}
    for number, station in enumerate(stations, 1):
        arrays.setdefault(station.array or "ARRAY", {})[number] = station
    arrnames = [*arrays, NO_NAME]
    array_of = np.array([*(arrnames.index(station.array or "ARRAY") for station in stations), len(arrays)])

    laid_out = []
    for extname in dict.fromkeys(kind.extname for kind in KINDS if kind.name in data.held):
        extension = _extension(data, [kind for kind in KINDS if kind.extname == extname], array_of)
        layouts = arrange(extension.cells, _table_traits(extension), keep_order=bool(origin.files))
        laid_out += [(extension, layout) for layout in layouts]
    layouts = share_channels([layout for _, layout in laid_out])
    insnames = _insnames(origin, layouts)

    tables, placeholders, versions = [], to_mjd(NO_DATE), Counter[str]()
    pairs = MatrixWriter()
    for (extension, _), layout in zip(laid_out, layouts, strict=True):
        arrname = arrnames[extension.array[layout.first[0]]]
        if arrname == NO_NAME:
            arrays[NO_NAME] = dict(enumerate(_NO_STATIONS, 1))
        tables.append(_data(extension, layout, insnames[layout.spectrum], arrname, placeholders, pairs))
        placeholders += _DAYS_APART * len(layout.point)
    hdus = [_target(origin), *map(_array, arrays, arrays.values())]
    hdus += [_wavelength(channels, insname) for (_, channels), insname in insnames.items()]
    hdus += [_correlations(pairs), *tables] if pairs.parts else tables
    for hdu in hdus:
        versions[hdu.name] += 1
        hdu.ver = versions[hdu.name]
    return fits.HDUList([_primary(origin, list(arrays), min(hdu.header["DATE-OBS"] for hdu in tables)), *hdus])


def _extension(data: Observations, kinds: list[TableKind], array_of: Indices) -> _Extension:
    parts = [getattr(data, kind.name) for kind in kinds]
    cells, places = paired(*parts) if len(parts) > 1 else (parts[0], [np.arange(len(parts[0]))])
    own = array_of[cells.stations[:, : kinds[0].physics.telescopes]]
    array = np.where((own == own[:, :1]).all(axis=1), own[:, 0], array_of[UNKNOWN])
    return _Extension(cells, dict(zip(kinds, zip(parts, places, strict=True), strict=True)), array)


def _table_traits(extension: _Extension) -> Indices:
    """A number that is equal for cells that one header can describe. A row is as its fullest cell is."""
    cells = extension.cells
    traits = 2 * extension.array + np.isfinite(cells.mjd)
    _, block = np.unique(cells.block, return_inverse=True)
    for points, place in extension.points.values():
        meaning = np.append(2 * (points.order.astype(np.int64) - ABSOLUTE) + points.correlated, -1)[place]
        of_block = np.full(block.max() + 1, -1)
        np.maximum.at(of_block, block, meaning)
        traits = 8 * traits + np.where(
            meaning < 0, np.where(of_block < 0, max(meaning.max(), 0), of_block)[block], meaning
        )
    return traits


def _insnames(origin: Provenance, layouts: Iterable[Layout]) -> dict[Any, str]:
    """An instrument with several lists of channels has them numbered."""
    spectra = dict.fromkeys(layout.spectrum for layout in layouts)
    unknown = origin.instruments[0] if len(origin.instruments) == 1 else "MULTI" if origin.instruments else NO_NAME
    bases = [origin.instruments[n] if 0 <= n < len(origin.instruments) else unknown for n, _ in spectra]
    lists, taken = Counter(bases), set(bases)
    numbered = {
        base: (f"{base}_{n}" for base in [base] for n in count(1) if f"{base}_{n}" not in taken) for base in lists
    }
    return {key: base if lists[base] == 1 else next(numbered[base]) for key, base in zip(spectra, bases, strict=True)}


def _table(name: str, rows: int, columns: dict[str, Column], cards: dict[str, Any]) -> fits.BinTableHDU:
    definitions = [
        fits.Column(column, form, unit or None, array=values if np.ndim(values) else np.full(rows, values))
        for column, (form, unit, values) in columns.items()
    ]
    hdu = binary_table(name, definitions)
    encoded = {key: encode_text(value) if isinstance(value, str) else value for key, value in cards.items()}
    hdu.header.update({"OI_REVN": 1 if name in (FLUX.extname, "OI_CORR") else 2, **encoded})
    return hdu


def _text(names: list[str]) -> Column:
    """The standard's width is 16, which only a longer name exceeds."""
    encoded = list(map(encode_text, names))
    return f"{max(16, *map(len, encoded))}A", "", encoded


def _primary(origin: Provenance, arrays: list[str], date: str) -> fits.PrimaryHDU:
    def one_of(names: list[str] | tuple[str, ...]) -> str:
        return "MULTI" if len(names) > 1 else encode_text(names[0]) if names else NO_NAME

    hdu = fits.PrimaryHDU()
    hdu.header.update(
        {
            "CONTENT": "OIFITS2",
            "DATE": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S"),
            "DATE-OBS": date,
            "OBJECT": encode_text(origin.target),
            "TELESCOP": one_of(arrays),
            "INSTRUME": one_of(origin.instruments),
            **dict.fromkeys(("ORIGIN", "OBSERVER", "INSMODE"), NO_NAME),
            "PROCSOFT": f"{PROGRAM} {__version__}",
        }
    )
    hdu.header.add_comment(f"INT_TIME and FOV are placeholders, as are dates where {DATED_KEY} is F.")
    for step in origin.steps:
        hdu.header.add_history(step)
    return hdu


def _target(origin: Provenance) -> fits.BinTableHDU:
    columns: dict[str, Column] = {
        "TARGET_ID": ("I", "", 1),
        "TARGET": _text([origin.target]),
        "RAEP0": ("D", "deg", origin.ra or 0.0),
        "DECEP0": ("D", "deg", origin.dec or 0.0),
        "EQUINOX": ("E", "yr", 2000.0),
        **dict.fromkeys(("RA_ERR", "DEC_ERR"), ("D", "deg", 0.0)),
        "SYSVEL": ("D", "m/s", 0.0),
        "VELTYP": ("8A", "", NO_NAME),
        "VELDEF": ("8A", "", "OPTICAL"),
        **dict.fromkeys(("PMRA", "PMDEC", "PMRA_ERR", "PMDEC_ERR"), ("D", "deg/yr", 0.0)),
        **dict.fromkeys(("PARALLAX", "PARA_ERR"), ("E", "deg", 0.0)),
        "SPECTYP": _text([NO_NAME]),
    }
    return _table("OI_TARGET", 1, columns, {})


def _array(arrname: str, numbered: dict[int, Station]) -> fits.BinTableHDU:
    stations = list(numbered.values())
    columns: dict[str, Column] = {
        "TEL_NAME": _text([station.telescope or station.name for station in stations]),
        "STA_NAME": _text([station.name for station in stations]),
        "STA_INDEX": ("I", "", list(numbered)),
        "DIAMETER": ("E", "m", [station.diameter for station in stations]),
        "STAXYZ": ("3D", "m", np.array([station.position for station in stations])),
        "FOV": ("D", "arcsec", 0.0),
        "FOVTYPE": ("6A", "", "FWHM"),
    }
    frame, centre = stations[0].frame, stations[0].centre
    if frame != "SKY" and not any(centre):
        centre = CENTRES.get(arrname.upper(), _NO_CENTRE)
    cards = {"ARRNAME": arrname, "FRAME": frame, **dict(zip(("ARRAYX", "ARRAYY", "ARRAYZ"), centre, strict=True))}
    return _table("OI_ARRAY", len(stations), columns, cards)


def _wavelength(channels: tuple[tuple[float, float], ...], insname: str) -> fits.BinTableHDU:
    wave, band = np.array(channels).T
    # PMOIRED convolves its model over EFF_BAND, and gets NaN if that is under a twentieth of the channels' spacing.
    least = 0.1 * np.median(np.abs(np.diff(wave))) if len(wave) > 1 else 0.0
    written = np.where(band < np.minimum(least or np.inf, _NO_WIDTH * wave), least or _NO_WIDTH * wave, band)
    columns: dict[str, Column] = {"EFF_WAVE": ("E", "m", wave), "EFF_BAND": ("E", "m", written)}
    columns |= {} if np.array_equal(written, band) else {TRUE_BAND: ("E", "m", band)}
    return _table("OI_WAVELENGTH", len(channels), columns, {"INSNAME": insname})


def _correlations(pairs: MatrixWriter) -> fits.BinTableHDU:
    matrix = pairs.matrix()
    columns: dict[str, Column] = {
        "IINDX": ("J", "", matrix.indices[0]),
        "JINDX": ("J", "", matrix.indices[1]),
        "CORR": ("D", "", matrix.values),
    }
    return _table("OI_CORR", len(matrix.values), columns, {"CORRNAME": pairs.NAME, "NDATA": pairs.points})


def _data(
    extension: _Extension, layout: Layout, insname: str, arrname: str, placeholder: float, pairs: MatrixWriter
) -> fits.BinTableHDU:
    """`placeholder` is the date for the first row if it has none."""
    (rows, width), first, kind = layout.point.shape, extension.cells[layout.first], next(iter(extension.points))
    dated, telescopes = bool(np.isfinite(first.mjd[0])), kind.physics.telescopes
    date = calendar_date(first.mjd.min()) if dated else NO_DATE
    cards: dict[str, Any] = {"DATE-OBS": date, "ARRNAME": arrname, "INSNAME": insname, DATED_KEY: dated}
    columns: dict[str, Column] = {
        "TARGET_ID": ("I", "", 1),
        **({} if kind is FLUX else {"TIME": ("D", "s", 0.0)}),
        "MJD": ("D", "day", first.mjd if dated else placeholder + _DAYS_APART * np.arange(rows)),
        "INT_TIME": ("D", "s", 0.0),
    }
    for own, (points, place) in sorted(extension.points.items(), key=lambda item: item[0].physics.is_phase):
        point = np.append(place, -1)[layout.point]
        held = points[point[point >= 0]]
        for name, values in ((own.value, held.value), (own.error, held.error)):
            cells = np.full(point.shape, np.nan)
            cells[point >= 0] = values / own.unit
            columns[name] = f"{width}D", "deg" if own.physics.is_phase else "", cells
        if held.common.any():
            common = np.append(points.common, 0)[point]
            columns[COMMON + own.value] = f"{width}D", "", common
            if (starts := pairs.add(common)) is not None:
                columns[CORRINDX + own.value], cards["CORRNAME"] = ("J", "", starts), pairs.NAME
        cards |= _kind_cards(own, int(held.order[0]), bool(held.correlated[0])) if len(held) else {}
    columns |= {name: ("D", "m", metres) for name, metres in zip(kind.coordinates, first.baselines.T, strict=False)}
    numbers = np.tile(np.arange(telescopes), (rows, 1)) if arrname == NO_NAME else first.stations[:, :telescopes]
    if cards.get("CALSTAT") == "C":  # a calibrated spectrum belongs to no telescope
        del cards["ARRNAME"]
    else:
        columns["STA_INDEX"] = f"{telescopes}I", "", numbers + 1
    columns["FLAG"] = f"{width}L", "", layout.point < 0
    return _table(kind.extname, rows, columns, cards)


def _kind_cards(kind: TableKind, order: int, correlated: bool) -> dict[str, Any]:
    """The cards from which the reader gets `order` and `correlated` back."""
    if kind is FLUX:
        return {"CALSTAT": "C" if order <= 0 else "U", FLUX_ORDER_KEY: max(order, 0)}
    if kind not in (VISAMP, VISPHI):
        return {}
    prefix = kind.value.removeprefix("VIS")
    meaning = "correlated flux" if correlated else "absolute" if order == ABSOLUTE else "differential"
    return {f"{prefix}TYP": meaning} | ({} if order == ABSOLUTE else {f"{prefix}ORDER": order})
