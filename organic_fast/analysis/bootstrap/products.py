"""A bootstrap's maps as FITS files."""

import re
from pathlib import Path

import numpy as np
from astropy.io import fits

from ...engine.planes.result import Planes
from ...io.images import Cards, image_hdu
from ...io.results.cube import value_columns
from ...io.results.header import fit_cards, run_cards
from ...io.results.planes import cube_with_axes
from ...io.results.tables import table_hdu
from ...physics.sparco import PARAMETERS
from .changes import Change, of_plane
from .errors import Uncertainties

PERCENTILES = (2.5, 16.0, 50.0, 84.0, 97.5)
PRODUCTS = re.compile(
    r"report\.html|bootstrap_(image|error|noise|significance|contrast|asymmetry|percentiles|cube|maps|planes)\.(fits|png)"
)


def last_draw(folder: Path) -> int:
    """The number of the last draw behind the maps in `folder`; 0 if there are none, or they are damaged."""
    try:
        return int(fits.getdata(folder / "bootstrap_cube.fits", "DRAWS")["draw"].max())
    except (OSError, KeyError, TypeError):
        return 0


def write_maps(errors: Uncertainties, folder: Path) -> None:
    result = errors.result
    cards = {
        **run_cards(result, result.fit.scene, errors.notes),
        **fit_cards(result.fit),
        "NBOOT": (len(errors.cube), "finite bootstrap draws"),
        "RESAMPLE": (errors.resample, "what was varied from draw to draw"),
        "ASYMLIM": (errors.asymmetry_threshold, "[sigma] above which an asymmetry is real"),
        **_error_cards(errors),
    }
    maps: dict[str, tuple[np.ndarray, str]] = {
        "image": (errors.image, "the reconstruction of the full data"),
        "error": (errors.std, "total one-sigma error of each pixel"),
        "noise": (errors.noise, "one-sigma error from the noise alone"),
        "significance": (errors.significance, "smoothed flux over its total error"),
        "contrast": (errors.contrast, "excess over the surroundings, over its total error"),
        "asymmetry": (errors.asymmetry, "excess over the best symmetric source, over its total error"),
        "percentiles": (errors.percentiles(PERCENTILES), f"percentiles {', '.join(f'{q:g}' for q in PERCENTILES)}"),
        "cube": (errors.cube, "the draws"),
    }
    for name, (array, meaning) in maps.items():
        unit = {"BUNIT": ("", "in sigma")} if name in ("significance", "contrast", "asymmetry") else {}
        hdus = fits.HDUList([image_hdu(array, errors.ps, {**cards, **unit, "QUANTITY": meaning})])
        if name == "cube":
            hdus.append(
                table_hdu("DRAWS", {"draw": errors.number, "fdata": errors.fdata, **value_columns(errors.values)})
            )
        hdus.writeto(folder / f"bootstrap_{name}.fits")
    if result.planes and errors.planes is not None:
        _plane_maps(errors, result.planes, cards).writeto(folder / "bootstrap_planes.fits")


def _plane_maps(errors: Uncertainties, planes: Planes, cards: Cards) -> fits.HDUList:
    """Each plane's error, and how many sigma it differs from the first."""
    std, sigmas = np.empty((2, *planes.images.shape), np.float32)
    waves, dates = ([None] if len(axis) == 1 else axis.tolist() for axis in (planes.wavelengths, planes.mjds))
    first = of_plane(errors, waves[0], dates[0])
    for epoch, wave in np.ndindex(planes.axes.shape):
        own = of_plane(errors, waves[wave], dates[epoch])
        std[epoch, wave], sigmas[epoch, wave] = own.std, Change(first, own).sigmas
    hdus = cube_with_axes(std, planes, {**cards, "QUANTITY": "total one-sigma error of each pixel of each plane"})
    change = cube_with_axes(sigmas, planes, {"QUANTITY": "the change from the first plane, in sigma"})[0]
    hdus.append(fits.ImageHDU(change.data, change.header, name="CHANGE"))
    return hdus


def _error_cards(errors: Uncertainties) -> Cards:
    """A component's values have names too long for a key, so they go by their place in SFITTED."""
    cards = {}
    for number, name in enumerate(errors.result.settings.fit, 1):
        key, what = (name.upper(), name) if name in PARAMETERS else (number, f"value {number} of SFITTED")
        cards[f"E_{key}"] = errors.fitted[name].error, f"total error of the fitted {what}"
    return cards
