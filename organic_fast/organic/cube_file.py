"""A cube of restarts on disk, ours or upstream's, and the files that are made from it."""

import json
import re
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from ..engine.scoring import measure, plain_likelihood
from ..errors import InputError, check_positive
from ..files import atomic
from ..io.cards import decode_text
from ..io.fitsfile import open_fits, parsing
from ..io.images import Cards, image_hdu, write_image
from ..io.results.header import FORMAT_KEY
from ..io.results.reader import MAX_BYTES
from ..io.results.tables import native, observation_hdus, read_observations, table_hdu
from ..io.results.writer import write_checked
from ..physics.catalogue import build
from ..physics.geometry import Geometry
from ..physics.observations import Observations
from ..physics.scene import Scene
from ..physics.sparco import SPARCO

LOSSES = ("ftot", "fdata", "frgl")
_SPARCO_KEYS = {
    **{"wave0": "SWAVE0", "denv": "SIND0", "fbkg": "SFLU3", "dbkg": "SIND3"},
    **{"fstar": "SFLU1", "dstar": "SIND1", "xstar": "SDEX1", "ystar": "SDEY1", "udstar": "SUD1"},
    **{"fsec": "SFLU2", "dsec": "SIND2", "xsec": "SDEX2", "ysec": "SDEY2"},
}
# Cards that describe this one file. The coordinates are written anew, since upstream's are a pixel off.
_OWN_CARDS = re.compile(rf"C(TYPE|UNIT|RPIX|RVAL|DELT)\d|DATASUM|CHECKSUM|{FORMAT_KEY}|COMMENT|HISTORY|")


@dataclass(frozen=True, eq=False)
class CubeFile:
    images: np.ndarray  # (planes, n, n) in FITS orientation
    metrics: dict[str, np.ndarray]  # a row for each plane
    header: fits.Header
    ps: float
    star: SPARCO
    data: Observations | None  # upstream's cubes hold none

    @classmethod
    def read(cls, path: Path) -> "CubeFile":
        if not path.is_file():
            raise InputError(f"There is no cube at {path}. Give the folder of one run, such as name/img_rec.")
        with open_fits(path, MAX_BYTES) as hdus, parsing(path):
            header, shape = hdus[0].header, hdus[0].shape
            if len(shape) != 3 or shape[1] != shape[2] or "METRICS" not in hdus:
                raise InputError(f"{path} is no cube of restarts: that has square planes and a METRICS table.")
            if any(hdu.verify_datasum() == 0 for hdu in hdus):
                raise InputError(f"{path} is damaged: its data do not match their checksum.")
            table = hdus["METRICS"].data
            metrics = {name.lower(): native(table[name]) for name in table.names}
            if len(table) != shape[0] or not metrics.keys() >= set(LOSSES):
                raise InputError(f"The METRICS of {path} must give {', '.join(LOSSES)} for each of {shape[0]} planes.")
            star = SPARCO(**{"fstar": 0.0} | {name: header[key] for name, key in _SPARCO_KEYS.items() if key in header})
            data = read_observations(hdus) if "PROVENANCE" in hdus else None
            cube = cls(native(hdus[0].data), metrics, header, check_positive("CDELT2", header["CDELT2"]), star, data)
        finite = np.isfinite(cube.images).all(axis=(1, 2)) & np.isfinite(metrics["ftot"])
        if not finite.all():
            warnings.warn(f"Left out {np.sum(~finite)} planes of {path} that are not finite.", stacklevel=4)
        return cube.only(finite)

    def only(self, planes: np.ndarray) -> "CubeFile":
        return replace(self, images=self.images[planes], metrics={k: rows[planes] for k, rows in self.metrics.items()})

    def fdata(self, image: np.ndarray) -> float:
        """The reduced chi2 of any image under the cube's data, stars and likelihood; NaN without data."""
        if self.data is None:
            return np.nan
        likelihood = self.header.get("FOURIER", "exact"), self.header.get("LOWCP", False)
        header = self.header
        described = (json.loads(decode_text(header[f"COMP{i + 1}"])) for i in range(header.get("NCOMP", 0)))
        scene, smearing = Scene(self.star, tuple(map(build, described))), header.get("SMEARING", False)
        geometry = Geometry(self.data, len(image), self.ps, *likelihood, smearing)
        return measure(plain_likelihood(geometry), image, scene, None, 0).fdata

    def write_image(self, image: np.ndarray, path: Path, cards: Cards) -> None:
        write_image(image, self.ps, path, {**self._inherited(), **cards}, overwrite=True)

    def write(self, path: Path) -> None:
        cards = self._inherited() | {"NKEPT": len(self.images), "CTYPE3": "Nrestart", "CDELT3": 1.0}
        metrics = table_hdu("METRICS", self.metrics)
        metrics.header["MU"] = self.header.get("MU")
        data = [] if self.data is None else observation_hdus(self.data)
        with atomic(path, overwrite=True) as partial:
            write_checked(fits.HDUList([image_hdu(self.images, self.ps, cards), metrics, *data]), partial)

    def _inherited(self) -> dict[str, Any]:
        return {
            key: (decode_text(value) if isinstance(value, str) else value, comment)
            for key, value, comment in self.header.copy(strip=True).cards
            if not _OWN_CARDS.fullmatch(key)
        }
