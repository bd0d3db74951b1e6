"""The layout of cube.fits: upstream's cube and METRICS, then all else that a result holds."""

from typing import Any

import numpy as np
from astropy.io import fits

from ...engine.result import Reconstruction
from ...physics.sparco import PARAMETERS
from ..images import Cards, image_hdu
from .header import FORMAT_KEY
from .records import pack, unpack
from .tables import native, observation_hdus, read_observations, read_record, record_hdu, table_hdu

_METRICS = ("ftot", "fdata", "frgl")
_FITS = ("fit", "best_fit")
_STEPS = {"CDELT1": 1.0, "CDELT2": 1.0}  # JMMC's image loader refuses a whole file if one of its arrays lacks these
# These fields have extensions that other programs can read. All the others are in the record, RESULT.
_LAID_OUT = (
    *("data", "image", "cube"),
    *(f"{name}.model" for name in _FITS),
    *(f"restarts.{name}" for name in ("status", *_METRICS, "latents", "values", "losses")),
)


def cube_hdus(result: Reconstruction, cards: Cards) -> fits.HDUList:
    restarts, kept = result.restarts, result.restarts.kept
    planes = {"CTYPE3": ("Nrestart", "row of METRICS, from 0"), "CRPIX3": 1.0, "CRVAL3": 0.0, "CDELT3": 1.0}
    losses = {name: getattr(restarts, name) for name in _METRICS}
    metrics = table_hdu("METRICS", {name: column[kept] for name, column in losses.items()} | {"restart": kept})
    metrics.header["MU"] = result.settings.mu
    arrays: list[fits.BinTableHDU] = []
    record = pack(result, arrays, _LAID_OUT)
    return fits.HDUList(
        [
            image_hdu(result.cube, result.ps, {**planes, **cards}),
            metrics,
            image_hdu(result.image, result.ps, name="MEDIAN"),
            table_hdu(
                "RESTARTS",
                {"status": np.array(restarts.status, dtype=bytes), **losses, **value_columns(restarts.values)},
            ),
            fits.ImageHDU(restarts.latents, fits.Header(_STEPS), name="LATENTS"),
            fits.ImageHDU(restarts.losses, fits.Header(_STEPS), name="LOSSES"),
            table_hdu("MODELS", {name: getattr(result, name).model for name in _FITS}),
            *observation_hdus(result.data),
            *arrays,
            record_hdu("RESULT", record),
        ]
    )


def value_columns(values: np.ndarray) -> dict[str, np.ndarray]:
    """A scene's vectors as a column for each of SPARCO's values, and one that holds all those of the components."""
    own = values[:, len(PARAMETERS) :]
    return dict(zip(PARAMETERS, values.T, strict=False)) | ({"components": own} if own.size else {})


def read_cube(hdus: fits.HDUList) -> Reconstruction:
    record, rows, data = read_record(hdus["RESULT"]), hdus["RESTARTS"].data, read_observations(hdus)
    if hdus[0].header[FORMAT_KEY] == 1:
        record = _from_format_1(record, list(data.used))
    columns = [name for name in (*PARAMETERS, "components") if name in rows.names]
    laid_out = {
        "data": data,
        "image": native(hdus["MEDIAN"].data),
        "cube": native(hdus[0].data),
        **{f"{name}.model": native(hdus["MODELS"].data[name]) for name in _FITS},
        **{f"restarts.{name}": native(rows[name]) for name in _METRICS},
        "restarts.status": tuple(map(str, rows["status"])),
        "restarts.latents": native(hdus["LATENTS"].data),
        "restarts.values": np.column_stack([native(rows[name]) for name in columns]),
        "restarts.losses": native(hdus["LOSSES"].data),
    }
    return unpack(Reconstruction, record, hdus, laid_out)


def _from_format_1(record: dict[str, Any], used: list[str]) -> dict[str, Any]:
    """Format 1 knew only V2, closure phases and SPARCO, and each of its stages named the fitted values."""
    for name in _FITS:
        fit = record[name]
        chi2 = {key: fit.pop(f"chi2_{key}") for key in ("v2", "cp")}
        fit |= {"chi2": {key: chi2[key] for key in used}, "scene": {"sparco": fit.pop("sparco"), "components": ()}}
    for stage in record["settings"]["stages"]:
        del stage["fit"]
    return record | {"restarts": {}}
