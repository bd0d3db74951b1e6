"""Reading an input file."""

from dataclasses import dataclass
from pathlib import Path

from astropy.io import fits

from ...errors import LONGEST_WAVE, InputError
from ...physics.observations import Observations
from ..cards import decode_text
from ..fitsfile import parsing
from ..oifits import Selection, SeveralTargets, Table, gather, open_oifits, read_tables, select
from .parameters import INPUT, Parameters
from .stars import Stars, read_stars
from .use import read_use


@dataclass(frozen=True, eq=False)
class Request:
    hdus: fits.HDUList
    parameters: Parameters
    start: fits.PrimaryHDU | fits.ImageHDU
    tables: list[Table]
    selection: Selection
    data: Observations
    stars: Stars


def read_request(path: Path) -> Request:
    if not path.is_file():
        raise InputError(f"There is no input file at {path}.")
    hdus = open_oifits(path)
    with parsing(path):
        if INPUT not in hdus:
            raise InputError(f"{path} has no {INPUT} table. For plain OIFITS, use `organic-fast reconstruct`.")
        parameters = Parameters(hdus[INPUT].header)
        start = _start_image(hdus, parameters)
    if not (tables := read_tables(hdus, str(path))):
        raise InputError(f"There are no OI_VIS2, OI_T3 or OI_VIS data in {path}.")
    selection = _select(tables, parameters)
    data = gather(tables, selection)
    return Request(
        hdus, parameters, start, tables, selection, data.using(read_use(parameters, data)), read_stars(parameters)
    )


def _start_image(hdus: fits.HDUList, parameters: Parameters) -> fits.PrimaryHDU | fits.ImageHDU:
    wanted = str(parameters.given.get("INIT_IMG", ""))
    images = [(decode_text(str(hdu.header.get("HDUNAME", ""))), hdu) for hdu in hdus if hdu.is_image and hdu.size]
    for name, hdu in images:
        if name and name.strip().upper() == wanted.upper():
            parameters.used["INIT_IMG"] = name
            return hdu
    known = ", ".join(repr(name) for name, _ in images if name) or "none"
    raise InputError(
        f"INIT_IMG = {wanted!r} must be the HDUNAME of an image, which fixes the grid. The file has {known}."
    )


def _select(tables: list[Table], parameters: Parameters) -> Selection:
    low, high = parameters.number("WAVE_MIN", -1, high=LONGEST_WAVE), parameters.number("WAVE_MAX", -1)
    if 0 <= high < low:
        raise InputError(f"WAVE_MIN = {low:g} is above WAVE_MAX = {high:g}.")
    target = parameters.given.get("TARGET")
    try:
        selection = select(tables, target, None, (max(low, 0), high if 0 <= high < LONGEST_WAVE else None))
    except SeveralTargets as several:
        choices = ", ".join(str(star) for star, *_ in several.choices)
        raise InputError(f"The file holds several targets, so TARGET must name one: {choices}.") from None
    parameters.used |= {"TARGET": target or selection.provenance.target, "WAVE_MIN": low, "WAVE_MAX": high}
    return selection
