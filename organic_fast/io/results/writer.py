"""Saving a result."""

from pathlib import Path

import numpy as np
from astropy.io import fits

from ...engine.result import Result
from ...errors import checks_flags
from ...files import PathLike
from ...physics.beam import Beam, fit_beam
from ..images import Cards, image_hdu
from .arrays import fit_arrays
from .cube import cube_hdus
from .folder import CUBE, staged
from .header import fit_cards, run_cards


@checks_flags
def save(result: Result, folder: PathLike, *, overwrite: bool = False, plots: bool = True) -> None:
    """Write all of a result's files or, on any failure, none. With `overwrite`, an earlier result's files all go."""
    with staged(folder, overwrite) as stage:
        beam = fit_beam(result.data)
        _write_data(result, beam, stage)
        if plots:
            from ..plots import run_figures, save_figure  # matplotlib takes 0.2 s to import

            for name, figure in run_figures(result, beam):
                save_figure(figure, stage / f"{name}.png")


def write_checked(hdus: fits.HDUList, path: Path) -> None:
    """Write with a DATASUM in each header, by which `load` notices damage."""
    for hdu in hdus:
        hdu.add_datasum(when="checksum of the data")  # astropy's own comment has the time, so equal runs would differ
    hdus.writeto(path)


def _write_data(result: Result, beam: Beam, folder: Path) -> None:
    kept = {"NKEPT": (len(result.cube), "restarts kept: the planes of cube.fits")}
    cards: dict[str, Cards] = {}
    for name, image, fit in (
        ("median_image", result.image, result.fit),
        ("best_image", result.best_image, result.best_fit),
    ):
        cards[name] = {**kept, **run_cards(result.data, fit.sparco, result.settings, beam, result.notes)}
        hdu = image_hdu(image, result.ps, {**fit_cards(fit), **cards[name]})
        write_checked(fits.HDUList([hdu]), folder / f"{name}.fits")
        for suffix, array in fit_arrays(result.data, fit).items():
            np.save(folder / f"{name}_{suffix}.npy", array)
    write_checked(cube_hdus(result, cards["median_image"]), folder / CUBE)
