"""The layout of cube.fits: upstream's cube and METRICS, then all else that a `Result` holds."""

from typing import Any

import numpy as np
from astropy.io import fits

from ...engine.result import Fit, Restarts, Result, Settings
from ...physics.sparco import PARAMETERS, SPARCO
from ..images import Cards, image_hdu
from .tables import native, observation_hdus, plain, read_observations, read_record, record_hdu, table_hdu

_METRICS = ("ftot", "fdata", "frgl")
_FITS = ("fit", "best_fit")
_STEPS = {"CDELT1": 1.0, "CDELT2": 1.0}  # JMMC's image loader refuses a whole file if one of its arrays lacks these


def cube_hdus(result: Result, cards: Cards) -> fits.HDUList:
    restarts, kept = result.restarts, result.restarts.kept
    planes = {"CTYPE3": ("Nrestart", "row of METRICS, from 0"), "CRPIX3": 1.0, "CRVAL3": 0.0, "CDELT3": 1.0}
    losses = {name: getattr(restarts, name) for name in _METRICS}
    metrics = table_hdu("METRICS", {name: column[kept] for name, column in losses.items()} | {"restart": kept})
    metrics.header["MU"] = result.settings.mu
    rows = {"status": np.array(restarts.status, dtype=bytes), **losses}
    rows |= dict(zip(PARAMETERS, restarts.sparco.T, strict=True))
    scores = {name: plain(getattr(result, name)) for name in _FITS}
    models = {name: score.pop("model") for name, score in scores.items()}
    return fits.HDUList(
        [
            image_hdu(result.cube, result.ps, {**planes, **cards}),
            metrics,
            image_hdu(result.image, result.ps, name="MEDIAN"),
            table_hdu("RESTARTS", rows),
            fits.ImageHDU(restarts.latents, fits.Header(_STEPS), name="LATENTS"),
            fits.ImageHDU(restarts.losses, fits.Header(_STEPS), name="LOSSES"),
            table_hdu("MODELS", models),
            *observation_hdus(result.data),
            record_hdu("RESULT", {"ps": result.ps, "settings": result.settings, "notes": result.notes, **scores}),
        ]
    )


def read_cube(hdus: fits.HDUList) -> Result:
    record, rows = read_record(hdus["RESULT"]), hdus["RESTARTS"].data

    def fit(name: str) -> Fit:
        scores: dict[str, Any] = record[name] | {"sparco": SPARCO(**record[name]["sparco"])}
        return Fit(native(hdus["MODELS"].data[name]), **scores)

    return Result(
        data=read_observations(hdus),
        ps=record["ps"],
        image=native(hdus["MEDIAN"].data),
        cube=native(hdus[0].data),
        fit=fit("fit"),
        best_fit=fit("best_fit"),
        restarts=Restarts(
            status=tuple(map(str, rows["status"])),
            latents=native(hdus["LATENTS"].data),
            sparco=np.column_stack([native(rows[name]) for name in PARAMETERS]),
            losses=native(hdus["LOSSES"].data),
            **{name: native(rows[name]) for name in _METRICS},
        ),
        settings=Settings(**record["settings"]),
        notes=record["notes"],
    )
