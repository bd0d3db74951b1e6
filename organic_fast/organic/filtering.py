"""A cube without its worst groups of restarts."""

from pathlib import Path

import numpy as np

from ..engine.combine import median_image
from ..engine.scoring import frgl_of
from ..errors import InputError, check_integer
from ..io.images import Cards
from ..physics.units import Array
from ..plots import save_figure
from ..plots.clusters import labelled_image
from ..plots.observables import chi2_text
from ..prior.prior import Prior
from .cube import Cube
from .cube_file import CubeFile


def write_filtered(cube: Cube, folder: Path, ncluster: int, prior: Prior) -> Array:
    if not isinstance(cube, Cube):
        raise InputError(f"cube must be a Cube, not {cube!r:.80}.")
    dropped = check_integer("ncluster", ncluster, 0, cube.nkmeans - 1)
    kept = cube.source.only(cube.kmeans < cube.nkmeans - dropped)
    median = median_image(kept.images)
    losses = _losses(kept, median, prior)
    kept.write(folder / "cube_filtered.fits")
    kept.write_image(median, folder / "median_image_filtered.fits", {"NKEPT": len(kept.images), **losses})
    label = f"Median of {len(kept.images)} restarts" + ("" if kept.data is None else f": {chi2_text(losses['FDATA'])}")
    save_figure(labelled_image(median, kept.ps, kept.star, label), folder / "median_image_filtered.png", overwrite=True)
    return median


def _losses(cube: CubeFile, image: Array, prior: Prior) -> Cards:
    """Only the prior that made a cube gives an frgl that compares with those of its planes."""
    fdata, frgl, mu = cube.fdata(image), np.nan, cube.header.get("MU")
    if cube.data is not None and cube.header["PRIORSUM"] == prior.digest:
        frgl = float(frgl_of(prior, image[None])[0])
    return {"FTOT": fdata + mu * frgl if mu else fdata, "FDATA": fdata, "FRGL": frgl}
