"""Saving a result."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.io import fits

from ...engine.result import Fit, Reconstruction
from ...physics.convolution import Convolution
from ...physics.observations import Observations
from ..images import Cards, image_hdu, offset_cards
from ..oifits.writer import write_model
from .arrays import fit_arrays
from .cube import cube_hdus
from .folder import CUBE, MODEL
from .header import fit_cards, run_cards
from .planes import plane_files
from .sky import celestial_cards


def write_checked(hdus: fits.HDUList, path: Path) -> None:
    """Write with a DATASUM in each header, by which `load` notices damage."""
    for hdu in hdus:
        hdu.add_datasum(when="checksum of the data")  # astropy's own comment has the time, so equal runs would differ
    hdus.writeto(path)


def write_result(result: Reconstruction, folder: Path) -> None:
    """The FITS files and the arrays."""

    def write(name: str, image: np.ndarray, fit: Fit, meaning: str, more: Cards) -> None:
        cards = {"QUANTITY": meaning, **fit_cards(fit), **run_cards(result, fit.scene), **more}
        write_checked(fits.HDUList([image_hdu(image, result.ps, cards)]), folder / f"{name}.fits")

    combined = "the solutions kept, averaged by their evidence" if result.ensemble else "the median of the restarts"
    if result.planes and result.planes.stack:
        combined = "the continuum at WAVE0, averaged over the epochs"
    for name, image, fit, meaning in (
        ("median_image", result.image, result.fit, combined),
        ("best_image", result.best_image, result.best_fit, "the restart kept that has the lowest FTOT"),
    ):
        write(name, image, fit, meaning, {})
        for suffix, array in fit_arrays(result.data, fit).items():
            np.save(folder / f"{name}_{suffix}.npy", array)
    for number, mode in enumerate(result.modes, 1):
        own = {
            "WEIGHT": (mode.weight, "its share of the evidence"),
            "DIFFER": (mode.difference, "share of its flux that lies elsewhere"),
            "OUTLINE": (mode.prior, "the prior that it came from"),
        }
        write(f"mode{number}", mode.image, mode.fit, "another image that the data allow", own)
    write("convolved_image", _per_beam(result), result.fit, "the image, convolved with the beam", _as_radio(result))
    for name, hdus in plane_files(result):
        write_checked(hdus, folder / f"{name}.fits")
    write_model(_model(result), folder / MODEL)
    write_checked(cube_hdus(result, run_cards(result, result.fit.scene)), folder / CUBE)


def _per_beam(result: Reconstruction) -> np.ndarray:
    convolved = Convolution(result.beam, result.frame, result.frame)(result.image).clip(0)
    return convolved * result.beam.area / result.ps**2


def _as_radio(result: Reconstruction) -> Cards:
    """CASA and its like read only the first world coordinates, so here the celestial ones and the offsets swap."""
    celestial = celestial_cards(result.data, len(result.image), result.ps, key="")
    offsets = offset_cards(result.image.shape, result.ps, key="A") if celestial else {}
    return {"BUNIT": ("beam-1", "share of the flux of the image"), **celestial, **offsets}


def _model(result: Reconstruction) -> Observations:
    """The points that were fitted, with the model's values and the data's error bars."""
    data = result.data
    points = {name: getattr(data, name)[:0] for name in data.held}
    points |= {name: replace(data.used[name], value=model) for name, model in data.split(result.fit.model).items()}
    return replace(data, **points)
