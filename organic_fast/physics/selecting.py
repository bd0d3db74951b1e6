"""Keeping the points at given dates, wavelengths, baselines, stations and instruments."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError, check_number, check_wavelength
from ..lists import several
from .dates import to_mjd
from .measurements import UNKNOWN, Measurements
from .observables import OBSERVABLES, Observable
from .provenance import Provenance
from .units import Array, Mask

if TYPE_CHECKING:
    from .observations import Observations

Names = str | Iterable[str] | None
Range = Sequence[float | str | None]
Ranges = Range | Sequence[Range] | None
Bounds = list[tuple[float, float]]
_Test = Callable[[Measurements, Observable], Mask | np.bool_]

OTHER_INSTRUMENTS, OTHER_WAVELENGTHS = "from other instruments", "outside the wavelength range"
TOO_FEW_CHANNELS = "with too few channels to be differential"
_ROUNDING = 5e-7  # relative: a float32 wavelength against the same printed to seven digits


def select(
    data: "Observations",
    mjd: Ranges,
    wavelength: Ranges,
    baseline: Ranges,
    stations: Names,
    without_stations: Names,
    insname: Names,
) -> "Observations":
    tests: dict[str, _Test] = {}  # each is true of the points to keep, and is named for why the others go
    if insname is not None:
        names = data.provenance.instruments
        _require(data, "instruments", lambda points: (points.instrument != UNKNOWN) & bool(names))
        numbers = [names.index(name) for name in match_instruments(names, insname)]
        tests[OTHER_INSTRUMENTS] = lambda points, _: np.isin(points.instrument, numbers)
    if wavelength is not None:
        waves = wavelength_ranges(wavelength)
        tests[OTHER_WAVELENGTHS] = lambda points, _: within(points.wave, waves)
    if mjd is not None:
        dates = _ranges("mjd", "as modified Julian or ISO dates", mjd, date_of)
        _require(data, "dates", lambda points: np.isfinite(points.mjd))
        tests["with no date"] = lambda points, _: np.isfinite(points.mjd)
        tests["outside the dates"] = lambda points, _: within(points.mjd, dates)
    if baseline is not None:
        lengths = _widened(_ranges("baseline", "in metres", baseline, lambda end, _: check_number("baseline", end, 0)))
        tests["outside the baseline range"] = lambda points, kind: (
            within(points.lengths(kind), lengths).all(axis=0) | (kind.telescopes == 1)
        )
    if stations is not None:
        kept = _station_numbers(data, stations)
        tests["on other stations"] = lambda points, kind: (
            np.isin(points.stations[:, : kind.telescopes], kept).all(axis=1)
            | ((kind.telescopes == 1) & (points.stations[:, 0] == UNKNOWN))
        )
    if without_stations is not None:
        unwanted = _station_numbers(data, without_stations)
        tests["on excluded stations"] = lambda points, _: ~np.isin(points.stations, unwanted).any(axis=1)

    chosen, dropped = {}, {name: Counter[str]() for name in data.held}
    for name, points in data.held.items():
        keep = np.ones(len(points), bool)
        for reason, test in tests.items():
            before = np.count_nonzero(keep)
            keep &= test(points, OBSERVABLES[name])
            dropped[name][reason] = int(before - np.count_nonzero(keep))
        chosen[name] = points if keep.all() else points[keep]
    return with_points(data, chosen, data.provenance.dropping(dropped))


def with_points(data: "Observations", chosen: Mapping[str, Measurements], origin: Provenance) -> "Observations":
    """`data` with other points, less the blocks that now say nothing and the names that no point needs."""
    kept = {}
    for name, points in chosen.items():
        kept[name] = points
        if (points.order >= 0).any():
            _, block, size = np.unique(points.block, return_inverse=True, return_counts=True)
            kept[name] = points[says_something(size[block], points.order)]
            origin = origin.dropping({name: {TOO_FEW_CHANNELS: len(points) - len(kept[name])}})
    use = None if data.use is None else tuple(name for name in data.use if len(kept[name]))
    if not any(len(kept[name]) and OBSERVABLES[name].normalised for name in (kept if use is None else use)):
        lost = sum((Counter(origin.dropped.get(name, {})) for name in data.used), Counter[str]())
        wave, mjd = data.column("wave"), data.column("mjd")
        dates = f", and from MJD {np.nanmin(mjd):.3f} to {np.nanmax(mjd):.3f}" if np.isfinite(mjd).any() else ""
        raise InputError(
            f"No points are left to fit: {', '.join(f'{count} {reason}' for reason, count in lost.items())}. "
            f"The data run from {wave.min():.7g} to {wave.max():.7g} m{dates}."
        )
    for listing, column in (("files", "file"), ("instruments", "instrument"), ("stations", "stations")):
        names, numbers = getattr(origin, listing), [getattr(points, column) for points in kept.values()]
        count = np.bincount(np.concatenate(numbers).ravel() - UNKNOWN, minlength=len(names) + 1)[1:]
        if len(count) == len(names) and count.any() and not count.all():
            renumber = np.append(np.cumsum(count > 0) - 1, UNKNOWN).astype(np.int32)
            kept = {n: replace(p, **{column: renumber[old]}) for (n, p), old in zip(kept.items(), numbers, strict=True)}
            shorter: dict[str, Any] = {listing: tuple(name for name, n in zip(names, count, strict=True) if n)}
            origin = replace(origin, **shorter)
    changes: dict[str, Any] = {**kept, "provenance": origin, "use": use}
    return replace(data, **changes)


def says_something(channels: np.ndarray, order: np.ndarray | int) -> Mask:
    """A polynomial of `order` passes through any `order + 1` channels, which so constrain nothing."""
    return channels > order + 1


def within(values: Array, bounds: Bounds) -> Mask:
    return np.logical_or.reduce([(values >= low) & (values <= high) for low, high in bounds])


def wavelength_ranges(wavelength: Ranges) -> Bounds:
    """The bounds in metres, widened by the rounding of float32."""
    ranges = (None, None) if wavelength is None else wavelength
    return _widened(_ranges("wavelength", "in metres", ranges, lambda end, _: check_wavelength(end)))


def match_instruments(present: Sequence[str], insname: Names) -> set[str]:
    if insname is None:
        return set(present)
    chosen: set[str] = set()
    for wanted in listed_names("insname", insname):
        start = wanted.casefold()
        # PIONIER's names carry each night's wavelengths, so the start of a name will do.
        matches = [name for name in present if name.casefold().startswith(start)]
        if not matches:
            raise InputError(f"No instrument is named {wanted!r}. The data hold {', '.join(map(repr, present))}.")
        chosen.update([name for name in matches if name.casefold() == start] or matches)
    return chosen


def listed_names(option: str, names: object) -> list[str]:
    if not (given := several(names)):
        raise InputError(f"{option} is an empty list. Give a name, or leave it out.")
    return [str(name).strip() for name in given]


def _ranges(option: str, unit: str, given: Any, number: Callable[[Any, bool], float]) -> Bounds:
    """One (min, max) or several. `None` leaves an end open. `number` reads an end, and is told if it is the upper."""
    pairs = np.array(given, dtype=object)
    if pairs.ndim not in (1, 2) or pairs.shape[-1] != 2 or not pairs.size or any(map(np.ndim, pairs.ravel())):
        raise InputError(f"{option} must be (min, max) {unit}, or a list of such ranges, not {given!r}.")
    bounds = []
    for first, last in pairs.reshape(-1, 2):
        low = -math.inf if first is None or first == -math.inf else number(first, False)
        high = math.inf if last is None or last == math.inf else number(last, True)
        if low > high:
            raise InputError(f"{option} must be (min, max), but {first} is above {last}.")
        bounds.append((low, high))
    return bounds


def _widened(bounds: Bounds) -> Bounds:
    return [(low * (1 - _ROUNDING), high * (1 + _ROUNDING)) for low, high in bounds]


def date_of(end: object, is_upper: bool) -> float:
    """A calendar date with no time stands for the whole of that day."""
    if not isinstance(end, str):
        if (mjd := check_number("mjd", end)) > 2.4e6:
            raise InputError(f"{mjd} is a Julian date. Subtract 2400000.5 for the modified one.")
        return mjd
    try:
        return to_mjd(end) + (1 - 1e-9 if is_upper and len(end.strip()) <= len("2020-01-31") else 0)
    except ValueError:
        raise InputError(f"{end!r} is no date. Give a modified Julian date, or one such as 2020-01-31.") from None


def _require(data: "Observations", what: str, known: Callable[[Measurements], Mask]) -> None:
    if not any(known(points).any() for points in data.held.values()):
        raise InputError(f"These data do not say which {what} their points have, so they cannot be selected by that.")


def _station_numbers(data: "Observations", wanted: Names) -> list[int]:
    _require(data, "stations", lambda points: points.stations != UNKNOWN)
    count = max(int(points.stations.max()) for points in data.held.values()) + 1
    names = [data.provenance.station(number).name for number in range(count)]
    known = [name.casefold() for name in names]
    numbers = []
    for given in listed_names("stations", wanted):
        for name in [given] if given.casefold() in known else given.split("-"):
            if name.casefold() not in known:
                raise InputError(f"No station is named {name!r}. The data have {', '.join(sorted(set(names)))}.")
            numbers += [number for number, other in enumerate(known) if other == name.casefold()]
    return numbers
