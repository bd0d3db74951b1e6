"""Opening a FITS file that is whole and of bounded size, and making tables."""

import gzip
import io
import lzma
import re
import threading
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.utils.data import get_readable_fileobj
from astropy.utils.exceptions import AstropyWarning

from ..errors import InputError

_WARNING_FILTERS = threading.RLock()  # catch_warnings changes state that all threads share
_SIZE_CARD = re.compile(rb"(Z?NAXIS|TFIELDS|NAXIS\d+|[PG]COUNT) *= *([+-]? *\d+) *(/|$)", re.IGNORECASE)
_MOST_AXES = 999  # and columns
_FAILURES = (
    OSError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    AssertionError,
    ArithmeticError,
    UnboundLocalError,
    fits.VerifyError,
)


@contextmanager
def parsing(what: object) -> Iterator[None]:
    """Turn astropy's many ways of failing on a damaged file into one error, and hush its remarks on style."""
    with _WARNING_FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)
        try:
            yield
        except InputError:
            raise
        except _FAILURES as error:
            raise InputError(f"{what} is truncated or damaged ({' '.join(str(error).split())}).") from error


def open_fits(path: Path, max_bytes: int, *, padded: bool = True) -> fits.HDUList:
    """All the HDUs, held in memory. With `padded`, the last must fill its block, or more may have been cut off."""
    content = _read(path, max_bytes)
    if not content.startswith(b"SIMPLE"):
        raise InputError(f"{path} is {'not a FITS file' if content else 'empty'}.")
    _check_sizes(content, path)
    with parsing(path):
        hdus = fits.open(io.BytesIO(content), lazy_load_hdus=False)
        last = hdus[-1].fileinfo()
        end = last["datLoc"] + (last["datSpan"] if padded else hdus[-1].size)
    if end > len(content):
        raise InputError(f"{path} is truncated: it has {len(content):,} bytes and its headers promise {end:,}.")
    if content[end:].strip(b"\0 \t\r\n"):
        raise InputError(f"{path} is truncated or damaged: what follows its first {end:,} bytes is no whole HDU.")
    return hdus


def binary_table(name: str, columns: Sequence[fits.Column] | np.ndarray) -> fits.BinTableHDU:
    """As `BinTableHDU.from_columns`, which would spend a tenth of a second on importing `astropy.table`."""
    hdu = fits.BinTableHDU()
    hdu.data, hdu.name = fits.FITS_rec.from_columns(columns), name
    return hdu


def _check_sizes(content: bytes, path: Path) -> None:
    """astropy loops over as many axes and columns as a header claims, and seeks backward over a negative size."""
    beginnings = np.frombuffer(content, "<u4", len(content) // 80 * 20)[::20] | 0x20202020  # of cards, in lower case
    for start in 80 * np.flatnonzero(np.isin(beginnings, np.frombuffer(b"naxiznaxtfiepcougcou", "<u4"))):
        if card := _SIZE_CARD.match(content[start : start + 80]):
            key, count = card[1].decode().upper(), int(card[2].replace(b" ", b""))
            if count < 0 or (count > _MOST_AXES and key.endswith("S")):
                allowed = "no negative size" if count < 0 else _MOST_AXES
                raise InputError(f"{path} is damaged: a header has {key} = {count:,}, and FITS allows {allowed}.")


def _read(path: Path, max_bytes: int) -> bytes:
    with path.open("rb") as file:
        try:
            with get_readable_fileobj(file, encoding="binary") as stream:
                stream.seek(max_bytes)  # holds nothing in memory, whatever size a small gzip stands for
                if stream.read(1):
                    raise InputError(f"{path} is past the limit of {max_bytes >> 20:,} MiB a file, once unpacked.")
                stream.seek(0)
                return stream.read()
        except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
            raise InputError(f"{path} is truncated or damaged ({error}).") from error
