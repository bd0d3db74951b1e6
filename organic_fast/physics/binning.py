"""Averaging neighbouring channels.

A bin is a run of one block's channels. Its value is that of a weighted straight line in wavenumber through them. Taken
at their weighted mean wavenumber, that is their weighted mean. It is taken instead at a wavenumber that all the blocks
of one file and instrument share, so that a triangle's baselines stay those of the V2, and flags and unequal error bars
bias nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..errors import check_choice, check_number
from .measurements import MOST_COMMON, Measurements
from .observables import OBSERVABLES
from .selecting import with_points
from .units import Array, Indices

if TYPE_CHECKING:
    from .observations import Observations

ERRORS = ("scatter", "independent")
_SIGNIFICANT = 3.0  # sigma by which the scatter must differ from the error bars to change them
_SIMILAR_WIDTH = 0.3  # a bin keeps its own wavelength if its width is further than this from the usual one


def bin_channels(data: "Observations", resolution: float, errors: str, kept: Sequence[float] = ()) -> "Observations":
    """The channels at the rising wavelengths in `kept` stay as they are, and no bin reaches across one."""
    resolution = check_number("resolution (lambda / delta lambda)", resolution, 1, 1e7)
    check_choice("errors", errors, ERRORS)
    held = data.held
    bluest = np.full(max(points.instrument.max() for points in held.values()) + 2, np.inf)  # the last is UNKNOWN's
    for points in held.values():
        np.minimum.at(bluest, points.instrument, points.wave)

    def cells(points: Measurements) -> Indices:
        even = (resolution * np.log(points.wave / bluest[points.instrument])).astype(np.int64)
        return even + np.searchsorted(kept, points.wave, "left") + np.searchsorted(kept, points.wave, "right")

    bins = {name: _Bins(points, cells(points)) for name, points in held.items()}
    binned = {
        name: part.averaged(wave, band, OBSERVABLES[name].is_phase, errors == "scatter")
        for (name, part), (wave, band) in zip(bins.items(), _shared_channels(list(bins.values())), strict=True)
    }
    origin = data.provenance
    return with_points(
        data, binned, replace(origin, steps=(*origin.steps, f"binned to a resolution of {resolution:g}"))
    )


class _Bins:
    """One observable's points in order of bin, with each bin's weighted moments in wavenumber."""

    def __init__(self, points: Measurements, cell: Indices) -> None:
        """`cell` is each point's place on its instrument's grid of bins."""
        order = np.lexsort((cell, points.block))
        points, cell = points[order], cell[order]
        self.starts = np.flatnonzero(points.starts_row() | (np.diff(cell, prepend=-1) != 0))
        own, self.common = points.error_parts
        self.first, self.cell = points[self.starts], cell[self.starts]
        self.points = points = replace(points, error=own)  # only that part averages down
        self.size = np.diff(self.starts, append=len(points))
        precision = (self.each(np.minimum.reduceat(points.error, self.starts)) / points.error) ** 2
        self.weight = precision / self.each(self.sum(precision))
        self.centre = self.sum(self.weight / points.wave)
        self.offset = 1 / points.wave - self.each(self.centre)
        self.variance = self.sum(self.weight * self.offset**2)
        # A flat channel of width w has a variance of w^2 / 12, so n channels side by side come out n times as wide.
        self.width = np.sqrt(12 * self.variance / self.centre**4 + self.sum(self.weight * points.band**2))
        self.sloped = self.variance > (1e-9 * self.centre) ** 2

    def sum(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts)

    def each(self, values: np.ndarray) -> np.ndarray:
        """From a value for each bin to one for each point."""
        return np.repeat(values, self.size)

    def averaged(self, wave: Array, band: Array, is_phase: bool, from_scatter: bool) -> Measurements:
        points, first = self.points, self.first
        # Where half the bin is flagged, say, the line would have to reach too far.
        near = ((1 / wave - self.centre) ** 2 <= self.variance) & (abs(self.width - band) <= _SIMILAR_WIDTH * band)
        wave = np.where(self.sloped, np.where(near, wave, _single(1 / self.centre)), first.wave)
        band = np.where(self.sloped, np.where(near, band, _single(self.width)), first.band)
        per_variance = np.divide(1, self.variance, out=np.zeros(len(first)), where=self.sloped)
        lever = self.offset * self.each(per_variance)
        share = self.weight * (1 + lever * self.each(1 / wave - self.centre))

        def mean(weight: Array) -> Array:
            if is_phase:
                return np.angle(self.sum(weight * np.exp(1j * points.value)))
            return self.sum(weight * points.value)

        variance = self.sum((share * points.error) ** 2)
        if from_scatter:
            residual = points.value - self.each(mean(self.weight))
            if is_phase:
                residual -= 2 * np.pi * np.round(residual / (2 * np.pi))
            residual -= self.offset * self.each(self.sum(self.weight * lever * residual))
            variance = self._as_scattered(variance, self.sum((residual / points.error) ** 2))
        alone, common = self.size == 1, self.sum(share * self.common) ** 2
        variance = variance + common
        return replace(
            first,
            value=np.where(alone, first.value, mean(share)),
            error=np.where(alone, first.error, np.sqrt(variance)),
            common=(common / np.maximum(variance, np.finfo(float).tiny)).clip(max=MOST_COMMON),
            uv=(first.uv.T * (first.wave / wave)).T,
            wave=wave,
            band=np.minimum(band, wave),
        )

    def _as_scattered(self, variance: Array, chi2: Array) -> Array:
        """Mend variances that assume independent channels, given each bin's chi2 about its line.

        A bin that scatters more than its error bars allow gets a larger error. Where a block scatters less, the rest
        of its error bars is common to its channels, as a calibration error is, and averaging does not reduce that.
        """
        freedom = self.size - 1 - self.sloped
        excess = _reduced_chi2(chi2, freedom, _SIGNIFICANT)
        block = np.unique(self.first.block, return_inverse=True)[1]
        own = _reduced_chi2(np.bincount(block, chi2), np.bincount(block, freedom), -_SIGNIFICANT)[block]
        return own * excess * variance + (1 - own) * self.sum(self.weight * self.points.error) ** 2


def _reduced_chi2(chi2: np.ndarray, freedom: np.ndarray, sigmas: float) -> Array:
    """It is taken as 1 unless it lies beyond that by `sigmas`, on the side of their sign (Wilson and Hilferty)."""
    reduced, variance = chi2 / np.maximum(freedom, 1), 2 / (9 * np.maximum(freedom, 1))
    deviation = (np.cbrt(reduced) - (1 - variance)) / np.sqrt(variance)
    return np.where((freedom > 0) & (deviation / sigmas > 1), reduced, 1.0)


def _shared_channels(parts: list[_Bins]) -> list[tuple[Array, Array]]:
    """For each bin, the mean wavelength and width of all that have its file, instrument and cell."""
    file, instrument = (np.concatenate([getattr(p.first, name) for p in parts]) + 1 for name in ("file", "instrument"))
    cell, centre, width = (np.concatenate([getattr(p, name) for p in parts]) for name in ("cell", "centre", "width"))
    key = (file.astype(np.int64) * (instrument.max() + 1) + instrument) * (cell.max() + 1) + cell
    _, group, count = np.unique(key, return_inverse=True, return_counts=True)
    wave, band = _single(count / np.bincount(group, centre)), _single(np.bincount(group, width) / count)
    return [(wave[own], band[own]) for own in np.split(group, np.cumsum([len(p.first) for p in parts])[:-1])]


def _single(metres: Array) -> Array:
    """Rounded as OIFITS stores wavelengths, so that binned data read back unchanged."""
    return metres.astype(np.float32).astype(np.float64)
