"""The input's settings, with an account of which were used."""

import math
from typing import Any

from astropy.io import fits

from ...errors import InputError, check_integer, check_number
from ..cards import decode_text

INPUT, OUTPUT = "IMAGE-OI INPUT PARAM", "IMAGE-OI OUTPUT PARAM"
_BOOKKEEPING = {"EXTNAME", "EXTVER", "HDUNAME", "CHECKSUM", "DATASUM", "LONGSTRN", "COMMENT", "HISTORY", ""}


class Parameters:
    """A key counts as used only once `used` holds the value that the reconstruction really had."""

    def __init__(self, header: fits.Header) -> None:
        self.given: dict[str, Any] = {
            key: decode_text(value.strip()) if isinstance(value, str) else value
            for key, value in header.copy(strip=True).items()
            if key not in _BOOKKEEPING and value not in (None, "")
        }
        self.used: dict[str, Any] = {}

    def _value(self, key: str, default: object) -> Any:
        if key not in self.given and default is None:
            raise InputError(f"{INPUT} needs a value for {key}.")
        return self.given.get(key, default)

    def number(self, key: str, default: float | None = None, low: float = -math.inf, high: float = math.inf) -> float:
        return check_number(key, self._value(key, default), low, high)

    def integer(self, key: str, default: int, low: int, high: int) -> int:
        return check_integer(key, self._value(key, default), low, high)

    def choice(self, key: str, choices: tuple[str, ...], default: str | None = None) -> str:
        """One of `choices`, in any case. Older files have a logical for ALL or NONE."""
        given = self._value(key, default)
        word = {"TRUE": "ALL", "T": "ALL", "FALSE": "NONE", "F": "NONE"}.get(str(given).upper(), str(given).upper())
        if word not in choices:
            raise InputError(f"{key} = {given!r} is not supported. It can be {', '.join(choices)}.")
        return word

    def logical(self, key: str, default: bool) -> bool:
        value = self._value(key, default)
        if not isinstance(value, bool):
            raise InputError(f"{key} must be T or F, not {value!r}.")
        return value

    def unused(self) -> dict[str, Any]:
        """The settings given that had no effect, or that gave way to another value."""
        return {key: value for key, value in self.given.items() if not _same(value, self.used.get(key))}


def _same(given: object, used: object) -> bool:
    if isinstance(given, int | float) and isinstance(used, int | float):
        return math.isclose(given, used, rel_tol=1e-12)
    return str(given).upper() == str(used).upper() or (given is False and used == "NONE")
