"""A bootstrap's maps as FITS files and plots."""

import re
from pathlib import Path

import numpy as np
from astropy.io import fits

from ...files import PathLike
from ...io.images import image_hdu
from ...io.results.folder import staged
from ...io.results.header import fit_cards, run_cards
from ...io.results.tables import table_hdu
from ...physics.sparco import PARAMETERS
from .errors import Errors

PERCENTILES = (2.5, 16.0, 50.0, 84.0, 97.5)
PRODUCTS = re.compile(r"bootstrap_(image|error|noise|significance|contrast|percentiles|cube|maps)\.(fits|png)")


def last_draw(folder: Path) -> int:
    """The number of the last draw behind the maps in `folder`; 0 if there are none, or they are damaged."""
    try:
        return int(fits.getdata(folder / "bootstrap_cube.fits", "DRAWS")["draw"].max())
    except (OSError, KeyError, TypeError):
        return 0


def save(errors: Errors, folder: PathLike, *, overwrite: bool, plots: bool) -> None:
    result = errors.result
    cards = {
        **run_cards(result.data, result.sparco, result.settings, errors.beam, result.notes + errors.notes),
        **fit_cards(result.fit),
        "NBOOT": (len(errors.cube), "finite bootstrap draws"),
        "RESAMPLE": (errors.resample, "what was drawn with replacement"),
        **{f"E_{name.upper()}": (e.error, f"total error of the fitted {name}") for name, e in errors.fitted.items()},
    }
    maps: dict[str, tuple[np.ndarray, str]] = {
        "image": (errors.image, "the reconstruction of the full data"),
        "error": (errors.std, "total one-sigma error of each pixel"),
        "noise": (errors.noise, "one-sigma error from the noise alone"),
        "significance": (errors.significance, "smoothed flux over its total error"),
        "contrast": (errors.contrast, "excess over the surroundings, over its total error"),
        "percentiles": (errors.percentiles(PERCENTILES), f"percentiles {', '.join(f'{q:g}' for q in PERCENTILES)}"),
        "cube": (errors.cube, "the draws"),
    }
    table = {"draw": errors.number, "fdata": errors.fdata} | dict(zip(PARAMETERS, errors.sparco.T, strict=True))
    with staged(folder, overwrite, PRODUCTS) as new:
        for name, (array, meaning) in maps.items():
            hdus = fits.HDUList([image_hdu(array, errors.ps, {**cards, "QUANTITY": meaning})])
            if name == "cube":
                hdus.append(table_hdu("DRAWS", table))
            hdus.writeto(new / f"bootstrap_{name}.fits")
        if plots:
            from ...io.plots import save_figure
            from ...io.plots.errors import contours, overview

            save_figure(contours(errors), new / "bootstrap_image.png")
            save_figure(overview(errors), new / "bootstrap_maps.png")
