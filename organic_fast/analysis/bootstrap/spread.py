"""From draws to the errors of anything that is measured on them."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ...physics.units import Array

# For the recipes that tune the generator. With this weight on the restarts' spread, one sigma held the truth about 68%
# of the time on 12 simulated sources.
_RESTART_FACTOR = 1.3
_HIDDEN, _PATTERNS = 1 / 3, 32  # the error of a dark resolution element, as a share of a typical one on the source
_CHUNK = 32  # draws handled at once

Measure = Callable[[np.ndarray], np.ndarray]  # from (count, n, n) images to (count, ...) numbers
Deviations = Iterable[np.ndarray]  # what is measured on a few draws at a time, less a value that they scatter about


class Variances(NamedTuple):
    total: Array
    noise: Array


def chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))


def _moments(deviations: Deviations) -> tuple[Array, Array]:
    """The mean square and the variance."""
    count, first, second = 0, np.zeros(()), np.zeros(())
    for chunk in deviations:
        values, count = np.asarray(chunk, np.float64), count + len(chunk)
        first, second = first + values.sum(axis=0), second + np.einsum("k...,k...->...", values, values)
    return second / count, np.maximum(second - first**2 / count, 0) / max(count - 1, 1)


def of_posterior(draws: Deviations, noise_draws: Deviations) -> Variances:
    """The total is the draws' mean square distance from the value delivered, so it includes any offset from them."""
    total = _moments(draws)[0]
    return Variances(total, np.minimum(_moments(noise_draws)[1], total))


def of_resamples(draws: Deviations, restarts: Deviations) -> Variances:
    """The noise is the scatter of the draws about the restarts that they repeat. Resampling sees nothing else, so the
    total adds the spread among the restarts, which differ where the data leave the image free."""
    noise = _moments(draws)[1]
    return Variances(noise + _RESTART_FACTOR**2 * _moments(restarts)[1], noise)


def of_pixels(measure: Measure, image: Array) -> Array:
    """The variance that comes of the pixels' size. A fit takes each as a point, but a reader takes it as a square."""
    square = image
    for axis in (0, 1):
        square = ndimage.convolve1d(square, [1 / 12, 5 / 6, 1 / 12], axis)
    return np.diff(measure(np.stack([image, square])), axis=0)[0] ** 2


def hidden_flux(image: Array, smooth: Measure, variance: Array) -> Array:
    """Patterns of flux, of either sign, that could lie anywhere unseen. `variance` is that of the smoothed image.

    Draws multiply the image, so they barely vary where it is dark. The data know those parts little better.
    """
    patterns = smooth(np.random.default_rng(0).standard_normal((_PATTERNS, *image.shape)))
    patterns -= patterns.mean(axis=(1, 2), keepdims=True)
    typical = np.average(variance, weights=smooth(image[None])[0].clip(0))
    return patterns * (_HIDDEN * np.sqrt(typical) / smooth(patterns).std())
