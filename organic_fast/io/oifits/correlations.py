"""OI_CORR, reduced to one number for each row: the share of the variance that its channels have in common.

If channels have independent errors and one that they share, every pair of them has that share as its correlation. For
any other matrix, the mean correlation still gives the row's average its true error.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...errors import InputError
from ...physics.measurements import MOST_COMMON
from ...physics.units import Array, Indices
from .columns import Columns
from .standard import COMMON, CORRINDX
from .table import Table

_NEGLIGIBLE = 0.01  # of a correlation
_USED = "OI_CORR gives the share of each row's variance that its channels have in common, for the 'auto' recipe."
_BETWEEN_ROWS = "OI_CORR's correlations between different rows or observables are not used."
_UNEVEN = "Within a row, only the mean of OI_CORR's correlations is used, and not one below zero."


@dataclass(frozen=True, eq=False)
class Matrix:
    """Each pair of different points once."""

    indices: Indices  # (2, pairs)
    values: Array

    @classmethod
    def read(cls, columns: Columns) -> "Matrix":
        first, second, values = (columns.scalars(name) for name in ("IINDX", "JINDX", "CORR"))
        if not (abs(values) <= 1 + 1e-6).all():
            raise InputError(f"{columns.label} holds numbers outside -1 to 1, which are no correlations.")
        if not (abs(np.stack([first, second])) < 2**31).all():
            raise InputError(f"{columns.label} holds indices that are no 32-bit integers.")
        low, high = (end(first, second).astype(np.int64) for end in (np.minimum, np.maximum))
        once = np.unique((low << 32) + high, return_index=True)[1]
        once = once[low[once] != high[once]]
        return cls(np.stack([low[once], high[once]]), values[once])


def with_common(table: Table, columns: Columns, matrices: Mapping[str, Matrix]) -> Table:
    """`matrices` are the file's, by CORRNAME in lower case."""
    width, name = len(table.channels), columns.card("CORRNAME")
    if (own := COMMON + table.observable.value) in columns:
        return replace(table, common=np.nan_to_num(columns.optional(own, width)).clip(0, MOST_COMMON))
    if not name or (index := CORRINDX + table.observable.value) not in columns:
        return table
    if (matrix := matrices.get(name.casefold())) is None:
        return replace(
            table, notes=(*table.notes, f"No sound OI_CORR has CORRNAME {name!r}, so its correlations are not used.")
        )
    starts = np.nan_to_num(columns.optional(index)[:, 0])
    starts = np.where((starts >= 1) & (starts < 2**31), starts, -(2**40)).astype(np.int64)  # a row may have none
    order = starts.argsort()
    row = order[(np.searchsorted(starts[order], matrix.indices, "right") - 1).clip(0)]
    channel = matrix.indices - starts[row]
    is_ours = (channel >= 0) & (channel < width)
    in_one_row = is_ours.all(axis=0) & (row[0] == row[1])
    usable = is_ours & table.usable[row, channel.clip(0, width - 1)]
    within = in_one_row & usable.all(axis=0)

    count, values = table.usable.sum(axis=1), matrix.values[within]
    pairs = np.maximum(count * (count - 1) / 2, 1)
    mean, square = (np.bincount(row[0, within], x, len(starts)) / pairs for x in (values, values**2))
    share = mean.clip(0, MOST_COMMON)
    told = {
        _USED: share.any(),
        _BETWEEN_ROWS: (abs(matrix.values[usable.any(axis=0) & ~in_one_row]) > _NEGLIGIBLE).any(),
        _UNEVEN: (square - mean.clip(0) ** 2 > _NEGLIGIBLE**2).any(),
    }
    return replace(table, common=share[:, None], notes=(*table.notes, *(note for note, holds in told.items() if holds)))


class MatrixWriter:
    """Collects the pairs of a file's rows, for other programs. Ours reads the columns of shares, which are exact."""

    NAME, _MOST_PAIRS = "ROWS", 5_000_000

    def __init__(self) -> None:
        self.points, self.room, self.parts = 0, self._MOST_PAIRS, list[Matrix]()

    def add(self, common: Array) -> Indices | None:
        """The index of each row's first channel, for (rows, channels) shares; None if there is no room for them."""
        rows, width = common.shape
        if not 0 < (pairs := rows * width * (width - 1) // 2) <= self.room:
            return None
        starts, channels = self.points + 1 + width * np.arange(rows), np.array(np.triu_indices(width, 1))
        values = np.sqrt(common[:, channels[0]] * common[:, channels[1]])
        self.parts.append(Matrix((starts[:, None] + channels[:, None])[:, values > 0], values[values > 0]))
        self.points, self.room = self.points + common.size, self.room - pairs
        return starts

    def matrix(self) -> Matrix:
        return Matrix(np.hstack([part.indices for part in self.parts]), np.hstack([part.values for part in self.parts]))
