"""Measures of how close an image is to the truth. All first scale each image to a sum of 1."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage

from ..errors import InputError, check_positive, checks_flags
from ..physics.beam import FWHM_PER_SIGMA
from ..physics.pixels import MAX_NPIX, regrid
from ..physics.units import Array

_SAMPLES = 4  # pixels across the beam, on the grid where misplaced flux is counted
_MARGIN = 4 * _SAMPLES  # pixels around both images, into which the blur spreads


def _pair(image: ArrayLike, truth: ArrayLike) -> tuple[Array, Array]:
    a, b = np.asarray(image, dtype=np.float64), np.asarray(truth, dtype=np.float64)
    if a.shape != b.shape:
        raise InputError(f"The images have shapes {a.shape} and {b.shape}. Put them on one grid with regrid.")
    return a.ravel() / a.sum(), b.ravel() / b.sum()


def ncc(image: ArrayLike, truth: ArrayLike) -> float:
    """The normalised cross-correlation: 1 for equal images, 0 for unrelated ones."""
    return float(np.corrcoef(*_pair(image, truth))[0, 1])


def mse(image: ArrayLike, truth: ArrayLike) -> float:
    """The mean squared difference of the pixels."""
    a, b = _pair(image, truth)
    return float(np.mean((a - b) ** 2))


@checks_flags
def misplaced(
    image: ArrayLike,
    truth: ArrayLike,
    ps: float,
    resolution: float,
    *,
    truth_ps: float | None = None,
    align: bool = False,
) -> float:
    """The share of the flux that lies in the wrong place: 0 for equal images, 1 for ones that do not overlap.

    Both are square, in FITS orientation, and may differ in size. Their pixels are `ps` and `truth_ps` (by default `ps`)
    mas wide. They are blurred by a Gaussian whose FWHM is `resolution` mas, usually `Observations.resolution`.
    `align` first moves the image onto the truth, which is right where no star fixes its position.
    """
    step, ps = check_positive("resolution", resolution) / _SAMPLES, check_positive("ps", ps)
    truth_ps = ps if truth_ps is None else check_positive("truth_ps", truth_ps)
    given = [(_unit_flux("image", image), ps), (_unit_flux("truth", truth), truth_ps)]
    field, widest = max(len(pixels) * size for pixels, size in given), (MAX_NPIX - 2 * _MARGIN) * step
    if field > widest:
        raise InputError(
            f"A field of {field:g} mas is past the limit of {widest:g} at this resolution. Crop the images."
        )
    npix, sigma = fft.next_fast_len(math.ceil(field / step) + 2 * _MARGIN), _SAMPLES / FWHM_PER_SIGMA
    ours, true = (ndimage.gaussian_filter(regrid(pixels, size, npix, step), sigma) for pixels, size in given)
    return float(max(0, 1 - np.minimum(_moved_onto(ours, true) if align else ours, true).sum()))


def _unit_flux(name: str, image: ArrayLike) -> Array:
    pixels = np.asarray(image, dtype=np.float64)
    if pixels.ndim != 2 or not np.isfinite(pixels).all() or pixels.sum() <= 0:
        raise InputError(f"The {name} must be a 2-D array of finite pixels whose sum is above zero.")
    return pixels / pixels.sum()


def _moved_onto(image: Array, truth: Array) -> Array:
    """Shifted to the peak of their cross-correlation, which a parabola along each axis places between pixels."""
    padded = (2 * len(image),) * 2  # so that flux which leaves at one edge does not enter at the other
    spectrum = fft.rfft2(image, padded)
    correlation = fft.irfft2(fft.rfft2(truth, padded) * spectrum.conj(), padded)
    peak = np.array(np.unravel_index(correlation.argmax(), padded))
    around = np.roll(correlation, 1 - peak, axis=(0, 1))
    before, top, after = np.array([around[:3, 1], around[1, :3]]).T
    bend = 2 * top - before - after
    shift = peak + np.divide(after - before, 2 * bend, out=np.zeros(2), where=bend > 0)
    return fft.irfft2(ndimage.fourier_shift(spectrum, shift, padded[1]), padded)[: len(image), : len(image)].clip(0)
