"""FITS images in FITS orientation: north toward the last row, east toward column 0."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy.io import fits
from numpy.typing import ArrayLike
from scipy.ndimage import shift

from ..errors import InputError, check_integer, check_positive
from ..files import PathLike, atomic
from ..physics.units import Array
from .cards import encode_text
from .fitsfile import open_fits, parsing
from .models import intensity, mend_centre, without_star
from .pixel_grid import PixelGrid, origin
from .sources import Source, find_files

MAX_BYTES = 4 << 30

Cards = Mapping[str, Any]  # keyword -> value, or (value, comment)


class SkyImage(NamedTuple):
    pixels: Array  # (n, n)
    ps: float | None  # mas; None if the header has no pixel size


def offset_cards(shape: tuple[int, ...], ps: float, key: str = "") -> Cards:
    """World coordinates in mas from the star. `key` is the letter of an alternative set."""
    row, column = origin(*shape[-2:])
    cards: dict[str, Any] = {}
    for axis, kind, direction, reference, step in ((1, "X", "east", column, -ps), (2, "Y", "north", row, ps)):
        what = f"{kind}OFFSET", f"offset toward the {direction}"
        values = {"CTYPE": what, "CUNIT": "mas", "CRPIX": reference + 1.0, "CRVAL": 0.0, "CDELT": step}
        cards |= {f"{name}{axis}{key}": value for name, value in values.items()}
    return cards


def image_hdu(
    array: ArrayLike, ps: float, cards: Cards | None = None, *, name: str | None = None
) -> fits.PrimaryHDU | fits.ImageHDU:
    """An image or cube with world coordinates in mas from the star; an extension if it has a `name`.

    Text in `cards` goes through `encode_text`. NaN and infinity, which a card cannot hold, become undefined values.
    """
    pixels, ps = np.asarray(array), check_positive("ps", ps)
    if pixels.ndim not in (2, 3) or pixels.size == 0 or pixels.dtype.kind not in "fiub":
        raise InputError(f"An image or cube is real numbers on 2 or 3 axes, not {pixels.dtype} of {pixels.shape}.")
    pixels = pixels.astype(np.result_type(pixels.dtype, np.float32), copy=False)
    hdu = fits.PrimaryHDU(pixels) if name is None else fits.ImageHDU(pixels, name=name)
    for keyword, card in {**offset_cards(pixels.shape, ps), **(cards or {})}.items():
        value, comment = card if isinstance(card, tuple) else (card, "")
        if isinstance(value, str):
            value = encode_text(value)
        elif isinstance(value, float | np.floating) and not math.isfinite(value):
            value = None
        # A comment gives way to its value: astropy would cut it too, but with a warning.
        used = max(len(fits.Card(keyword, value).image.rstrip()), 30)
        hdu.header[keyword] = value, comment[: max(77 - used, 0)]
    return hdu


def write_image(
    array: ArrayLike, ps: float, path: PathLike, cards: Cards | None = None, overwrite: bool = False
) -> None:
    hdu = image_hdu(array, ps, cards)
    with atomic(path, overwrite=overwrite) as partial:
        hdu.writeto(partial)


def read_image(path: PathLike, plane: int | None = None) -> SkyImage:
    """A square image in FITS orientation with the header's reference pixel at the origin, and its pixel size.

    `plane`, counted from zero, chooses among the total-intensity planes of a cube.
    """
    file, planes, header = _opened(path)
    if plane is None and len(planes) > 1:
        raise InputError(f"{file} holds {len(planes)} images. Choose one with plane= (--plane), counting from 0.")
    return _oriented(file, planes[check_integer("plane", 0 if plane is None else plane, 0, len(planes) - 1)], header)


def read_cube(path: PathLike, shape: Sequence[int]) -> SkyImage:
    """All the planes, each as `read_image` gives it, along axes of this `shape`."""
    file, planes, header = _opened(path)
    if len(planes) != math.prod(shape):
        raise InputError(f"{file} holds {len(planes)} images, but the dates and wavelengths make {math.prod(shape)}.")
    images = [_oriented(file, plane, header) for plane in planes]
    return SkyImage(np.reshape([image.pixels for image in images], (*shape, *images[0].pixels.shape)), images[0].ps)


def _opened(path: PathLike) -> tuple[Path, np.ndarray, fits.Header]:
    file, *others = find_files(path)
    if others:
        raise InputError(f"{path} stands for {len(others) + 1} files. Name one image.")
    data, header = _first_image(file)
    mend_centre(data, header)
    return file, intensity(data, header), header


def _oriented(file: Path, plane: np.ndarray, header: fits.Header) -> SkyImage:
    pixels = plane.astype(np.float64)
    if not np.isfinite(pixels).all():
        raise InputError(f"{file} holds NaN or infinite pixels. Set them to zero.")
    with parsing(f"The header of {file}"):
        grid = PixelGrid.from_header(header, pixels.shape)
    return SkyImage(grid.reorient(pixels), grid.ps)


def read_planes(source: Source) -> Iterator[Array]:
    """Every total-intensity plane of every file, on the file's own pixels and without the direct starlight."""
    for file in find_files(source):
        data, header = _first_image(file)
        # Our origin lies half a pixel north and east of the middle of an even image, where MCFOST has its star.
        step = mend_centre(data, header) * (-1, 1)
        for plane in without_star(data, header):
            yield shift(plane, step, order=1, mode="nearest") if step.any() else plane


def _first_image(path: Path) -> tuple[np.ndarray, fits.Header]:
    with open_fits(path, MAX_BYTES, padded=False) as hdus, parsing(path):
        for hdu in hdus:
            if hdu.is_image and len(hdu.shape) >= 2 and all(hdu.shape):
                return hdu.data, hdu.header
    raise InputError(f"{path} holds no image.")
