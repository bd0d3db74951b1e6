"""Observations in words: what they hold, their nights and bands, and what looks like trouble."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from .dates import calendar_date
from .measurements import ABSOLUTE, UNKNOWN, Measurements
from .observables import OBSERVABLES

if TYPE_CHECKING:
    from .observations import Observations

# Where each atmospheric window gives way to the next, in metres.
_BANDS = {"visible": 1.0e-6, "J": 1.42e-6, "H": 1.9e-6, "K": 2.7e-6, "L": 4.35e-6, "M": 6.5e-6, "N": 15e-6, "far": 1.0}
_LONG_CAMPAIGN = 365.0  # days
_FINEST_PHASE = 0.005  # degrees; the best calibrated closure phases are several times less precise
_FINEST_AMPLITUDE = 1e-4  # of the value
_FAR_OUT = 5.0  # sigma


def aligned(rows: Mapping[str, str]) -> str:
    return "\n".join(f"{name + ':':18} {text}" for name, text in rows.items() if text)


def overview_rows(data: "Observations") -> dict[str, str]:
    origin, used = data.provenance, data.used
    wave, mjd = data.column("wave"), data.column("mjd")
    lengths = [points.lengths(OBSERVABLES[name]) for name, points in used.items() if OBSERVABLES[name].normalised]
    more = len(origin.instruments) - 2
    rows = {
        "Target": origin.target + (f" (also named {', '.join(origin.aliases)})" if origin.aliases else ""),
        "Files": str(len(origin.files) or ""),
        "Instruments": ", ".join(origin.instruments[:2]) + (f" and {more} more" if more > 0 else ""),
    }
    for name, kind in OBSERVABLES.items():
        points, dropped = getattr(data, name), origin.dropped.get(name, {})
        if len(points) or dropped or name in ("v2", "cp"):
            reasons = ", ".join(f"{count} {reason}" for reason, count in dropped.items() if count)
            remarks = [
                *_natures(points, kind.normalised),
                *(["not fitted"] if len(points) and name not in used else []),
            ]
            counts = f"{len(points)} kept, {sum(dropped.values())} dropped" + (f" ({reasons})" if reasons else "")
            rows[kind.label[0].upper() + kind.label[1:]] = "; ".join([counts, *remarks])
    if (dated := np.isfinite(mjd)).any():
        dates = dict.fromkeys(calendar_date(end) for end in (mjd[dated].min(), mjd[dated].max()))
        rows["Nights"] = f"{data.nights[dated].max() + 1} ({' to '.join(dates)})"
    return {
        **rows,
        "Prepared": "; ".join(origin.steps),
        "Wavelengths": f"{wave.min() * 1e6:.4g} to {wave.max() * 1e6:.4g} micron",
        "Baselines": f"{min(map(np.min, lengths)):.1f} to {max(map(np.max, lengths)):.1f} m",
        "Resolution": f"{data.resolution:.3g} mas (lambda / 2B; pixels must be no larger)",
        "Largest scale": f"{data.largest_scale:.3g} mas (lambda / B of the shortest baseline)",
    }


def _natures(points: Measurements, normalised: bool) -> list[str]:
    orders = " or ".join(map(str, np.unique(points.order[points.order != ABSOLUTE])))
    free = f"{'differential, ' * normalised}up to a polynomial of order {orders}"
    return [text for text, holds in (("correlated fluxes", points.correlated.any()), (free, orders)) if holds]


def night_table(data: "Observations") -> str:
    """A line for each night of the points that are fitted."""
    mjd, stations = data.column("mjd"), data.column("stations")
    lines = [f"{'Night (UTC)':12}{'MJD':>22}{'Points':>10}  Stations"]
    order = np.argsort(data.nights, kind="stable")
    for night in np.split(order, np.flatnonzero(np.diff(data.nights[order])) + 1):
        first, last = mjd[night].min(), mjd[night].max()
        date, span = (calendar_date(first), f"{first:.3f}-{last:.3f}") if np.isfinite(first) else ("unknown", "")
        names = {data.provenance.station(number).name for number in np.unique(stations[night]) if number != UNKNOWN}
        lines.append(f"{date:12}{span:>22}{len(night):10}  {' '.join(sorted(names))}".rstrip())
    return "\n".join(lines)


def _windows(wave: np.ndarray) -> np.ndarray:
    return np.searchsorted(list(_BANDS.values())[:-1], wave)


def band_names(wave: np.ndarray) -> list[str]:
    return [list(_BANDS)[number] for number in np.unique(_windows(wave))]


def band_table(data: "Observations") -> str:
    """A line for each atmospheric window that holds points that are fitted."""
    wave, band = data.column("wave"), data.column("band")
    window = _windows(wave)
    lines = [f"{'Band':12}{'Micron':>22}{'Points':>10}  lambda / delta lambda"]
    for number in np.unique(window):
        inside = window == number
        power = wave[inside & (band > 0)] / band[inside & (band > 0)]
        powers = " to ".join(dict.fromkeys(f"{end:.0f}" for end in (power.min(), power.max()))) if power.size else ""
        span = f"{wave[inside].min() * 1e6:.3f}-{wave[inside].max() * 1e6:.3f}"
        lines.append(f"{list(_BANDS)[number]:12}{span:>22}{np.count_nonzero(inside):10}  {powers or 'unknown'}")
    return "\n".join(lines)


def trouble(data: "Observations") -> Iterator[str]:
    """What is suspect in the points that are fitted."""
    mjd = data.column("mjd")
    if len(dated := mjd[np.isfinite(mjd)]) and np.ptp(dated) > _LONG_CAMPAIGN:
        yield (
            f"The data span {np.ptp(dated) / 365.25:.1f} years, from {calendar_date(dated.min())} to "
            f"{calendar_date(dated.max())}, in which the source may have changed. Select by mjd to compare epochs."
        )
    for name, points in data.used.items():
        kind, value, error = OBSERVABLES[name], points.value, points.error
        if kind.is_phase:
            tiny, smallest = error < np.radians(_FINEST_PHASE), f"{np.degrees(error.min()):.1g} degrees"
        else:
            tiny, smallest = error < _FINEST_AMPLITUDE * np.abs(value), f"{error.min():.1g}"
        if tiny.any():
            yield (
                f"{np.count_nonzero(tiny)} of the {len(points)} {kind.label} have error bars, down to {smallest}, "
                "finer than an interferometer can be calibrated. Consider a floor (with_errors, --error-floor)."
            )
    yield from impossible_values(data)


def impossible_values(data: "Observations") -> Iterator[str]:
    for name, points in data.used.items():
        kind, value, error = OBSERVABLES[name], points.value, points.error
        if kind.normalised and not kind.is_phase:
            bounded = (points.order == ABSOLUTE) & ~points.correlated
            if (impossible := bounded & (np.abs(value - 0.5) > 0.5 + _FAR_OUT * error)).any():
                yield (
                    f"{np.count_nonzero(impossible)} of the {len(points)} {kind.label} are over {_FAR_OUT:g} sigma "
                    f"outside 0 to 1 (the furthest is {max(value[impossible], key=lambda x: abs(x - 0.5)):.3g}), "
                    "which no source can give. Check their calibration."
                )
