"""One table's cards and columns by name, checked for type and shape."""

import math

import numpy as np
from astropy.io import fits

from ...errors import InputError
from ...physics.units import Array
from ..cards import decode_text


class Columns:
    def __init__(self, hdu: fits.BinTableHDU, label: str) -> None:
        self.header, self.data, self.label = hdu.header, hdu.data, label
        self.names = {name.upper(): name for name in self.data.dtype.names}
        self.insname = self.card("INSNAME")

    def __len__(self) -> int:
        return len(self.data)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def card(self, key: str) -> str:
        return card_text(self.header, key)

    def raw(self, name: str) -> np.ndarray:
        """(rows, ...) numbers."""
        column = np.asarray(self.data.field(self._name(name)))
        if column.dtype.kind not in "fiub":
            raise InputError(f"{self.label}: column {name} does not hold a fixed count of real numbers in each row.")
        return column

    def grid(self, name: str, *widths: int) -> np.ndarray:
        """(rows, width), for one of `widths`."""
        column = self.raw(name)
        width = math.prod(column.shape[1:])
        if width not in widths or width != max(column.shape[1:], default=1):
            wanted = f"{widths[0]}, one per channel of {self.insname!r}" if widths[0] > 1 else "1"
            raise InputError(f"{self.label}: column {name} has shape {column.shape}, but a row should hold {wanted}.")
        return column.reshape(-1, width)

    def scalars(self, name: str) -> Array:
        return self.grid(name, 1)[:, 0].astype(np.float64)

    def optional(self, name: str, width: int = 1) -> Array:
        """(rows, width) from a column that imaging can do without: NaN if it is missing or misshapen."""
        try:
            return self.grid(name, width).astype(np.float64)
        except InputError:
            return np.full((len(self), width), np.nan)

    def unit(self, name: str) -> str:
        return str(self.data.columns[self._name(name)].unit or "").strip()

    def text(self, name: str) -> list[str]:
        cells = np.asarray(self.data)[self._name(name)].astype(bytes).ravel()
        return [decode_text(cell.partition(b"\0")[0].decode(errors="replace").strip()) for cell in cells]

    def _name(self, name: str) -> str:
        if name not in self.names:
            raise InputError(f"{self.label} has no {name} column.")
        return self.names[name]


def card_text(header: fits.Header, key: str) -> str:
    """Empty if the card is missing or has no value."""
    value = header.get(key)
    return "" if value is None else decode_text(str(value).strip())
