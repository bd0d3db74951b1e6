"""The distinct spatial frequencies behind a data set: closure triangles mostly reuse the V2 baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .measurements import Measurements
from .observables import OBSERVABLES
from .units import Array, Indices

# Samples closer than this share of the highest frequency are one. It moves a phase by under 1e-6 radians at the edge
# of 512 pixels, and is far above the rounding of u1 + u2.
_MERGE_TOLERANCE = 2.0**-30


@dataclass(frozen=True, eq=False)
class Sampling:
    """Distinct samples, all with u >= 0, since a real image has V(-u, -v) = conj V(u, v)."""

    uv: Array  # (samples, 2) cycles per radian
    wave: Array  # (samples,) metres
    band: Array  # (samples,) metres
    normalised: NDArray[np.bool_]  # (samples,) divided by the total flux, as all are but those of a spectrum
    index: Mapping[str, Indices]  # for each observable, (legs, points): the samples that each point involves
    sign: Mapping[str, Array]  # likewise: -1 where the point involves the sample's conjugate, else +1

    @classmethod
    def of_spectrum(cls, wave: Array) -> "Sampling":
        """Samples of the flux itself, at which a mix table holds the image's flux and then that of all else."""
        return cls(np.zeros((len(wave), 2)), wave, np.zeros(len(wave)), np.zeros(len(wave), bool), {}, {})

    def __len__(self) -> int:
        return len(self.wave)

    @cached_property
    def widest_channel(self) -> float:
        """The greatest range of spatial frequency that one channel covers, in cycles per radian."""
        return float((np.hypot(*self.uv.T) * self.band / self.wave).max())

    @cached_property
    def channels(self) -> tuple[Array, NDArray[np.bool_], Indices]:
        """The distinct pairs of `wave` and `normalised`, and the pair of each sample."""
        signed, index = np.unique(np.where(self.normalised, self.wave, -self.wave), return_inverse=True)
        return np.abs(signed), signed > 0, index

    @property
    def v2_index(self) -> Indices:
        """(n_v2,) the sample of each V2."""
        return self.index["v2"][0]

    @property
    def cp_index(self) -> Indices:
        """(3, n_cp) the samples of each triangle."""
        return self.index["cp"]

    @property
    def cp_sign(self) -> Array:
        """(3, n_cp) the closure phase is the sum of sign * arg V."""
        return self.sign["cp"]


def merge_samples(used: Mapping[str, Measurements], breaks: Sequence[float] = ()) -> Sampling:
    """Samples on different sides of any of the dates in `breaks` stay apart."""
    legs = [(OBSERVABLES[name], points, leg) for name, points in used.items() for leg in points.legs(OBSERVABLES[name])]
    uv = np.concatenate([leg for _, _, leg in legs])
    wave, band = (np.concatenate([getattr(points, name) for _, points, _ in legs]) for name in ("wave", "band"))
    normalised = np.concatenate([np.full(len(points), kind.normalised) for kind, points, _ in legs])
    u, v = np.rint(uv.T / (_MERGE_TOLERANCE * max(np.abs(uv).max(), 1.0))).astype(np.int64)
    sign = np.where((u < 0) | ((u == 0) & (v < 0)), -1, 1)
    cell = np.where(normalised, sign * (u * 2**32 + v), -1)

    epoch = [np.searchsorted(breaks, np.concatenate([points.mjd for _, points, _ in legs]))] if len(breaks) else []
    order = np.lexsort((wave, cell, *epoch))
    differs = [np.diff(column[order]) != 0 for column in (cell, wave, band, *epoch)]
    is_new = np.concatenate([[True], np.logical_or.reduce(differs)])
    # Samples are numbered in order of first use, so the points of a file walk through them nearly in sequence.
    first_use = order[is_new]
    kept = np.sort(first_use)
    number = np.empty(len(wave), dtype=np.int64)
    number[kept] = np.arange(len(kept))
    index = np.empty_like(number)
    index[order] = number[first_use][np.cumsum(is_new) - 1]

    def by_observable(column: np.ndarray) -> dict[str, np.ndarray]:
        shapes = {name: (len(kind.legs), len(used.get(name, ()))) for name, kind in OBSERVABLES.items()}
        parts = np.split(column, np.cumsum([rows * count for rows, count in shapes.values()])[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}

    distinct = uv[kept] * sign[kept, None]
    distinct[:, 0] = np.abs(distinct[:, 0])
    return Sampling(distinct, wave[kept], band[kept], normalised[kept], by_observable(index), by_observable(sign * 1.0))
