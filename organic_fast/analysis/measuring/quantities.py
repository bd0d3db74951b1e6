"""What a measurement is, and the forms in which its values come back."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...physics.beam import Beam
from ...physics.units import Array

# From (count, n, n) images and their (count, values) vectors of the `Scene`, to (count, ...) numbers.
Measure = Callable[[np.ndarray, Array], Array]


class Measurement(NamedTuple):
    units: Mapping[str, str]  # of each quantity, in the order of the measure's columns
    measure: Measure
    least_noise: Array | float = 0.0  # one sigma, which holds even if the draws scatter less


class Estimate(NamedTuple):
    value: float
    error: float  # in total
    noise: float  # the part due to noise alone

    def __str__(self) -> str:
        return f"{self.value:.5g} +- {self.error:.2g} (noise alone {self.noise:.2g})"


class Estimates(NamedTuple):
    """Arrays of one shape. Without a bootstrap, the errors are NaN."""

    value: Array
    error: Array
    noise: Array

    def with_least_noise(self, least: Array | float) -> "Estimates":
        missing = np.maximum(np.square(least) - self.noise**2, 0)
        return Estimates(self.value, np.sqrt(self.error**2 + missing), np.sqrt(self.noise**2 + missing))


class ErrorEllipse(NamedTuple):
    """One sigma of a position, along its least and its best known direction."""

    major: float  # mas
    minor: float
    pa: float  # of the major axis, in degrees east of north

    @classmethod
    def of(cls, east: float, north: float, north_east: float) -> "ErrorEllipse":
        """From one sigma in each of those directions."""
        mean = (east**2 + north**2) / 2
        along, across = north**2 - mean, north_east**2 - mean
        spread = math.hypot(along, across)
        return cls(
            (mean + spread) ** 0.5, max(mean - spread, 0) ** 0.5, math.degrees(math.atan2(across, along)) / 2 % 180
        )


class Profile(NamedTuple):
    """Brightness, as a share of the image's flux in a square mas. Without a bootstrap, the errors are NaN."""

    x: Array  # the radius in mas, or the azimuth in degrees
    value: Array
    error: Array
    noise: Array


@dataclass(frozen=True, eq=False)
class Difference:
    """One image less another, both seen through `beam`. Without two bootstraps, what needs errors is NaN."""

    image: Array
    ps: float
    beam: Beam
    misplaced: float  # the share of the flux that lies elsewhere
    error: Array
    significance: Array  # in sigma, with its sign
    threshold: float  # what the peak of `abs(significance)` must pass to be real

    def __str__(self) -> str:
        text = f"{self.misplaced:.1%} of the flux lies elsewhere"
        sigmas = f"; up to {abs(self.significance).max():.1f} sigma, real above {self.threshold:.1f}"
        return text + sigmas * bool(np.isfinite(self.threshold))


class Quantities(Mapping[str, Any]):
    """Values by name, or as attributes. Each is a number or, from a bootstrap, an `Estimate`."""

    def __init__(self, values: Mapping[str, float | Estimate], units: Mapping[str, str]) -> None:
        self._values, self.units = dict(values), dict(units)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __getattr__(self, name: str) -> Any:
        if name not in (values := vars(self).get("_values", {})):
            raise AttributeError(f"No {name!r} was measured, only {', '.join(values)}.")
        return values[name]

    def __repr__(self) -> str:
        texts = {name: str(value) if isinstance(value, Estimate) else f"{value:.5g}" for name, value in self.items()}
        return "\n".join(f"{name + ':':16}{text} {self.units[name]}".rstrip() for name, text in texts.items())


class Source(Quantities):
    """A star or a compact source. From a bootstrap, each but the brightest has the `ellipse` of its position."""

    ellipse: ErrorEllipse | None = None


def near(angles: Array, centre: float | Array, period: float) -> Array:
    """Within half a period of `centre`, so that draws on both sides of zero scatter no more than they should."""
    return centre + (angles - centre + period / 2) % period - period / 2


def ratio(value: Array, error: Array) -> Array:
    """A map in sigma."""
    # The darkest parts of an image barely vary, since flux cannot go negative. The data know them no better for that.
    error = np.maximum(error, np.median(error))
    return np.divide(value, error, out=np.zeros_like(value), where=error > 0)
