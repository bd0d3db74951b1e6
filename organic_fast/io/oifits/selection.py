"""Choosing the points of tables by target, instrument and wavelength, and counting what is left out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...errors import InputError
from ...physics.measurements import ABSOLUTE
from ...physics.provenance import Provenance
from ...physics.selecting import (
    OTHER_INSTRUMENTS,
    OTHER_WAVELENGTHS,
    TOO_FEW_CHANNELS,
    Names,
    Ranges,
    listed_names,
    match_instruments,
    says_something,
    wavelength_ranges,
    within,
)
from ...physics.units import Mask
from .repeats import drop_repeats
from .standard import CP, FLUX, V2
from .table import Table
from .targets import Entry, Target, ambiguities, merge_entries

_FAR_APART = 3600.0  # arcsec: more than precession and proper motion explain


class SeveralTargets(InputError):
    """The data hold more than one star, and none was chosen."""

    choices: Sequence[tuple[Target, int, int]] = ()  # each with its usable V2 and closure phases
    causes: Sequence[str] = ()  # why some that might be one star are not taken so


@dataclass(frozen=True, eq=False)
class Selection:
    masks: list[Mask]  # (rows, channels) for each table: the points that are both usable and chosen
    provenance: Provenance


def select(
    tables: Sequence[Table], target: Names = None, insname: Names = None, wavelength: Ranges = None
) -> Selection:
    bounds = wavelength_ranges(wavelength)
    instruments = match_instruments(list(dict.fromkeys(table.insname for table in tables)), insname)
    star = _choose_target(tables, target, instruments)
    dropped: dict[str, Counter[str]] = defaultdict(Counter)
    masks: list[Mask] = []
    notes: list[str] = []

    def drop(table: Table, mask: Mask, reason: str, applies: Mask) -> None:
        if count := np.count_nonzero(mask & applies):
            dropped[table.observable.name][reason] += int(count)
            mask &= ~applies

    for table in tables:
        masks.append(mask := np.repeat(_rows(table, star), len(table.channels), axis=1))
        drop(table, mask, OTHER_INSTRUMENTS, np.array(table.insname not in instruments))
        drop(table, mask, OTHER_WAVELENGTHS, ~within(table.channels, bounds) & np.isfinite(table.channels))
        notes += table.notes if mask.any() else ()
        for reason, applies in table.faults.items():
            drop(table, mask, reason, applies)
    for repeat in drop_repeats(tables, masks):
        dropped[repeat.table.observable.name][repeat.reason] += repeat.count
        notes += repeat.notes
    for table, mask in zip(tables, masks, strict=True):
        if table.order != ABSOLUTE:
            drop(table, mask, TOO_FEW_CHANNELS, ~says_something(mask.sum(axis=1, keepdims=True), table.order))

    used = [(table, rows) for table, mask in zip(tables, masks, strict=True) if (rows := mask.any(axis=1)).any()]
    if all(table.observable is FLUX for table, _ in used):
        raise InputError(
            " ".join([_nothing_left(star, sum(dropped.values(), Counter()), tables), *dict.fromkeys(notes)])
        )
    if star.spread > _FAR_APART:
        notes.append(
            f"The positions given for {star} are up to {star.spread / 3600:.1f} degrees apart. Check it is one star."
        )
    stations = (t.stations[n] for t, rows in used if t.stations for n in np.unique(t.row_stations[rows]))
    ra, dec = star.position or (None, None)
    origin = Provenance(
        star.names[0],
        star.names[1:],
        ra,
        dec,
        files=tuple(dict.fromkeys(table.file for table, _ in used)),
        instruments=tuple(dict.fromkeys(table.insname for table, _ in used)),
        stations=tuple(dict.fromkeys(stations)),
        notes=tuple(dict.fromkeys(notes)),
    )
    return Selection(masks, origin.dropping(dropped))


def _choose_target(tables: Sequence[Table], wanted: Names, instruments: set[str]) -> Target:
    rows: Counter[Entry] = Counter()
    for table in tables:
        for entry, count in zip(table.entries, np.bincount(table.row_entry), strict=True):
            rows[entry] += int(count)
    chosen = [table for table in tables if table.insname in instruments]
    with_fringes = [table for table in chosen if table.observable is not FLUX] or chosen
    observed = {entry for table in with_fringes for entry in table.entries}
    stars = [star for star in merge_entries(rows) if observed.intersection(star.entries)]

    def only(found: list[Target]) -> Target:
        if len(found) == 1:
            return found[0]
        causes, listing = ambiguities(found), ", ".join(map(str, found))
        message = f"The data hold {len(found)} targets. Choose one with target= (--target): {listing}."
        error = SeveralTargets(" ".join([message, *causes]))
        error.choices, error.causes = [(star, *_usable_counts(chosen, star)) for star in found], causes
        raise error

    def named(name: str) -> Target:
        if found := [star for star in stars if star.is_named(name)]:
            return only(found)
        listing = ", ".join(map(str, stars))
        raise InputError(f"There are no data on a target named {name!r}. The choices are {listing}.")

    if wanted is None:
        return only(stars)
    names = listed_names("target", wanted)
    if not isinstance(wanted, list | tuple | set | np.ndarray):
        return named(names[0])
    return Target.of(dict.fromkeys(e for name in names for e in named(name).entries if e.is_named(name)), rows)


def _rows(table: Table, star: Target) -> Mask:
    """(rows, 1)"""
    return np.array([entry in star.entries for entry in table.entries])[table.row_entry, None]


def _usable_counts(tables: Sequence[Table], star: Target) -> tuple[int, int]:
    v2, cp = (
        sum(int((table.usable & _rows(table, star)).sum()) for table in tables if table.observable is observable)
        for observable in (V2, CP)
    )
    return v2, cp


def _nothing_left(star: Target, dropped: Counter[str], tables: Sequence[Table]) -> str:
    reasons = ", ".join(f"{count} {reason}" for reason, count in dropped.items()) or "there are only spectra"
    message = f"No usable points are left for {star}: {reasons}."
    if OTHER_WAVELENGTHS in dropped:
        wave = np.concatenate([table.channels for table in tables if _rows(table, star).any()])
        message += f" Its data run from {np.nanmin(wave):.7g} to {np.nanmax(wave):.7g} m."
    return message
