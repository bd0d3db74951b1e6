"""How the model misses the data in each night, on each baseline and at each wavelength."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..analysis.residuals import Residuals
from ..physics.dates import calendar_date
from ..physics.measurements import UNKNOWN, Measurements
from ..physics.observables import OBSERVABLES
from ..physics.observations import Observations
from ..physics.units import Array, Indices

_BINS = 16  # of wavelength, or of length where the stations have no names
_MOST_ROWS = 300  # of a table; the worst are kept
Groups = tuple[Indices, Callable[[Indices], str]]  # a key for each point, and the label of a group of points


class Row(NamedTuple):
    label: str
    points: int
    mean: float  # of (data - model) / error
    chi2: float  # reduced
    learned: float  # the same, under the errors that the fit assumed


class Table(NamedTuple):
    rows: list[Row]
    groups: int  # with those left out


def _binned(values: Array, unit: str) -> Groups:
    """Parted at clear gaps, as between channels, if those are few. Otherwise each bin has as many points."""
    distinct = np.unique(values)
    edges = distinct[1:][np.diff(distinct) > np.ptp(distinct) / (2 * _BINS)]
    ends = np.append(distinct[np.searchsorted(distinct, edges) - 1], distinct[-1])
    if len(edges) >= _BINS or (ends - np.append(distinct[0], edges)).max() > np.ptp(distinct) / _BINS:
        edges = np.quantile(values, np.arange(_BINS) / _BINS)

    def label(group: Indices) -> str:
        return " to ".join(dict.fromkeys(f"{end:.4g}" for end in (values[group].min(), values[group].max()))) + unit

    return np.searchsorted(edges, values, side="right"), label


def _nights(points: Measurements, nights: Indices) -> Groups:
    def label(group: Indices) -> str:
        first = points.mjd[group].min()
        return calendar_date(first) if np.isfinite(first) else f"undated ({nights[group[0]] + 1})"

    return nights, label


def _baselines(data: Observations, name: str) -> Groups:
    """By their stations, shortest first."""
    points, kind = data.used[name], OBSERVABLES[name]
    lengths, stations = points.lengths(kind).max(axis=0), np.sort(points.stations[:, : kind.telescopes], axis=1)
    if (stations == UNKNOWN).any():
        return _binned(lengths, " m")
    which = np.unique(
        np.ravel_multi_index(tuple(stations.T), [stations.max() + 1] * kind.telescopes), return_inverse=True
    )[1]

    def label(group: Indices) -> str:
        names = "-".join(data.provenance.station(number).name for number in stations[group[0]])
        return names + f" ({lengths[group].mean():.3g} m)" * kind.normalised

    return (np.bincount(which, lengths) / np.bincount(which)).argsort().argsort()[which], label


def _table(quoted: Array, learned: Array, keys: Indices, label: Callable[[Indices], str]) -> Table:
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    chi2 = np.array([[np.square(sigmas[group]).mean() for sigmas in (quoted, learned)] for group in groups])
    kept = np.sort(np.argsort(-chi2[:, 0])[:_MOST_ROWS])
    return Table([Row(label(groups[i]), len(groups[i]), quoted[groups[i]].mean(), *chi2[i]) for i in kept], len(groups))


def residual_tables(residuals: Residuals) -> dict[str, dict[str, Table]]:
    """For each observable that was fitted, a table for each way of grouping it."""
    data, tables = residuals.data, {}
    quoted, learned, nights = map(data.split, (residuals.quoted, residuals.learned, data.nights))
    for name, points in data.used.items():
        groups = {
            "Night": _nights(points, nights[name]),
            ("Station", "Baseline", "Triangle")[OBSERVABLES[name].telescopes - 1]: _baselines(data, name),
            "Wavelength": _binned(points.wave * 1e6, " µm"),
        }
        tables[name] = {title: _table(quoted[name], learned[name], *grouped) for title, grouped in groups.items()}
    return tables
