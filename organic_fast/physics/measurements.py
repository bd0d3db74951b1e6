"""The points of one observable, as flat arrays."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from .observables import Observable
from .units import Array, Indices, Mask

UNKNOWN = -1  # in place of the number of a station, an instrument or a file
ABSOLUTE = -1  # the `order` of a point from which nothing was removed
MAX_ORDER = 2
MOST_COMMON = 0.999  # of a point's variance, so that it keeps an error of its own
_TELESCOPES = 3  # the most that one point involves
_SAME_BASELINE = 1e-6  # relative; allows for uv worked out in float32


@dataclass(frozen=True, eq=False)
class Measurements:
    """Stations, instruments and files are numbers in the lists of the observations' `Provenance`."""

    value: Array  # (n,) phases are in radians, and fluxes are per unit wavelength
    error: Array  # (n,) one sigma, in the unit of `value`
    uv: Array  # baseline / wavelength, east then north: (n, 2), or (n, 2, 2) for a triangle's first two baselines
    wave: Array  # (n,) metres
    block: Indices  # (n,) equal for the channels of one baseline or triangle at one epoch, whose errors correlate
    band: Array  # (n,) the channel's full width in metres; zero if it is not known
    mjd: Array  # (n,) NaN if it is not known
    stations: NDArray[np.int32]  # (n, 3), ending in UNKNOWN where there are fewer
    instrument: NDArray[np.int32]  # (n,)
    file: NDArray[np.int32]  # (n,)
    # A differential point lacks a polynomial in wavenumber of this order, which was removed from its block's phases or
    # from the logarithm of its amplitudes. Fits leave that polynomial free.
    order: NDArray[np.int16]  # (n,)
    correlated: NDArray[np.bool_]  # (n,) a correlated flux: the amplitude times its channel's unknown total flux
    common: Array  # (n,) the share of the variance that comes from an error common to all of the block

    @classmethod
    def of(
        cls,
        value: ArrayLike,
        error: ArrayLike,
        uv: ArrayLike,
        wave: ArrayLike,
        block: ArrayLike | None = None,
        *,
        band: ArrayLike = 0.0,
        mjd: ArrayLike = np.nan,
        stations: ArrayLike = (),
        instrument: ArrayLike = UNKNOWN,
        file: ArrayLike = UNKNOWN,
        order: ArrayLike = ABSOLUTE,
        correlated: ArrayLike = False,
        common: ArrayLike = 0.0,
    ) -> "Measurements":
        """Build from plain arrays. All but `value` and `uv` may be scalars; without `block`, each point is its own."""
        values = np.array(value, dtype=np.float64, ndmin=1)

        def per_point(name: str, array: ArrayLike, dtype: type) -> np.ndarray:
            if np.shape(array) not in ((), values.shape):
                raise InputError(f"{name} has shape {np.shape(array)}, but the values have {values.shape}.")
            return np.full(values.shape, array, dtype=dtype)

        named, given = np.full((len(values), _TELESCOPES), UNKNOWN, dtype=np.int32), np.array(stations, ndmin=2)
        if given.ndim != 2 or len(given) not in (1, len(values)) or given.shape[1] > _TELESCOPES:
            raise InputError(f"stations has shape {given.shape}, but each point needs up to {_TELESCOPES} numbers.")
        named[:, : given.shape[1]] = given
        return cls(
            values,
            per_point("error", error, np.float64),
            np.array(uv, dtype=np.float64),
            per_point("wave", wave, np.float64),
            per_point("block", np.arange(values.size) if block is None else block, np.int64),
            per_point("band", band, np.float64),
            per_point("mjd", mjd, np.float64),
            named,
            per_point("instrument", instrument, np.int32),
            per_point("file", file, np.int32),
            per_point("order", order, np.int16),
            per_point("correlated", correlated, np.bool_),
            per_point("common", common, np.float64),
        )

    @classmethod
    def empty(cls, observable: Observable) -> "Measurements":
        return cls.of([], [], np.empty((0, *observable.uv_shape)), [])

    @classmethod
    def joined(cls, parts: Sequence["Measurements"]) -> "Measurements":
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, points: np.ndarray | slice) -> "Measurements":
        return Measurements(*(getattr(self, column.name)[points] for column in fields(self)))

    @property
    def error_parts(self) -> Array:
        """(2, n) the error that is each point's own and the one common to its block, which add in quadrature."""
        return self.error * np.sqrt([1 - self.common, self.common])

    def legs(self, observable: Observable) -> Array:
        """(legs, n, 2) the spatial frequency of each visibility that a point involves."""
        stored = self.uv.reshape(len(self), len(observable.legs[0]), 2).swapaxes(0, 1)
        return np.tensordot(np.array(observable.legs, dtype=np.float64), stored, 1)

    def lengths(self, observable: Observable) -> Array:
        """(legs, n) the length in metres of each projected baseline that a point involves."""
        return np.hypot(*np.moveaxis(self.legs(observable), -1, 0)) * self.wave

    @property
    def baselines(self) -> Array:
        """(n, 2) or (n, 4) `uv` in metres."""
        return (self.uv.T * self.wave).T.reshape(len(self), math.prod(self.uv.shape[1:]))

    def starts_row(self) -> Mask:
        """(n,) true where a point is no further channel of the one before. A block made by hand may hold several."""
        baselines, mjd = self.baselines.T, np.nan_to_num(self.mjd)
        size = functools.reduce(np.maximum, np.abs(baselines))
        new = np.zeros(len(self), bool)
        new[:1] = True
        for column in (self.block, mjd, *self.stations.T, self.instrument, self.order, self.correlated):
            new[1:] |= column[1:] != column[:-1]
        for column in baselines:
            new[1:] |= np.abs(np.diff(column)) > _SAME_BASELINE * size[1:]
        return new

    def validate(self, observable: Observable) -> None:
        name, shape = observable.name, observable.uv_shape
        if self.value.ndim != 1 or self.uv.shape != (len(self), *shape):
            raise InputError(
                f"{name} needs values of shape (n,) and uv of shape (n, {', '.join(map(str, shape))}), "
                f"not {self.value.shape} and {self.uv.shape}."
            )
        for column in ("value", "error", "uv", "wave", "band"):
            if not np.isfinite(getattr(self, column)).all():
                raise InputError(f"{name}: {column} holds NaN or infinity. Leave those points out.")
        for column in ("error", "wave"):
            if (getattr(self, column) <= 0).any():
                raise InputError(f"{name}: every {column} must be above zero.")
        if ((self.band < 0) | (self.band > self.wave)).any():
            raise InputError(f"{name}: band is a channel's width in metres, from zero to its wavelength.")
        if min(numbers.min(initial=0) for numbers in (self.stations, self.instrument, self.file)) < UNKNOWN:
            raise InputError(f"{name}: stations, instrument and file count from zero, with {UNKNOWN} for unknown.")
        if not ((self.common >= 0) & (self.common <= MOST_COMMON)).all():
            raise InputError(f"{name}: common is a share of the variance, from 0 to {MOST_COMMON}.")
        if ((self.order < ABSOLUTE) | (self.order > MAX_ORDER)).any():
            raise InputError(f"{name}: order must be from {ABSOLUTE} (absolute) to {MAX_ORDER}.")


def channel_spacing(wave: Array) -> Array:
    """Each wavelength's distance from the nearest other. It is zero for one so far off as to be a filter of its own."""
    distinct = np.unique(wave[np.isfinite(wave)])
    gaps = np.concatenate([[np.inf], np.diff(distinct), [np.inf, np.inf]])
    place = np.minimum(np.searchsorted(distinct, wave), max(len(distinct) - 1, 0))
    nearest = np.minimum(gaps[place], gaps[place + 1])
    return np.where(nearest <= 0.1 * wave, nearest, 0.0)
