"""Arranging flat lists of points as tables of rows by channels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

import numpy as np

from ...errors import InputError
from ...physics.measurements import Measurements
from ...physics.units import Array, Indices

MAX_TABLES = 10_000
_MANY_TABLES = 200  # astropy takes about 10 ms a table
_MAX_CELLS_PER_POINT = 8
_SAME_BASELINE = 1e-6  # relative; allows for uv worked out in float32

Channels = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Sheet:
    """One table to be written."""

    channels: Channels  # metres
    baselines: Array  # (rows, 2) or (rows, 4) metres
    point: Indices  # (rows, channels) the point in each cell, or -1


@dataclass
class _Draft:
    channels: Channels
    runs: list[tuple[Channels, list[int]]] = field(default_factory=list)  # rows that have the same wavelengths
    rows: int = 0
    points: int = 0


def arrange(points: Measurements, keep_order: bool) -> list[Sheet]:
    """A row for each block. Without `keep_order`, rows are regrouped if they would need many tables as they come."""
    if len(points) == 0:
        return []
    _, first, block = np.unique(points.block, return_index=True, return_inverse=True)
    order = np.argsort(first[block], kind="stable")
    baseline = (points.uv.reshape(len(points), -1) * points.wave[:, None])[order]
    # A row has one baseline, so a block that holds several is split.
    moved = np.abs(np.diff(baseline, axis=0)).max(axis=1) > _SAME_BASELINE * np.abs(baseline[1:]).max(axis=1)
    starts = np.flatnonzero(np.concatenate([[True], moved | (np.diff(block[order]) != 0)]))
    wave = points.wave[order].astype(np.float32).tolist()  # as EFF_WAVE holds it
    rows = [tuple(wave[start:stop]) for start, stop in pairwise([*starts.tolist(), len(wave)])]

    drafts = _draft(rows, range(len(rows)))
    if len(drafts) > _MANY_TABLES and not keep_order:
        drafts = _draft(rows, sorted(range(len(rows)), key=rows.__getitem__))
    if len(drafts) > MAX_TABLES:
        raise InputError(f"The data's wavelengths need {len(drafts):,} tables, past the limit of {MAX_TABLES:,}.")

    def sheet(draft: _Draft) -> Sheet:
        point, done = np.full((draft.rows, len(draft.channels)), -1), 0
        for row, numbers in draft.runs:
            cells = order[starts[numbers, None] + np.arange(len(row))]
            point[done : done + len(numbers), _places(row, draft.channels)] = cells
            done += len(numbers)
        return Sheet(draft.channels, baseline[starts[[n for _, numbers in draft.runs for n in numbers]]], point)

    return [sheet(draft) for draft in drafts]


def _draft(rows: Sequence[Channels], order: Iterable[int]) -> list[_Draft]:
    """Successive rows share a table while one list of channels holds them all, without too many empty cells."""
    drafts = [draft := _Draft(())]
    for row, run in groupby(order, key=rows.__getitem__):
        numbers = list(run)
        channels, points = _joined(draft.channels, row), len(row) * len(numbers)
        cells = len(channels) * (draft.rows + len(numbers))
        if not channels or cells > _MAX_CELLS_PER_POINT * (draft.points + points):
            drafts.append(draft := _Draft(channels := row))
        draft.channels, draft.rows, draft.points = channels, draft.rows + len(numbers), draft.points + points
        draft.runs.append((row, numbers))
    return drafts[1:]


def _joined(channels: Channels, row: Channels) -> Channels:
    """Channels that hold both lists in their own orders; none if the two are unrelated or disagree."""
    if len(_places(row, channels)) == len(row):
        return channels
    if set(row).isdisjoint(channels):
        return ()
    rising = tuple(sorted({*channels, *row}))
    for joined in (row, rising, rising[::-1]):
        if all(len(_places(part, joined)) == len(part) for part in (channels, row)):
            return joined
    return ()


def _places(row: Channels, channels: Channels) -> list[int]:
    """Where the row's wavelengths fall among the channels, for as long as they come in the same order."""
    places: list[int] = []
    for place, wave in enumerate(channels):
        if len(places) < len(row) and wave == row[len(places)]:
            places.append(place)
    return places
