"""Arranging flat lists of points as tables of rows by channels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from ...errors import InputError
from ...physics.measurements import Measurements
from ...physics.units import Indices

MAX_TABLES = 10_000
_MANY_TABLES = 200  # astropy takes about 10 ms a table
_MAX_CELLS_PER_POINT = 8

Channels = tuple[int, ...]  # each numbered in order of wavelength


@dataclass(frozen=True, eq=False)
class Layout:
    """Which point goes in each cell of one table to be written."""

    instrument: int
    channels: tuple[tuple[float, float], ...]  # wavelength and width, in metres
    point: Indices  # (rows, channels) the point in each cell, or -1

    @property
    def spectrum(self) -> tuple[int, tuple[tuple[float, float], ...]]:
        """Equal for layouts that can share an OI_WAVELENGTH table."""
        return self.instrument, self.channels

    @property
    def first(self) -> Indices:
        """(rows,) a point of each row."""
        return self.point[np.arange(len(self.point)), (self.point >= 0).argmax(axis=1)]


@dataclass
class _Draft:
    """The rows that have been gathered for one table so far."""

    channels: Channels
    runs: list[tuple[Channels, list[int]]] = field(default_factory=list)  # rows that have the same wavelengths
    rows: int = 0
    points: int = 0


def paired(one: Measurements, other: Measurements) -> tuple[Measurements, list[Indices]]:
    """The cells of two observables that share their tables, and each cell's point in either, or -1."""
    both = Measurements.joined([one, other])
    second = np.arange(len(both)) >= len(one)
    # Points that are alike in all of this are paired in the order in which they come.
    uv, mjd = both.uv.reshape(len(both), -1).T, np.nan_to_num(both.mjd)
    alike = _numbered(*uv, both.wave, both.band, mjd, *both.stations.T, both.instrument, both.file)
    order = np.lexsort((second, alike))
    starts = np.flatnonzero(np.diff(2 * alike[order] + second[order], prepend=-1))
    turn = np.empty(len(both), np.int64)
    turn[order] = np.arange(len(both)) - np.repeat(starts, np.diff(starts, append=len(both)))
    _, leader, cell = np.unique(alike * len(both) + turn, return_index=True, return_inverse=True)
    leader = leader[cell]  # the first point in each point's cell

    # A block of `other` joins the block of `one` with which it shares a cell.
    block = _numbered(second, both.block)
    host = np.arange(block.max() + 1)
    np.minimum.at(host, block, block[leader])
    row = host[block]
    kept = np.flatnonzero(leader == np.arange(len(both)))
    # A row that gains channels is put in order of wavelength, rising or falling as it began.
    _, start, row_of = np.unique(row[kept], return_index=True, return_inverse=True)
    wave, gained = both.wave[kept], np.bincount(row_of, second[kept]) > 0
    direction = np.where(wave[np.minimum(start + 1, len(kept) - 1)] < wave[start], -1, 1) * (
        gained & ~second[kept][start]
    )
    kept = kept[np.lexsort((direction[row_of] * wave, start[row_of]))]
    place = np.full((2, len(both)), -1)
    place[second * 1, leader] = np.arange(len(both)) - second * len(one)
    # An amplitude and a phase of different orders still share a row.
    cells = replace(both, block=row, order=np.zeros_like(both.order), correlated=np.zeros_like(both.correlated))
    return cells[kept], [*place[:, kept]]


def arrange(points: Measurements, traits: Indices, keep_order: bool) -> list[Layout]:
    """A row for each block, in tables whose points have equal `traits` and one instrument.

    Without `keep_order`, rows are regrouped if they would need many tables as they come.
    """
    _, first, block = np.unique(points.block, return_index=True, return_inverse=True)
    order = np.argsort(first[block], kind="stable")
    starts = np.flatnonzero(points[order].starts_row() | (np.diff(traits[order], prepend=-1) != 0))
    wave, band = points.wave.astype(np.float32), points.band.astype(np.float32)  # as OI_WAVELENGTH holds them
    channel = _numbered(traits, points.instrument, wave, band)
    example = np.unique(channel, return_index=True)[1]
    numbers = channel[order].tolist()
    rows = [tuple(numbers[start:stop]) for start, stop in pairwise([*starts.tolist(), len(numbers)])]

    drafts = _draft(rows, range(len(rows)))
    if len(drafts) > _MANY_TABLES and not keep_order:
        drafts = _draft(rows, sorted(range(len(rows)), key=rows.__getitem__))
    if len(drafts) > MAX_TABLES:
        raise InputError(f"The data's wavelengths need {len(drafts):,} tables, past the limit of {MAX_TABLES:,}.")

    def finished(draft: _Draft) -> Layout:
        point, done = np.full((draft.rows, len(draft.channels)), -1), 0
        for row, numbers in draft.runs:
            cells = order[starts[numbers, None] + np.arange(len(row))]
            point[done : done + len(numbers), _places(row, draft.channels)] = cells
            done += len(numbers)
        own = example[list(draft.channels)]
        return Layout(
            int(points.instrument[own[0]]), tuple(zip(wave[own].tolist(), band[own].tolist(), strict=True)), point
        )

    return [finished(draft) for draft in drafts]


def share_channels(layouts: Sequence[Layout]) -> list[Layout]:
    """Widen each layout to another's channels where those hold its own, so that an instrument keeps one INSNAME."""
    widest = sorted(dict.fromkeys(layout.spectrum for layout in layouts), key=lambda spectrum: -len(spectrum[1]))

    def widened(layout: Layout) -> Layout:
        width = len(layout.channels)
        for instrument, channels in widest[:_MANY_TABLES]:
            if instrument == layout.instrument and width < len(channels) <= _MAX_CELLS_PER_POINT * width:
                places = _places(layout.channels, channels)
                if len(places) == width:
                    point = np.full((len(layout.point), len(channels)), -1)
                    point[:, places] = layout.point
                    return Layout(instrument, channels, point)
        return layout

    return list(map(widened, layouts))


def _numbered(*columns: np.ndarray) -> Indices:
    """A number for each distinct combination of values, rising with the first column, then the second, and so on."""
    order = np.lexsort(columns[::-1])
    differs = np.logical_or.reduce([column[order][1:] != column[order][:-1] for column in columns])
    number = np.empty(len(order), np.int64)
    number[order] = np.concatenate([[0], np.cumsum(differs)])
    return number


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


def _places(row: Sequence[Any], channels: Sequence[Any]) -> list[int]:
    """Where the row's wavelengths fall among the channels, for as long as they come in the same order."""
    places: list[int] = []
    for place, wave in enumerate(channels):
        if len(places) < len(row) and wave == row[len(places)]:
            places.append(place)
    return places
