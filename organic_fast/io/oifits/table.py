"""One observable of one OIFITS table, as a grid of rows by channels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...physics.measurements import ABSOLUTE
from ...physics.provenance import Station
from ...physics.units import Array, Indices, Mask
from .standard import TableKind
from .targets import Entry


@dataclass(frozen=True, eq=False)
class Table:
    file: str
    index: int  # in the HDUList
    observable: TableKind
    insname: str
    entries: tuple[Entry, ...]  # the targets that have rows here
    row_entry: Indices  # (rows,) into `entries`
    stations: tuple[Station, ...]
    row_stations: Indices  # (rows, telescopes) into `stations`, or UNKNOWN
    mjd: Array  # (rows,)
    channels: Array  # (channels,) metres
    band: Array  # (channels,) metres
    baselines: Array  # (rows, 2) or (rows, 2, 2) metres
    value: np.ndarray  # (rows, channels) phases are in degrees
    error: np.ndarray
    flag: Mask
    order: int = ABSOLUTE
    correlated: bool = False
    common: Array | float = 0.0  # (rows, 1) or (rows, channels): the share of the variance that a row has in common
    refusal: str = ""  # the reason why none of the points can be used
    notes: tuple[str, ...] = ()

    @cached_property
    def faults(self) -> dict[str, Mask]:
        """(rows, channels) for each reason to drop a point."""
        located = np.isfinite(self.baselines).reshape(len(self.value), -1).all(axis=1, keepdims=True)
        finite = np.isfinite(self.value) & np.isfinite(self.error) & np.isfinite(self.channels) & located
        faults = {"flagged": self.flag, "not finite": ~finite, "with an error not above zero": self.error <= 0}
        if self.order != ABSOLUTE and not self.observable.physics.is_phase:  # its logarithm is taken
            faults["not above zero"] = self.value <= 0
        return faults | ({self.refusal: np.ones_like(finite)} if self.refusal else {})

    @cached_property
    def usable(self) -> Mask:
        """(rows, channels) free of all those faults."""
        return ~np.logical_or.reduce(list(self.faults.values()))
