"""The uv coverage that the Earth's rotation gives VLTI and CHARA."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError, check_choice, check_number, check_wavelength
from ..physics.measurements import Measurements, channel_spacing
from ..physics.observations import MAX_POINTS, Observations
from ..physics.provenance import CENTRES, Provenance, Station
from ..physics.units import Array
from .stations import CHARA_LATITUDE, CHARA_STATIONS, VLTI_LATITUDE, VLTI_STATIONS, diameter

# About the median error bars of PIONIER on a bright disc.
V2_ERROR = 0.01
CP_ERROR = 0.5  # degrees

# The target is at right ascension 0, which crosses the meridian at midnight around this date, 21 September 2025.
_FIRST_NIGHT = 60939.0
_SIDEREAL_RATE = 360.98564736629  # degrees a day


@dataclass(frozen=True)
class Interferometer:
    latitude: float  # degrees
    positions: Mapping[str, tuple[float, float, float]]
    configurations: Mapping[str, str]
    # The default observation:
    stations: tuple[str, ...]
    dec: float
    hour_angles: tuple[float, ...]
    channels: tuple[float, ...]


ARRAYS = {
    "vlti": Interferometer(
        VLTI_LATITUDE,
        VLTI_STATIONS,
        {"small": "A0-B2-D0-C1", "medium": "K0-G2-D0-J3", "large": "A0-G1-J2-J3", "ut": "UT1-UT2-UT3-UT4"},
        stations=("small", "medium", "large"),
        dec=-45.0,
        hour_angles=(-3, -2, -1, 0, 1, 2, 3),
        channels=tuple(np.linspace(1.53e-6, 1.77e-6, 6)),
    ),
    "chara": Interferometer(
        CHARA_LATITUDE,
        CHARA_STATIONS,
        {"all": "S1-S2-E1-E2-W1-W2"},
        stations=("all",),
        dec=45.0,
        hour_angles=(-3, -1.5, 0, 1.5, 3),
        channels=tuple(np.linspace(1.5e-6, 1.72e-6, 8)),
    ),
}


def tracks(
    array: str = "vlti",
    stations: str | Sequence[str] | None = None,
    dec: float | None = None,
    hour_angles: ArrayLike | None = None,
    channels: ArrayLike | None = None,
) -> Observations:
    """Observations of a point source: every baseline and triangle of each configuration, at each hour angle.

    `stations` lists configurations, each a name or stations joined by hyphens. `dec` is in degrees, `hour_angles` in
    hours and `channels` in metres. Each configuration has its own night, and channels are as wide as their spacing.
    """
    array = array.lower() if isinstance(array, str) else array
    check_choice("array", array, ARRAYS)
    site = ARRAYS[array]
    dec = site.dec if dec is None else check_number("dec", dec, -90, 90)
    hours = np.array([check_number("An hour angle", h, -12, 12) for h in _listed(hour_angles, site.hour_angles)])
    # Rounded as OIFITS stores them, so that a saved simulation reads back unchanged.
    wave = np.array([check_wavelength(w) for w in _listed(channels, site.channels)], np.float32).astype(np.float64)
    layouts = [_station_names(site, str(name)) for name in _listed(stations, site.stations)]
    if not (len(hours) and len(wave) and layouts and wave.all()):
        raise InputError("stations, hour_angles and channels each need a value, and channels must be above zero.")
    count = len(hours) * len(wave) * sum(math.comb(len(layout) + 1, 3) for layout in layouts)  # pairs and triples
    if count > MAX_POINTS:
        raise InputError(f"{count:,} points are past the limit of {MAX_POINTS:,}. Use fewer hour angles or channels.")

    to_sky = _projection(site.latitude, dec, hours)
    projected = [np.array([site.positions[name] for name in layout]) @ to_sky for layout in layouts]  # hours, stations
    names = list(dict.fromkeys(name for layout in layouts for name in layout))
    centre = CENTRES[array.upper()]
    longitude = math.atan2(centre[1], centre[0])
    band = channel_spacing(wave).astype(np.float32)

    def measurements(corners: int, value: float, error: float) -> Measurements:
        legs, dates, numbers = [], [], []
        for night, (layout, sky) in enumerate(zip(layouts, projected, strict=True)):
            groups = np.array([*combinations(range(len(layout)), corners)], int).reshape(-1, corners)
            legs.append(np.diff(sky[:, groups], axis=2).reshape(-1, corners - 1, 2))
            dates.append(np.repeat(_dates(longitude, night, hours), len(groups)))
            numbers.append(np.tile(np.array([*map(names.index, layout)])[groups], (len(hours), 1)))
        baselines, mjd, used = map(np.concatenate, (legs, dates, numbers))
        row, channel = np.divmod(np.arange(len(baselines) * len(wave)), len(wave))
        uv = baselines[row] / wave[channel, None, None]
        return Measurements.of(
            np.full(len(row), value),
            error,
            uv[:, 0] if corners == 2 else uv,
            wave[channel],
            row,
            band=band[channel],
            mjd=mjd[row],
            stations=used[row],
            instrument=0,
        )

    def station(name: str) -> Station:
        x, y, z = (site.positions[name] @ _to_geocentric(math.radians(site.latitude), longitude)).tolist()
        return Station(name, array.upper(), name, diameter(array, name), (x, y, z), centre)

    origin = Provenance(ra=0.0, dec=dec, instruments=(array.upper(),), stations=tuple(map(station, names)))
    return Observations(measurements(2, 1.0, V2_ERROR), measurements(3, 0.0, math.radians(CP_ERROR)), origin)


def _dates(longitude: float, night: int, hours: Array) -> Array:
    """When right ascension 0 is at these hour angles, from Greenwich mean sidereal time."""
    midnight = _FIRST_NIGHT + night - longitude / (2 * math.pi)
    sidereal = 280.46061837 + _SIDEREAL_RATE * (midnight - 51544.5) + math.degrees(longitude)
    return midnight + (15 * hours - math.remainder(sidereal, 360)) / _SIDEREAL_RATE


def _to_geocentric(latitude: float, longitude: float) -> Array:
    """(3, 3): the geocentric directions of east, north and up."""
    east = np.array([-math.sin(longitude), math.cos(longitude), 0])
    up = np.array([math.cos(latitude) * east[1], -math.cos(latitude) * east[0], math.sin(latitude)])
    return np.array([east, np.cross(up, east), up])


def _listed(values: object, default: Sequence[object]) -> list[object]:
    return np.array(default if values is None else values, dtype=object).ravel().tolist()


def _station_names(site: Interferometer, configuration: str) -> list[str]:
    names = site.configurations.get(configuration.lower(), configuration).upper().split("-")
    if len(names) < 2 or len(set(names)) < len(names) or not set(names) <= set(site.positions):
        raise InputError(
            f"{configuration!r} is no configuration. Give one of {', '.join(site.configurations)}, or join two or "
            f"more different stations with hyphens: {', '.join(site.positions)}."
        )
    return names


def _projection(latitude: float, dec: float, hours: Array) -> Array:
    """(hours, 3, 2): from east, north and up to u and v (Thompson, Moran and Swenson, chapter 4)."""
    phi, delta, h = math.radians(latitude), math.radians(dec), hours[:, None] * math.pi / 12
    meridian, east, pole = np.array([[0, -math.sin(phi), math.cos(phi)], [1, 0, 0], [0, math.cos(phi), math.sin(phi)]])
    toward = np.cos(h) * meridian - np.sin(h) * east
    below = (math.cos(delta) * toward + math.sin(delta) * pole)[:, 2] <= 0
    if below.any():
        raise InputError(f"At dec {dec:g} and hour angle {hours[below][0]:g}, the target is below the array's horizon.")
    return np.stack([np.sin(h) * meridian + np.cos(h) * east, math.cos(delta) * pole - math.sin(delta) * toward], -1)
