"""Squared visibilities and closure phases as flat lists of points."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from .sampling import Sampling, merge_samples
from .units import MAS, Array, Indices

MAX_POINTS = 20_000_000


@dataclass(frozen=True, eq=False)
class Measurements:
    """The usable points of one observable."""

    value: Array  # (n,) V2, or closure phase in radians
    error: Array  # (n,) one sigma, in the unit of `value`
    uv: Array  # baseline / wavelength, east then north: (n, 2) for V2, (n, 2, 2) for a triangle's first two baselines
    wave: Array  # (n,) metres
    block: Indices  # (n,) equal for the channels of one baseline or triangle at one epoch, whose errors correlate

    @classmethod
    def of(
        cls, value: ArrayLike, error: ArrayLike, uv: ArrayLike, wave: ArrayLike, block: ArrayLike | None = None
    ) -> "Measurements":
        """Build from plain arrays. `error` and `wave` may be scalars; without `block`, each point is its own."""
        values = np.array(value, dtype=np.float64, ndmin=1)

        def per_point(name: str, array: ArrayLike, dtype: type) -> np.ndarray:
            if np.shape(array) not in ((), values.shape):
                raise InputError(f"{name} has shape {np.shape(array)}, but the values have {values.shape}.")
            return np.full(values.shape, array, dtype=dtype)

        return cls(
            values,
            per_point("error", error, np.float64),
            np.array(uv, dtype=np.float64),
            per_point("wave", wave, np.float64),
            per_point("block", np.arange(values.size) if block is None else block, np.int64),
        )

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, points: np.ndarray | slice) -> "Measurements":
        return Measurements(
            self.value[points], self.error[points], self.uv[points], self.wave[points], self.block[points]
        )


def _none(*uv_shape: int) -> Measurements:
    return Measurements.of([], [], np.empty((0, *uv_shape)), [])


def _check(name: str, points: Measurements, uv_shape: tuple[int, ...]) -> None:
    if points.value.ndim != 1 or points.uv.shape != (len(points), *uv_shape):
        raise InputError(
            f"{name} needs values of shape (n,) and uv of shape (n, {', '.join(map(str, uv_shape))}), "
            f"not {points.value.shape} and {points.uv.shape}."
        )
    for column in ("value", "error", "uv", "wave"):
        if not np.isfinite(getattr(points, column)).all():
            raise InputError(f"{name}: {column} holds NaN or infinity. Leave those points out.")
    for column in ("error", "wave"):
        if (getattr(points, column) <= 0).any():
            raise InputError(f"{name}: every {column} must be above zero.")


@dataclass(frozen=True)
class Provenance:
    """Where observations came from, and what was left out on the way."""

    target: str = ""
    aliases: tuple[str, ...] = ()  # other names merged into `target`
    ra: float | None = None  # degrees
    dec: float | None = None
    files: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()
    dropped_v2: Mapping[str, int] = field(default_factory=dict)  # reason -> count
    dropped_cp: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """One target's data. Wherever points are listed together, the V2 come first and the closure phases after."""

    v2: Measurements = field(default_factory=lambda: _none(2))
    cp: Measurements = field(default_factory=lambda: _none(2, 2))
    provenance: Provenance = field(default_factory=Provenance)

    def __post_init__(self) -> None:
        if len(self) == 0:
            raise InputError("There are no squared visibilities and no closure phases to image.")
        if len(self) > MAX_POINTS:
            raise InputError(f"{len(self):,} points are past the limit of {MAX_POINTS:,}. Select a wavelength range.")
        _check("v2", self.v2, (2,))
        _check("cp", self.cp, (2, 2))

    def __len__(self) -> int:
        return self.n_v2 + self.n_cp

    @property
    def n_v2(self) -> int:
        return len(self.v2)

    @property
    def n_cp(self) -> int:
        return len(self.cp)

    @cached_property
    def sampling(self) -> Sampling:
        return merge_samples(self.v2.uv, self.v2.wave, self.cp.uv, self.cp.wave)

    @cached_property
    def blocks(self) -> Indices:
        """Each point's block, numbered from zero without gaps over both observables."""
        v2, cp = (np.unique(points.block, return_inverse=True)[1] for points in (self.v2, self.cp))
        return np.concatenate([v2, cp + v2.max(initial=-1) + 1])

    @property
    def resolution(self) -> float:
        """lambda / 2B of the longest baseline, in mas: also the coarsest pixel that samples it."""
        highest = np.hypot(*self.sampling.uv.T).max() * MAS
        return float(0.5 / highest) if highest > 0 else np.inf

    @property
    def largest_scale(self) -> float:
        """lambda / B of the shortest baseline that is not zero, in mas."""
        frequency = np.hypot(*self.sampling.uv.T) * MAS
        return float(1 / frequency[frequency > 0].min()) if frequency.any() else np.inf

    def __repr__(self) -> str:
        return f"<Observations of {self.provenance.target!r}: {self.n_v2} V2, {self.n_cp} closure phases>"

    def __str__(self) -> str:
        origin, sampling = self.provenance, self.sampling
        baseline = np.hypot(*sampling.uv.T) * sampling.wave
        more = len(origin.instruments) - 2

        def counts(kept: int, dropped: Mapping[str, int]) -> str:
            reasons = ", ".join(f"{count} {reason}" for reason, count in dropped.items() if count)
            return f"{kept} kept, {sum(dropped.values())} dropped" + (f" ({reasons})" if reasons else "")

        rows = {
            "Target": origin.target + (f" (also named {', '.join(origin.aliases)})" if origin.aliases else ""),
            "Files": str(len(origin.files) or ""),
            "Instruments": ", ".join(origin.instruments[:2]) + (f" and {more} more" if more > 0 else ""),
            "V2": counts(self.n_v2, origin.dropped_v2),
            "Closure phases": counts(self.n_cp, origin.dropped_cp),
            "Wavelengths": f"{sampling.wave.min() * 1e6:.4g} to {sampling.wave.max() * 1e6:.4g} micron",
            "Baselines": f"{baseline.min():.1f} to {baseline.max():.1f} m",
            "Resolution": f"{self.resolution:.3g} mas (lambda / 2B; pixels must be no larger)",
            "Largest scale": f"{self.largest_scale:.3g} mas (lambda / B of the shortest baseline)",
        }
        return "\n".join(f"{name + ':':16}{text}" for name, text in rows.items() if text)


def check_data(data: object) -> None:
    if not isinstance(data, Observations):
        raise InputError(f"data must be Observations, not {type(data).__name__}. Open files with read_oifits.")
