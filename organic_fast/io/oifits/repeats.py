"""Points that an earlier table also holds: a copy, a merged file, or another reduction of the same night.

Counted twice, they would shrink the errors, and cross-validation would test the fit on points that it has seen.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...physics.dates import DAY
from ...physics.measurements import channel_spacing
from ...physics.units import Array, Indices, Mask
from .standard import KINDS
from .table import Table

_SAME_TIME = 1 / DAY
_SAME_BASELINE = 0.01  # metres; the Earth moves a long baseline this far in a second
_MOST_REPEATS = 16  # of one row, that are looked at
_MIXERS = np.random.default_rng(0).integers(2**63, size=7, dtype=np.uint64) * np.uint64(2) + np.uint64(1)


@dataclass(frozen=True)
class Repeat:
    table: Table
    earlier: Table
    count: int
    identical: bool

    @property
    def reason(self) -> str:
        source = "table" if self.table.file == self.earlier.file else "file"
        return f"{'repeated from' if self.identical else 'also reduced in'} an earlier {source}"

    @property
    def notes(self) -> tuple[str, ...]:
        if self.identical:
            return ()
        if self.table.file == self.earlier.file:
            return (f"{self.table.file} has several tables for the same exposures. Only the first is read.",)
        return (
            f"{self.table.file} has other values for exposures that {self.earlier.file} holds, as another reduction "
            "would. Only the latter's are read. To choose, name the files that you want.",
        )


def drop_repeats(tables: Sequence[Table], masks: Sequence[Mask]) -> list[Repeat]:
    """Clears the repeated points in `masks`."""
    repeats: list[Repeat] = []
    for kind in KINDS:
        chosen = [(t, mask) for t, mask in zip(tables, masks, strict=True) if t.observable is kind and mask.any()]
        if len(chosen) > 1:
            repeats += [*_copies(*zip(*chosen, strict=True)), *_reductions(*zip(*chosen, strict=True))]
    return repeats


def _hashes(table: Table, mask: Mask) -> np.ndarray:
    """Of each chosen point, in single precision, which a file's rewriting does not change."""
    baselines = table.baselines.reshape(len(mask), -1).T[..., None]
    key = np.zeros(mask.shape, np.uint64)
    with np.errstate(over="ignore"):
        for column, mixer in zip((table.value, table.error, table.channels, *baselines), _MIXERS, strict=False):
            key += column.astype(np.float32).view(np.uint32) * mixer
    return key[mask]


def _copies(tables: Sequence[Table], masks: Sequence[Mask]) -> Iterator[Repeat]:
    """Points with the same value, error, wavelength and baselines, unless their dates are known to differ."""
    keys = list(map(_hashes, tables, masks))
    if np.diff(np.sort(joined := np.concatenate(keys))).all():
        return
    sizes = list(map(len, keys))
    owner = np.repeat(np.arange(len(tables)), sizes)
    mjd = np.concatenate([np.repeat(table.mjd, mask.sum(axis=1)) for table, mask in zip(tables, masks, strict=True)])
    _, first, which = np.unique(joined, return_index=True, return_inverse=True)
    source = np.where(np.abs(mjd - mjd[first][which]) > _SAME_TIME, owner, owner[first][which])
    for number, (mask, sources) in enumerate(zip(masks, np.split(source, np.cumsum(sizes[:-1])), strict=True)):
        mask[mask] = sources == number
        for earlier, count in zip(*np.unique(sources[sources != number], return_counts=True), strict=True):
            yield Repeat(tables[number], tables[earlier], int(count), True)


def _reductions(tables: Sequence[Table], masks: Sequence[Mask]) -> Iterator[Repeat]:
    """Points with the same date, stations, baselines and wavelength, whatever their values."""
    for (earlier, later), (rows, repeats) in _same_exposures(tables, masks):
        one, other = tables[earlier], tables[later]
        if not _same_light(one, other):
            continue
        if one.stations and other.stations:
            same = (_names(one)[rows] == _names(other)[repeats]).all(axis=1)
            rows, repeats = rows[same], repeats[same]
        if not (_whole_exposures(one, rows) or _whole_exposures(other, repeats)):
            continue
        nearest, matched = _nearest_channels(one, other)
        before = np.count_nonzero(masks[later])
        np.logical_and.at(masks[later], repeats, ~(masks[earlier][rows][:, nearest] & matched))
        if count := before - np.count_nonzero(masks[later]):
            yield Repeat(other, one, int(count), False)


def _same_exposures(tables: Sequence[Table], masks: Sequence[Mask]) -> Iterator[tuple[Indices, Indices]]:
    """Each pair of tables, earlier and later, with (2, n) their rows that agree in date and baselines."""
    rows = [
        np.flatnonzero(mask.any(axis=1) & np.isfinite(table.mjd)) for table, mask in zip(tables, masks, strict=True)
    ]
    owner, row = np.repeat(np.arange(len(tables)), list(map(len, rows))), np.concatenate(rows)
    places = np.concatenate([_place(table, dated) for table, dated in zip(tables, rows, strict=True)])
    by_time = np.argsort(places[:, 0])
    if not ((np.diff(places[by_time, 0]) <= 1) & (np.diff(owner[by_time]) != 0)).any():
        return
    from scipy.spatial import KDTree  # takes longer to import than most data take to read

    _, near = KDTree(places).query(places, _MOST_REPEATS, p=np.inf, distance_upper_bound=1)
    later, rank = np.nonzero(np.append(owner, len(tables))[near] < owner[:, None])
    pairs = np.stack([near[later, rank], later])
    pairs = pairs[:, np.lexsort(owner[pairs])]
    for part in np.split(pairs, np.flatnonzero(np.diff(owner[pairs]).any(axis=0)) + 1, axis=1):
        if part.size:
            yield owner[part[:, 0]], row[part]


def _place(table: Table, rows: Indices) -> Array:
    """(rows, 4) in units of the tolerances, and the same in whichever order the telescopes are listed."""
    legs = np.array(table.observable.physics.legs)
    u, v = (legs @ table.baselines[rows].reshape(len(rows), legs.shape[1], 2)).T
    shape = [np.abs(length).mean(axis=0) / _SAME_BASELINE for length in (u, v, (u + v) / 2)]
    return np.column_stack([table.mjd[rows] / _SAME_TIME, *shape])


def _whole_exposures(table: Table, rows: Indices) -> bool:
    """Simulators observe with several configurations at once, which share a few baselines and no noise."""
    at_those_times = np.isin(table.mjd, table.mjd[rows]) & table.usable.any(axis=1)
    return len(np.unique(rows)) > 0.75 * int(np.count_nonzero(at_those_times))


def _names(table: Table) -> np.ndarray:
    return np.sort(np.array([station.name.casefold() for station in table.stations])[table.row_stations], axis=1)


def _same_light(one: Table, other: Table) -> bool:
    """GRAVITY's two detectors and two polarisations see one exposure through different photons."""

    def family(table: Table) -> str:
        """Without PIONIER's wavelengths, or the number that a merging program adds."""
        return re.sub(r"\(.*\)|(_v?\d+)+$", "", table.insname.casefold())

    def beam(table: Table) -> set[str]:
        return {"ft", "sc", "p1", "p2"}.intersection(re.split(r"[\W_]", table.insname.casefold()))

    if one.file == other.file:
        return family(one) == family(other)
    return beam(one) <= beam(other) or beam(other) <= beam(one)


def _nearest_channels(one: Table, other: Table) -> tuple[Indices, Mask]:
    """For each channel of `other`, the nearest of `one` and whether it falls within that."""
    order = np.argsort(wave := np.nan_to_num(one.channels))
    nearest = order[np.searchsorted((wave[order][1:] + wave[order][:-1]) / 2, other.channels)]
    spacing = channel_spacing(one.channels)
    width = np.maximum(np.where(spacing > 0, spacing, one.band), 1e-6 * wave)
    return nearest, np.abs(other.channels - wave[nearest]) < width[nearest] / 2
