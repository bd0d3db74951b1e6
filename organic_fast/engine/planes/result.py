"""The planes of a result, and the maps that are made from them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import constants, ndimage

from ...errors import InputError, check_integer, check_wavelength
from ...physics.beam import FWHM_PER_SIGMA
from ...physics.planes import Axes, check_place, interpolation
from ...physics.spectra import log_planck
from ...physics.units import Array
from .layers import Stack
from .variation import NARROW

Date = float | str | None
_FAINT = 0.02, 0.05  # of the peak, below which a map of colour, or of velocity, is blank
_TEMPERATURES = np.geomspace(50, 50_000, 400)


class LineMaps(NamedTuple):
    rest: float  # metres: the wavelength of zero velocity
    wavelengths: Array  # (channels,)
    channels: Array  # (channels, n, n) the line's own light, in the unit of `Planes.flux`
    flux: Array  # (n, n) summed over the line, and summing to 1
    velocity: Array  # (n, n) km/s away from the observer, at the data's resolution; NaN where the line is faint

    @property
    def velocities(self) -> Array:
        return constants.c / 1e3 * (self.wavelengths / self.rest - 1)


@dataclass(frozen=True, eq=False, repr=False)
class Planes:
    """An image for each epoch and wavelength. Between wavelengths, `images` times `gains` is interpolated linearly."""

    axes: Axes
    images: NDArray[np.float32]  # (epochs, wavelengths, n, n), each summing to 1
    gains: Array  # (epochs, wavelengths) each plane's flux over what the result's scene gives the image
    spectrum: Array  # (wavelengths,) what the scene gives it, as a share of all the continuum at `wave0`
    wave0: float
    ps: float  # mas
    resolution: Array  # (wavelengths,) lambda / 2B in mas
    lines: tuple[Array, ...] = ()  # the wavelengths of each line's planes, of which the ends hold none of its light
    stack: Stack | None = None  # what a bootstrap draws from; None if the data showed no change

    @property
    def wavelengths(self) -> Array:
        return self.axes.wavelengths

    @property
    def mjds(self) -> Array:
        return self.axes.mjds

    @property
    def flux(self) -> Array:
        """(epochs, wavelengths) each image's flux per unit wavelength. The whole continuum at `wave0` is 1."""
        return self.gains * self.spectrum

    @property
    def in_continuum(self) -> NDArray[np.bool_]:
        """(wavelengths,)"""
        return np.array([not any(line[0] < wave < line[-1] for line in self.lines) for wave in self.wavelengths])

    @property
    def has_colour(self) -> bool:
        """Whether the continuum spans enough wavelength to have been given one."""
        return math.log(self.wavelengths[-1] / self.wavelengths[0]) >= NARROW

    def weights(self, wavelength: float | None = None, mjd: Date = None, continuum: bool = False) -> Array:
        """(epochs, wavelengths) of the planes that make up `at`."""
        (wave, date), (epochs, count) = check_place(wavelength, mjd), self.axes.shape
        if wave is not None:
            self.axes.check_covers(wave)
        along, nodes = np.zeros(count), self.in_continuum | (wave is not None and not continuum)
        along[nodes] = interpolation(self.wavelengths[nodes], np.array([wave or self.wave0])).toarray()[:, 0]
        return np.outer(
            np.full(epochs, 1 / epochs) if date is None else np.arange(epochs) == self.axes.epochs(date), along
        )

    def at(self, wavelength: float | None = None, mjd: Date = None) -> Array:
        """With no wavelength, the continuum at `wave0`. A date gives its epoch, and none the mean of all."""
        image = self.light(self.weights(wavelength, mjd))
        return image / image.sum()

    def light(self, weights: Array) -> Array:
        """(n, n) the sum of the planes times their gains and these `weights`."""
        return np.tensordot((weights * self.gains)[weights > 0], self.images[weights > 0], 1)

    def blurred(self, images: Array, wavelength: float | None = None) -> Array:
        """(..., n, n) at the data's resolution for this wavelength."""
        sigma = np.interp(wavelength or self.wave0, self.wavelengths, self.resolution) / self.ps / FWHM_PER_SIGMA
        return ndimage.gaussian_filter(images, [0] * (images.ndim - 2) + [sigma] * 2, mode="constant")

    def _ends(self, blue: float | None, red: float | None) -> tuple[float, float]:
        if len(self.wavelengths) < 2:
            raise InputError("A colour needs planes at several wavelengths. Reconstruct with vary='wavelength'.")
        given = zip((blue, red), self.wavelengths[[0, -1]], strict=True)
        blue, red = (check_wavelength(end if wave is None else wave) for wave, end in given)
        if blue >= red:
            raise InputError(f"blue, {blue:.5g} m, must be a shorter wavelength than red, {red:.5g} m.")
        return blue, red

    def colour(self, blue: float | None = None, red: float | None = None, mjd: Date = None) -> Array:
        """(n, n) the continuum's spectral index between two wavelengths, by default the ends. A hot star has -4.

        Both images are first blurred to the red one's resolution. It is NaN where they are faint.
        """
        ends = blue, red = self._ends(blue, red)
        pair = self.blurred(np.array([self.light(self.weights(wave, mjd, continuum=True)) for wave in ends]), red)
        law = np.interp(np.log(ends), np.log(self.wavelengths), np.log(self.spectrum))
        logarithms = np.log(np.maximum(pair, 1e-300)) + law[:, None, None]
        bright = (pair > _FAINT[0] * pair.max(axis=(1, 2), keepdims=True)).any(axis=0)
        return np.where(bright, (logarithms[1] - logarithms[0]) / math.log(red / blue), np.nan)

    def temperature(self, blue: float | None = None, red: float | None = None, mjd: Date = None) -> Array:
        """(n, n) in kelvin, of the black body that has that `colour`. It is NaN where none has."""
        blue, red = self._ends(blue, red)
        low, high = log_planck(torch.from_numpy(np.array([[blue], [red]])), torch.from_numpy(_TEMPERATURES)).numpy()
        indices = (high - low) / math.log(red / blue)
        return np.interp(-self.colour(blue, red, mjd), -indices, _TEMPERATURES, np.nan, np.nan)

    def line(self, number: int = 0, rest: float | None = None, mjd: Date = None) -> LineMaps:
        """One of `lines`, less its continuum. Velocities are from `rest`, by default the line's mean wavelength."""
        if not self.lines:
            raise InputError("These planes hold no line. Name one with lines=(min, max), in metres.")
        waves = self.lines[check_integer("number", number, 0, len(self.lines) - 1)][1:-1]
        light = [self.light(self.weights(w, mjd)) - self.light(self.weights(w, mjd, continuum=True)) for w in waves]
        channels = np.clip(light, 0, None) * np.interp(waves, self.wavelengths, self.spectrum)[:, None, None]
        summed = channels * (np.gradient(waves) if len(waves) > 1 else np.ones(1))[:, None, None] + 1e-300
        rest = float(np.average(waves, weights=summed.sum(axis=(1, 2)))) if rest is None else check_wavelength(rest)
        seen = self.blurred(summed, rest)
        mean = constants.c / 1e3 * (np.tensordot(waves, seen, 1) / (whole := seen.sum(axis=0)) / rest - 1)
        velocity = np.where(whole > _FAINT[1] * whole.max(), mean, np.nan)
        return LineMaps(rest, waves, channels, summed.sum(axis=0) / summed.sum(), velocity)

    def __repr__(self) -> str:
        return "<Planes: {} epochs at {} wavelengths>".format(*self.axes.shape)
