"""Modified Julian dates, calendar dates and nights."""

from datetime import UTC, datetime, timedelta

import numpy as np

from .units import Array, Indices

DAY = 86400.0  # seconds
_MJD_ZERO = datetime(1858, 11, 17, tzinfo=UTC)
_DAYLIGHT = 0.4  # days: longer than a pause within a night, and shorter than the gap between two


def to_mjd(text: str) -> float:
    """From an ISO date, with or without a time, in UTC unless it says otherwise. Anything else is a ValueError."""
    moment = datetime.fromisoformat(text.strip())
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _MJD_ZERO) / timedelta(days=1)


def calendar_date(mjd: float) -> str:
    return calendar_time(mjd)[:10]


def calendar_time(mjd: float) -> str:
    """In UTC, as FITS writes it."""
    return (_MJD_ZERO + timedelta(days=min(max(mjd, 0), 2e6))).strftime("%Y-%m-%dT%H:%M:%S")


def number_nights(mjd: Array, file: np.ndarray) -> Indices:
    """Nights count from zero in order of time. Undated points come last, with one night for each file."""
    dated = np.isfinite(mjd)
    times = np.unique(mjd[dated])
    dusks = times[np.diff(times, prepend=-np.inf) > _DAYLIGHT]
    nights = np.searchsorted(dusks, mjd, side="right").astype(np.int64) - 1
    nights[~dated] = len(dusks) + np.unique(file[~dated], return_inverse=True)[1]
    return nights
