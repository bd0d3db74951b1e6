"""Saving a result."""

from pathlib import Path

import numpy as np
from astropy.io import fits

from ...engine.result import Reconstruction
from ...physics.beam import fit_beam
from ..images import Cards, image_hdu
from .arrays import fit_arrays
from .cube import cube_hdus
from .folder import CUBE
from .header import fit_cards, run_cards


def write_checked(hdus: fits.HDUList, path: Path) -> None:
    """Write with a DATASUM in each header, by which `load` notices damage."""
    for hdu in hdus:
        hdu.add_datasum(when="checksum of the data")  # astropy's own comment has the time, so equal runs would differ
    hdus.writeto(path)


def write_result(result: Reconstruction, folder: Path) -> None:
    """The FITS files and the arrays."""
    beam = fit_beam(result.data)
    kept = {"NKEPT": (len(result.cube), "restarts kept: the planes of cube.fits")}
    cards: dict[str, Cards] = {}
    for name, image, fit in (
        ("median_image", result.image, result.fit),
        ("best_image", result.best_image, result.best_fit),
    ):
        cards[name] = {**kept, **run_cards(result.data, fit.scene, result.settings, beam, result.notes)}
        hdu = image_hdu(image, result.ps, {**fit_cards(fit), **cards[name]})
        write_checked(fits.HDUList([hdu]), folder / f"{name}.fits")
        for suffix, array in fit_arrays(result.data, fit).items():
            np.save(folder / f"{name}_{suffix}.npy", array)
    write_checked(cube_hdus(result, cards["median_image"]), folder / CUBE)
