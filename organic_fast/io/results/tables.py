"""Arrays, records and observations as FITS extensions that read back exactly."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from astropy.io import fits

from ...physics.measurements import Measurements
from ...physics.observables import OBSERVABLES
from ...physics.observations import Observations
from ...physics.provenance import Provenance, Station
from ..fitsfile import binary_table


def table_hdu(name: str, columns: Mapping[str, np.ndarray], units: Mapping[str, str] | None = None) -> fits.BinTableHDU:
    rows = np.rec.fromarrays(
        list(columns.values()), dtype=[(key, array.dtype, array.shape[1:]) for key, array in columns.items()]
    )
    hdu = binary_table(name, rows)
    for key, unit in (units or {}).items():
        hdu.columns[key].unit = unit
    return hdu


def native(array: np.ndarray) -> np.ndarray:
    """A copy in this machine's byte order. FITS is big-endian, which torch refuses."""
    return np.array(array, dtype=array.dtype.newbyteorder("="))


def plain(value: Any) -> Any:
    """`json`'s `default`, for NumPy scalars, mappings and dataclasses."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return dict(value)
    return {field.name: getattr(value, field.name) for field in fields(value)}


def record_hdu(name: str, record: object) -> fits.BinTableHDU:
    """A mapping or dataclass as JSON, which unlike header cards keeps every digit and character."""
    return table_hdu(name, {"json": np.array([json.dumps(record, default=plain).encode()])})


def read_record(hdu: fits.BinTableHDU) -> dict[str, Any]:
    """Sequences come back as tuples."""
    return _frozen(json.loads(hdu.data["json"][0]))


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def observation_hdus(data: Observations) -> list[fits.BinTableHDU]:
    """An extension for each observable that has points (V2, CP and so on), and PROVENANCE, which also holds `use`."""
    units, phases = {"uv": "rad-1", "wave": "m", "band": "m", "mjd": "d"}, {"value": "rad", "error": "rad"}
    return [
        *(
            table_hdu(name.upper(), plain(points), units | (phases if OBSERVABLES[name].is_phase else {}))
            for name, points in data.held.items()
        ),
        record_hdu("PROVENANCE", {**plain(data.provenance), "use": data.use}),
    ]


def read_observations(hdus: fits.HDUList) -> Observations:
    """Format 1 has only V2 and closure phases, without dates, stations or bandwidths, which come back as unknown."""
    tables = {name: hdus[name.upper()].data for name in OBSERVABLES if name.upper() in hdus}
    points: dict[str, Any] = {
        name: Measurements.of(**{column: native(table[column]) for column in table.names})
        for name, table in tables.items()
    }
    record = read_record(hdus["PROVENANCE"])
    use, stations = record.pop("use", None), tuple(Station(**station) for station in record.pop("stations", ()))
    return Observations(provenance=Provenance(**record, stations=stations), use=use, **points)
