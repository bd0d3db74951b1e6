"""Loading a saved result."""

from pathlib import Path

from astropy.io import fits

from ...engine.result import Reconstruction
from ...errors import InputError
from ...files import PathLike, as_path
from ..fitsfile import open_fits, parsing
from .cube import read_cube
from .folder import CUBE
from .header import FORMAT, FORMAT_KEY

MAX_BYTES = 32 << 30


def read_result(folder: PathLike) -> Reconstruction:
    path = as_path(folder) / CUBE
    if not path.parent.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that a result was saved in.")
    if not path.is_file():
        raise InputError(f"{folder} holds no saved result: it has no {CUBE}.")
    with open_checked(path) as hdus, parsing(path):
        return read_cube(hdus)


def open_checked(path: Path) -> fits.HDUList:
    """A file from `write_checked`, in a format that this release knows and with its data as they were written."""
    hdus = open_fits(path, MAX_BYTES)
    with parsing(path):
        version = hdus[0].header.get(FORMAT_KEY)
        if version is None:
            raise InputError(
                f"{path} was not saved by organic_fast: it has no {FORMAT_KEY} card. Upstream ORGANIC's files lack "
                "the data and settings of a result, but read_image opens their images."
            )
        if version > FORMAT:
            raise InputError(f"{path} has format {version}; this release reads up to {FORMAT}. Upgrade organic-fast.")
        for hdu in hdus:
            if hdu.verify_datasum() != 1:
                raise InputError(f"{path} is damaged: the data of {hdu.name} do not match their checksum.")
    return hdus
