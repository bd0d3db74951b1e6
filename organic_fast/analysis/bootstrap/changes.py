"""The errors of one plane of an image that changes, and of the difference between two."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ...engine.combine import Cube
from ...engine.planes.result import Date
from ...errors import InputError
from ...physics.units import Array
from ..measuring.quantities import Estimate, Estimates, ratio
from .errors import Uncertainties, on_each
from .spread import Deviations, Measure, chunks, of_posterior

Errors = TypeVar("Errors", bound=Uncertainties)


def of_plane(errors: Errors, wavelength: float | None, mjd: Date) -> Errors:
    image, planes = errors.result.at(wavelength, mjd), errors.result.planes
    if planes is None or errors.planes is None or errors.of_noise is None or errors.of_noise.planes is None:
        return errors
    weights = planes.weights(wavelength, mjd)

    def cube(draws: Cube) -> Cube:
        light = np.tensordot(draws[:, weights > 0], weights[weights > 0].astype(np.float32), (1, 0))
        return light / light.sum(axis=(1, 2), keepdims=True)

    of_noise = replace(errors.of_noise, cube=cube(errors.of_noise.planes), planes=None)
    result = replace(errors.result, image=image, cube=image[None].astype(np.float32), planes=None)
    return replace(errors, result=result, cube=cube(errors.planes), of_noise=of_noise, planes=None)


@dataclass(frozen=True, eq=False, repr=False)
class Change:
    """Two images from the same draws, so that an error which they share drops out. Each image sums to 1."""

    before: Uncertainties
    after: Uncertainties

    def _difference(self, measure: Measure) -> Estimates:
        before, after = self.before, self.after
        value = (measure(after.image[None]) - measure(before.image[None]))[0]
        if before is after or before.of_noise is None or after.of_noise is None:
            return Estimates(value, 0 * value, 0 * value)

        def deviations(first: Cube, second: Cube) -> Deviations:
            return (measure(second[rows]) - measure(first[rows]) - value for rows in chunks(len(first)))

        draws, noise = deviations(before.cube, after.cube), deviations(before.of_noise.cube, after.of_noise.cube)
        return Estimates(value, *np.sqrt(of_posterior(draws, noise)))

    @cached_property
    def _smoothed(self) -> Estimates:
        return self._difference(self.before.smoothed)

    @property
    def image(self) -> Array:
        """The second image less the first, seen through the beam."""
        return self._smoothed.value

    @property
    def std(self) -> Array:
        return self._smoothed.error

    @property
    def sigmas(self) -> Array:
        """How many sigma each resolution element has brightened, or if negative faded."""
        return ratio(self.image, self.std)

    @property
    def threshold(self) -> float:
        """What the peak of `abs(sigmas)` must pass to be real, given how many places a peak could be."""
        return self.before.asymmetry_threshold

    @property
    def is_significant(self) -> bool:
        return bool(abs(self.sigmas).max() > self.threshold)

    def measure(self, function: Callable[[Array], float]) -> Estimate:
        """The change in any number that `function` finds from an (n, n) image, with its errors."""
        return Estimate(*map(float, self._difference(on_each(function))))

    def __repr__(self) -> str:
        return f"<Change of up to {abs(self.sigmas).max():.1f} sigma, real above {self.threshold:.1f}>"


def between(errors: Uncertainties, wavelength: Any, mjd: Any) -> Change:
    shapes = [np.shape(np.array(given, dtype=object)) for given in (wavelength, mjd)]
    if (2,) not in shapes or not set(shapes) <= {(), (2,)}:
        raise InputError("A change needs two wavelengths or two dates, as in change(mjd=(59000, 59020)).")
    waves, dates = (given if shape else (given, given) for given, shape in zip((wavelength, mjd), shapes, strict=True))
    return Change(*(of_plane(errors, wave, date) for wave, date in zip(waves, dates, strict=True)))
