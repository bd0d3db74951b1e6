"""Images that change: planes at some wavelengths and epochs, and what each sample sees of them.

A sample sees its own epoch, interpolated linearly in the logarithm of wavelength. Planes do not sum to 1: a plane's
total g multiplies the flux that the `Scene` gives the image. With weights w, and the scene's mix table,

    V = (share * sum w g V_plane + offset) / (1 + share * (sum w g - 1))
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor

from ..errors import InputError, check_wavelength
from .observations import Observations
from .sampling import Sampling, merge_samples
from .selecting import Bounds, date_of
from .units import Array, Indices

MAX_PLANES = 200
_BAND_GAP = 0.08  # in the logarithm of wavelength: the gap that parts two bands
_BEYOND = 0.05  # in the logarithm of wavelength: how far past the last plane that plane still stands


@dataclass(frozen=True, eq=False, repr=False)
class ByEpoch(Observations):
    """Data in which a baseline that is observed again in another epoch is another sample."""

    breaks: tuple[float, ...] = ()  # the dates between the epochs

    @cached_property
    def sampling(self) -> Sampling:
        return merge_samples(self.used, self.breaks)


@dataclass(frozen=True, eq=False)
class Axes:
    """Planes are listed by epoch, and within that by wavelength. An axis of one value does not vary."""

    wavelengths: Array  # metres, rising
    mjds: Array  # the middle of each epoch, rising
    breaks: Array  # the dates at which one epoch gives way to the next

    @classmethod
    def of(cls, wavelengths: ArrayLike | None, mjds: ArrayLike | None) -> "Axes":
        """From what a user gave. Each date of the data belongs to the nearest of `mjds`."""
        waves, dates = (
            np.array([np.nan] if given is None else [read(x) for x in np.ravel(np.array(given, dtype=object))])
            for given, read in ((wavelengths, check_wavelength), (mjds, lambda x: date_of(x, False)))
        )
        for name, values in (("wavelengths", waves), ("mjds", dates)):
            if not len(values) or (np.diff(values) <= 0).any():
                raise InputError(f"{name} must hold one value for each plane, in rising order.")
        check_count(len(dates), len(waves))
        return cls(waves, dates, (dates[1:] + dates[:-1]) / 2)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.mjds), len(self.wavelengths)

    def __len__(self) -> int:
        return len(self.mjds) * len(self.wavelengths)

    def apart(self, data: Observations) -> ByEpoch:
        """The data, with no sample shared between epochs."""
        if len(self.breaks):
            check_dated(data)
        held = {field.name: getattr(data, field.name) for field in fields(Observations)}
        return ByEpoch(**held, breaks=tuple(self.breaks))

    def epochs(self, mjd: ArrayLike) -> Indices:
        return np.searchsorted(self.breaks, np.asarray(mjd))

    def check_covers(self, wave: ArrayLike) -> None:
        low, high, wanted = self.wavelengths[0], self.wavelengths[-1], np.asarray(wave)
        if low < high and max(np.log(low / wanted.min()), np.log(wanted.max() / high)) > _BEYOND:
            furthest = wanted.min() if wanted.min() * wanted.max() < low * high else wanted.max()
            raise InputError(f"The planes run from {low:.5g} to {high:.5g} m, which does not reach {furthest:.5g}.")

    def weights(self, data: ByEpoch) -> sparse.csr_array:
        """(planes, samples)"""
        mjd = np.zeros(len(data.sampling))
        for name, points in data.used.items():
            mjd[data.sampling.index[name]] = points.mjd
        return self.weights_at(data.sampling.wave, mjd)

    def weights_at(self, wave: Array, mjd: Array) -> sparse.csr_array:
        between = interpolation(self.wavelengths, wave).tocoo()
        planes = between.row + len(self.wavelengths) * self.epochs(mjd)[between.col]
        return sparse.csr_array((between.data, (planes, between.col)), (len(self), len(wave)))

    def gains(self, totals: Tensor, wave0: float) -> Tensor:
        """The (..., planes) totals of a user's cube, scaled so that the scene's fractions hold at `wave0`."""
        return totals / (totals @ torch.from_numpy(self.mean_at(wave0)).to(totals))[..., None]

    def mean_at(self, wave: float) -> Array:
        """(planes,) weights of the mean over the epochs at one wavelength."""
        along = interpolation(self.wavelengths, np.array([wave])).toarray()[:, 0]
        return np.tile(along / len(self.mjds), len(self.mjds))


def bands(wave: Array) -> Bounds:
    """The first and last wavelength of each run of channels."""
    distinct = np.unique(wave)
    return [
        (part[0], part[-1]) for part in np.split(distinct, 1 + np.flatnonzero(np.diff(np.log(distinct)) > _BAND_GAP))
    ]


def interpolation(nodes: Array, wave: Array) -> sparse.csr_array:
    """(nodes, wavelengths) linear weights. Beyond either end, the last node holds."""
    place = np.interp(np.log(wave), np.log(nodes), np.arange(len(nodes))) if len(nodes) > 1 else np.zeros(len(wave))
    place = np.where(abs(place - place.round()) < 1e-3, place.round(), place)  # files round their wavelengths
    below, share = place.astype(np.int64), place % 1
    rows, columns = np.append(below, np.minimum(below + 1, len(nodes) - 1)), np.tile(np.arange(len(wave)), 2)
    weights = sparse.csr_array((np.append(1 - share, share), (rows, columns)), (len(nodes), len(wave)))
    weights.eliminate_zeros()
    return weights


def blended(mix: Tensor, normalised: Tensor, sums: Tensor) -> Tensor:
    """(..., samples, 2) visibilities of all the light. `sums` is (..., samples, 3): sum w g, then sum w g V_plane."""
    share, offset = mix[..., 0, :, None], mix[..., 1:, :].mT
    return torch.addcmul(offset, share, sums[..., 1:]) / (1 + share * normalised[:, None] * (sums[..., :1] - 1))


def check_place(wavelength: float | None, mjd: float | str | None) -> tuple[float | None, float | None]:
    return None if wavelength is None else check_wavelength(wavelength), None if mjd is None else date_of(mjd, False)


def given_shape(wavelengths: ArrayLike | None, mjds: ArrayLike | None) -> tuple[int, ...]:
    """The axes that a user's cube has before its rows and columns."""
    return tuple(np.size(np.array(given, dtype=object)) for given in (mjds, wavelengths) if given is not None)


def check_dated(data: Observations) -> None:
    if undated := np.count_nonzero(~np.isfinite(data.column("mjd"))):
        raise InputError(f"{undated:,} of the {len(data):,} points have no date, so they cannot be put in epochs.")


def check_count(epochs: int, wavelengths: int, remedy: str = "") -> None:
    if epochs * wavelengths > MAX_PLANES:
        raise InputError(
            f"{epochs:,} epochs at {wavelengths:,} wavelengths are {epochs * wavelengths:,} planes, past the limit of "
            f"{MAX_PLANES}.{remedy}"
        )
